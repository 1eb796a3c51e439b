#include "worker/model/names.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "worker/model/families/family.h"
#include "worker/model/layout.h"

/* Where the text model may be: alone, and in a wrapper as transformers 5 and 4 name it. */
static const struct {
    const char *body;
    const char *head;
} homes[] = {
    {"model.", ""},
    {"model.language_model.", ""},
    {"language_model.model.", "language_model."},
    /* Early versions of transformers 5 saved fine-tunes of Qwen3.5 like this. */
    {"model.language_model.language_model.language_model.", ""},
};

/* The part's index in the tensor, or -1. */
static int position_in(const struct model_family_tensor *tensor, enum model_part part)
{
    for (int i = 0; i < (int)COUNT_OF(tensor->parts) && tensor->parts[i]; i++) {
        if (tensor->parts[i] == part)
            return i;
    }
    return -1;
}

/* Fills in all but the text. */
static void find_rows(const struct model_spec *spec, struct model_place place,
                      const struct model_family_tensor *tensor, struct model_name *name)
{
    int position = position_in(tensor, place.part);
    *name = (struct model_name){
        .stacked = place.part >= MODEL_FIRST_EXPERT_PART && !strchr(tensor->name, '#'),
        .transposed = tensor->transposed,
    };
    for (int i = 0; i < (int)COUNT_OF(tensor->parts) && tensor->parts[i]; i++) {
        place.part = tensor->parts[i];
        uint32_t rows = model_shape_of(spec, place).rows;
        uint32_t run = tensor->packing == PACKED_BY_ROW ? 1 : rows;
        if (tensor->packing == PACKED_BY_HEAD)
            run = model_attention_of(spec, place.layer)->head_size;
        if (i == position) {
            name->first_row = name->stride;
            name->run = run;
        }
        name->stored_rows += rows;
        name->stride += run;
    }
}

static void write_within_model(const struct model_family_tensor *tensor, struct model_place place,
                               char text[MODEL_NAME_SIZE])
{
    const char *mark = strchr(tensor->name, '#');
    if (mark)
        snprintf(text, MODEL_NAME_SIZE, "layers.%u.%.*s%u%s", place.layer,
                 (int)(mark - tensor->name), tensor->name, place.expert, mark + 1);
    else
        snprintf(text, MODEL_NAME_SIZE, "layers.%u.%s", place.layer, tensor->name);
}

/* Appends `name` as it would be in each home. */
static size_t add_homes(const struct model_spec *spec, struct model_place place,
                        const struct model_name *name, struct model_name *names, size_t count)
{
    for (size_t i = 0; i < COUNT_OF(homes); i++, count++) {
        assert(count < MODEL_MAX_NAMES);
        size_t home = (i + spec->wrapped) % COUNT_OF(homes);
        names[count] = *name;
        snprintf(names[count].text, MODEL_NAME_SIZE, "%s%.*s",
                 place.part == MODEL_OUTPUT_HEAD ? homes[home].head : homes[home].body,
                 MODEL_LABEL_SIZE, name->text);
    }
    return count;
}

static const char *skip(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const char *without_model(const char *name)
{
    const char *rest = skip(name, "model.");
    return rest ? rest : name;
}

size_t model_names_of(const struct model_spec *spec, struct model_place place,
                      struct model_name names[MODEL_MAX_NAMES])
{
    size_t count = 0;
    struct model_name name;
    const struct model_family_tensor *tensor = model_families[spec->family]->tensors;
    for (; tensor && tensor->name; tensor++) {
        if (position_in(tensor, place.part) < 0)
            continue;
        find_rows(spec, place, tensor, &name);
        write_within_model(tensor, place, name.text);
        count = add_homes(spec, place, &name, names, count);
    }
    if (count > 0)
        return count;

    const struct model_attention *attention = model_attention_of(spec, place.layer);
    if (attention && attention->values_are_keys && place.part == MODEL_VALUE)
        place.part = MODEL_KEY;
    if (attention && attention->values_are_keys && place.part == MODEL_VALUE_BIAS)
        place.part = MODEL_KEY_BIAS;
    char label[MODEL_LABEL_SIZE];
    uint32_t rows = model_shape_of(spec, place).rows;
    name = (struct model_name){.stored_rows = rows, .run = rows, .stride = rows};
    snprintf(name.text, sizeof(name.text), "%s", without_model(model_place_label(place, label)));
    return add_homes(spec, place, &name, names, 0);
}

/* Checkpoints keep the key and value weights of layers that read another layer's cache. */
static bool is_borrowed(const struct model_spec *spec, const char *name)
{
    const char *number = strstr(name, "model.layers.");
    if (!number)
        return false;
    char *rest;
    unsigned long layer = strtoul(number + strlen("model.layers."), &rest, 10);
    return layer < spec->layer_count && spec->layers[layer].borrows_cache &&
           (skip(rest, ".self_attn.k_") || skip(rest, ".self_attn.v_"));
}

bool model_name_is_spare(const struct model_spec *spec, const char *name)
{
    const char *const *prefix = model_families[spec->family]->spare;
    for (; prefix && *prefix; prefix++) {
        if (skip(without_model(name), *prefix))
            return true;
    }
    /* Older checkpoints store the frequencies, which follow from the config. */
    return is_borrowed(spec, name) || str_ends_with(str_from(name), STR(".rotary_emb.inv_freq"));
}
