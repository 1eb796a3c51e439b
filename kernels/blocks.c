#include "kernels/blocks.h"

#include <math.h>

#include "common/base/error.h"

void rotation_fill(struct rotation rotation, uint32_t position, float *row)
{
    for (uint32_t i = 0; i < rotation.pairs; i++) {
        float angle = (float)position * rotation.frequencies[i];
        /* In double, so that the last bit does not depend on the C library or the processor. */
        double sine, cosine;
        sincos((double)angle, &sine, &cosine);
        row[i] = (float)cosine * rotation.factor;
        row[rotation.pairs + i] = (float)sine * rotation.factor;
    }
}

bool delta_check_sizes(const struct delta_layer *layer, struct error *error)
{
    if (layer->key_size > 0 && layer->key_size <= BLOCK_MAX_DELTA_HEAD_SIZE &&
        layer->value_size > 0 && layer->value_size <= BLOCK_MAX_DELTA_HEAD_SIZE &&
        layer->convolution_size > 0 && layer->convolution_size <= BLOCK_MAX_CONVOLUTION)
        return true;
    return error_set(error,
                     "DeltaNet has heads of %u and %u and a convolution of %u; heads may be from 1 "
                     "to %d, and the convolution from 1 to %d",
                     layer->key_size, layer->value_size, layer->convolution_size,
                     BLOCK_MAX_DELTA_HEAD_SIZE, BLOCK_MAX_CONVOLUTION);
}
