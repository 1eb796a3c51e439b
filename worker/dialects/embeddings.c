/* /v1/embeddings: a vector for each input. */
#include <openssl/evp.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/dialects/dialect.h"
#include "worker/dialects/retrieval/options.h"
#include "worker/dialects/retrieval/output.h"
#include "worker/dialects/retrieval/token_ids.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "base64 is of little-endian floats");

/* Room for the most inputs, at 4,096 dimensions, as floats. */
#define MAX_VECTORS_BYTES ((size_t)WIRE_MAX_INPUTS * 4096 * OUTPUT_NUMBER_BYTES)

struct writer {
    const struct request *request;
    size_t dimensions;
    bool normalises;
    bool is_base64;
    /* By input. Each is written as its vector comes, so that the end has only to join them. */
    struct buffer *embeddings;
};

static size_t base64_length(size_t dimensions)
{
    return (dimensions * sizeof(float) + 2) / 3 * 4;
}

static bool read_format(struct writer *writer, const struct fields *body, size_t count)
{
    const struct model_output *output = &writer->request->model->config->output;
    int64_t dimensions = output->width;
    struct str format = STR("float");
    writer->normalises = output->normalises;
    if (!fields_integer(body, "output_dimension", 1, output->width, &dimensions) ||
        !fields_integer(body, "dimensions", 1, output->width, &dimensions) ||
        !fields_bool(body, "normalize", &writer->normalises) ||
        !retrieval_read_activation(body, &writer->normalises) ||
        !fields_string(body, "encoding_format", &format))
        return false;
    writer->dimensions = (size_t)dimensions;
    writer->is_base64 = str_is(format, "base64");
    if (!writer->is_base64 && !str_is(format, "float"))
        return fields_refuse(body, "encoding_format", "must be \"float\" or \"base64\"");

    size_t each = writer->is_base64 ? base64_length(writer->dimensions)
                                    : writer->dimensions * OUTPUT_NUMBER_BYTES;
    return count <= MAX_VECTORS_BYTES / each ||
           fields_refuse(body, "input",
                         "has %zu entries, and an answer has room for %zu such vectors; send "
                         "fewer at once%s",
                         count, MAX_VECTORS_BYTES / each,
                         writer->is_base64 ? "" : ", or set `encoding_format` to \"base64\"");
}

static bool add_input(struct inputs *inputs, const json_object *value, bool adds_special_tokens,
                      struct input *input)
{
    if (json_object_is_type(value, json_type_array))
        return token_ids_add(inputs, value, input);
    if (!inputs_text(value).data)
        return fields_refuse(inputs->body, input->name,
                             "must be a string or an array of token ids");
    return inputs_tokenize(inputs, inputs->prompt, value, input) &&
           (adds_special_tokens ? inputs_add(inputs, input, NULL) : inputs_add_bare(inputs, input));
}

static bool read_request(void *context, struct request *request, const struct fields *body)
{
    static const char *const names[] = {"input", NULL};
    struct writer *writer = context;
    writer->request = request;
    struct inputs inputs;
    struct input_list list;
    bool adds_special_tokens = true;
    if (!inputs_start(&inputs, request, body) || !inputs_find(body, names, &list) ||
        !read_format(writer, body, list.count) ||
        !fields_bool(body, "add_special_tokens", &adds_special_tokens))
        return false;

    struct input input = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++)
        ok = add_input(&inputs, inputs_get(&list, i, &input), adds_special_tokens, &input);
    token_list_free(&input.tokens);
    if (ok)
        writer->embeddings = memory_alloc(list.count, sizeof(*writer->embeddings));
    return ok;
}

static void write_vector(const struct writer *writer, const float *whole, struct buffer *out)
{
    size_t count = writer->dimensions;
    double scale = writer->normalises ? output_inverse_length(whole, count) : 1;
    float *vector = memory_alloc(count, sizeof(*vector));
    for (size_t i = 0; i < count; i++)
        vector[i] = (float)((double)whole[i] * scale);

    if (writer->is_base64) {
        buffer_append_byte(out, '"');
        /* Its last byte, a NUL, falls on the buffer's own. */
        EVP_EncodeBlock((unsigned char *)buffer_extend(out, base64_length(count)),
                        (const unsigned char *)vector, (int)(count * sizeof(*vector)));
        buffer_append_byte(out, '"');
    } else {
        for (size_t i = 0; i < count; i++) {
            buffer_append_byte(out, i > 0 ? ',' : '[');
            output_number(out, vector[i]);
        }
        buffer_append_byte(out, ']');
    }
    free(vector);
}

static bool write_event(void *context, const struct event *event, struct buffer *out,
                        struct http_problem *problem)
{
    (void)problem;
    struct writer *writer = context;
    if (event->kind == EVENT_VECTOR)
        write_vector(writer, event->vector, &writer->embeddings[event->choice]);
    if (event->kind != EVENT_END)
        return true;
    output_open(out, writer->request, "embd-");
    buffer_append(out, STR(",\"data\":["));
    for (uint32_t i = 0; i < writer->request->prompt_count; i++) {
        buffer_format(
            out, "%s{\"object\":\"embedding\",\"index\":%u,\"embedding\":", i > 0 ? "," : "", i);
        buffer_append(out, buffer_str(&writer->embeddings[i]));
        buffer_append_byte(out, '}');
        buffer_free(&writer->embeddings[i]);
    }
    buffer_append_byte(out, ']');
    output_close(out, &event->usage);
    return true;
}

static void free_writer(void *context)
{
    struct writer *writer = context;
    for (uint32_t i = 0; writer->embeddings && i < writer->request->prompt_count; i++)
        buffer_free(&writer->embeddings[i]);
    free(writer->embeddings);
}

const struct dialect dialect_embeddings = {sizeof(struct writer), read_request, write_event,
                                           free_writer};
