/*
 * An angle is a frequency times a position of up to 2^24, so a frequency's last bit shows in long
 * contexts. The casts below therefore round where PyTorch does: tensors are float, and Python's
 * scalars are double until they meet one.
 */
#include "worker/model/rope.h"

#include "worker/model/rope_config.h"

#define MAX_FACTOR 1e6

struct scaling {
    struct model_fields fields;
    double theta;
    uint32_t trained_positions; /* the context before it was scaled */
    struct model_rope *rope;
    uint32_t *max_positions;
};

/* The positions that it takes pair `index` to turn by one radian, unscaled. */
static float positions_per_radian(const struct scaling *scaling, uint32_t index)
{
    float exponent = (float)(2 * index) / (float)(2 * scaling->rope->pair_gap);
    return (float)pow((double)(float)scaling->theta, (double)exponent);
}

static void lengthen_context(struct scaling *scaling, double positions)
{
    *scaling->max_positions =
        (uint32_t)fmin(fmax(positions, *scaling->max_positions), MODEL_MAX_POSITIONS);
}

static double read_factor(struct scaling *scaling, const char *key, double fallback)
{
    return model_field_number(&scaling->fields, key, fallback, 1 / MAX_FACTOR, MAX_FACTOR);
}

/* For settings in which transformers takes 0 to mean absent. */
static double read_nonzero(struct scaling *scaling, const char *key, double fallback)
{
    double value = model_field_number(&scaling->fields, key, 0, 0, MAX_FACTOR);
    return value > 0 ? value : fallback;
}

static void scale_linear(struct scaling *scaling)
{
    struct model_rope *rope = scaling->rope;
    double factor = read_factor(scaling, "factor", MODEL_FIELD_REQUIRED);
    for (uint32_t i = 0; i < rope->turned_pairs; i++)
        rope->frequencies[i] /= (float)factor;
    lengthen_context(scaling, scaling->trained_positions * factor);
}

/* Slow pairs are slowed by the factor, fast ones are kept, and those between are blended. */
static void scale_llama3(struct scaling *scaling)
{
    float factor = (float)read_factor(scaling, "factor", MODEL_FIELD_REQUIRED);
    double low = read_factor(scaling, "low_freq_factor", MODEL_FIELD_REQUIRED);
    double high = read_factor(scaling, "high_freq_factor", MODEL_FIELD_REQUIRED);
    if (high <= low) {
        model_fields_fail(&scaling->fields, "high_freq_factor",
                          "high_freq_factor must exceed low_freq_factor");
        return;
    }
    double trained = scaling->trained_positions;
    for (uint32_t i = 0; i < scaling->rope->turned_pairs; i++) {
        float *frequency = &scaling->rope->frequencies[i];
        float wavelength = 1 / *frequency * (float)(2 * M_PI);
        if (wavelength > (float)(trained / low)) {
            *frequency /= factor;
        } else if (wavelength >= (float)(trained / high)) {
            float kept = (1 / wavelength * (float)trained - (float)low) / (float)(high - low);
            *frequency = (1 - kept) * *frequency / factor + kept * *frequency;
        }
    }
}

static double yarn_gain(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static double yarn_attention_factor(struct scaling *scaling, double factor)
{
    double over = read_nonzero(scaling, "mscale", 0);
    double under = read_nonzero(scaling, "mscale_all_dim", 0);
    double derived = over > 0 && under > 0 ? yarn_gain(factor, over) / yarn_gain(factor, under)
                                           : yarn_gain(factor, 1);
    return read_factor(scaling, "attention_factor", derived);
}

/* The fractional index of the pair that makes `turns` turns over the trained context. */
static double yarn_pair(const struct scaling *scaling, double turns)
{
    return 2 * scaling->rope->pair_gap * log(scaling->trained_positions / (turns * 2 * M_PI)) /
           (2 * log(scaling->theta));
}

/* As llama3, but the blend is linear in the pair's index, and attention is sharpened. */
static void scale_yarn(struct scaling *scaling)
{
    struct model_rope *rope = scaling->rope;
    double factor = read_factor(scaling, "factor",
                                (double)*scaling->max_positions / scaling->trained_positions);
    double first = yarn_pair(scaling, read_nonzero(scaling, "beta_fast", 32));
    double last = yarn_pair(scaling, read_nonzero(scaling, "beta_slow", 1));
    if (model_field_flag(&scaling->fields, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, 2 * rope->pair_gap - 1);
    float width = first == last ? 0.001f : (float)(last - first);

    for (uint32_t i = 0; i < rope->turned_pairs; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)first) / width, 0), 1);
        float slowed = 1 / ((float)factor * positions_per_radian(scaling, i));
        rope->frequencies[i] = slowed * (1 - kept) + rope->frequencies[i] * kept;
    }
    rope->attention_factor = (float)yarn_attention_factor(scaling, factor);
    lengthen_context(scaling, scaling->trained_positions * factor);
}

static void refuse_partial_rotation(struct model_fields *fields)
{
    double share = model_field_number(fields, "partial_rotary_factor", 1, 0, 1);
    if (share != 1)
        model_fields_fail(fields, "partial_rotary_factor",
                          "partial_rotary_factor %g is not supported", share);
}

static void refuse_variants(struct model_fields *fields)
{
    refuse_partial_rotation(fields);
    json_object_object_foreach (fields->object, key, value) {
        if (json_object_is_type(value, json_type_object) ||
            (value && (!strcmp(key, "mrope_section") || !strcmp(key, "llama_4_scaling_beta"))))
            model_fields_fail(fields, key, "%s is not supported", key);
    }
}

static void apply_kind(struct scaling *scaling)
{
    struct model_fields *fields = &scaling->fields;
    const char *kind = model_field_text(fields, "type", "default");
    kind = model_field_text(fields, "rope_type", kind);
    if (!strcmp(kind, "linear"))
        scale_linear(scaling);
    else if (!strcmp(kind, "llama3"))
        scale_llama3(scaling);
    else if (!strcmp(kind, "yarn"))
        scale_yarn(scaling);
    else if (strcmp(kind, "default") != 0)
        model_fields_fail(fields, "type",
                          "type \"%.60s\" is not supported, only default, linear, llama3 "
                          "and yarn",
                          kind);
}

/* transformers 4 writes rope_scaling and 5 rope_parameters. The older wins unless it is empty. */
static const char *find_section(struct model_fields *file)
{
    static const char *const keys[] = {"rope_scaling", "rope_parameters"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_object *section = json_member(file->object, keys[i]);
        if (section && !json_object_is_type(section, json_type_object))
            model_fields_fail(file, keys[i], "%s must be an object", keys[i]);
        else if (section && json_object_object_length(section) > 0)
            return keys[i];
    }
    return NULL;
}

static double read_theta(struct model_fields *fields, double fallback)
{
    return model_field_number(fields, "rope_theta", fallback, 2, 1e15);
}

static uint32_t read_trained_positions(struct model_fields *fields, uint32_t fallback)
{
    return model_field_count(fields, "original_max_position_embeddings", fallback, 1,
                             MODEL_MAX_POSITIONS);
}

void model_rope_configure(struct model_fields *file, uint32_t head_size, uint32_t *max_positions,
                          struct model_rope *rope)
{
    const char *section = find_section(file);
    double theta = read_theta(file, 10000);
    uint32_t trained_override = read_trained_positions(file, 0);
    refuse_partial_rotation(file);
    if (file->failed)
        return;

    struct scaling scaling = {
        .fields = {.object = section ? json_member(file->object, section) : NULL,
                   .error = file->error},
        .rope = rope,
        .max_positions = max_positions,
    };
    /* A theta in the section beats the file's, yet the file's trained length beats the section's.
     */
    scaling.theta = read_theta(&scaling.fields, theta);
    scaling.trained_positions = trained_override
                                    ? trained_override
                                    : read_trained_positions(&scaling.fields, *max_positions);
    rope->turned_pairs = rope->pair_gap = head_size / 2;
    rope->attention_factor = 1;
    for (uint32_t i = 0; i < head_size / 2; i++)
        rope->frequencies[i] = 1 / positions_per_radian(&scaling, i);
    if (!section)
        return;
    refuse_variants(&scaling.fields);
    apply_kind(&scaling);
    if (scaling.fields.failed)
        model_fields_fail(file, section, "%s: %s", section, file->error->message);
}

void model_rope_fill(const struct model_rope *rope, uint32_t first_position, uint32_t count,
                     float *table)
{
    uint32_t half = rope->turned_pairs;
    for (uint32_t row = 0; row < count; row++, table += 2 * half) {
        for (uint32_t i = 0; i < half; i++) {
            float angle = (float)(first_position + row) * rope->frequencies[i];
            /* In double, so that the last bit does not depend on the C library or the processor. */
            double sine, cosine;
            sincos((double)angle, &sine, &cosine);
            table[i] = (float)cosine * rope->attention_factor;
            table[half + i] = (float)sine * rope->attention_factor;
        }
    }
}

bool model_rope_equals(const struct model_rope *a, const struct model_rope *b)
{
    bool equal = a->turned_pairs == b->turned_pairs && a->attention_factor == b->attention_factor;
    for (uint32_t i = 0; equal && i < a->turned_pairs; i++)
        equal = a->frequencies[i] == b->frequencies[i];
    return equal;
}
