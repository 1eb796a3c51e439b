/*
 * Finds the tensors of one module, such as a linear layer, and checks their types and shapes. As
 * with fields.h, the first failure is kept, so a format takes all that it needs and checks nothing.
 */
#pragma once

#include "worker/model/formats/scheme.h"
#include "worker/model/names.h"
#include "worker/model/stored.h"
#include "worker/model/weights.h"

#define MODULE_MAX_TENSORS 8
#define TYPE_BIT(type) (1U << (type))
#define FLOAT_TYPES (TYPE_BIT(TENSOR_BF16) | TYPE_BIT(TENSOR_F16) | TYPE_BIT(TENSOR_F32))

struct module {
    struct model_weights *weights;
    const struct model_name *name;
    uint32_t rows; /* as stored: they may be those of several parts */
    uint32_t columns;
    uint32_t expert_count; /* 1 and 0, unless the tensors are stacks */
    uint32_t expert;

    struct model_stored stored; /* the result */
    struct model_tensor *taken[MODULE_MAX_TENSORS];
    size_t taken_count;
    bool failed;
    struct error *error;
};

/* What a tensor must be. Dimensions of 1 do not count, and a stack has one more in front. */
struct module_need {
    const char *suffix;
    unsigned types; /* of TYPE_BIT() */
    uint32_t lines;
    uint32_t width;
    enum model_packing packing;
    bool transposed; /* its shape is width by lines; for elements of 2 or 4 bytes */
    uint32_t chunk;  /* if not 0, the width is two dimensions, and this is the last */
};

void module_fail(struct module *module, const char *format, ...) PRINTF_LIKE(2, 3);
/* The module's own name: that of its plain tensor, without ".weight". */
void module_name(const struct module *module, char name[MODEL_NAME_SIZE]);

/*
 * A suffix that starts with a dot, such as ".qweight", follows the module's name. Any other, such
 * as "_scale" or "", follows the name of its plain tensor. NULL if there is no such tensor.
 */
struct model_tensor *module_find(const struct module *module, const char *suffix);
bool module_has_type(const struct module *module, const char *suffix, unsigned types);

/* Returns no array after a failure. */
struct model_array module_take(struct module *module, struct module_need need);
/* Scales for each group and block. E8M0 ones may be labelled U8. */
void module_take_scales(struct module *module, const char *suffix, unsigned types, bool transposed);
/* Without activation order, the tensor is optional. */
void module_take_groups(struct module *module, const char *suffix, bool is_ordered);
void module_take_factor(struct module *module, const char *suffix, bool divides);
/* Accepts a tensor, if there is one, that would change nothing because it holds only zeros. */
void module_pass_zeros(struct module *module, const char *suffix);
/* Accepts one, if there is one, that says only what is already known. */
void module_pass(struct module *module, const char *suffix);

/* The lines of scales, and the 32-bit words that hold `count` codes. */
uint32_t module_block_count(const struct module *module);
uint32_t module_words(const struct module *module, uint32_t count);
