#include "common/wire/failure.h"

#include <inttypes.h>

#include "common/base/json.h"

#define NO_NUMBER (-1)

void failure_context_note(struct failure_context *context, struct str events)
{
    struct str last = {0};
    while (events.length > 0) {
        struct str value = str_split(&events, '\n');
        if (!str_is(str_split(&value, ':'), "data"))
            continue;
        last = value;
        if (context->first.length == 0)
            buffer_append(&context->first, value);
    }
    if (last.length > 0) {
        buffer_truncate(&context->last, 0);
        buffer_append(&context->last, last);
    }
}

void failure_context_free(struct failure_context *context)
{
    buffer_free(&context->first);
    buffer_free(&context->last);
}

/* llama.cpp numbers no event. */
static int64_t next_number(const struct failure_context *context, uint32_t earlier_count)
{
    if (context->last.length == 0)
        return earlier_count;
    json_object *event = json_parse(buffer_str(&context->last), &(struct error){0});
    int64_t number;
    bool is_known = json_to_integer(json_member(event, "sequence_number"), &number) &&
                    number >= 0 && number < UINT32_MAX;
    json_object_put(event);
    return is_known ? number + 1 : NO_NUMBER;
}

static void open_event(struct buffer *out, const char *type, int64_t number)
{
    buffer_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
    if (number != NO_NUMBER)
        buffer_format(out, ",\"sequence_number\":%" PRId64, number);
}

/* A response's error has only a few codes. Clients decide by them whether to try again. */
static const char *response_code_of(int status)
{
    return status == 429   ? "rate_limit_exceeded"
           : status >= 500 ? "server_error"
                           : "invalid_prompt";
}

/* The response as the stream announced it, but failed. */
static void write_response(struct buffer *out, const struct http_error *error,
                           const struct failure_context *context)
{
    json_object *event = json_parse(buffer_str(&context->first), &(struct error){0});
    json_object *response = json_member(event, "response");
    buffer_append(out, STR("{\"object\":\"response\",\"status\":\"failed\",\"output\":[]"));
    if (json_object_is_type(response, json_type_object)) {
        json_object_object_foreach (response, key, value) {
            if (!strcmp(key, "object") || !strcmp(key, "status") || !strcmp(key, "output") ||
                !strcmp(key, "error"))
                continue;
            buffer_append_byte(out, ',');
            json_write_string(out, str_from(key));
            buffer_format(out, ":%s",
                          json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN));
        }
    }
    buffer_format(out, ",\"error\":{\"code\":\"%s\",\"message\":", response_code_of(error->status));
    json_write_string(out, error->message);
    buffer_append(out, STR("}}"));
    json_object_put(event);
}

void failure_write_responses(struct buffer *out, const struct http_error *error,
                             const struct failure_context *context, uint32_t earlier_count)
{
    int64_t number = next_number(context, earlier_count);
    open_event(out, "error", number);
    json_write_text_member(out, "code", error->code);
    json_write_text_member(out, "param", error->param);
    buffer_append(out, STR(",\"message\":"));
    json_write_string(out, error->message);
    buffer_append(out, STR(",\"error\":"));
    http_error_write_details(out, error);
    buffer_append(out, STR("}\n\n"));

    open_event(out, "response.failed", number == NO_NUMBER ? NO_NUMBER : number + 1);
    buffer_append(out, STR(",\"response\":"));
    write_response(out, error, context);
    buffer_append(out, STR("}\n\n"));
}

void failure_write_messages(struct buffer *out, const struct http_error *error,
                            struct str request_id)
{
    buffer_append(out, STR("event: error\ndata: "));
    http_error_write(out, error, HTTP_API_ANTHROPIC, request_id);
    buffer_append(out, STR("\n\n"));
}
