/* A config.json, the files of sentence-transformers and overrides of both flags. What loads must
 * keep spec.h's promises. */
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/model/config.h"
#include "worker/model/layout.h"
#include "worker/model/modules.h"
#include "worker/model/names.h"
#include "worker/model/prompts.h"
#include "worker/model/task.h"

static void check_output(const struct model_spec *spec)
{
    const struct model_output *output = &spec->output;
    if (output->task == MODEL_GENERATES) {
        assert(!model_is_encoder(spec) && output->dense_count == 0);
        return;
    }
    assert(!spec->tied_embeddings && output->dense_count <= MODEL_MAX_DENSES);
    assert(output->usual_positions >= 1 && output->usual_positions <= spec->max_positions);
    uint32_t width = spec->hidden_size;
    for (uint32_t i = 0; i < output->dense_count; i++) {
        assert(!strchr(output->denses[i].module, '/') && output->denses[i].module[0] != '.');
        width = output->denses[i].width;
    }
    assert(output->width == width && width >= 1);
    free(model_task_describe(output));

    struct model_place place = {0};
    do {
        struct model_name names[MODEL_MAX_NAMES];
        assert(model_names_of(spec, place, names) > 0 && model_shape_of(spec, place).rows > 0);
        place.expert = spec->experts.count; /* they are all alike */
    } while (model_place_next(spec, &place));
}

static void write_files(struct str *input)
{
    static const char *const folders[] = {"1_Pooling", "2_Dense"};
    static const char *const files[] = {
        MODEL_CONFIG_FILE, MODEL_MODULES_FILE,  "1_Pooling/config.json", "2_Dense/config.json",
        MODEL_INPUT_FILE,  MODEL_SENTENCE_FILE, "tokenizer_config.json",
    };
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        char *path = memory_format("%s/%s", fuzz_folder(), folders[i]);
        mkdir(path, 0700);
        free(path);
    }
    for (size_t i = 0; i < COUNT_OF(files); i++)
        fuzz_write_file(files[i], fuzz_take_part(input));
}

/* NULL for a text that its flag would refuse. The caller frees it. */
static char *take_override(struct str *input, bool (*check)(const char *, struct error *))
{
    struct str part = fuzz_take_part(input);
    char *text = memory_copy(part.data, part.length);
    struct error error = {0};
    json_object *value = json_parse(str_from(text), &error);
    bool passes = json_object_is_type(value, json_type_object) && check(text, &error);
    json_object_put(value);
    if (passes)
        return text;
    free(text);
    return NULL;
}

void fuzz_one(struct str input)
{
    static const struct model_wish wishes[] = {
        {0},
        {.tasks = 1U << MODEL_GENERATES},
        {1U << MODEL_EMBEDS, .has_pooling = true, .pooling = MODEL_POOL_FIRST},
        {1U << MODEL_EMBEDS | 1U << MODEL_SCORES, .activation = 1},
    };
    write_files(&input);
    char *config = take_override(&input, model_overrides_check_config);
    char *sampling = take_override(&input, model_overrides_check_sampling);
    for (size_t i = 0; i < COUNT_OF(wishes); i++) {
        struct model_wish wish = wishes[i];
        wish.overrides = (struct model_overrides){config, .sampling = sampling};
        struct model_spec spec;
        struct error error = {0};
        if (model_config_load(fuzz_folder(), &wish.overrides, &spec, &error) &&
            model_task_settle(fuzz_folder(), &wish, &spec, &error))
            check_output(&spec);
        else
            fuzz_check_error(&error);
    }
    struct model_prompts prompts;
    struct error error = {0};
    if (!model_prompts_load(fuzz_folder(), &prompts, &error))
        fuzz_check_error(&error);
    model_prompts_free(&prompts);
    free(config);
    free(sampling);
}
