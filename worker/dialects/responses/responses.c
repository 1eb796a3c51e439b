/*
 * /v1/responses, with nothing stored. A request is read by settings.c and conversation.c, and its
 * answer is written by writer.c.
 */
#include "common/base/clock.h"
#include "worker/dialects/dialect.h"
#include "worker/dialects/responses/conversation.h"
#include "worker/dialects/responses/writer.h"

static bool read_request(void *context, struct request *request, const struct fields *body)
{
    struct response *response = &((struct response_writer *)context)->response;
    struct conversation conversation = {0};
    response->request = request;
    bool ok = response_settings_read(&response->settings, request, body) &&
              conversation_read(&conversation, request->model, body, request->created_s,
                                request->room, request->max_tokens) &&
              (request_read_conversation(request, &conversation.fields) ||
               conversation_blame(&conversation, body));
    response->tools = conversation.tools;
    conversation.tools = (struct toolset){0};
    conversation_free(&conversation);
    return ok;
}

static void free_writer(void *context)
{
    response_free(&((struct response_writer *)context)->response);
}

const struct dialect dialect_responses = {sizeof(struct response_writer), read_request,
                                          response_writer_write, free_writer};

bool dialect_responses_count(const struct served_model *model, const struct fields *body,
                             struct buffer *reply)
{
    struct conversation conversation = {0};
    int64_t now_s = clock_wall_ms() / 1000;
    size_t count = 0;
    bool ok = response_check_stateless(body) &&
              conversation_read(&conversation, model, body, now_s, served_model_room(model),
                                MODEL_MAX_POSITIONS) &&
              (conversation_count(&conversation, model, now_s, &count) ||
               conversation_blame(&conversation, body));
    if (ok)
        buffer_format(reply, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}", count);
    conversation_free(&conversation);
    return ok;
}
