#include "worker/generation/answer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* The last frame is put together on the HTTP loop, where the probes must not wait for long. */
#define MAX_UNSENT_BYTES (32 * MIB)

_Static_assert(SEQUENCE_SUSPECT_TOKENS == WIRE_SUSPECT_TOKENS, "routers count the same tokens");

static bool is_chat(const struct answer *answer)
{
    return answer->request.endpoint == WIRE_CHAT;
}

static void write_opening(struct answer *answer, const struct wire_envelope *envelope)
{
    const char *object = !is_chat(answer)         ? "text_completion"
                         : answer->request.stream ? "chat.completion.chunk"
                                                  : "chat.completion";
    buffer_append(&answer->opening, STR("{\"id\":"));
    json_write_string(&answer->opening, buffer_str(&answer->request.id));
    buffer_format(&answer->opening, ",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":", object,
                  envelope->created_s);
    json_write_string(&answer->opening, str_from(answer->model->name));
    buffer_format(&answer->opening, ",\"system_fingerprint\":\"fp_%016" PRIx64 "\",\"choices\":[",
                  answer->model->fingerprint);
}

/* Leaves the object open. */
static void write_counts(struct buffer *out, size_t prompt_tokens, size_t completion_tokens)
{
    buffer_format(
        out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu",
        prompt_tokens, completion_tokens, prompt_tokens + completion_tokens);
}

/* A prompt's choices share its pages, so the first of them to run tells what the cache had. */
static size_t cached_tokens(const struct answer *answer)
{
    size_t sum = 0;
    for (uint32_t first = 0; first < answer->choice_count;
         first += answer->request.choices_per_prompt) {
        uint32_t fewest = CHOICE_NOT_RUN;
        for (uint32_t i = 0; i < answer->request.choices_per_prompt; i++)
            fewest = MIN_OF(fewest, answer->choices[first + i].cached_tokens);
        sum += fewest == CHOICE_NOT_RUN ? 0 : fewest;
    }
    return sum;
}

/* Ends the array of choices, and the object. */
static void write_usage(const struct answer *answer, struct buffer *out)
{
    size_t prompt_tokens = 0;
    size_t completion_tokens = 0;
    size_t reasoning_tokens = 0;
    for (uint32_t i = 0; i < answer->request.prompt_count; i++)
        prompt_tokens += answer->request.prompts[i].tokens.count;
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        completion_tokens += answer->choices[i].tokens.count;
        reasoning_tokens += answer->choices[i].reasoning_tokens;
    }
    buffer_append_byte(out, ']');
    write_counts(out, prompt_tokens, completion_tokens);
    if (answer->request.reports_cached_tokens)
        buffer_format(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%zu}",
                      cached_tokens(answer));
    if (is_chat(answer) && answer->model->style.thinking != REPLY_NO_THINKING)
        buffer_format(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%zu}",
                      reasoning_tokens);
    buffer_append(out, STR("}}"));
}

/* Ends a choice's object, with its unsent log-probabilities if `logprobs`. */
static void close_choice(struct answer *answer, uint32_t index, bool logprobs,
                         const char *finish_reason, struct buffer *out)
{
    buffer_append(out, STR(",\"logprobs\":"));
    if (logprobs)
        logprobs_write(&answer->choices[index].logprobs, &answer->request, out);
    else
        buffer_append(out, STR("null"));
    if (finish_reason)
        buffer_format(out, ",\"finish_reason\":\"%s\"}", finish_reason);
    else
        buffer_append(out, STR(",\"finish_reason\":null}"));
}

/* Writes a chat's whole message, or a completion's unsent text, which then counts as sent. */
static void write_choice(struct answer *answer, uint32_t index, struct buffer *out)
{
    struct choice *choice = &answer->choices[index];
    buffer_format(out, "{\"index\":%u,\"%s\":", index, is_chat(answer) ? "message" : "text");
    if (is_chat(answer))
        message_write(&choice->message, out);
    else
        json_write_string(out, buffer_str(&choice->text));
    buffer_truncate(&choice->text, 0);
    close_choice(answer, index, true, choice->finish_reason, out);
}

static void open_event(const struct answer *answer, struct buffer *out)
{
    buffer_append(out, STR("data: "));
    buffer_append(out, buffer_str(&answer->opening));
}

/* As in vLLM, an event's own usage is that of its choice. */
static void close_event(const struct answer *answer, uint32_t index, struct buffer *out)
{
    const struct choice *choice = &answer->choices[index];
    buffer_append_byte(out, ']');
    if (answer->request.usage_in_every_event) {
        write_counts(out, choice->prompt->tokens.count, choice->tokens.count);
        buffer_append_byte(out, '}');
    } else if (answer->request.include_usage) {
        buffer_append(out, STR(",\"usage\":null"));
    }
    buffer_append(out, STR("}\n\n"));
}

static void write_delta_event(struct answer *answer, uint32_t index, struct str delta,
                              bool logprobs, const char *finish_reason, struct buffer *out)
{
    open_event(answer, out);
    buffer_format(out, "{\"index\":%u,\"delta\":", index);
    buffer_append(out, delta);
    close_choice(answer, index, logprobs, finish_reason, out);
    close_event(answer, index, out);
}

/* A chat has events of their own for its role and for its finish. */
static void write_chat_events(struct answer *answer, uint32_t index, struct buffer *out)
{
    struct choice *choice = &answer->choices[index];
    if (choice->tokens.count == 1)
        write_delta_event(answer, index, STR("{\"role\":\"assistant\",\"content\":\"\"}"), false,
                          NULL, out);
    struct buffer delta = {0};
    while (message_write_delta(&choice->message, &delta)) {
        write_delta_event(answer, index, buffer_str(&delta), true, NULL, out);
        buffer_truncate(&delta, 0);
    }
    buffer_free(&delta);
    if (choice->logprobs.count > 0)
        write_delta_event(answer, index, STR("{\"content\":\"\"}"), true, NULL, out);
    if (choice->finish_reason)
        write_delta_event(answer, index, STR("{}"), false, choice->finish_reason, out);
}

static void write_token_events(struct answer *answer, uint32_t index, struct buffer *out)
{
    const struct choice *choice = &answer->choices[index];
    if (is_chat(answer)) {
        write_chat_events(answer, index, out);
    } else if (choice->text.length > 0 || choice->logprobs.count > 0 || choice->finish_reason) {
        open_event(answer, out);
        write_choice(answer, index, out);
        close_event(answer, index, out);
    }
}

static struct choice *start_choices(const struct answer *answer)
{
    struct choice *choices = memory_alloc(answer->choice_count, sizeof(*choices));
    for (uint32_t i = 0; i < answer->choice_count; i++)
        choice_start(&choices[i], &answer->request, answer->model, answer->request_id, i);
    return choices;
}

static void free_choices(const struct answer *answer, struct choice *choices)
{
    for (uint32_t i = 0; choices && i < answer->choice_count; i++)
        choice_free(&choices[i]);
    free(choices);
}

static bool add_tokens(const struct answer *answer, struct choice *choices,
                       const struct wire_token *tokens, size_t count, struct http_problem *problem)
{
    for (size_t i = 0; i < count; i++) {
        struct wire_token token = tokens[i];
        struct choice *choice = token.choice < answer->choice_count ? &choices[token.choice] : NULL;
        if (!choice || choice->finish_reason ||
            (uint32_t)token.id >= answer->model->config->vocab_size)
            return http_problem_set(problem, 400, NULL, NULL,
                                    "the answer cannot be resumed: its token %zu does not fit the "
                                    "request or this worker's limits",
                                    i);
        choice_add_token(choice, &answer->request, answer->model->tokenizer, token.id);
    }
    return true;
}

static bool replay(struct answer *answer, const struct wire_envelope *envelope,
                   struct http_problem *problem)
{
    size_t seen_count = envelope->token_count - envelope->unseen_count;
    if (!add_tokens(answer, answer->choices, envelope->tokens, seen_count, problem))
        return false;
    if (envelope->unseen_count > 0) {
        answer->ahead = start_choices(answer);
        if (!add_tokens(answer, answer->ahead, envelope->tokens, envelope->token_count, problem))
            return false;
    }
    /* A streamed client has seen all that these tokens produced. */
    struct buffer seen = {0};
    for (uint32_t i = 0; answer->request.stream && i < answer->choice_count; i++) {
        if (answer->choices[i].tokens.count > 0)
            write_token_events(answer, i, &seen);
        buffer_truncate(&seen, 0);
    }
    buffer_free(&seen);
    return true;
}

/* The engine takes unseen tokens as given. It scores them, and so their events are made again. */
static struct choice *choice_for_engine(const struct answer *answer, uint32_t index)
{
    return answer->ahead ? &answer->ahead[index] : &answer->choices[index];
}

static bool start_matchers(struct answer *answer, struct http_problem *problem)
{
    for (uint32_t i = 0; answer->request.grammar && i < answer->choice_count; i++) {
        struct choice *choice = choice_for_engine(answer, i);
        if (choice->finish_reason)
            continue;
        struct error error;
        choice->matcher = grammar_matcher_create(answer->request.grammar, choice->tokens.ids,
                                                 choice->tokens.count, &error);
        if (!choice->matcher)
            return http_problem_set(problem, 400, NULL, NULL, "the answer cannot be resumed: %s",
                                    error.message);
    }
    return true;
}

bool answer_start(struct answer *answer, const struct served_model *model,
                  const struct wire_envelope *envelope, struct http_problem *problem)
{
    *answer = (struct answer){.model = model};
    const struct request *request = &answer->request;
    if (!request_read(&answer->request, model, envelope, problem))
        return false;
    memcpy(answer->request_id, envelope->id, sizeof(answer->request_id));
    answer->choice_count = request->prompt_count * request->choices_per_prompt;
    answer->choices = start_choices(answer);
    write_opening(answer, envelope);
    return replay(answer, envelope, problem) && start_matchers(answer, problem);
}

void answer_free(struct answer *answer)
{
    free_choices(answer, answer->choices);
    free_choices(answer, answer->ahead);
    buffer_free(&answer->opening);
    request_free(&answer->request);
}

/* Log-probabilities that the client lacks are computed again; nothing carries them over. */
static uint32_t first_position_wanted(const struct request *request, const struct choice *choice)
{
    if (!request_wants_logprobs(request) || (request->stream && choice->tokens.count > 0))
        return choice_length(choice);
    return request->echo ? 1 : (uint32_t)choice->prompt->tokens.count;
}

struct sequence *answer_make_sequence(struct answer *answer, uint32_t index,
                                      const struct wire_envelope *envelope)
{
    const struct request *request = &answer->request;
    struct choice *choice = choice_for_engine(answer, index);
    const struct token_list *prompt = &choice->prompt->tokens;
    struct sequence_spec spec = {
        .sampling = &request->sampling,
        .biases = request->biases,
        .bias_count = request->bias_count,
        /* So that a prompt's answers do not depend on its place in a batch. */
        .choice = index % request->choices_per_prompt,
        .token_count = choice_length(choice),
        .prompt_count = (uint32_t)prompt->count,
        .token_limit = choice->finish_reason ? choice_length(choice) : choice->token_limit,
        .first_reported = first_position_wanted(request, &answer->choices[index]),
        .root_hash = {request->tenant.low, request->tenant.high},
        .resumed = wire_envelope_is_urgent(envelope),
        .alone = envelope->alone,
    };
    if (spec.first_reported >= spec.token_limit)
        return NULL;

    int32_t *tokens = memory_alloc(spec.token_count, sizeof(*tokens));
    for (size_t i = 0; i < spec.token_count; i++)
        tokens[i] = i < prompt->count ? prompt->ids[i] : choice->tokens.ids[i - prompt->count];
    spec.tokens = tokens;
    spec.matcher = choice->matcher;
    choice->matcher = NULL;
    struct sequence *sequence = sequence_create(&spec);
    free(tokens);
    return sequence;
}

enum answer_step answer_take(struct answer *answer, uint32_t index, uint32_t position,
                             const struct plan_result *result, struct buffer *events, bool *last)
{
    const struct request *request = &answer->request;
    const struct tokenizer *tokenizer = answer->model->tokenizer;
    struct choice *choice = &answer->choices[index];
    bool is_new = position == choice_length(choice);
    if (is_new)
        choice_add_token(choice, request, tokenizer, result->token);
    if (request_wants_logprobs(request))
        answer->unsent_bytes += choice_add_logprobs(choice, request, tokenizer, position, result);
    if (answer->unsent_bytes > MAX_UNSENT_BYTES)
        return ANSWER_TOO_LARGE;
    if (is_new && request->stream) {
        write_token_events(answer, index, events);
        answer->unsent_bytes = 0;
    }
    *last = choice->finish_reason && position + 1 == choice_length(choice);
    return is_new ? ANSWER_GENERATED : ANSWER_SCORED;
}

void answer_finish(struct answer *answer, struct buffer *out)
{
    if (!answer->request.stream) {
        buffer_append(out, buffer_str(&answer->opening));
        for (uint32_t i = 0; i < answer->choice_count; i++) {
            buffer_append(out, i > 0 ? STR(",") : STR(""));
            write_choice(answer, i, out);
        }
        write_usage(answer, out);
        return;
    }
    /* Choices with no tokens, as when only a prompt is scored, have had no event yet. */
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        if (answer->choices[i].tokens.count == 0)
            write_token_events(answer, i, out);
    }
    if (answer->request.include_usage) {
        open_event(answer, out);
        write_usage(answer, out);
        buffer_append(out, STR("\n\n"));
    }
    buffer_append(out, STR("data: [DONE]\n\n"));
}
