#include "worker/model/sources.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/reader.h"

static struct model_source *entry_of(struct model_sources *sources, struct model_place place)
{
    return &sources->entries[sources->first_entries[place.layer][place.part] + place.expert];
}

const struct model_source *model_sources_find(const struct model_sources *sources,
                                              struct model_place place)
{
    return entry_of((struct model_sources *)sources, place);
}

static struct model_sources *create(const struct model_spec *spec, enum weight_code target)
{
    size_t bytes = sizeof(struct model_sources) + sizeof(struct model_source);
    for (struct model_place place = {0}; model_place_next(spec, &place);)
        bytes += sizeof(struct model_source);
    struct model_sources *sources = memory_alloc(1, bytes);
    sources->bytes = bytes;
    sources->target = target;
    uint32_t entry = 1;
    for (struct model_place place = {0}; model_place_next(spec, &place); entry++) {
        if (place.expert == 0)
            sources->first_entries[place.layer][place.part] = entry;
    }
    return sources;
}

/* A stack of experts may have one name whether or not it is transposed. Its shape tells which. */
static bool is_other_way_round(struct model_weights *weights, const struct model_name *name,
                               const struct model_name *other)
{
    if (!name->stacked || name->transposed || !other->transposed ||
        strcmp(name->text, other->text) != 0)
        return false;
    const struct model_tensor *tensor = model_weights_find(weights, name->text);
    return tensor && tensor->dimension_count == 3 && tensor->extents[1] != name->stored_rows;
}

/* Sets the first of the place's names that the weights have, or else the most usual. */
static bool find_name(struct model_weights *weights, const struct model_spec *spec,
                      struct model_place place, struct model_name *name, uint32_t *index)
{
    struct model_name names[MODEL_MAX_NAMES];
    size_t count = model_names_of(spec, place, names);
    size_t found = 0;
    while (found < count && !model_format_holds(weights, &names[found]))
        found++;
    for (size_t other = found + 1; other < count; other++) {
        if (is_other_way_round(weights, &names[found], &names[other]))
            found = other;
    }
    *index = found < count ? (uint32_t)found : 0;
    *name = names[*index];
    return found < count;
}

/* MLX keeps the names and the config. Only the shape of a convolution tells its copies apart. */
static bool check_convolution(struct model_weights *weights, const char *name, struct error *error)
{
    const struct model_tensor *tensor = model_weights_find(weights, name);
    if (tensor && tensor->dimension_count == 3 && tensor->extents[1] != 1)
        return error_set(error,
                         "%s has MLX's layout, which is not supported because MLX also changes "
                         "the norms' weights; use the original model",
                         name);
    return true;
}

static bool locate(struct model_source *source, struct model_weights *weights,
                   const struct model_spec *spec, const struct model_format *format,
                   struct model_place place, struct error *error)
{
    struct model_name name;
    bool is_found = find_name(weights, spec, place, &name, &source->name);
    if (!is_found && spec->tied_embeddings && place.part <= MODEL_OUTPUT_HEAD) {
        struct model_place twin = {.part = MODEL_EMBEDDING + MODEL_OUTPUT_HEAD - place.part};
        struct model_name other;
        uint32_t unused;
        is_found = find_name(weights, spec, twin, &other, &unused);
        name = is_found ? other : name;
    }
    if (!is_found && place.part == MODEL_OUTPUT_HEAD)
        return error_set(error,
                         "the weights lack %s, and " MODEL_CONFIG_FILE
                         " does not set tie_word_embeddings",
                         name.text);
    if (place.part == MODEL_DELTA_QUERY_CONVOLUTION &&
        !check_convolution(weights, name.text, error))
        return false;
    return model_format_describe(format, weights, spec, place, &name, &source->stored, error);
}

static bool locate_all(struct model_sources *sources, struct model_weights *weights,
                       const struct model_spec *spec, const struct model_format *format,
                       struct error *error)
{
    struct model_place place = {0};
    bool any_quantised = false;
    do {
        struct model_source *source = entry_of(sources, place);
        if (!locate(source, weights, spec, format, place, error))
            return false;
        any_quantised |= source->stored.format.code != WEIGHT_PLAIN;
    } while (model_place_next(spec, &place));
    if (!any_quantised && !sources->target && model_format_name(format))
        return error_set(error, "the config says that it is quantised, as %s, but no weight is",
                         model_format_name(format));
    return true;
}

static bool check_unused(const struct model_weights *weights, const struct model_spec *spec,
                         const struct model_format *format, struct error *error)
{
    size_t count;
    const struct model_tensor *tensors = model_weights_list(weights, &count);
    for (size_t i = 0; i < count; i++) {
        bool is_spare = tensors[i].is_used || model_name_is_spare(spec, tensors[i].name);
        if (!is_spare && !model_format_is_spare(format, weights, &tensors[i], &is_spare, error))
            return false;
        if (!is_spare)
            return error_set(error,
                             "the weights hold %.100s, which the %s in " MODEL_CONFIG_FILE
                             " has no use for; without it the answers would be wrong",
                             tensors[i].name, spec->architecture);
    }
    return true;
}

/* Reading the embedding compares it with a tied copy. This tries a row, and ranks the rest. */
static bool check_tie(const struct model_sources *sources, const struct model_spec *spec,
                      bool is_preview, struct error *error)
{
    /* A preview's zeros are no valid scales. */
    if (is_preview &&
        model_sources_find(sources, (struct model_place){0})->stored.format.code != WEIGHT_PLAIN)
        return true;
    struct model_reader *reader = model_reader_create(sources, spec);
    struct model_rows rows;
    bool ok = model_reader_rows(reader, (struct model_place){.part = MODEL_EMBEDDING},
                                (struct model_range){0, 1}, &rows, error);
    model_reader_destroy(reader);
    return ok;
}

/* Trainers keep these small matrices in float32. That must not double the size of all others. */
static bool follows_the_others(enum model_part part)
{
    return part == MODEL_ROUTER || part == MODEL_SHARED_GATE || part == MODEL_DELTA_A ||
           part == MODEL_DELTA_B || part == MODEL_FIRST_DENSE || part == MODEL_SECOND_DENSE;
}

static enum element_type matrix_type(const struct model_sources *sources,
                                     const struct model_spec *spec)
{
    struct model_place place = {.part = model_is_encoder(spec) ? MODEL_EMBEDDING_NORM
                                                               : MODEL_FINAL_NORM};
    enum element_type type = model_sources_find(sources, place)->stored.type;
    bool is_first = true;
    place.part = MODEL_EMBEDDING;
    do {
        struct model_form form = model_form_of(sources, spec, place);
        if (!model_part_is_matrix(place.part) || follows_the_others(place.part) ||
            form.format.code != WEIGHT_PLAIN)
            continue;
        type = is_first || form.type == type ? form.type : ELEMENT_F32;
        is_first = false;
    } while (model_place_next(spec, &place));
    return type;
}

struct model_sources *model_sources_preview(const char *folder, const struct model_preview *preview,
                                            const struct model_spec *spec,
                                            const struct model_format *format,
                                            enum element_type *type, struct error *error)
{
    struct model_sources *sources = create(spec, model_format_target(format));
    struct model_weights *weights =
        model_weights_open(folder, preview, spec, &sources->files, error);
    bool ok = weights && ((locate_all(sources, weights, spec, format, error) &&
                           check_unused(weights, spec, format, error) &&
                           check_tie(sources, spec, preview != NULL, error)) ||
                          error_prefix(error, "%s", folder));
    model_weights_free(weights);
    if (!ok) {
        model_sources_close(sources);
        return NULL;
    }
    *type = matrix_type(sources, spec);
    return sources;
}

struct model_sources *model_sources_open(const char *folder, const struct model_spec *spec,
                                         const struct model_format *format, enum element_type *type,
                                         struct error *error)
{
    return model_sources_preview(folder, NULL, spec, format, type, error);
}

struct model_sources *model_sources_dummy(const struct model_spec *spec,
                                          const struct model_format *format, struct error *error)
{
    struct model_sources *sources = create(spec, model_format_target(format));
    struct model_place place = {0};
    do {
        bool is_tied = spec->tied_embeddings && place.part == MODEL_OUTPUT_HEAD;
        if (!model_format_guess(format, spec, is_tied ? (struct model_place){0} : place,
                                &entry_of(sources, place)->stored, error)) {
            free(sources);
            return NULL;
        }
    } while (model_place_next(spec, &place));
    return sources;
}

struct model_sources *
model_sources_make(const struct model_spec *spec,
                   struct model_stored (*describe)(void *, struct model_place), void *context)
{
    struct model_sources *sources = create(spec, WEIGHT_PLAIN);
    struct model_place place = {0};
    do
        entry_of(sources, place)->stored = describe(context, place);
    while (model_place_next(spec, &place));
    return sources;
}

void model_sources_close(struct model_sources *sources)
{
    if (sources)
        model_files_close(&sources->files);
    free(sources);
}

enum weight_code model_sources_target(const struct model_sources *sources,
                                      const struct model_spec *spec, struct model_place place)
{
    if (model_part_facts(place.part)->kind != PART_MATRIX)
        return WEIGHT_PLAIN;
    /* Beside experts, the other matrices take little memory, and every token goes through them. */
    bool is_beside_experts =
        spec->layers[place.layer].has_experts && place.part < MODEL_FIRST_EXPERT_PART;
    return sources->target == WEIGHT_INT4 && is_beside_experts ? WEIGHT_INT8 : sources->target;
}

struct model_name model_sources_name(const struct model_sources *sources,
                                     const struct model_spec *spec, struct model_place place)
{
    struct model_name names[MODEL_MAX_NAMES];
    model_names_of(spec, place, names);
    return names[model_sources_find(sources, place)->name];
}
