/*
 * Gives every kernel of a path the same inputs as the portable path, and compares all the memory
 * that they may write, bit for bit. With CHECKED_PATH defined it needs only libc, so that it can be
 * built for another processor; otherwise it takes the path that a rank would.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/cpu/path.h"
#include "kernels/plan.h"

#define OUT_FLOATS 4096
#define IN_FLOATS 16384
#define LARGEST_PAGE (64 * KIB)
#define MAX_PAGES 9
#define CODED_PANEL_BYTES 4096

struct trial {
    enum element_type type;
    uint32_t rows;
    uint32_t width; /* panels, or the head size */
    uint32_t first;
    uint32_t count; /* the depth, the length of an array, or the end of the positions */
    bool has_start;
    const struct cpu_coding *coding; /* of the panels, if they are quantised */
};

typedef void kernel_call(const struct cpu_path *path, struct trial trial, float *out);

/* Each input is followed by memory that faults, and an array ends there. */
static float *left;
static float *right;
static _Alignas(64) char panels[IN_FLOATS * sizeof(float)];
static uint64_t comparisons;
static const struct cpu_path *checked;
static uint64_t fingerprint;

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

static float *map_guarded(void)
{
    size_t bytes = ROUND_UP(IN_FLOATS * sizeof(float), LARGEST_PAGE);
    char *start = mmap(NULL, bytes + LARGEST_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0) {
        perror("cannot map the inputs");
        exit(EXIT_FAILURE);
    }
    return (float *)(start + bytes) - IN_FLOATS;
}

/* Numbers of many sizes, so that another order of a sum rounds differently. */
static void fill(float *values, uint32_t odd_one_in)
{
    static const float odd[] = {0,        -0.0F, INFINITY, -INFINITY, NAN,      1e-40F,
                                -1e-45F,  3e38F, 65520,    -65504,    0x1p-25F, 6e-5F,
                                -87.001F, -87,   88.5F,    1};
    for (size_t i = 0; i < IN_FLOATS; i++) {
        float fraction = (float)(int32_t)next_random() * 0x1p-31F;
        values[i] = ldexpf(fraction, (int)(next_random() % 10) - 5);
        if (odd_one_in > 0 && next_random() % odd_one_in == 0)
            values[i] = odd[next_random() % COUNT_OF(odd)];
    }
}

/* Processors differ in the sign and payload of a NaN, which nothing reads. */
static uint32_t bits_of(float value)
{
    uint32_t bits = 0x7FC00000;
    if (!isnan(value))
        memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static void compare(const char *name, kernel_call *call, struct trial trial)
{
    static float expected[OUT_FLOATS];
    static float actual[OUT_FLOATS];
    memcpy(expected, right, sizeof(expected));
    memcpy(actual, right, sizeof(actual));
    call(&cpu_path_portable, trial, expected);
    call(checked, trial, actual);
    for (size_t i = 0; i < OUT_FLOATS; i++) {
        fingerprint = (fingerprint ^ bits_of(actual[i])) * 0x100000001B3U;
        if (bits_of(actual[i]) == bits_of(expected[i]))
            continue;
        printf("%s: %s gives %a at %zu, not %a (%s, rows %u, width %u, from %u, count %u)\n",
               checked->name, name, actual[i], i, expected[i], element_name(trial.type), trial.rows,
               trial.width, trial.first, trial.count);
        exit(EXIT_FAILURE);
    }
    comparisons++;
}

static void multiply(const struct cpu_path *path, struct trial trial, float *out)
{
    size_t stride = (trial.width + 1) * CPU_LANES;
    uint32_t backwards[2 * CPU_MAX_BLOCK_ROWS + 1];
    for (uint32_t row = 0; row < trial.rows; row++)
        backwards[row] = trial.rows - 1 - row;
    struct cpu_product product = {
        .out = out,
        .out_stride = stride,
        .bias = trial.width % 2 ? right : NULL,
        .resumes = trial.has_start,
        .in_rows = trial.rows % 2 ? backwards : NULL,
        .out_rows = trial.rows % 3 ? backwards : NULL,
        .in = left + IN_FLOATS - trial.rows * trial.count,
        .in_stride = trial.count,
        .panels = panels,
        .next = panels,
        .panel_bytes = trial.count * CPU_LANES * element_size(trial.type),
        .panel_columns = CPU_LANES,
        .panel_count = trial.width,
        .rows = trial.rows,
        .depth = trial.count,
    };
    if (trial.coding) {
        product.panel_bytes = CODED_PANEL_BYTES;
        path->multiply_codes(&product, trial.coding, trial.first);
    } else {
        path->multiply[trial.type](&product);
    }
}

static void unpack(const struct cpu_path *path, struct trial trial, float *out)
{
    path->unpack(out, trial.coding, panels, trial.first, trial.count);
}

/* The paths' blocks differ, so each takes the rows in blocks of its own size. */
static void run_paged(const struct cpu_path *path, struct trial trial, float *out,
                      void (*kernel)(const struct cpu_paged_product *))
{
    const size_t stride = MAX_PAGES * PLAN_PAGE_TOKENS;
    const char *pages[MAX_PAGES];
    for (size_t i = 0; i < MAX_PAGES; i++)
        pages[i] = panels + i * 4 % MAX_PAGES * 4096;
    for (uint32_t row = 0; row < trial.rows; row += path->block_rows) {
        kernel(&(struct cpu_paged_product){
            .out = out + row * stride,
            .out_stride = stride,
            .in = left + row * stride,
            .in_stride = stride,
            .pages = pages,
            .ahead = pages,
            .rows = MIN_OF(path->block_rows, trial.rows - row),
            .head_size = trial.width,
            .first = trial.first,
            .end = trial.count,
        });
    }
}

static void score_keys(const struct cpu_path *path, struct trial trial, float *out)
{
    run_paged(path, trial, out, path->score_keys);
}

static void mix_values(const struct cpu_path *path, struct trial trial, float *out)
{
    run_paged(path, trial, out, path->mix_values);
}

/* The rows are queries, the width is the head's size, and the keys come in two parts. */
static void attend_band(const struct cpu_path *path, struct trial trial, float *out)
{
    static struct cpu_band band;
    band.query_count = trial.rows;
    band.head_size = trial.width;
    memcpy(band.queries, right, trial.width * sizeof(band.queries[0]));
    for (size_t query = 0; query < CPU_BAND_QUERIES; query++) {
        band.best[query] = -INFINITY;
        band.totals[query] = 0;
    }
    for (int part = 0; part < 2; part++) {
        uint32_t count = part == 0 ? trial.first : trial.count;
        size_t start = IN_FLOATS - count * trial.width;
        path->attend_band(&band, &(struct cpu_keys){left + start, right + start, trial.width, count,
                                                    .are_first = part == 0});
    }
    for (size_t query = 0; query < trial.rows; query++) {
        *out++ = band.totals[query];
        for (size_t i = 0; i < trial.width; i++)
            *out++ = band.sums[i][query];
    }
}

/* Each kernel writes to a stretch of its own, so the index of a difference tells which it was. */
static void arrays(const struct cpu_path *path, struct trial trial, float *out)
{
    enum {
        STRETCH = 200
    };
    uint32_t count = trial.count;
    const float *a = left + IN_FLOATS - count;
    const float *b = right + IN_FLOATS - count;
    float best = path->maximum(a, count);
    out[0] = best;
    out[1] = path->all_finite(a, count);
    out[2] = path->sum_from(a, right[0], count);
    out[3] = path->exponentiate(out + STRETCH, a, best, 4.5F, count);
    path->add(out + 2 * STRETCH, a, b, count);
    path->blend(out + 3 * STRETCH, a, 0.3F, b, -1.7F, count);
    path->scale(out + 4 * STRETCH, a, 0.7F, count);
    path->rms_norm(out + 5 * STRETCH, a, b, 1e-5F, count);
    path->rotate(out + 6 * STRETCH, a + count % 2, count / 2, count / 2 + count % 3);
    path->soft_cap(out + 7 * STRETCH, a, 0.6F, count);

    path->layer_norm(out + 10 * STRETCH, a, b, left, 1e-12F, count);
    for (int kind = PLAIN_GELU; kind <= PLAIN_TANH; kind++) {
        float *values = memcpy(out + (11 + kind) * STRETCH, a, count * sizeof(*a));
        path->activate_plain(values, (enum plain_activation)kind, count);
    }

    uint16_t narrow[STRETCH];
    path->to_f16(narrow, a, count);
    element_convert(out + 8 * STRETCH, ELEMENT_F32, narrow, ELEMENT_F16, count);
    uint32_t indices[STRETCH];
    uint32_t found = path->find_from(indices, a, count > 0 ? a[count / 2] : 0, count);
    for (uint32_t i = 0; i < found; i++)
        out[9 * STRETCH + i] = (float)indices[i];
}

static void activations(const struct cpu_path *path, struct trial trial, float *out)
{
    const float *gates = left + IN_FLOATS - MAX_OF(trial.count, 1);
    const float *up = right + IN_FLOATS - trial.count;
    for (int kind = ACTIVATION_SILU; kind <= ACTIVATION_CLAMPED_SILU; kind++) {
        for (int one_gate = 0; one_gate < 2; one_gate++, out += trial.count) {
            struct activation activation = {(enum activation_kind)kind, 1.702F, 0.5F};
            path->activate(out, gates, one_gate, up, activation, trial.count);
        }
    }
}

/* The width is that of the keys, and the count that of the values. */
static void recurrence(const struct cpu_path *path, struct trial trial, float *out)
{
    enum {
        STRETCH = 200
    };
    const float *end = left + IN_FLOATS;
    const float *inputs[] = {end - trial.count, left, left + 77};
    float *strengths = out + 2 * STRETCH;
    float *decays = out + 3 * STRETCH;
    float *state = out + 5 * STRETCH;
    path->convolve(out, inputs, right + IN_FLOATS - 3 * trial.count, 3, trial.count);
    path->set_length(out + STRETCH, 0.3F, trial.count);
    path->delta_gates(strengths, decays, 0.7F, left[trial.count], trial.count);
    path->recur(&(struct cpu_recurrence){
        .from = trial.has_start ? state : left,
        .to = state,
        .queries = end - trial.rows * trial.width,
        .keys = right + IN_FLOATS - trial.rows * trial.width,
        .values = out + 4 * STRETCH,
        .decays = decays,
        .strengths = strengths,
        .rows = trial.rows,
        .key_size = trial.width,
        .value_size = trial.count,
    });
}

static void compare_products(enum element_type type)
{
    static const uint32_t depths[] = {0, 1, 2, 21};
    element_convert(panels, type, right, ELEMENT_F32, IN_FLOATS);
    for (uint32_t rows = 1; rows <= 2 * CPU_MAX_BLOCK_ROWS + 1; rows++) {
        for (uint32_t width = 1; width <= 2 * CPU_MAX_BLOCK_PANELS + 1; width++) {
            uint32_t depth = next_random() % 4 ? 8 + width : depths[next_random() % 4];
            compare("multiply", multiply,
                    (struct trial){type, rows, width, 0, depth, next_random() % 2, NULL});
        }
    }
}

static void compare_codes(enum weight_code code, enum weight_scale scale)
{
    static const uint32_t group_ends[] = {0, 1, 4, 4, 20, 27, 160};
    static const enum element_type scale_types[] = {[WEIGHT_SCALE_F32] = ELEMENT_F32,
                                                    [WEIGHT_SCALE_BF16] = ELEMENT_BF16,
                                                    [WEIGHT_SCALE_F16] = ELEMENT_F16};
    struct cpu_coding coding = {.format = {.code = code, .scale = scale},
                                .group_count = COUNT_OF(group_ends),
                                .scales_at = 64,
                                .zeros_at = 512,
                                .codes_at = 624,
                                .group_ends = group_ends};
    for (size_t i = 0; i < sizeof(panels); i++)
        panels[i] = (char)next_random();
    /* Random bytes would make scales so far apart that one group hides the others. */
    for (size_t at = 0; at < sizeof(panels); at += CODED_PANEL_BYTES) {
        const float *values = right + at / CPU_LANES;
        memcpy(panels + at, values, coding.scales_at);
        char *scales = panels + at + coding.scales_at;
        size_t count = coding.group_count * CPU_LANES;
        if (scale < COUNT_OF(scale_types))
            element_convert(scales, scale_types[scale], values + CPU_LANES, ELEMENT_F32, count);
        for (size_t i = 0; scale == WEIGHT_SCALE_E8M0 && at > 0 && i < count; i++)
            scales[i] = (char)(120 + next_random() % 8);
    }
    for (uint32_t rows = 1; rows <= CPU_MAX_BLOCK_ROWS + 1; rows++) {
        coding.format.has_zeros = next_random() % 2;
        coding.format.has_row_scales = next_random() % 2;
        struct trial trial = {.type = ELEMENT_F32, .rows = rows, .coding = &coding};
        trial.width = 1 + next_random() % (CPU_MAX_BLOCK_PANELS + 1);
        trial.first = next_random() % 8;
        trial.count = next_random() % 4 ? 21 + next_random() % 8 : next_random() % 150;
        trial.has_start = next_random() % 2;
        compare("multiply_codes", multiply, trial);
        compare("unpack", unpack, trial);
    }
}

static void compare_attention(void)
{
    static const uint32_t head_sizes[] = {2, 24, 64, 80, 128};
    static const uint32_t ranges[][2] = {{0, 1}, {5, 14}, {15, 50}, {0, 64}, {3, 144}};
    element_convert(panels, ELEMENT_F16, right, ELEMENT_F32, IN_FLOATS);
    element_convert(panels + sizeof(panels) / 2, ELEMENT_F16, left, ELEMENT_F32, IN_FLOATS);
    for (uint32_t rows = 1; rows <= CPU_MAX_BLOCK_ROWS; rows++) {
        for (size_t i = 0; i < COUNT_OF(head_sizes) * COUNT_OF(ranges); i++) {
            const uint32_t *range = ranges[i % COUNT_OF(ranges)];
            struct trial trial = {ELEMENT_F16, rows,     head_sizes[i / COUNT_OF(ranges)],
                                  range[0],    range[1], true,
                                  NULL};
            compare("score_keys", score_keys, trial);
            compare("mix_values", mix_values, trial);
        }
    }
    for (uint32_t queries = 1; queries <= CPU_BAND_QUERIES; queries += 2) {
        struct trial trial = {.type = ELEMENT_F32, .rows = queries};
        trial.width = 1 + next_random() % 34;
        trial.first = 1 + next_random() % CPU_BAND_KEYS;
        trial.count = 1 + next_random() % CPU_MAX_BLOCK_ROWS;
        compare("attend_band", attend_band, trial);
    }
}

int main(int argument_count, char **arguments)
{
#ifdef CHECKED_PATH
    checked = &CHECKED_PATH;
#else
    struct error error;
    checked = cpu_path_choose(&error);
    if (!checked) {
        puts(error.message);
        return EXIT_FAILURE;
    }
#endif
    bool is_emulated = argument_count > 1 && strcmp(arguments[1], "--emulated") == 0;
    if (!is_emulated && !checked->is_supported()) {
        printf("this processor lacks the instructions of %s\n", checked->name);
        return EXIT_FAILURE;
    }
    left = map_guarded();
    right = map_guarded();
    static const uint32_t odd_one_in[] = {0, 200, 3};
    for (size_t i = 0; i < COUNT_OF(odd_one_in); i++) {
        fill(left, odd_one_in[i]);
        fill(right, odd_one_in[i]);
        for (uint32_t count = 0; count < 150; count++) {
            /* New values at the end, where the arrays lie. */
            left[IN_FLOATS - 1 - next_random() % (count + 1)] = left[count];
            compare("an array kernel", arrays, (struct trial){ELEMENT_F32, .count = count});
            compare("activate", activations, (struct trial){ELEMENT_F32, .count = count});
        }
        for (uint32_t count = 1; count < 50; count++) {
            compare("a DeltaNet kernel", recurrence,
                    (struct trial){ELEMENT_F32, 1 + count % 4, 1 + next_random() % 40, 0, count,
                                   count % 3 == 0, NULL});
        }
        compare_products(ELEMENT_BF16);
        compare_products(ELEMENT_F16);
        compare_products(ELEMENT_F32);
        for (enum weight_code code = WEIGHT_FP8; code <= WEIGHT_FP4; code++) {
            for (enum weight_scale scale = 0; scale <= WEIGHT_SCALE_E8M0; scale++)
                compare_codes(code, scale);
        }
        compare_attention();
    }
    printf("%llu comparisons, fingerprint %016llx\n", (unsigned long long)comparisons,
           (unsigned long long)fingerprint);
    return EXIT_SUCCESS;
}
