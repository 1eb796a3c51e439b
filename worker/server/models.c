#include "worker/server/models.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/wire/model_list.h"
#include "worker/server/state.h"

static void write_model_card(struct buffer *out, const struct served_model *model, struct str name)
{
    buffer_append(out, STR("{\"id\":"));
    json_write_string(out, name);
    buffer_format(out,
                  ",\"object\":\"model\",\"created\":%" PRId64
                  ",\"owned_by\":\"lockstep\",\"max_model_len\":%u}",
                  model->loaded_s, model->context_tokens);
}

void models_handle(void *context, struct http_exchange *exchange)
{
    const struct worker *worker = context;
    const struct served_model *model = worker->model;
    struct str name = str_skip(http_path(exchange), strlen("/v1/models/"));
    struct http_problem problem;
    if (!model || (name.length > 0 && !served_model_has_name(model, name))) {
        if (model)
            http_problem_set(&problem, 404, "model_not_found", "model",
                             "that model is not served here; `%s` is", model->name);
        else
            worker_unready_problem(worker, &problem);
        http_reply_problem(exchange, &problem);
        return;
    }
    struct buffer body = {0};
    if (name.length > 0) {
        write_model_card(&body, model, name);
    } else {
        buffer_append(&body, STR("{\"object\":\"list\",\"data\":["));
        for (size_t i = 0; i < model->names.count; i++) {
            if (i > 0)
                buffer_append_byte(&body, ',');
            write_model_card(&body, model, str_from(model->names.items[i]));
        }
        buffer_append(&body, STR("]}"));
    }
    model_list_reply(exchange, buffer_str(&body));
    buffer_free(&body);
}

static void write_optional(struct buffer *out, const char *key, struct str text)
{
    buffer_format(out, ",\"%s\":", key);
    if (text.length > 0)
        json_write_string(out, text);
    else
        buffer_append(out, STR("null"));
}

void models_handle_tokenizer(void *context, struct http_exchange *exchange)
{
    static const char *const tokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
    const struct worker *worker = context;
    const struct served_model *model = worker->model;
    if (!model) {
        struct http_problem problem;
        worker_unready_problem(worker, &problem);
        http_reply_problem(exchange, &problem);
        return;
    }
    struct buffer body = {0};
    buffer_format(&body, "{\"model_max_length\":%u", model->context_tokens);
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        write_optional(&body, tokens[i], chat_template_special_token(model->chat, tokens[i]));
    write_optional(&body, "chat_template", chat_template_source(model->chat));
    buffer_append_byte(&body, '}');
    http_reply_json(exchange, 200, buffer_str(&body));
    buffer_free(&body);
}
