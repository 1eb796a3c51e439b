/* A request's body, sent to both endpoints. Whatever is accepted must be safe to give to a rank. */
#include "tests/fuzz/support/model.h"
#include "worker/dialects/dialect.h"

static void check_tokens(const struct served_model *model, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert(ids[i] >= 0 && (uint32_t)ids[i] < model->config->vocab_size);
}

static void check_sampling(const struct served_model *model, const struct sampling *sampling)
{
    assert(sampling->temperature == 0 ||
           (sampling->temperature >= 1e-6f && sampling->temperature <= 100));
    assert(sampling->top_p > 0 && sampling->top_p <= 1);
    assert(sampling->min_p >= 0 && sampling->min_p <= 1);
    assert(sampling->repetition_penalty > 0 && sampling->repetition_penalty <= 100);
    assert(sampling->top_k < model->config->vocab_size);
    assert(sampling->top_count >= PLAN_NONE && sampling->top_count <= PLAN_MAX_TOP);
    check_tokens(model, sampling->stop_tokens, sampling->stop_token_count);
}

static void check_request(const struct served_model *model, const struct request *request)
{
    uint32_t choices = request->prompt_count * request->choices_per_prompt;
    assert(choices >= 1 && choices <= REQUEST_MAX_CHOICES);
    for (uint32_t i = 0; i < request->prompt_count; i++) {
        const struct token_list *tokens = &request->prompts[i].tokens;
        assert(tokens->count > 0);
        assert(tokens->count + (request->max_tokens > 0) <= model->context_tokens);
        check_tokens(model, tokens->ids, tokens->count);
    }
    for (size_t i = 0; i < request->bias_count; i++)
        check_tokens(model, &request->biases[i].token, 1);
    for (size_t i = 0; i < request->stop_count; i++) {
        assert(request->stops[i].length > 0);
        fuzz_check_utf8(request->stops[i]);
    }
    check_sampling(model, &request->sampling);
}

void fuzz_one(struct str input)
{
    const struct served_model *model = fuzz_model();
    const struct dialect *const dialects[] = {&dialect_chat, &dialect_completions};
    for (size_t i = 0; i < COUNT_OF(dialects); i++) {
        struct request request;
        struct http_problem problem = {0};
        request_start(&request, model, &(struct wire_envelope){0});
        void *writer = dialect_open(dialects[i], &request, input, &problem);
        if (writer) {
            check_request(model, &request);
        } else {
            assert(problem.status >= 400 && problem.status <= 499);
            fuzz_check_error(&problem.error);
        }
        dialect_close(dialects[i], writer);
        request_free(&request);
    }
}
