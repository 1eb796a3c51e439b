/*
 * Where each of a model's parts lies, in files that are held open. A worker makes this once and
 * every rank that it ever starts reads through it, so it does not matter what becomes of the
 * files' names. It holds no pointers: a process that inherits the descriptors can use a copy.
 */
#pragma once

#include "worker/model/formats/format.h"

struct model_source {
    struct model_stored stored;
    uint32_t name; /* which of model_names_of() it has, for messages */
};

struct model_sources {
    size_t bytes;             /* of this, with its entries */
    struct model_files files; /* none for dummy weights */
    enum weight_code target;  /* what --quantization asks for */
    uint32_t first_entries[MODEL_MAX_LAYERS][MODEL_PART_COUNT];
    struct model_source entries[];
};

/*
 * Opens the folder's weights. It checks that every part is there with its shape, and that no tensor
 * would be left unused. `type` becomes that of the matrices that stay plain, or ELEMENT_F32, which
 * holds them all, if they differ. Other parts may have another, and so may routers and the
 * other small gates, which are converted as transformers converts them.
 */
struct model_sources *model_sources_open(const char *folder, const struct model_spec *spec,
                                         const struct model_format *format, enum element_type *type,
                                         struct error *error);
/* The same, but for a `preview` that is not NULL, which stands in for the folder's weight files. */
struct model_sources *model_sources_preview(const char *folder, const struct model_preview *preview,
                                            const struct model_spec *spec,
                                            const struct model_format *format,
                                            enum element_type *type, struct error *error);
/* Dummy weights, in the forms that the config and --quantization give. */
struct model_sources *model_sources_dummy(const struct model_spec *spec,
                                          const struct model_format *format, struct error *error);
/* For weights that the caller writes itself. It then adds their files. */
struct model_sources *
model_sources_make(const struct model_spec *spec,
                   struct model_stored (*describe)(void *, struct model_place), void *context);
/* Accepts NULL. */
void model_sources_close(struct model_sources *sources);

/* The model must have the place. A tied matrix that is stored once is found as either part. */
const struct model_source *model_sources_find(const struct model_sources *sources,
                                              struct model_place place);
/* The codes that --quantization gives the place as it is read, or WEIGHT_PLAIN. */
enum weight_code model_sources_target(const struct model_sources *sources,
                                      const struct model_spec *spec, struct model_place place);
/* The name that the place's tensor has, or would have if it were plain. */
struct model_name model_sources_name(const struct model_sources *sources,
                                     const struct model_spec *spec, struct model_place place);
