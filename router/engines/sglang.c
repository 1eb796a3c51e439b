/*
 * SGLang: what a worker can do, and what a request must ask of it. A chat goes on from its text
 * (sglang_chat.c), and a completion from its token ids (sglang_completion.c).
 *
 * Neither needs care for stop strings: SGLang sends no text while its end could begin one.
 */
#include "router/engines/sglang.h"

#include <inttypes.h>

#include "router/engines/chunk.h"
#include "router/engines/events.h"
#include "router/engines/question.h"
#include "router/request/skim.h"

#define PROBE_THOUGHT SGLANG_THOUGHT_START FOREIGN_PROBE_WORDS
#define PROBE_CONTENT PROBE_THOUGHT SGLANG_THOUGHT_END FOREIGN_PROBE_WORDS
/* What SGLang adds to the seed for each further choice. */
#define SEED_STRIDE 0x9E3779B97F4A7C15u

/* Each is named for the answer that it reads. */
enum probe_round {
    NOTHING,
    MODEL_INFO,
    TEXT_IDS,
    IDS_COMPLETION,
    IDS_TEXT,
    FLAT_SAMPLE,
    PLAIN_CHAT,
    THOUGHT_COUNT,
    CHAT_IN_THOUGHT,
    CHAT_AFTER_THOUGHT,
};

static bool ask_ids(const struct foreign_findings *findings, struct foreign_question *question,
                    const char *text)
{
    foreign_question_open(question, "/tokenize", findings->model);
    buffer_format(&question->body, "\"add_special_tokens\":false,\"prompt\":\"%s\"}", text);
    return true;
}

/* It is a part of the probe's text, and so no marker or end. */
static uint32_t biased_token(const struct foreign_findings *findings)
{
    return foreign_ids_at(&findings->ids, findings->ids.count - 1);
}

static bool ask_chat(const struct foreign_findings *findings, struct foreign_question *question,
                     const char *answer_so_far)
{
    foreign_question_open(question, foreign_route_path(FOREIGN_CHAT), findings->model);
    buffer_format(&question->body,
                  "\"stream\":true,\"max_tokens\":1,\"temperature\":0,"
                  "\"logit_bias\":{\"%" PRIu32 "\":100},"
                  "\"stream_options\":{\"continuous_usage_stats\":true},"
                  "\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}",
                  biased_token(findings));
    if (answer_so_far)
        buffer_format(&question->body, ",{\"role\":\"assistant\",\"content\":\"%s\"}",
                      answer_so_far);
    buffer_format(&question->body, "],\"continue_final_message\":%s}",
                  answer_so_far ? "true" : "false");
    return true;
}

/*
 * Makes all tokens alike, but for one that is some 150 times as likely. A min_p would leave only
 * that one. With none, it is all but certain that one of the thousands of others is drawn.
 */
static bool ask_flat_sample(const struct foreign_findings *findings,
                            struct foreign_question *question)
{
    foreign_question_open(question, foreign_route_path(FOREIGN_CHAT), findings->model);
    buffer_format(
        &question->body,
        "\"max_tokens\":4,\"temperature\":100,\"top_k\":-1,\"top_p\":1,"
        "\"repetition_penalty\":1,\"logit_bias\":{\"%" PRIu32 "\":500},"
        "\"return_token_ids\":true,\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}",
        biased_token(findings));
    return true;
}

static bool has_other_token(const struct foreign_findings *findings,
                            const struct foreign_question *question)
{
    struct str choices = router_skim_inside(foreign_question_member(question, STR("choices")), '[');
    struct str list = router_skim_field(router_skim_value(&choices), STR("response_token_ids"));
    struct str rest = router_skim_inside(list, '[');
    for (uint32_t id; router_skim_count(router_skim_value(&rest), &id);)
        if (id != biased_token(findings))
            return true;
    return false;
}

struct first_text {
    enum foreign_channel channel;
    uint32_t prompt_tokens; /* 0 if no text came with its usage */
};

static struct first_text read_chat(const struct foreign_question *question)
{
    struct str rest = question->status == 200 ? question->answer : STR("");
    for (size_t end; (end = router_events_find_end(rest, 0)) != 0; rest = str_skip(rest, end)) {
        struct foreign_chunk chunk;
        struct first_text first = {0};
        if (!foreign_chunk_read(&chunk, str_take(rest, end), STR("")))
            continue;
        router_skim_count(router_skim_field(chunk.usage.value, STR("prompt_tokens")),
                          &first.prompt_tokens);
        for (; first.channel < FOREIGN_CHANNELS; first.channel++)
            if (chunk.texts[first.channel].value.length > strlen("\"\""))
                return first;
    }
    return (struct first_text){0};
}

/* `findings->stage` holds the number of tokens that the next chat's prompt must have. */
static bool probe_chat(struct foreign_findings *findings, struct foreign_question *question)
{
    bool has_parser = findings->abilities & SGLANG_PARSES_THOUGHTS;
    struct first_text first = read_chat(question);
    uint32_t count;
    switch (question->round) {
    case PLAIN_CHAT:
        findings->stage = first.prompt_tokens;
        return first.prompt_tokens > 0 && ask_ids(findings, question, PROBE_THOUGHT);
    case THOUGHT_COUNT:
        if (!router_skim_count(foreign_question_member(question, STR("count")), &count))
            return false;
        findings->stage += count;
        return ask_chat(findings, question, PROBE_THOUGHT);
    case CHAT_IN_THOUGHT:
        if (first.prompt_tokens != findings->stage)
            return false;
        /* A parser that has other markers could not be told where the thought is. */
        if (has_parser || first.channel == FOREIGN_THOUGHT) {
            findings->abilities |= SGLANG_PARSES_THOUGHTS;
            return first.channel == FOREIGN_THOUGHT && ask_chat(findings, question, PROBE_CONTENT);
        }
        findings->abilities |= FOREIGN_EXTENDS_CHAT;
        return false;
    default:
        if (first.prompt_tokens > findings->stage && first.channel == FOREIGN_CONTENT)
            findings->abilities |= FOREIGN_EXTENDS_CHAT;
        return false;
    }
}

static bool probe(struct foreign_findings *findings, struct foreign_question *question)
{
    struct str list;
    switch (question->round) {
    case NOTHING:
        question->path = "/model_info";
        return true;
    case MODEL_INFO:
        findings->abilities = FOREIGN_TAKES_SEED;
        if (foreign_question_member(question, STR("reasoning_parser")).length > 0)
            findings->abilities |= SGLANG_PARSES_THOUGHTS;
        return ask_ids(findings, question, FOREIGN_PROBE_TEXT);
    case TEXT_IDS:
        list = foreign_question_member(question, STR("tokens"));
        foreign_digest_add(&findings->identity, list);
        return foreign_ids_read(&findings->ids, list) && findings->ids.count > 0 &&
               foreign_probe_ask_ids(findings, question, FOREIGN_COMPLETIONS, "\"prompt\":[", "]");
    case IDS_COMPLETION:
        findings->stage = foreign_probe_took_ids(findings, question);
        foreign_question_open(question, "/detokenize", findings->model);
        buffer_append(&question->body, STR("\"tokens\":[["));
        foreign_ids_write(&question->body, &findings->ids, 0, findings->ids.count);
        buffer_append(&question->body, STR("]]}"));
        return true;
    case IDS_TEXT:
        list = foreign_question_member(question, STR("text"));
        if (str_find(list, STR(FOREIGN_PROBE_WORDS)) != STR_NOT_FOUND)
            findings->abilities |=
                SGLANG_DETOKENIZES | (findings->stage ? FOREIGN_EXTENDS_COMPLETIONS : 0);
        return ask_flat_sample(findings, question);
    case FLAT_SAMPLE:
        findings->abilities |= has_other_token(findings, question) ? SGLANG_HAS_NO_MIN_P : 0;
        return (findings->abilities & SGLANG_DETOKENIZES) && ask_chat(findings, question, NULL);
    default:
        return probe_chat(findings, question);
    }
}

static bool ends_with_assistant(struct str messages)
{
    struct str rest = router_skim_inside(messages, '['), last = STR("");
    for (struct str message; (message = router_skim_value(&rest)).length > 0;)
        last = message;
    return router_skim_is(router_skim_field(last, STR("role")), STR("assistant"));
}

static const char *find_obstacle(const struct foreign_request *request)
{
    static const char *const whole[] = {"input_ids", "session_params", "custom_params"};
    static const char *const each_prompt[] = {"cache_salt", "extra_key", "lora_path"};
    struct str rest = router_skim_object(request->body);
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (value.length == 0 || str_is(value, "null") || str_is(value, "false"))
            continue;
        for (size_t i = 0; i < COUNT_OF(whole); i++)
            if (router_skim_is(key, str_from(whole[i])))
                return "it has input_ids, session_params or custom_params";
        for (size_t i = 0; i < COUNT_OF(each_prompt); i++)
            if (router_skim_is(key, str_from(each_prompt[i])) && value.data[0] == '[')
                return "it has a list of salts, keys or adapters";
        if (str_starts_with(key, STR("\"return_")) && !router_skim_is(key, STR("return_token_ids")))
            return "it asks SGLang for details of the whole answer";
    }
    if (request->route == FOREIGN_COMPLETIONS)
        return NULL;
    /* A choice's finish_reason can come long after its last text. */
    if (request->keeps_stop)
        return "its text does not tell whether it has stopped";
    if (router_skim_length(request->messages) == 0 || ends_with_assistant(request->messages))
        return "its last message is already the assistant's";
    bool is_object = request->stream_options.length == 0 || request->stream_options.data[0] == '{';
    return is_object ? NULL : "its stream_options are not an object";
}

static void ask_running_usage(const struct foreign_request *request, struct foreign_edit *edit)
{
    struct buffer *options = foreign_edit_value(edit, "stream_options");
    buffer_append_byte(options, '{');
    struct str rest = router_skim_inside(request->stream_options, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (!router_skim_is(key, STR("continuous_usage_stats")))
            buffer_format(options, "%.*s:%.*s,", STR_ARG(key), STR_ARG(value));
    }
    buffer_append(options, STR("\"continuous_usage_stats\":true}"));
}

static bool penalises_repetition(const struct foreign_request *request)
{
    struct str value = router_skim_field(str_trim(request->body), STR("repetition_penalty"));
    return value.length > 0 && !str_is(value, "1") && !str_is(value, "1.0");
}

static const char *prepare(const struct foreign_request *request, uint32_t abilities,
                           struct foreign_edit *edit, struct foreign_reading *reading)
{
    const char *obstacle = find_obstacle(request);
    if (obstacle)
        return obstacle;
    if (request->route == FOREIGN_COMPLETIONS) {
        if (!request->wants_ids)
            foreign_edit_set(edit, "return_token_ids", "true");
        /* Ids that the client has seen must come again if the seam goes back. */
        *reading = (struct foreign_reading){
            .has_ids = true, .hides_ids = !request->wants_ids, .needs_seed = request->wants_ids};
    } else {
        if (!request->wants_running_usage)
            ask_running_usage(request, edit);
        *reading = (struct foreign_reading){
            .has_running_usage = true,
            .hides_running_usage = !request->wants_running_usage,
            .keeps_text = true,
            .has_null_thought = true,
            .holds_finish = request->wants_usage,
            .needs_seed =
                (abilities & SGLANG_PARSES_THOUGHTS) && foreign_sglang_binds_calls(request),
        };
    }
    reading->resets_penalty = penalises_repetition(request);
    return NULL;
}

static enum foreign_study study(struct foreign_seam *seam, struct foreign_question *question)
{
    return seam->request->route == FOREIGN_CHAT ? foreign_sglang_study_chat(seam, question)
                                                : foreign_sglang_study_completion(seam, question);
}

static enum foreign_route extend(const struct foreign_seam *seam, struct foreign_edit *edit)
{
    /* A worker refuses an id that it is still serving. */
    foreign_edit_drop(edit, "rid");
    if (seam->request->route == FOREIGN_CHAT)
        foreign_sglang_extend_chat(seam, edit);
    else
        foreign_sglang_extend_completion(seam, edit);
    return seam->request->route;
}

/* A token's randomness is a hash of seed and position, so the same seed goes on as it would have.
 */
static int64_t derive_seed(int64_t seed, uint32_t choice, uint32_t tokens)
{
    (void)tokens;
    return (int64_t)((uint64_t)seed + choice * SEED_STRIDE);
}

/*
 * SGLang gives a seed's random numbers to the tokens in the order of their ids. But if any request
 * in the batch is greedy or has a top_k, top_p or min_p, it does so in the order of their
 * likelihood. A min_p that leaves out nothing makes it always do that.
 */
static void steady_seed(const struct foreign_request *request, uint32_t abilities,
                        struct foreign_edit *edit)
{
    struct str own = router_skim_field(str_trim(request->body), STR("min_p"));
    bool has_no_default =
        request->route == FOREIGN_COMPLETIONS || (abilities & SGLANG_HAS_NO_MIN_P);
    if (own.length == 0 ? has_no_default : str_is(own, "0") || str_is(own, "0.0"))
        foreign_edit_set(edit, "min_p", "1e-30");
}

const struct foreign_dialect foreign_sglang = {
    .engine = "sglang",
    .default_completion_tokens = 16,
    .names_responses = true,
    .probe = probe,
    .prepare = prepare,
    .study = study,
    .extend = extend,
    .seed = derive_seed,
    .steady_seed = steady_seed,
};
