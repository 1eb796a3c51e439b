#include "worker/dialects/retrieval/output.h"

#include <math.h>

/* As in PyTorch's normalize(). */
#define SHORTEST_LENGTH 1e-12

double output_inverse_length(const float *vector, size_t width)
{
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)vector[i] * (double)vector[i];
    return 1 / fmax(sqrt(sum), SHORTEST_LENGTH);
}

void output_number(struct buffer *out, float value)
{
    /* A client that reads "1" as an integer may refuse a list of mixed types. */
    bool is_whole = value == truncf(value) && fabsf(value) < 1e9F;
    buffer_format(out, is_whole ? "%.1f" : "%.9g", (double)value);
}

void output_open(struct buffer *out, const struct request *request, const char *id_prefix)
{
    buffer_format(out, "{\"id\":\"%s%s\",\"object\":\"list\",\"created\":%lld", id_prefix,
                  request->id, (long long)request->created_s);
    json_write_text_member(out, "model", request->model->name);
}

void output_close(struct buffer *out, const struct usage *usage)
{
    buffer_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}",
                  usage->prompt_tokens, usage->prompt_tokens);
}
