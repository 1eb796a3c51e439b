/*
 * An angle is a frequency times a position of up to 2^24, so a frequency's last bit shows in long
 * contexts. The casts below therefore round where PyTorch does: tensors are float, and Python's
 * scalars are double until they meet one.
 */
#include "worker/model/rope_config.h"

#define MAX_FACTOR 1e6

struct scaling {
    struct model_fields fields;
    double share; /* of a head that turns */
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

static void slow_down(struct model_rope *rope, double factor)
{
    for (uint32_t i = 0; i < rope->turned_pairs; i++)
        rope->frequencies[i] /= (float)factor;
}

static void scale_linear(struct scaling *scaling)
{
    double factor = read_factor(scaling, "factor", MODEL_FIELD_REQUIRED);
    slow_down(scaling->rope, factor);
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

static void refuse_variants(struct model_fields *fields, bool multimodal)
{
    if (!fields->object)
        return;
    json_object_object_foreach (fields->object, key, value) {
        /* Text has the same position in all of mrope's sections, which makes it plain rope. */
        bool foreign =
            !strcmp(key, "llama_4_scaling_beta") || (!multimodal && !strcmp(key, "mrope_section"));
        if (json_object_is_type(value, json_type_object) || (value && foreign))
            model_fields_fail(fields, key, "%s is not supported", key);
    }
}

static double read_share(struct model_fields *fields, double fallback, bool may_be_partial)
{
    double share = model_field_number(fields, "partial_rotary_factor", fallback, 0, 1);
    if (share != 1 && !may_be_partial)
        model_fields_fail(fields, "partial_rotary_factor",
                          "partial_rotary_factor %g is not supported", share);
    return share;
}

/*
 * A partial rotation is that of a smaller head, in the first elements. A proportional one is that
 * of the whole head, without its slowest pairs.
 */
static void set_pairs(struct scaling *scaling, uint32_t head_size, bool proportional)
{
    struct model_rope *rope = scaling->rope;
    uint32_t elements = (uint32_t)(head_size * scaling->share);
    if (elements < 2 || (elements % 2 && !proportional)) {
        model_fields_fail(&scaling->fields, "partial_rotary_factor",
                          "partial_rotary_factor %g leaves %u of a head's %u elements; it must "
                          "leave an even number, at least 2",
                          scaling->share, elements, head_size);
        return;
    }
    rope->turned_pairs = elements / 2;
    rope->pair_gap = proportional ? head_size / 2 : rope->turned_pairs;
    rope->attention_factor = 1;
    for (uint32_t i = 0; i < rope->turned_pairs; i++)
        rope->frequencies[i] = 1 / positions_per_radian(scaling, i);
}

static double read_theta(struct model_fields *fields, const char *key, double fallback)
{
    return model_field_number(fields, key, fallback, 2, 1e15);
}

static uint32_t read_trained_positions(struct model_fields *fields, uint32_t fallback)
{
    return model_field_count(fields, "original_max_position_embeddings", fallback, 1,
                             MODEL_MAX_POSITIONS);
}

/* `scaling` has what holds where the section is silent. */
static void read_section(struct scaling *scaling, const struct model_fields *file,
                         uint32_t head_size, const struct model_rope_preset *preset)
{
    struct model_fields *fields = &scaling->fields;
    const char *type = "default";
    if (!fields->object && preset) {
        fields->defaults = preset->settings;
        type = preset->type;
    }
    type = model_field_text(fields, "type", type);
    type = model_field_text(fields, "rope_type", type);
    bool proportional = !strcmp(type, "proportional");
    bool partial = proportional || model_field_has_default(file, "partial_rotary_factor");
    scaling->theta = read_theta(fields, "rope_theta", scaling->theta);
    if (!scaling->trained_positions)
        scaling->trained_positions = read_trained_positions(fields, *scaling->max_positions);
    scaling->share = read_share(fields, scaling->share, partial);
    refuse_variants(fields, model_field_has_default(file, "mrope_section"));
    set_pairs(scaling, head_size, proportional);

    if (proportional)
        slow_down(scaling->rope, read_factor(scaling, "factor", 1));
    else if (!strcmp(type, "linear"))
        scale_linear(scaling);
    else if (!strcmp(type, "llama3"))
        scale_llama3(scaling);
    else if (!strcmp(type, "yarn"))
        scale_yarn(scaling);
    else if (strcmp(type, "default") != 0)
        model_fields_fail(fields, "type",
                          "type \"%.60s\" is not supported, only default, linear, llama3, "
                          "proportional and yarn",
                          type);
}

static bool has_section(struct model_fields *file, const char *key)
{
    const json_object *section = model_fields_enter(file, key).object;
    return section && json_object_object_length(section) > 0;
}

static struct scaling start_scaling(struct model_fields *file, const char *theta_key,
                                    struct model_rope *rope, uint32_t *max_positions)
{
    struct scaling scaling = {.rope = rope, .max_positions = max_positions};
    scaling.theta = read_theta(file, theta_key, 10000);
    /* Unlike its other settings, the file's trained length beats the section's. */
    scaling.trained_positions = read_trained_positions(file, 0);
    scaling.share = read_share(file, 1, model_field_has_default(file, "partial_rotary_factor"));
    return scaling;
}

void model_rope_configure(struct model_fields *file, struct model_spec *spec,
                          const struct model_rope_preset *preset)
{
    struct model_attention *attention = &spec->attentions[MODEL_FULL_ATTENTION];
    /* transformers 4 writes rope_scaling and 5 rope_parameters. The older wins unless empty. */
    const char *key = has_section(file, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    struct scaling scaling =
        start_scaling(file, "rope_theta", &attention->rope, &spec->max_positions);
    scaling.fields = model_fields_enter(file, key);
    read_section(&scaling, file, attention->head_size, preset);
    model_fields_leave(file, key, &scaling.fields);
}

static void refuse_other_kinds(struct model_fields *kinds)
{
    if (!kinds->object)
        return;
    json_object_object_foreach (kinds->object, key, value) {
        if (value && strcmp(key, "full_attention") != 0 && strcmp(key, "sliding_attention") != 0)
            model_fields_fail(kinds, key,
                              "%.60s is not supported, only full_attention and sliding_attention",
                              key);
    }
}

static void add_members(json_object *to, const json_object *from)
{
    if (!from)
        return;
    json_object_object_foreach (from, key, value)
        json_object_object_add(to, key, json_object_get(value));
}

/* The members of rope_scaling replace those of the section, and the others stay. */
static void read_amended(struct scaling scaling, struct model_fields *file,
                         const json_object *section, uint32_t head_size)
{
    scaling.fields = model_fields_enter(file, "rope_scaling");
    json_object *amended = json_object_new_object();
    add_members(amended, section);
    add_members(amended, scaling.fields.object);
    scaling.fields.object = amended;
    read_section(&scaling, file, head_size, NULL);
    model_fields_leave(file, "rope_scaling", &scaling.fields);
    json_object_put(amended);
}

void model_rope_configure_kind(struct model_fields *file, struct model_spec *spec,
                               enum model_mixer kind, const struct model_rope_preset *preset)
{
    struct model_attention *attention = &spec->attentions[kind];
    bool full = kind == MODEL_FULL_ATTENTION;
    const char *name = full ? "full_attention" : "sliding_attention";
    uint32_t positions = spec->max_positions;
    struct scaling scaling = start_scaling(file, full ? "rope_theta" : "rope_local_base_freq",
                                           &attention->rope, &positions);
    bool amended = full && has_section(file, "rope_scaling");

    struct model_fields kinds = model_fields_enter(file, "rope_parameters");
    refuse_other_kinds(&kinds);
    scaling.fields = model_fields_enter(&kinds, name);
    if (!amended)
        read_section(&scaling, file, attention->head_size, preset);
    model_fields_leave(&kinds, name, &scaling.fields);
    model_fields_leave(file, "rope_parameters", &kinds);
    if (amended)
        read_amended(scaling, file, scaling.fields.object, attention->head_size);
}
