#include "router/fleet/trial.h"

#include "common/base/clock.h"
#include "router/engines/errors.h"
#include "router/request/skim.h"

#define MAX_ANSWER_BYTES (4 * MIB)
#define MAX_ROUNDS 32
#define RETRY_MS 1000
/* After so many errors for one question, the error is its answer. */
#define MAX_FAILURES 3
/* It has a likely next word, and so do its rivals in a tuned model. */
#define PROMPT "\"The best thing about a rainy day is\""

enum stage {
    ABILITIES,
    LIKELIEST_TOKENS,
    GREEDY_TEXT, /* for a server that gives no log-probabilities */
};

static void on_answer(void *context, const struct http_result *result);

static void send_question(struct foreign_trial *trial)
{
    struct str body = buffer_str(&trial->question.body);
    struct http_field fields[] = {{"x-lockstep-canary", STR("1")}, {"x-lockstep-probe", STR("1")}};
    struct http_request request = {
        .content_type = body.length > 0 ? "application/json" : NULL,
        .body = body,
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .timeout_ms = trial->link->shared->tuning.foreign_abort_timeout_ms,
        .max_held_bytes = MAX_ANSWER_BYTES,
        .done = on_answer,
        .context = trial,
    };
    trial->retry_ms = 0;
    trial->call = router_link_call(trial->link, trial->question.path, request);
}

static void ask_greedily(struct foreign_trial *trial, enum foreign_route route, const char *members)
{
    struct buffer *body = &trial->question.body;
    trial->question.path = foreign_route_path(route);
    buffer_append_byte(body, '{');
    if (trial->model.length > 0)
        buffer_format(body, "\"model\":%s,", trial->model.data);
    buffer_format(body, "%s\"temperature\":0,%s}",
                  trial->dialect->uncached ? trial->dialect->uncached : "", members);
    send_question(trial);
}

static void read_greedy_text(struct foreign_digest *identity, struct str answer)
{
    struct str inside = router_skim_object(answer);
    struct str choices = router_skim_inside(router_skim_member(inside, STR("choices")), '[');
    struct str message = router_skim_field(router_skim_value(&choices), STR("message"));
    static const char *const names[] = {"content", "reasoning", "reasoning_content"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        foreign_digest_add(identity, router_skim_field(message, str_from(names[i])));
    foreign_digest_add(identity, router_skim_field(router_skim_member(inside, STR("usage")),
                                                   STR("prompt_tokens")));
}

/* Workers of one fingerprint can all read what any of them has been asked for. */
static void conclude(struct foreign_trial *trial)
{
    struct foreign_findings *findings = &trial->findings;
    uint64_t facts[] = {trial->source, findings->abilities, findings->habits.max_tokens,
                        findings->habits.default_chat_tokens};
    foreign_digest_add(&findings->identity, (struct str){(const char *)facts, sizeof(facts)});
    trial->likeness.identity = findings->identity.hash;
    trial->abilities = findings->abilities;
    trial->habits = findings->habits;
    trial->fingerprint = foreign_kinds_fingerprint(&trial->link->shared->kinds, &trial->likeness);
}

static void advance(struct foreign_trial *trial)
{
    struct foreign_question *question = &trial->question;
    struct str answer = question->status == 200 ? question->answer : STR("");
    buffer_truncate(&question->body, 0);
    if (trial->stage == ABILITIES) {
        for (enum foreign_route route = 0; route < FOREIGN_ROUTES && answer.length > 0; route++)
            if (strcmp(question->path, foreign_route_path(route)) == 0)
                foreign_habits_read_usage(&trial->findings.habits, route, answer);
        if (trial->dialect->probe && question->round < MAX_ROUNDS &&
            trial->dialect->probe(&trial->findings, question)) {
            send_question(trial);
            return;
        }
        trial->stage = LIKELIEST_TOKENS;
        ask_greedily(trial, FOREIGN_COMPLETIONS,
                     "\"prompt\":" PROMPT ",\"max_tokens\":1,\"logprobs\":5");
        return;
    }
    if (trial->stage == GREEDY_TEXT)
        read_greedy_text(&trial->findings.identity, answer);
    else
        foreign_likeness_read(&trial->likeness, answer);
    if (trial->stage == GREEDY_TEXT || trial->likeness.count > 0) {
        conclude(trial);
        return;
    }
    trial->stage = GREEDY_TEXT;
    ask_greedily(trial, FOREIGN_CHAT,
                 "\"messages\":[{\"role\":\"user\",\"content\":" PROMPT "}],\"max_tokens\":4");
}

static int status_of(const struct http_result *result)
{
    if (result->outcome != HTTP_ANSWERED)
        return 0;
    int hidden = result->status == 200 ? foreign_error_in_event(result->body).status : 0;
    return hidden ? hidden : result->status;
}

static void on_answer(void *context, const struct http_result *result)
{
    struct foreign_trial *trial = context;
    int status = status_of(result);
    trial->call = NULL;
    bool is_away = status == 0 || status == 429 || (status >= 502 && status <= 504);
    bool has_failed = status >= 500 && status != 501;
    if (is_away || (has_failed && trial->failure_count + 1 < MAX_FAILURES)) {
        trial->failure_count++;
        trial->retry_ms = clock_now_ms() + RETRY_MS * (int64_t)MIN_OF(trial->failure_count, 10);
        return;
    }
    trial->failure_count = 0;
    trial->has_doubt |= has_failed;
    trial->question.round++;
    trial->question.status = has_failed ? 400 : status;
    trial->question.answer = result->body;
    advance(trial);
}

void foreign_trial_start(struct foreign_trial *trial, const struct router_link *link,
                         const char *engine, const char *model, struct router_model_facts facts)
{
    foreign_trial_stop(trial);
    trial->link = link;
    trial->dialect = foreign_dialect_find(engine);
    trial->source = facts.source;
    trial->findings.context_tokens = facts.context_tokens;
    if (model)
        json_write_string(&trial->model, str_from(model));
    trial->findings.model = buffer_str(&trial->model);
    foreign_digest_add(&trial->findings.identity, str_from(engine));
    advance(trial);
}

void foreign_trial_tick(struct foreign_trial *trial, int64_t now_ms)
{
    if (trial->retry_ms != 0 && now_ms >= trial->retry_ms)
        send_question(trial);
}

bool foreign_trial_is_prompt(const struct foreign_trial *trial)
{
    return trial->call && trial->failure_count == 0;
}

void foreign_trial_stop(struct foreign_trial *trial)
{
    if (trial->call)
        http_call_cancel(trial->call);
    buffer_free(&trial->model);
    buffer_free(&trial->question.body);
    foreign_ids_free(&trial->findings.ids);
    *trial = (struct foreign_trial){0};
}
