#include "worker/model/prompts.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/fields.h"
#include "worker/model/folder.h"

#define MAX_PROMPTS 1024

static void read_texts(struct model_fields *texts, struct model_prompts *prompts)
{
    if (json_object_object_length(texts->object) > MAX_PROMPTS) {
        model_fields_fail(texts, NULL, "there are more than %d", MAX_PROMPTS);
        return;
    }
    prompts->items =
        memory_alloc((size_t)json_object_object_length(texts->object), sizeof(*prompts->items));
    json_object_object_foreach (texts->object, name, value) {
        (void)value;
        prompts->items[prompts->count++] = (struct model_prompt){
            memory_format("%s", name), memory_format("%s", model_field_text(texts, name, ""))};
    }
}

bool model_prompts_load(const char *folder, struct model_prompts *prompts, struct error *error)
{
    *prompts = (struct model_prompts){0};
    if (!model_folder_has(folder, MODEL_SENTENCE_FILE))
        return true;
    json_object *object = model_folder_read_json(folder, MODEL_SENTENCE_FILE, error);
    if (!object)
        return false;
    struct model_fields file = {.object = object, .error = error};
    struct model_fields texts = model_fields_enter(&file, "prompts");
    if (texts.object)
        read_texts(&texts, prompts);
    model_fields_leave(&file, "prompts", &texts);
    const char *standard = model_field_text(&file, "default_prompt_name", NULL);
    prompts->standard = standard ? model_prompts_find(prompts, str_from(standard)) : NULL;
    if (standard && !prompts->standard)
        model_fields_fail(&file, "default_prompt_name",
                          "default_prompt_name \"%.60s\" is not among the prompts", standard);
    json_object_put(object);
    return !file.failed || model_fields_locate(&file, folder, MODEL_SENTENCE_FILE);
}

void model_prompts_free(struct model_prompts *prompts)
{
    for (size_t i = 0; i < prompts->count; i++) {
        free(prompts->items[i].name);
        free(prompts->items[i].text);
    }
    free(prompts->items);
    *prompts = (struct model_prompts){0};
}

const struct model_prompt *model_prompts_find(const struct model_prompts *prompts, struct str name)
{
    for (size_t i = 0; i < prompts->count; i++) {
        if (str_equal(name, str_from(prompts->items[i].name)))
            return &prompts->items[i];
    }
    return NULL;
}
