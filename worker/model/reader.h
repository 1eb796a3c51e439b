/* Reads a model's parts from its files, whatever their format, in the forms that back ends take. */
#pragma once

#include "kernels/weight_format.h"
#include "worker/model/layout.h"
#include "worker/model/sources.h"

/* How a part is held. */
struct model_form {
    struct weight_format format;
    enum element_type type; /* if it is plain */
    uint32_t group_count;   /* if it is not */
    uint32_t group_size;    /* the last group may be short; 0 if the groups are scattered */
};

/* The groups that some columns belong to; all of them if they are scattered. */
static inline struct model_range model_form_groups(struct model_form form,
                                                   struct model_range columns)
{
    if (form.group_size == 0)
        return (struct model_range){0, form.group_count};
    uint32_t first = columns.first / form.group_size;
    return (struct model_range){first,
                                DIVIDE_UP(columns.first + columns.count, form.group_size) - first};
}

/* Whole rows of a part. They last until the reader's next call. */
struct model_rows {
    struct model_range range;
    const void *values; /* of a plain part, in `type`, row after row */
    enum element_type type;
    struct weight_rows quantised; /* of any other */
};

struct model_reader;

/* Here and below, NULL for the sources means plain dummy weights, in the spec's stored type. */
struct model_form model_form_of(const struct model_sources *sources, const struct model_spec *spec,
                                struct model_place place);

/* Borrows both. Release with model_reader_destroy(). */
struct model_reader *model_reader_create(const struct model_sources *sources,
                                         const struct model_spec *spec);
void model_reader_destroy(struct model_reader *reader);
/* Shares the work of --quantization among this many threads. Call it before reading. */
void model_reader_use_threads(struct model_reader *reader, uint32_t count);

/* The group of each column of a quantised matrix. */
bool model_reader_groups(struct model_reader *reader, struct model_place place, uint16_t *group_of,
                         struct error *error);
/* The reader's memory grows with the range, so ask for a megabyte or so at a time. */
bool model_reader_rows(struct model_reader *reader, struct model_place place,
                       struct model_range range, struct model_rows *rows, struct error *error);
