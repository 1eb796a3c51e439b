#include "worker/dialects/retrieval/pairs.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/dialects/retrieval/options.h"
#include "worker/dialects/retrieval/output.h"
#include "worker/dialects/retrieval/templated.h"
#include "worker/model/task.h"

/* The queries, or the documents. */
struct side {
    const struct input_list *list;
    const struct model_prompt *prompt;
    struct input input; /* the one at hand */
    struct str text;    /* the same */
};

static bool tokenize(const struct inputs *inputs, struct side *side, size_t index)
{
    struct input *input = &side->input;
    const json_object *value = inputs_get(side->list, index, input);
    side->text = inputs_text(value);
    return inputs_tokenize(inputs, side->prompt, value, input);
}

static bool add_alone(struct inputs *inputs, struct side *side)
{
    for (size_t i = 0; i < side->list->count; i++) {
        if (!tokenize(inputs, side, i) || !inputs_add(inputs, &side->input, NULL))
            return false;
    }
    return true;
}

static bool add_pair(struct inputs *inputs, const struct side *query, const struct side *document)
{
    if (!inputs->request->model->templates_pairs)
        return inputs_add(inputs, &query->input, &document->input);
    return templated_add(inputs, (struct templated_text){query->text, &query->input},
                         (struct templated_text){document->text, &document->input});
}

static bool add_together(struct inputs *inputs, struct side *queries, struct side *documents)
{
    const struct served_model *model = inputs->request->model;
    if (model_task_label_count(&model->config->output) != 1)
        return fields_refuse(inputs->body, "model",
                             "gives a score for each of %u labels; ranking needs a model with one",
                             model->config->output.width);
    if (!model->templates_pairs && !tokenizer_frames_pairs(model->tokenizer))
        return fields_refuse(inputs->body, "model",
                             "has a tokenizer whose template for a pair is not supported");
    for (size_t i = 0; i < documents->list->count; i++) {
        if ((i < queries->list->count && !tokenize(inputs, queries, i)) ||
            !tokenize(inputs, documents, i) || !add_pair(inputs, queries, documents))
            return false;
    }
    return true;
}

bool pairs_read(struct pairs *pairs, struct request *request, const struct fields *body,
                const struct input_list *queries, const struct input_list *documents)
{
    *pairs = (struct pairs){request, queries->count, documents->count, .activates = true};
    if (queries->count != 1 && queries->count != documents->count)
        return fields_refuse(body, queries->name,
                             "has %zu texts; it needs one, or one for each of the %zu in `%s`",
                             queries->count, documents->count, documents->name);
    struct inputs inputs;
    struct side first = {.list = queries};
    struct side second = {.list = documents};
    bool is_raw = false;
    int64_t query_tokens = 0;
    int64_t document_tokens = 0;
    if (!inputs_start(&inputs, request, body) ||
        !retrieval_read_activation(body, &pairs->activates) ||
        !fields_bool(body, "raw_scores", &is_raw) ||
        !fields_integer(body, "max_tokens_per_query", 0, INT32_MAX, &query_tokens) ||
        !fields_integer(body, "max_tokens_per_doc", 0, INT32_MAX, &document_tokens))
        return false;
    pairs->activates &= !is_raw;
    first.input.max_tokens = (size_t)query_tokens;
    second.input.max_tokens = (size_t)document_tokens;
    /* Cohere's clients send a limit that suits Cohere's models, and expect no refusal. */
    second.input.is_cut_to_fit = document_tokens > 0;

    const struct model_output *output = &request->model->config->output;
    bool embeds = output->task == MODEL_EMBEDS;
    first.prompt = inputs.prompt;
    second.prompt = embeds ? request->model->prompts.standard : NULL;
    bool ok = embeds ? add_alone(&inputs, &first) && add_alone(&inputs, &second)
                     : add_together(&inputs, &first, &second);
    token_list_free(&first.input.tokens);
    token_list_free(&second.input.tokens);
    if (ok)
        pairs->vectors = memory_alloc((size_t)request->prompt_count * output->width, sizeof(float));
    return ok;
}

void pairs_free(struct pairs *pairs)
{
    free(pairs->vectors);
}

void pairs_take(struct pairs *pairs, const struct event *event)
{
    const struct model_output *output = &pairs->request->model->config->output;
    float *kept = pairs->vectors + (size_t)event->choice * output->width;
    double scale =
        output->task == MODEL_EMBEDS ? output_inverse_length(event->vector, output->width) : 1;
    for (size_t i = 0; i < output->width; i++)
        kept[i] = (float)((double)event->vector[i] * scale);
}

float pairs_score(const struct pairs *pairs, size_t index)
{
    const struct model_output *output = &pairs->request->model->config->output;
    if (output->task == MODEL_SCORES) {
        float logit = model_task_logit(output, pairs->vectors + index * output->width);
        if (!pairs->activates || output->score_activation == MODEL_SCORE_IDENTITY)
            return logit;
        /* A softmax over one label gives 1. */
        return output->score_activation == MODEL_SCORE_SIGMOID
                   ? (float)(1 / (1 + exp(-(double)logit)))
                   : 1;
    }
    const float *query = pairs->vectors + (pairs->query_count > 1 ? index : 0) * output->width;
    const float *document = pairs->vectors + (pairs->query_count + index) * output->width;
    double cosine = 0;
    for (size_t i = 0; i < output->width; i++)
        cosine += (double)query[i] * (double)document[i];
    return (float)fmax(-1, fmin(1, cosine));
}
