#include "worker/model/task.h"

#include "common/base/memory.h"
#include "worker/model/config.h"
#include "worker/model/fields.h"
#include "worker/model/modules.h"

#define TASK_BIT(task) (1U << (task))

typedef void file_reader(struct model_fields *file, struct model_spec *spec);

/* Releases the file's `object`, which is NULL if it could not be parsed. */
static bool read_object(json_object *object, const char *folder, const char *name,
                        file_reader *read, struct model_spec *spec, struct error *error)
{
    if (!object)
        return false;
    struct model_fields file = {.object = object, .error = error};
    read(&file, spec);
    json_object_put(object);
    return !file.failed || model_fields_locate(&file, folder, name);
}

/* A file that is absent says nothing. */
static bool read_file(const char *folder, const char *name, file_reader *read,
                      struct model_spec *spec, struct error *error)
{
    return !model_folder_has(folder, name) ||
           read_object(model_folder_read_json(folder, name, error), folder, name, read, spec,
                       error);
}

static void read_activation(struct model_fields *file, const char *key, struct model_spec *spec)
{
    static const char *const classes[] = {[MODEL_SCORE_IDENTITY] = "Identity",
                                          [MODEL_SCORE_SIGMOID] = "Sigmoid",
                                          [MODEL_SCORE_SOFTMAX] = "Softmax"};
    const char *path = model_field_text(file, key, NULL);
    if (!path || spec->output.task != MODEL_SCORES)
        return;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (!strcmp(model_torch_class(path), classes[i])) {
            spec->output.score_activation = (enum model_score_activation)i;
            return;
        }
    }
    model_fields_fail(file, key, "%s %.80s is not supported, only Identity, Sigmoid and Softmax",
                      key, path);
}

/* Some embedders let a decoder see later tokens. Run causally, they would be quietly wrong. */
static void refuse_other_attention(struct model_fields *file)
{
    const json_object *both_ways = json_member(file->object, "use_bidirectional_attention");
    if (json_object_is_type(both_ways, json_type_boolean))
        model_field_expect_flag(file, "use_bidirectional_attention", false);
    const json_object *code = json_member(file->object, "auto_map");
    if (json_member(code, "AutoModel") && !json_member(file->object, "is_causal"))
        model_fields_fail(file, "auto_map",
                          "auto_map names the model's own code, which Lockstep does not run, and "
                          "which may attend in both directions; if it does not, add "
                          "\"is_causal\": true");
}

static void read_config(struct model_fields *file, struct model_spec *spec)
{
    if (!model_is_encoder(spec))
        refuse_other_attention(file);
    read_activation(file, "sbert_ce_default_activation_function", spec);
    struct model_fields inner = model_fields_enter(file, "sentence_transformers");
    read_activation(&inner, "activation_fn", spec);
    model_fields_leave(file, "sentence_transformers", &inner);
}

static void read_length(struct model_fields *file, const char *key, struct model_spec *spec)
{
    /* A tokenizer without a limit has 1e30. */
    double length = model_field_number(file, key, spec->output.usual_positions, 1, INFINITY);
    spec->output.usual_positions = (uint32_t)fmin(length, spec->max_positions);
}

static void read_tokenizer(struct model_fields *file, struct model_spec *spec)
{
    read_length(file, "model_max_length", spec);
}

static void read_input(struct model_fields *file, struct model_spec *spec)
{
    read_length(file, "max_seq_length", spec);
    spec->output.lower_case = model_field_flag(file, "do_lower_case", false);
    model_field_expect(file, "transformer_task", "feature-extraction", "sequence-classification");
    if (json_member(json_member(file->object, "modality_config"), "message"))
        model_fields_fail(file, "modality_config",
                          "its inputs go through a chat template, which is not supported");
    static const char *const others[] = {"query_length", "document_length", "query_expansion"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (json_member(file->object, others[i]))
            model_fields_fail(file, others[i], "%s is not supported", others[i]);
    }
}

/* A cross-encoder may have its head in modules. */
static void read_kind(struct model_fields *file, struct model_spec *spec)
{
    if (!strcmp(model_field_text(file, "model_type", ""), "CrossEncoder") &&
        !spec->output.is_guessed)
        spec->output.task = MODEL_SCORES;
}

static void read_whole(struct model_fields *file, struct model_spec *spec)
{
    read_activation(file, "activation_fn", spec);
    if (json_member(file->object, "truncate_dim"))
        model_fields_fail(file, "truncate_dim",
                          "truncate_dim is not supported; remove it, and ask for `dimensions` in "
                          "each request");
}

/* Where two files say the same thing, the later one wins, as in sentence-transformers. */
static bool read_files(const char *folder, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error)
{
    struct model_output *output = &spec->output;
    output->usual_positions = spec->max_positions;
    if (output->task == MODEL_SCORES && output->width == 1)
        output->score_activation = MODEL_SCORE_SIGMOID;
    return read_object(model_overrides_read_config(overrides, folder, error), folder,
                       MODEL_CONFIG_FILE, read_config, spec, error) &&
           read_file(folder, "tokenizer_config.json", read_tokenizer, spec, error) &&
           read_file(folder, MODEL_INPUT_FILE, read_input, spec, error) &&
           read_file(folder, MODEL_SENTENCE_FILE, read_whole, spec, error);
}

static bool check_task(const struct model_wish *wish, const struct model_spec *spec,
                       struct error *error)
{
    if (wish->tasks == 0 || (wish->tasks & TASK_BIT(spec->output.task)))
        return true;
    if (wish->tasks == TASK_BIT(MODEL_GENERATES))
        return error_set(error, "%s cannot generate text, as it was asked to; it has no such head",
                         spec->architecture);
    if (wish->tasks == TASK_BIT(MODEL_SCORES))
        return error_set(error,
                         "%s cannot score, as it was asked to; that takes a checkpoint whose "
                         "architecture ends in ForSequenceClassification, or "
                         "classifier_from_token in --hf-overrides",
                         spec->architecture);
    return error_set(error, "%s cannot embed, as it was asked to; it makes a score",
                     spec->architecture);
}

static void grant(const struct model_wish *wish, struct model_output *output)
{
    if (wish->has_pooling) {
        output->pooling = wish->pooling;
        output->is_guessed = false;
    }
    if (wish->activation == 0)
        return;
    if (output->task == MODEL_EMBEDS)
        output->normalises = wish->activation > 0;
    else if (wish->activation < 0)
        output->score_activation = MODEL_SCORE_IDENTITY;
    else if (output->score_activation == MODEL_SCORE_IDENTITY)
        output->score_activation =
            model_task_label_count(output) == 1 ? MODEL_SCORE_SIGMOID : MODEL_SCORE_SOFTMAX;
}

bool model_task_settle(const char *folder, const struct model_wish *wish, struct model_spec *spec,
                       struct error *error)
{
    struct model_output *output = &spec->output;
    /* Any files of sentence-transformers describe another way to run such a model. */
    if (output->token_head) {
        output->usual_positions = spec->max_positions;
        output->score_activation = MODEL_SCORE_SIGMOID;
        grant(wish, output);
        return check_task(wish, spec, error);
    }
    struct model_modules modules = {0};
    if (wish->tasks != TASK_BIT(MODEL_GENERATES) && !model_modules_list(folder, &modules, error))
        return false;
    bool must_embed =
        (wish->tasks & TASK_BIT(MODEL_EMBEDS)) && !(wish->tasks & TASK_BIT(output->task));
    if (must_embed || model_modules_has(&modules, MODULE_POOLING))
        model_config_make_embedder(spec);
    if (output->task == MODEL_GENERATES)
        return check_task(wish, spec, error) &&
               ((!wish->has_pooling && wish->activation == 0) ||
                error_set(error, "--pooler-config is for a model that embeds or scores; with "
                                 "--runner pooling, this one embeds"));

    if (!model_modules_apply(folder, &modules, wish->has_pooling, spec, error) ||
        !read_file(folder, MODEL_SENTENCE_FILE, read_kind, spec, error) ||
        !check_task(wish, spec, error) || !read_files(folder, &wish->overrides, spec, error))
        return false;
    if (output->task == MODEL_SCORES && output->normalises)
        return error_set(error, "%s/" MODEL_MODULES_FILE ": Normalize is not supported for scores",
                         folder);
    grant(wish, output);
    return true;
}

uint32_t model_task_input_length(const struct model_output *output, const int32_t *tokens,
                                 uint32_t count)
{
    while (output->drops_padding && count > 1 && tokens[count - 1] == output->padding_token)
        count--;
    return count;
}

uint32_t model_task_label_count(const struct model_output *output)
{
    return output->token_head ? 1 : output->width;
}

float model_task_logit(const struct model_output *output, const float *vector)
{
    if (!output->token_head)
        return vector[0];
    return output->yes_token > output->no_token ? vector[1] - vector[0] : vector[0] - vector[1];
}

char *model_task_describe(const struct model_output *output)
{
    static const char *const poolings[] = {
        [MODEL_POOL_FIRST] = "first-token",
        [MODEL_POOL_LAST] = "last-token",
        [MODEL_POOL_MEAN] = "mean",
        [MODEL_POOL_MAX] = "max",
        [MODEL_POOL_SUM_OVER_ROOT] = "mean_sqrt_len_tokens",
    };
    if (output->task == MODEL_GENERATES)
        return memory_format("generates text");
    if (output->token_head)
        return memory_format("scores by the logits of two tokens");
    if (output->task == MODEL_SCORES)
        return memory_format("scores with %u label%s", output->width,
                             output->width == 1 ? "" : "s");
    return memory_format("embeds in %u dimensions, by %s pooling", output->width,
                         poolings[output->pooling]);
}
