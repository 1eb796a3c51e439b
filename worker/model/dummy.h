/* Weights for --load-format dummy. A row is the same in whichever range it is asked for. */
#pragma once

#include "worker/model/reader.h"
#include "worker/model/unpack.h"

/* Start from zeros. Release with dummy_free(). */
struct dummy {
    char *numbers; /* the random ones that have been made so far */
    size_t number_count;
    size_t capacity;
    struct unpack_room values, scales, zeros, row_scales;
};

void dummy_free(struct dummy *dummy);
/* Fills in `rows`, whose range is set, until the next call. Plain forms must all have one type. */
void dummy_rows(struct dummy *dummy, enum model_part part, struct model_form form, uint32_t columns,
                struct model_rows *rows);
