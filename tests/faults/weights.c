#include "tests/faults/weights.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Smaller slices may hold the back end's pointers, and a flip there would be a crash. */
#define MIN_SLICE_BYTES (2 * KIB)

static size_t usable_bytes(struct slice slice)
{
    return slice.bytes >= MIN_SLICE_BYTES ? slice.bytes / sizeof(uint32_t) * sizeof(uint32_t) : 0;
}

static const char *find_word(const struct slice_list *slices, uint64_t thousandths)
{
    size_t total = 0;
    for (size_t i = 0; i < slices->count; i++)
        total += usable_bytes(slices->all[i]);
    size_t offset = total / sizeof(uint32_t) * thousandths / 1000 * sizeof(uint32_t);
    const struct slice *slice = slices->all;
    for (; offset >= usable_bytes(*slice); slice++)
        offset -= usable_bytes(*slice);
    return (const char *)slice->address + offset;
}

/* This way also reaches an emulated GPU's memory, which the host may not touch. */
static void flip(const void *address, int64_t bit)
{
    off_t offset = (off_t)(uintptr_t)address;
    int fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
    uint32_t word;
    if (pread(fd, &word, sizeof(word), offset) != sizeof(word))
        abort();
    word ^= 1U << (bit & 31);
    if (pwrite(fd, &word, sizeof(word), offset) != sizeof(word))
        abort();
    close(fd);
}

void weights_flip(const struct backend_ops *ops, struct backend *backend, const struct rules *rules)
{
    static bool has_flipped;
    const struct rule *rule = has_flipped ? NULL : rules_claim(rules, "flip_weight");
    if (!rule)
        return;
    has_flipped = true;
    uint64_t thousandths = (uint64_t)rule_number(rule, "at", 500) % 1000;
    flip(find_word(ops->slices(backend), thousandths), rule_number(rule, "bit", 22));
}

void weights_stick(struct slice slice, const struct rules *rules)
{
    static bool is_past;
    if (!is_past && slice.is_repeatable && rules_claim(rules, "stuck_bit"))
        flip(slice.address, 0);
    is_past |= slice.is_repeatable;
}

void weights_spoil_embedding(const struct backend_ops *ops, struct backend *backend,
                             const struct rank_setup *setup, struct backend_buffer *embedded,
                             uint32_t token, uint32_t rows)
{
    static struct backend_matrix *table;
    static struct backend_buffer *added;
    if (!table) {
        uint32_t width = setup->model.hidden_size;
        struct error unused;
        float *values = memory_alloc(width, sizeof(float));
        values[0] = NAN;
        table = ops->matrix_create(backend, 1, width, &unused);
        ops->matrix_write(backend, table, 0, 1, values, ELEMENT_F32, width, &unused);
        added =
            ops->buffer_create(backend, BUFFER_ACTIVATIONS, setup->limits.tokens, width, &unused);
        free(values);
    }
    ops->embed(backend, added, table, token, rows);
    ops->add_scale(backend, embedded, added, 1, rows);
}
