/* Finds a part's tensors, and the scheme that they have. */
#include "worker/model/formats/state.h"
#include "worker/model/layout.h"

static struct module module_of(struct model_weights *weights, const struct model_spec *spec,
                               struct model_place place, const struct model_name *name,
                               struct error *error)
{
    uint32_t columns = model_shape_of(spec, place).columns;
    return (struct module){
        .weights = weights,
        .name = name,
        .rows = name->stored_rows,
        .columns = columns,
        .expert_count = name->stacked ? spec->experts.count : 1,
        .expert = name->stacked ? place.expert : 0,
        .stored = {.rows = {name->first_row, name->run, name->stride}, .columns = columns},
        .error = error,
    };
}

/* The tensor of the module's values, whatever the format; or NULL. */
static const struct model_tensor *find_values(const struct module *module)
{
    static const char *const suffixes[] = {"", ".qweight", "_packed", "_blocks"};
    const struct model_tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(suffixes); i++)
        tensor = module_find(module, suffixes[i]);
    return tensor;
}

bool model_format_holds(struct model_weights *weights, const struct model_name *name)
{
    return find_values(&(struct module){.weights = weights, .name = name}) != NULL;
}

static void take_plain(struct module *module)
{
    static const enum element_type types[TENSOR_TYPE_COUNT] = {
        [TENSOR_BF16] = ELEMENT_BF16, [TENSOR_F16] = ELEMENT_F16, [TENSOR_F32] = ELEMENT_F32};
    module->stored.values =
        module_take(module, (struct module_need){"", FLOAT_TYPES, module->rows, module->columns,
                                                 .transposed = module->name->transposed});
    if (!module->failed)
        module->stored.type = types[module_find(module, "")->type];
}

static void set_scheme(struct module *module, const struct scheme *scheme)
{
    struct model_stored *stored = &module->stored;
    stored->format = scheme->format;
    stored->group_size =
        scheme->group_size ? MIN_OF(scheme->group_size, module->columns) : module->columns;
    stored->block_rows = scheme->block_rows ? scheme->block_rows : module->rows;
    if (model_stored_group_count(stored) > WEIGHT_MAX_GROUPS)
        module_fail(module, "the rows of %s have more than %d groups", module->name->text,
                    WEIGHT_MAX_GROUPS);
}

static struct module try_scheme(const struct model_format *format, struct module module,
                                const struct scheme *scheme)
{
    set_scheme(&module, scheme);
    format->method->take(&module, scheme, &format->config);
    return module;
}

/*
 * For a module that no rule names. Tools name modules as they are in memory, which is not always as
 * they are stored, or by their class. So another scheme counts too, if it alone fits the tensors.
 */
static void take_unnamed(const struct model_format *format, struct module *module, const char *name)
{
    const struct schemes *schemes = &format->config.schemes;
    const struct module fresh = *module;
    if (schemes->usual)
        *module = try_scheme(format, fresh, schemes->usual);
    else
        module_fail(module, "%s is quantised, but in no way that the config describes", name);

    struct error unused;
    struct module other = fresh;
    struct module fitting;
    size_t fitting_count = 0;
    other.error = &unused;
    for (size_t i = 0; module->failed && i < schemes->count; i++) {
        if (schemes->distinct[i].format.code == WEIGHT_PLAIN)
            continue;
        struct module tried = try_scheme(format, other, &schemes->distinct[i]);
        if (!tried.failed && fitting_count++ == 0)
            fitting = tried;
    }
    if (fitting_count == 1) {
        *module = fitting;
        module->error = fresh.error;
    }
}

static void take_quantised(const struct model_format *format, struct module *module)
{
    const struct model_tensor *values = find_values(module);
    char name[MODEL_NAME_SIZE];
    module_name(module, name);
    struct scheme_choice choice;
    if (!format->method)
        module_fail(module,
                    "%s has dtype %.30s, but " MODEL_CONFIG_FILE " has no quantization_config",
                    values->name, values->dtype);
    else if (module->name->transposed && module_find(module, ""))
        module_fail(module, "%s is quantised with a column for each output, which is not supported",
                    values->name);
    else if (!schemes_find(&format->config.schemes, name, &choice, module->error))
        module->failed = true;
    else if (!choice.scheme || (choice.is_loose && choice.scheme->format.code == WEIGHT_PLAIN))
        take_unnamed(format, module, name);
    else if (choice.scheme->format.code == WEIGHT_PLAIN)
        module_fail(module, "%s is quantised, but the config says that it is not", name);
    else
        *module = try_scheme(format, *module, choice.scheme);
}

bool model_format_describe(const struct model_format *format, struct model_weights *weights,
                           const struct model_spec *spec, struct model_place place,
                           const struct model_name *name, struct model_stored *stored,
                           struct error *error)
{
    struct module module = module_of(weights, spec, place, name, error);
    if (!model_part_is_matrix(place.part) || !find_values(&module) ||
        module_has_type(&module, "", FLOAT_TYPES))
        take_plain(&module);
    else
        take_quantised(format, &module);
    if (module.failed)
        return false;
    for (size_t i = 0; i < module.taken_count; i++)
        module.taken[i]->is_used = true;
    *stored = module.stored;
    return true;
}

bool model_format_guess(const struct model_format *format, const struct model_spec *spec,
                        struct model_place place, struct model_stored *stored, struct error *error)
{
    struct model_name names[MODEL_MAX_NAMES];
    size_t count = model_names_of(spec, place, names);
    struct scheme_choice choice = {0};
    bool can_be_quantised = format->method && model_part_is_matrix(place.part);
    for (size_t i = 0; can_be_quantised && !choice.scheme && i < count; i++) {
        char name[MODEL_NAME_SIZE];
        module_name(&(struct module){.name = &names[i]}, name);
        if (!schemes_find(&format->config.schemes, name, &choice, error))
            return false;
    }
    const struct scheme *scheme = choice.scheme;
    if (!scheme && model_part_facts(place.part)->kind == PART_MATRIX)
        scheme = format->config.schemes.usual;
    struct module module = module_of(NULL, spec, place, &names[0], error);
    module.stored.type = spec->stored_type;
    if (scheme)
        set_scheme(&module, scheme);
    *stored = module.stored;
    return !module.failed;
}

bool model_format_is_spare(const struct model_format *format, const struct model_weights *weights,
                           const struct model_tensor *tensor, bool *is_spare, struct error *error)
{
    static const char *const endings[] = {
        "input_scale",      "input_zero_point", "input_global_scale", "input_scale_ub",
        "activation_scale", ".output_scale",    ".output_zero_point", ".prob_scale",
        ".q_scale",         ".k_scale",         ".v_scale",           ".kv_scale",
        ".q_zero_point",    ".k_zero_point",    ".v_zero_point",      "k_proj.k_bias",
        "v_proj.v_bias",
    };
    struct str name = str_from(tensor->name);
    /* AutoGPTQ gave every module a bias. */
    if (format->method && str_ends_with(name, STR(".bias")))
        return model_weights_is_zero(weights, tensor, is_spare, error);
    *is_spare = false;
    for (size_t i = 0; format->method && i < COUNT_OF(endings); i++)
        *is_spare |= str_ends_with(name, str_from(endings[i]));
    return true;
}
