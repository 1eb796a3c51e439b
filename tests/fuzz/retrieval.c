/*
 * A body for embeddings, reranking and scoring, with a model that embeds and one that scores. What
 * is accepted must be safe to give to a rank, and its answer must be JSON.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/model.h"
#include "worker/dialects/dialect.h"

#define WIDTH 8
#define CONTEXT_TOKENS 24

static const struct served_model *get_model(void)
{
    static struct served_model *model;
    if (model)
        return model;
    struct error error;
    model = fuzz_model();

    /* The same tokens, within a frame. */
    char *path = memory_format("%s/tokenizer.json", fuzz_model_folder());
    json_object *root = json_parse_file(path, MIB, &error);
    free(path);
    struct str framing = STR("{\"type\":\"BertProcessing\",\"cls\":[\"\",1],\"sep\":[\"\",2]}");
    json_object_object_add(root, "post_processor", json_parse(framing, &error));
    fuzz_write_file("tokenizer.json", str_from(json_object_to_json_string(root)));
    fuzz_write_file("tokenizer_config.json", STR("{\"model_input_names\":[\"token_type_ids\"]}"));
    json_object_put(root);
    path = memory_format("%s/tokenizer.json", fuzz_folder());
    tokenizer_free(model->tokenizer);
    model->tokenizer = tokenizer_load(path, &error);
    free(path);
    assert(model->tokenizer);

    static struct model_prompt prompts[] = {{"query", "q: "}, {"document", ""}};
    model->prompts = (struct model_prompts){prompts, COUNT_OF(prompts), &prompts[1]};
    model->context_tokens = CONTEXT_TOKENS;
    return model;
}

static void check_prompt(const struct served_model *model, const struct prompt *prompt)
{
    size_t count = prompt->tokens.count;
    assert(count <= CONTEXT_TOKENS);
    assert(prompt->skipped_count < count && prompt->first_of_type_1 < count);
    for (size_t i = 0; i < count; i++)
        assert((uint32_t)prompt->tokens.ids[i] < model->config->vocab_size);
}

static void answer(const struct dialect *dialect, void *writer, const struct request *request)
{
    static const float vectors[][WIDTH] = {{0}, {3e38F, -3e38F, 1e-45F}, {-1, 0.5F, 2, 0, 7}};
    struct buffer out = {0};
    struct http_problem problem;
    assert(request->kind == REQUEST_POOL && request->prompt_count > 0);
    for (uint32_t i = request->prompt_count; i-- > 0;) {
        check_prompt(request->model, &request->prompts[i]);
        struct event event = {EVENT_VECTOR, i, .vector = vectors[i % COUNT_OF(vectors)]};
        bool ok = dialect->write(writer, &event, &out, &problem);
        assert(ok && out.length == 0);
    }
    bool ok = dialect->write(writer, &(struct event){.kind = EVENT_END}, &out, &problem);
    json_object *body = json_parse(buffer_str(&out), &problem.error);
    assert(ok && body);
    json_object_put(body);
    buffer_free(&out);
}

static void ask(const struct dialect *dialect, struct model_output output, struct str body)
{
    struct served_model model = *get_model();
    struct model_spec config = *model.config;
    config.output = output;
    model.config = &config;

    struct request request;
    struct http_problem problem = {0};
    request_start(&request, &model, &(struct wire_envelope){0});
    void *writer = dialect_open(dialect, &request, body, &problem);
    if (writer) {
        answer(dialect, writer, &request);
    } else {
        assert(problem.status >= 400 && problem.status <= 499);
        fuzz_check_error(&problem.error);
    }
    dialect_close(dialect, writer);
    request_free(&request);
}

void fuzz_one(struct str input)
{
    const struct model_output embeds = {MODEL_EMBEDS, .width = WIDTH, .skips_prompt = true,
                                        .normalises = true};
    const struct model_output scores = {MODEL_SCORES, .width = 1,
                                        .score_activation = MODEL_SCORE_SIGMOID};
    ask(&dialect_embeddings, embeds, input);
    ask(&dialect_rerank, embeds, input);
    ask(&dialect_rerank, scores, input);
    ask(&dialect_score, embeds, input);
    ask(&dialect_score, scores, input);
}
