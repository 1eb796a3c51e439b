#include "router/engines/question.h"

#include "router/engines/chunk.h"
#include "router/engines/events.h"
#include "router/request/skim.h"

struct str foreign_question_member(const struct foreign_question *question, struct str name)
{
    struct str answer = question->status == 200 ? question->answer : STR("");
    return router_skim_member(router_skim_object(answer), name);
}

void foreign_question_open(struct foreign_question *question, const char *path, struct str model)
{
    question->path = path;
    buffer_append_byte(&question->body, '{');
    if (model.length > 0)
        buffer_format(&question->body, "\"model\":%.*s,", STR_ARG(model));
}

bool foreign_probe_ask_ids(struct foreign_findings *findings, struct foreign_question *question,
                           enum foreign_route route, const char *start, const char *end)
{
    foreign_question_open(question, foreign_route_path(route), findings->model);
    buffer_format(&question->body,
                  "\"stream\":true,\"max_tokens\":1,\"temperature\":0,\"return_token_ids\":true,"
                  "\"stream_options\":{\"include_usage\":true},%s",
                  start);
    if (end)
        foreign_ids_write(&question->body, &findings->ids, 0, findings->ids.count);
    buffer_format(&question->body, "%s}", end ? end : "");
    return true;
}

bool foreign_probe_read_ids(const struct foreign_question *question, struct foreign_ids *prompt)
{
    bool has_token = false;
    struct str rest = question->status == 200 ? question->answer : STR("");
    for (size_t end; (end = router_events_find_end(rest, 0)) != 0; rest = str_skip(rest, end)) {
        struct foreign_chunk chunk;
        if (!foreign_chunk_read(&chunk, str_take(rest, end), STR("")))
            continue;
        struct str list = chunk.prompt_ids.value.length > 0 ? chunk.prompt_ids.value
                                                            : chunk.choice_prompt_ids.value;
        if (list.length > 0 && prompt->count == 0 && !foreign_ids_read(prompt, list))
            return false;
        has_token |= router_skim_length(chunk.token_ids.value) > 0;
    }
    return has_token && prompt->count > 0;
}

bool foreign_probe_took_ids(const struct foreign_findings *findings,
                            const struct foreign_question *question)
{
    struct foreign_ids ids = {0};
    bool took = foreign_probe_read_ids(question, &ids) && ids.count == findings->ids.count;
    for (size_t i = 0; took && i < ids.count; i++)
        took = foreign_ids_at(&ids, i) == foreign_ids_at(&findings->ids, i);
    foreign_ids_free(&ids);
    return took;
}
