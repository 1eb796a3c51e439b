/*
 * Copies a rank's slices of single parts onto its device.
 *
 * Rows are hashed in the buffer that the device gets them from. The digest therefore describes what
 * was loaded, whatever happens to the files meanwhile.
 */
#pragma once

#include "worker/model/reader.h"
#include "worker/rank/network.h"

/* After a failure its functions do nothing and return NULL, so that a caller checks once. */
struct loader {
    struct network *network;
    struct model_reader *reader;
    struct rank_reading *reading;
    struct error *error;
    bool failed;
};

struct loader_numbers {
    float *values;
    size_t count;
    struct model_place first;
    uint32_t part_count;
};

/* The product's matrix for one expert, or for expert 0 outside the experts. */
struct backend_matrix *loader_matrix(struct loader *loader, const struct network_product *product,
                                     uint32_t expert);
/*
 * The rank's rows of consecutive parts that are no matrices, and for a part of the experts, those
 * of one expert after another. There are none if the layer lacks the first part.
 */
struct loader_numbers loader_read(struct loader *loader, struct model_place first,
                                  uint32_t part_count);
/* For what the caller has made on the device by itself. */
void loader_note(struct loader *loader, const char *name);
/* Frees the numbers. NULL if there are none. */
const struct backend_constant *loader_upload(struct loader *loader, struct loader_numbers numbers);
