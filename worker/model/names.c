#include "worker/model/names.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "worker/model/families/family.h"
#include "worker/model/layout.h"

/* Where the text model may be: alone, and in a wrapper as transformers 5 and 4 name it. */
struct home {
    const char *body;
    const char *head;
};

static const struct home decoder_homes[] = {
    {"model.", ""},
    {"model.language_model.", ""},
    {"language_model.model.", "language_model."},
    /* Early versions of transformers 5 saved fine-tunes of Qwen3.5 like this. */
    {"model.language_model.language_model.language_model.", ""},
};

/* A model without a head has no "model.". */
static const struct home bare_homes[] = {{"", ""}, {"language_model.", ""}};

#define MAX_HOMES (COUNT_OF(decoder_homes) + COUNT_OF(bare_homes))

/* The most usual first. */
static size_t list_homes(const struct model_spec *spec, struct home homes[MAX_HOMES])
{
    size_t count = 0;
    const char *prefix = model_families[spec->family]->encoder_prefix;
    if (prefix) {
        homes[count++] = bare_homes[0];
        homes[count++] = (struct home){prefix, prefix};
        return count;
    }
    for (size_t i = 0; i < COUNT_OF(decoder_homes); i++)
        homes[count++] = decoder_homes[(i + spec->wrapped) % COUNT_OF(decoder_homes)];
    for (size_t i = 0; spec->output.task != MODEL_GENERATES && i < COUNT_OF(bare_homes); i++)
        homes[count++] = bare_homes[i];
    return count;
}

static int part_count(const struct model_family_tensor *tensor)
{
    int count = 1;
    while (count < (int)COUNT_OF(tensor->parts) && tensor->parts[count])
        count++;
    return count;
}

/* The part's index in the tensor, or -1. */
static int position_in(const struct model_family_tensor *tensor, enum model_part part)
{
    for (int i = 0; i < part_count(tensor); i++) {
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
    for (int i = 0; i < part_count(tensor); i++) {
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

static void write_within_model(const struct model_spec *spec,
                               const struct model_family_tensor *tensor, struct model_place place,
                               char text[MODEL_NAME_SIZE])
{
    const char *mark = strchr(tensor->name, '#');
    if (place.part < MODEL_FIRST_LAYER_PART)
        snprintf(text, MODEL_NAME_SIZE, "%s", tensor->name);
    else if (model_is_encoder(spec))
        snprintf(text, MODEL_NAME_SIZE, "encoder.layer.%u.%s", place.layer, tensor->name);
    else if (mark)
        snprintf(text, MODEL_NAME_SIZE, "layers.%u.%.*s%u%s", place.layer,
                 (int)(mark - tensor->name), tensor->name, place.expert, mark + 1);
    else
        snprintf(text, MODEL_NAME_SIZE, "layers.%u.%s", place.layer, tensor->name);
}

/* Appends `name` as it would be in each home. */
static size_t add_homes(const struct model_spec *spec, struct model_place place,
                        const struct model_name *name, struct model_name *names, size_t count)
{
    struct home homes[MAX_HOMES];
    size_t home_count = list_homes(spec, homes);
    bool is_head = place.part == MODEL_OUTPUT_HEAD || place.part == MODEL_FIRST_DENSE;
    for (size_t i = 0; i < home_count; i++, count++) {
        assert(count < MODEL_MAX_NAMES);
        names[count] = *name;
        snprintf(names[count].text, MODEL_NAME_SIZE, "%s%.*s",
                 is_head ? homes[i].head : homes[i].body, MODEL_LABEL_SIZE, name->text);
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

/* A tensor that holds the part and nothing else. It has no text yet. */
static struct model_name whole_tensor(const struct model_spec *spec, struct model_place place)
{
    uint32_t rows = model_shape_of(spec, place).rows;
    return (struct model_name){.stored_rows = rows, .run = rows, .stride = rows};
}

/* For the part of a Dense module, whose tensors are named after its folder. */
static bool name_in_module(const struct model_spec *spec, struct model_place place,
                           struct model_name *name)
{
    if (place.part < MODEL_FIRST_DENSE || place.part > MODEL_SECOND_DENSE_BIAS ||
        model_has_classifier(spec))
        return false;
    bool is_bias = place.part >= MODEL_FIRST_DENSE_BIAS;
    uint32_t index = place.part - (is_bias ? MODEL_FIRST_DENSE_BIAS : MODEL_FIRST_DENSE);
    *name = whole_tensor(spec, place);
    snprintf(name->text, sizeof(name->text), "%s/linear.%s", spec->output.denses[index].module,
             is_bias ? "bias" : "weight");
    return true;
}

/* A classifier that is two rows of the matrix that gives a text generator's logits. */
static size_t name_token_rows(const struct model_spec *spec, struct model_name *names)
{
    const struct model_output *output = &spec->output;
    bool is_tied = output->token_head == MODEL_TOKENS_IN_EMBEDDING;
    struct model_place place = {.part = is_tied ? MODEL_EMBEDDING : MODEL_OUTPUT_HEAD};
    struct model_name name = whole_tensor(spec, place);
    name.first_row = MIN_OF(output->no_token, output->yes_token);
    name.run = 1;
    name.stride = MAX_OF(output->no_token, output->yes_token) - name.first_row;
    snprintf(name.text, sizeof(name.text), "%s",
             without_model(model_part_facts(place.part)->label));
    return add_homes(spec, place, &name, names, 0);
}

size_t model_names_of(const struct model_spec *spec, struct model_place place,
                      struct model_name names[MODEL_MAX_NAMES])
{
    if (place.part == MODEL_FIRST_DENSE && spec->output.token_head)
        return name_token_rows(spec, names);
    if (name_in_module(spec, place, names))
        return 1;
    size_t count = 0;
    struct model_name name;
    const struct model_family_tensor *tensor = model_families[spec->family]->tensors;
    for (; tensor && tensor->name; tensor++) {
        if (position_in(tensor, place.part) < 0)
            continue;
        find_rows(spec, place, tensor, &name);
        write_within_model(spec, tensor, place, name.text);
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
    name = whole_tensor(spec, place);
    snprintf(name.text, sizeof(name.text), "%s", without_model(model_place_label(place, label)));
    return add_homes(spec, place, &name, names, 0);
}

/* Checkpoints keep the key and value weights of layers that read another layer's cache. */
static bool is_borrowed(const struct model_spec *spec, const char *name)
{
    const char *number = strstr(name, "layers.");
    if (!number)
        return false;
    char *rest;
    unsigned long layer = strtoul(number + strlen("layers."), &rest, 10);
    return layer < spec->layer_count && spec->layers[layer].borrows_cache &&
           (skip(rest, ".self_attn.k_") || skip(rest, ".self_attn.v_"));
}

static bool starts_with_any(const char *name, const char *const *prefixes)
{
    for (; prefixes && *prefixes; prefixes++) {
        if (skip(name, *prefixes))
            return true;
    }
    return false;
}

static bool is_unused_head(const struct model_spec *spec, const char *name)
{
    static const char *const of_tokens[] = {"lm_head.", "language_model.lm_head.", NULL};
    static const char *const of_labels[] = {"score.", "classifier.", "pooler.", NULL};
    return spec->output.task != MODEL_GENERATES &&
           spec->output.token_head != MODEL_TOKENS_IN_HEAD &&
           (starts_with_any(name, of_tokens) ||
            (!model_has_classifier(spec) && starts_with_any(name, of_labels)));
}

bool model_name_is_spare(const struct model_spec *spec, const char *name)
{
    const struct model_family *family = model_families[spec->family];
    const char *rest = skip(name, family->encoder_prefix ? family->encoder_prefix : "model.");
    rest = rest ? rest : name;
    if (starts_with_any(rest, family->spare) || is_unused_head(spec, rest))
        return true;
    /* Older checkpoints store the frequencies, which follow from the config. */
    return is_borrowed(spec, name) || str_ends_with(str_from(name), STR(".rotary_emb.inv_freq"));
}
