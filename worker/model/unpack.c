/* The inner loops have a fixed length, so that compilers vectorise them. */
#include "worker/model/unpack.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"

#define BLOCK 32
/* Every room has this much to spare, so that a loop may finish its last block. */
#define SLACK_BYTES (BLOCK * sizeof(uint32_t))
/* A line of a transposed array is spread over the whole tensor, so many are read at a time. */
#define TRANSPOSED_WINDOW_BYTES (32 * MIB)
#define STRIP_WIDTH 32

void *unpack_room_take(struct unpack_room *room, size_t size)
{
    if (size + SLACK_BYTES > room->capacity) {
        free(room->bytes);
        room->capacity = size + SLACK_BYTES;
        room->bytes = memory_alloc(room->capacity, 1);
    }
    return room->bytes;
}

void unpacker_free(struct unpacker *unpacker)
{
    const struct unpack_room rooms[] = {
        unpacker->values.room, unpacker->scales.room, unpacker->zeros.room,
        unpacker->other.room,  unpacker->strip,       unpacker->row_values,
        unpacker->row_scales,  unpacker->row_zeros,   unpacker->row_factors,
    };
    for (size_t i = 0; i < COUNT_OF(rooms); i++)
        free(rooms[i].bytes);
}

static size_t line_bytes(const struct model_array *array)
{
    return (size_t)array->width * array->element_size;
}

/* Inlined with a constant `size`, which makes each copy one instruction. */
static inline void transpose(uint8_t *to, size_t to_stride, const uint8_t *from, uint32_t lines,
                             uint32_t width, size_t size)
{
    for (size_t line = 0; line < lines; line++) {
        for (size_t i = 0; i < width; i++)
            memcpy(to + line * to_stride + i * size, from + (i * lines + line) * size, size);
    }
}

/* Fills `width` elements of each of the window's lines, from element `first` on. */
static bool read_strip(struct unpacker *unpacker, struct unpack_window *window, uint32_t first,
                       uint32_t width, struct error *error)
{
    const struct model_array *array = &window->array;
    size_t size = array->element_size;
    size_t piece = window->count * size;
    uint8_t *strip = unpack_room_take(&unpacker->strip, width * piece);
    uint32_t together = window->count == array->lines ? width : 1;
    for (uint32_t i = 0; i < width; i += together) {
        uint64_t start = ((uint64_t)(first + i) * array->lines + window->first) * size;
        if (!model_files_read(unpacker->files, array->file, array->offset + start,
                              strip + i * piece, together * piece, error))
            return false;
    }
    uint8_t *to = window->room.bytes + first * size;
    if (size == sizeof(uint32_t))
        transpose(to, line_bytes(array), strip, window->count, width, sizeof(uint32_t));
    else
        transpose(to, line_bytes(array), strip, window->count, width, sizeof(uint16_t));
    return true;
}

static bool window_holds(const struct unpack_window *window, const struct model_array *array,
                         uint32_t first, uint32_t last)
{
    return window->array.file == array->file && window->array.offset == array->offset &&
           first >= window->first && last < window->first + window->count;
}

static bool window_move(struct unpacker *unpacker, struct unpack_window *window,
                        const struct model_array *array, uint32_t first, uint32_t last,
                        struct error *error)
{
    if (array->transposed && window_holds(window, array, first, last))
        return true;
    size_t bytes = line_bytes(array);
    size_t ahead = array->transposed ? TRANSPOSED_WINDOW_BYTES / bytes : 0;
    window->array = *array;
    window->first = ahead >= array->lines ? 0 : first;
    window->count = (uint32_t)MIN_OF(MAX_OF(ahead, last - first + 1), array->lines - window->first);
    unpack_room_take(&window->room, window->count * bytes);

    bool ok = array->transposed ||
              model_files_read(unpacker->files, array->file, array->offset + first * bytes,
                               window->room.bytes, window->count * bytes, error);
    for (uint32_t i = 0; ok && array->transposed && i < array->width; i += STRIP_WIDTH)
        ok = read_strip(unpacker, window, i, MIN_OF(STRIP_WIDTH, array->width - i), error);
    if (!ok)
        window->count = 0;
    return ok;
}

static const uint8_t *window_line(const struct unpack_window *window, uint32_t line)
{
    return window->room.bytes + (line - window->first) * line_bytes(&window->array);
}

static uint32_t stored_row(const struct model_stored *stored, uint32_t row)
{
    struct model_row_map map = stored->rows;
    return map.first + row / map.run * map.stride + row % map.run;
}

/* Copies each row's line of an array in which `block_rows` rows share one. */
static const void *gather(struct unpacker *unpacker, const struct model_stored *stored,
                          struct unpack_window *window, const struct model_array *array,
                          uint32_t block_rows, uint32_t first_row, uint32_t count,
                          struct unpack_room *room, struct error *error)
{
    uint32_t first = stored_row(stored, first_row) / block_rows;
    uint32_t last = stored_row(stored, first_row + count - 1) / block_rows;
    if (!window_move(unpacker, window, array, first, last, error))
        return NULL;
    if (block_rows == 1 && last - first + 1 == count)
        return window_line(window, first);
    size_t bytes = line_bytes(array);
    uint8_t *lines = unpack_room_take(room, count * bytes);
    for (uint32_t i = 0; i < count; i++)
        memcpy(lines + i * bytes,
               window_line(window, stored_row(stored, first_row + i) / block_rows), bytes);
    return lines;
}

const void *unpack_plain(struct unpacker *unpacker, const struct model_stored *stored,
                         uint32_t first_row, uint32_t count, struct error *error)
{
    return gather(unpacker, stored, &unpacker->values, &stored->values, 1, first_row, count,
                  &unpacker->row_values, error);
}

static void split_nibbles(uint8_t *restrict to, const uint8_t *restrict from, size_t count)
{
    for (size_t done = 0; done < count; done += BLOCK, to += BLOCK, from += BLOCK / 2) {
        for (size_t i = 0; i < BLOCK / 2; i++) {
            to[2 * i] = from[i] & 0xF;
            to[2 * i + 1] = from[i] >> 4;
        }
    }
}

static void add_middle(uint8_t *restrict to, const uint8_t *restrict from, size_t count,
                       uint8_t middle)
{
    for (size_t done = 0; done < count; done += BLOCK, to += BLOCK, from += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++)
            to[i] = (uint8_t)(from[i] + middle);
    }
}

static void take_from_words(uint8_t *restrict to, const uint8_t *restrict from, size_t count,
                            uint32_t added, uint32_t shift, uint32_t mask)
{
    for (size_t done = 0; done < count; done += BLOCK, to += BLOCK) {
        uint32_t words[BLOCK];
        memcpy(words, from + done * sizeof(*words), sizeof(words));
        for (size_t i = 0; i < BLOCK; i++)
            to[i] = (uint8_t)((words[i] + added) >> shift & mask);
    }
}

/* `slot` says which of a word's rows is wanted. May write up to a block too much. */
static void unpack_line(uint8_t *to, const uint8_t *from, size_t count, enum model_packing packing,
                        uint32_t bits, uint32_t slot)
{
    uint32_t mask = (1U << bits) - 1;
    switch (packing) {
    case PACKING_ALONG_ROWS:
        if (bits == 4)
            split_nibbles(to, from, count);
        else
            memcpy(to, from, count);
        break;
    case PACKING_SIGNED_BYTES:
        add_middle(to, from, count, (uint8_t)(1U << (bits - 1)));
        break;
    case PACKING_ACROSS_ROWS:
        take_from_words(to, from, count, 0, slot * bits, mask);
        break;
    case PACKING_ACROSS_EVEN_ROWS_FIRST:
        take_from_words(to, from, count, 0, slot / 2 * bits + slot % 2 * 16, mask);
        break;
    case PACKING_ACROSS_ROWS_LESS_ONE:
        take_from_words(to, from, count, 1U << slot * bits, slot * bits, mask);
        break;
    case PACKING_ACROSS_ROWS_BORROWING:
        take_from_words(to, from, count, UINT32_MAX / mask, slot * bits, mask);
        break;
    }
}

/* Reads `width` codes or zeros for each row, a byte each. */
static const uint8_t *unpack_bytes(struct unpacker *unpacker, const struct model_stored *stored,
                                   bool zeros, uint32_t first_row, uint32_t count,
                                   struct error *error)
{
    const struct model_array *array = zeros ? &stored->zeros : &stored->values;
    struct unpack_window *window = zeros ? &unpacker->zeros : &unpacker->values;
    size_t width = zeros ? model_stored_group_count(stored) : stored->columns;
    uint32_t bits = weight_code_bits(stored->format.code);
    uint32_t word_rows = array->packing >= PACKING_ACROSS_ROWS ? 32 / bits : 1;
    uint32_t line_rows = word_rows * (zeros ? stored->block_rows : 1);
    if (!window_move(unpacker, window, array, stored_row(stored, first_row) / line_rows,
                     stored_row(stored, first_row + count - 1) / line_rows, error))
        return NULL;
    uint8_t *bytes =
        unpack_room_take(zeros ? &unpacker->row_zeros : &unpacker->row_values, count * width);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t row = stored_row(stored, first_row + i);
        unpack_line(bytes + i * width, window_line(window, row / line_rows), width, array->packing,
                    bits, row % word_rows);
    }
    return bytes;
}

/* Whether any byte has, or with `equal` false lacks, these bits under the mask. */
static bool any_byte(const uint8_t *bytes, size_t count, uint8_t mask, uint8_t bits, bool equal)
{
    uint8_t found = 0;
    for (; count >= BLOCK; count -= BLOCK, bytes += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++)
            found |= ((bytes[i] & mask) == bits) == equal;
    }
    for (size_t i = 0; i < count; i++)
        found |= ((bytes[i] & mask) == bits) == equal;
    return found;
}

static bool scales_are_finite(enum weight_scale type, const uint8_t *scales, size_t count)
{
    static const uint16_t exponents[] = {
        [WEIGHT_SCALE_F32] = 0x7F80, [WEIGHT_SCALE_BF16] = 0x7F80, [WEIGHT_SCALE_F16] = 0x7C00};
    if (type == WEIGHT_SCALE_E4M3)
        return !any_byte(scales, count, 0x7F, 0x7F, true);
    if (type == WEIGHT_SCALE_E8M0)
        return !any_byte(scales, count, 0xFF, 0xFF, true);
    size_t size = weight_scale_size(type);
    for (size_t i = 1; i <= count; i++) {
        uint16_t top;
        memcpy(&top, scales + i * size - sizeof(top), sizeof(top));
        if ((top & exponents[type]) == exponents[type])
            return false;
    }
    return true;
}

static bool are_symmetric(const struct model_stored *stored, const uint8_t *zeros, size_t count,
                          uint8_t middle)
{
    return !any_byte(zeros, count, 0xFF, middle, false) ||
           (stored->middle_may_be_one_more && !any_byte(zeros, count, 0xFF, middle + 1, false));
}

static bool check_rows(const struct model_stored *stored, const struct weight_rows *rows,
                       uint32_t count, struct error *error)
{
    struct weight_format format = stored->format;
    size_t code_count = count * rows->code_stride;
    size_t scale_count = count * rows->group_stride;
    uint8_t middle = (uint8_t)(1U << (weight_code_bits(format.code) - 1));
    if (format.code == WEIGHT_FP8 && any_byte(rows->codes, code_count, 0x7F, 0x7F, true))
        return error_set(error, "a weight is NaN");
    if (!scales_are_finite(format.scale, rows->scales, scale_count))
        return error_set(error, "a scale is not finite");
    if (format.code == WEIGHT_INT4 &&
        (any_byte(rows->codes, code_count, 0xF0, 0, false) ||
         (rows->zeros && any_byte(rows->zeros, scale_count, 0xF0, 0, false))))
        return error_set(error, "a weight or a zero point does not fit in 4 bits");
    if (rows->zeros && !format.has_zeros &&
        !are_symmetric(stored, rows->zeros, scale_count, middle))
        return error_set(error,
                         "the config says that it is symmetric, but a zero point is not %u; see "
                         "that sym and checkpoint_format are right",
                         middle);
    return true;
}

static const float *unpack_factors(struct unpacker *unpacker, const struct model_stored *stored,
                                   uint32_t count, struct error *error)
{
    if (!window_move(unpacker, &unpacker->other, &stored->factor, 0, 0, error))
        return NULL;
    float number;
    memcpy(&number, window_line(&unpacker->other, 0), sizeof(number));
    float factor = stored->factor_divides ? 1 / number : number;
    if (!isfinite(number) || !isfinite(factor)) {
        error_set(error, "its global scale is %g", (double)number);
        return NULL;
    }
    float *factors = unpack_room_take(&unpacker->row_factors, count * sizeof(*factors));
    for (uint32_t i = 0; i < count; i++)
        factors[i] = factor;
    return factors;
}

bool unpack_quantised(struct unpacker *unpacker, const struct model_stored *stored,
                      uint32_t first_row, uint32_t count, struct weight_rows *rows,
                      struct error *error)
{
    *rows = (struct weight_rows){.code_stride = stored->columns,
                                 .group_stride = model_stored_group_count(stored)};
    rows->codes = unpack_bytes(unpacker, stored, false, first_row, count, error);
    if (!rows->codes)
        return false;
    rows->scales = gather(unpacker, stored, &unpacker->scales, &stored->scales, stored->block_rows,
                          first_row, count, &unpacker->row_scales, error);
    if (!rows->scales)
        return false;
    if (stored->zeros.lines > 0) {
        rows->zeros = unpack_bytes(unpacker, stored, true, first_row, count, error);
        if (!rows->zeros)
            return false;
    }
    if (!check_rows(stored, rows, count, error))
        return false;
    if (!stored->format.has_zeros)
        rows->zeros = NULL;
    if (!stored->format.has_row_scales)
        return true;
    rows->row_scales = unpack_factors(unpacker, stored, count, error);
    return rows->row_scales != NULL;
}

bool unpack_groups(struct unpacker *unpacker, const struct model_stored *stored, uint16_t *group_of,
                   struct error *error)
{
    bool listed = stored->groups.lines > 0;
    if (listed && !window_move(unpacker, &unpacker->other, &stored->groups, 0, 0, error))
        return false;
    uint32_t count = model_stored_group_count(stored);
    for (uint32_t column = 0; column < stored->columns; column++) {
        int32_t group = (int32_t)(column / stored->group_size);
        if (listed)
            memcpy(&group, window_line(&unpacker->other, 0) + column * sizeof(group),
                   sizeof(group));
        if (group < 0 || (uint32_t)group >= count)
            return error_set(error, "its g_idx puts column %u in group %d, but it has %u groups",
                             column, group, count);
        if (!stored->is_scattered && (uint32_t)group != column / stored->group_size)
            return error_set(error,
                             "its g_idx puts column %u in group %d, but the config has no "
                             "activation order",
                             column, group);
        group_of[column] = (uint16_t)group;
    }
    return true;
}
