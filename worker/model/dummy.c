/* Small random numbers in matrices, ones in whatever scales, and zeros in biases. */
#include "worker/model/dummy.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"

/* Plain matrices repeat this many numbers. A prime, so that their rows differ. */
#define PERIOD 262139
#define EVERY_BYTE 0x0101010101010101U

void dummy_free(struct dummy *dummy)
{
    free(dummy->numbers);
    free(dummy->values.bytes);
    free(dummy->scales.bytes);
    free(dummy->zeros.bytes);
    free(dummy->row_scales.bytes);
}

static void *repeat(struct unpack_room *room, const void *element, size_t size, size_t count)
{
    char *elements = unpack_room_take(room, count * size);
    for (size_t i = 0; i < count; i++)
        memcpy(elements + i * size, element, size);
    return elements;
}

static void *repeat_number(struct unpack_room *room, float number, enum element_type type,
                           size_t count)
{
    uint32_t element;
    element_convert(&element, type, &number, ELEMENT_F32, 1);
    return repeat(room, &element, element_size(type), count);
}

static const void *random_numbers(struct dummy *dummy, enum element_type type,
                                  struct model_range range, uint32_t columns)
{
    size_t size = element_size(type);
    size_t first = (size_t)range.first * columns % PERIOD;
    size_t end = first + (size_t)range.count * columns;
    dummy->numbers = memory_grow(dummy->numbers, &dummy->capacity, end * size, 1);
    for (size_t *i = &dummy->number_count; *i < end; ++*i) {
        float value = (float)(random_unit(random_at(0, *i % PERIOD)) - 0.5) / 16;
        element_convert(dummy->numbers + *i * size, type, &value, ELEMENT_F32, 1);
    }
    return dummy->numbers + first * size;
}

static const uint8_t *random_codes(struct dummy *dummy, enum weight_code code,
                                   struct model_range range, uint32_t columns)
{
    /* These bits of E4M3 make neither NaN nor a size of 1 or more. */
    uint64_t mask = EVERY_BYTE * (code == WEIGHT_FP8 ? 0xB7U : (1U << weight_code_bits(code)) - 1);
    uint8_t *codes = unpack_room_take(&dummy->values, (size_t)range.count * columns);
    for (size_t row = 0; row < range.count; row++) {
        for (size_t column = 0; column < columns; column += sizeof(mask)) {
            uint64_t word = random_at(range.first + row, column) & mask;
            memcpy(codes + row * columns + column, &word, sizeof(word));
        }
    }
    return codes;
}

static const void *powers_of_two(struct dummy *dummy, enum weight_scale type, int exponent,
                                 size_t count)
{
    if (weight_scale_size(type) == 1) {
        uint8_t byte = (uint8_t)(type == WEIGHT_SCALE_E8M0 ? 127 + exponent : (7 + exponent) << 3);
        return repeat(&dummy->scales, &byte, 1, count);
    }
    return repeat_number(&dummy->scales, ldexpf(1, exponent),
                         type == WEIGHT_SCALE_F32   ? ELEMENT_F32
                         : type == WEIGHT_SCALE_F16 ? ELEMENT_F16
                                                    : ELEMENT_BF16,
                         count);
}

static struct weight_rows quantised_rows(struct dummy *dummy, struct model_form form,
                                         struct model_range range, uint32_t columns)
{
    static const int exponents[] = {
        [WEIGHT_FP8] = -4, [WEIGHT_INT8] = -12, [WEIGHT_INT4] = -8, [WEIGHT_FP4] = -7};
    struct weight_format format = form.format;
    int exponent = exponents[format.code];
    size_t count = (size_t)range.count * form.group_count;
    uint8_t middle = (uint8_t)(1U << (weight_code_bits(format.code) - 1));
    return (struct weight_rows){
        .codes = random_codes(dummy, format.code, range, columns),
        .code_stride = columns,
        .scales = powers_of_two(dummy, format.scale, format.has_row_scales ? 0 : exponent, count),
        .zeros = format.has_zeros ? repeat(&dummy->zeros, &middle, 1, count) : NULL,
        .group_stride = form.group_count,
        .row_scales = format.has_row_scales ? repeat_number(&dummy->row_scales, ldexpf(1, exponent),
                                                            ELEMENT_F32, range.count)
                                            : NULL,
    };
}

void dummy_rows(struct dummy *dummy, enum model_part part, struct model_form form, uint32_t columns,
                struct model_rows *rows)
{
    if (form.format.code != WEIGHT_PLAIN)
        rows->quantised = quantised_rows(dummy, form, rows->range, columns);
    else if (model_part_is_matrix(part))
        rows->values = random_numbers(dummy, form.type, rows->range, columns);
    else
        rows->values =
            repeat_number(&dummy->values, strstr(model_part_facts(part)->label, "bias") ? 0 : 1,
                          form.type, (size_t)rows->range.count * columns);
}
