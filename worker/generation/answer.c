#include "worker/generation/answer.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/task.h"

static void ignore(void *context, const struct event *event)
{
    (void)context;
    (void)event;
}

static struct choice *start_choices(const struct answer *answer, struct event_sink sink)
{
    struct choice *choices = memory_alloc(answer->choice_count, sizeof(*choices));
    for (uint32_t i = 0; i < answer->choice_count; i++)
        choice_start(&choices[i], answer->request, i, sink);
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
        if (!choice || answer->request->kind == REQUEST_POOL || choice_is_finished(choice) ||
            (uint32_t)token.id >= answer->request->model->config->vocab_size)
            return http_problem_set(problem, 400, NULL, NULL,
                                    "the answer cannot be resumed: its token %zu does not fit the "
                                    "request or this worker's limits",
                                    i);
        choice_add_token(choice, token.id, NULL);
    }
    return true;
}

static bool replay(struct answer *answer, const struct wire_envelope *envelope,
                   struct http_problem *problem)
{
    size_t seen_count = envelope->token_count - envelope->unseen_count;
    if (!add_tokens(answer, answer->choices, envelope->tokens, seen_count, problem))
        return false;
    if (envelope->unseen_count == 0)
        return true;
    answer->ahead = start_choices(answer, (struct event_sink){.take = ignore});
    return add_tokens(answer, answer->ahead, envelope->tokens, envelope->token_count, problem);
}

/* The engine takes unseen tokens as given. It scores them, and so their events are made again. */
static struct choice *choice_for_engine(const struct answer *answer, uint32_t index)
{
    return answer->ahead ? &answer->ahead[index] : &answer->choices[index];
}

static bool start_matchers(struct answer *answer, struct http_problem *problem)
{
    for (uint32_t i = 0; answer->request->grammar && i < answer->choice_count; i++) {
        struct choice *choice = choice_for_engine(answer, i);
        if (choice_is_finished(choice))
            continue;
        struct error error;
        choice->matcher = grammar_matcher_create(answer->request->grammar, answer->choice_count,
                                                 choice->tokens.ids, choice->tokens.count, &error);
        if (!choice->matcher)
            return http_problem_set(problem, 400, NULL, NULL, "%s", error.message);
    }
    return true;
}

bool answer_start(struct answer *answer, const struct request *request,
                  const struct wire_envelope *envelope, struct event_sink sink,
                  struct http_problem *problem)
{
    *answer = (struct answer){request, sink, .choice_count = request_choice_count(request)};
    answer->choices = start_choices(answer, sink);
    return replay(answer, envelope, problem) && start_matchers(answer, problem);
}

void answer_free(struct answer *answer)
{
    free_choices(answer, answer->choices);
    free_choices(answer, answer->ahead);
}

/* Scores that the client lacks are computed again; nothing carries them over. */
static uint32_t first_position_wanted(const struct request *request, const struct choice *choice)
{
    if (request->stream && !request->keeps_scores && choice->tokens.count > 0)
        return choice_length(choice);
    if (choice_scores_prompt(choice))
        return 1;
    return request->scores_answer ? (uint32_t)choice->prompt->tokens.count : choice_length(choice);
}

static struct sequence *make_pooled(const struct request *request, const struct prompt *prompt,
                                    const struct wire_envelope *envelope)
{
    return sequence_create_pooled(&(struct sequence_input){
        .tokens = prompt->tokens.ids,
        .token_count = model_task_input_length(&request->model->config->output, prompt->tokens.ids,
                                               (uint32_t)prompt->tokens.count),
        .first_of_type_1 = prompt->first_of_type_1,
        .skipped_count = prompt->skipped_count,
        .root_hash = {request->tenant.low, request->tenant.high},
        .origin = request->origin,
        .suspicion = envelope->suspicion,
    });
}

struct sequence *answer_make_sequence(struct answer *answer, uint32_t index,
                                      const struct wire_envelope *envelope)
{
    const struct request *request = answer->request;
    struct choice *choice = choice_for_engine(answer, index);
    if (request->kind == REQUEST_POOL)
        return make_pooled(request, choice->prompt, envelope);
    const struct token_list *prompt = &choice->prompt->tokens;
    struct sequence_spec spec = {
        .sampling = &request->sampling,
        .biases = request->biases,
        .bias_count = request->bias_count,
        .rules = request->rules,
        /* So that a prompt's answers do not depend on its place in a batch. */
        .choice = index % request->choices_per_prompt,
        .token_count = choice_length(choice),
        .prompt_count = (uint32_t)prompt->count,
        .token_limit = choice_is_finished(choice) ? choice_length(choice) : choice->token_limit,
        .first_reported = first_position_wanted(request, &answer->choices[index]),
        .root_hash = {request->tenant.low, request->tenant.high},
        .origin = request->origin,
        /* Only a choice that has begun had a place. */
        .resumed = wire_envelope_is_urgent(envelope) && choice->tokens.count > 0,
        .suspicion = envelope->suspicion,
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

struct answer_step answer_take(struct answer *answer, uint32_t index,
                               const struct sequence *sequence, uint32_t position,
                               const struct plan_result *result)
{
    struct choice *choice = &answer->choices[index];
    choice->cached_tokens = sequence->cached_tokens;
    if (sequence->is_pooled) {
        answer->sink.take(answer->sink.context,
                          &(struct event){EVENT_VECTOR, index, .vector = sequence->vector});
        return (struct answer_step){.is_last = true};
    }
    bool is_new = position == choice_length(choice);
    if (is_new)
        choice_add_token(choice, result->token, result);
    else
        choice_add_score(choice, position, result);
    return (struct answer_step){is_new, choice_is_finished(choice) &&
                                            position + 1 == choice_length(choice)};
}

/* A prompt's choices share its pages, so the first of them to run tells what the cache had. */
static size_t cached_tokens(const struct answer *answer)
{
    size_t sum = 0;
    for (uint32_t first = 0; first < answer->choice_count;
         first += answer->request->choices_per_prompt) {
        uint32_t fewest = CHOICE_NOT_RUN;
        for (uint32_t i = 0; i < answer->request->choices_per_prompt; i++)
            fewest = MIN_OF(fewest, answer->choices[first + i].cached_tokens);
        sum += fewest == CHOICE_NOT_RUN ? 0 : fewest;
    }
    return sum;
}

void answer_finish(struct answer *answer)
{
    const struct request *request = answer->request;
    struct event end = {EVENT_END, .usage.prompt_tokens = request_prompt_tokens(request),
                        .usage.cached_tokens = cached_tokens(answer)};
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct choice *choice = &answer->choices[i];
        if (choice->tokens.count == 0 && request->kind != REQUEST_POOL)
            choice_end_empty(choice);
        end.usage.generated_tokens += choice->tokens.count;
        end.usage.thought_tokens += choice->thought_tokens;
    }
    answer->sink.take(answer->sink.context, &end);
}
