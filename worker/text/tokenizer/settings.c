#include "worker/text/tokenizer/settings.h"

#include "common/base/utf8.h"

struct walk {
    const char *list_key;
    tokenizer_step_reader *read;
    void *context;
    size_t step_count;
};

static bool walk_step(struct walk *walk, const json_object *step, struct error *error)
{
    struct str type;
    if (!tokenizer_settings_text(step, "type", &type, error))
        return false;
    if (!str_is(type, "Sequence")) {
        if (++walk->step_count > TOKENIZER_MAX_STEPS)
            return error_set(error, "more than %d steps", TOKENIZER_MAX_STEPS);
        return walk->read(walk->context, type, step, error) ||
               error_prefix(error, "%.*s", STR_ARG(type));
    }

    const json_object *steps = json_member(step, walk->list_key);
    if (!json_object_is_type(steps, json_type_array))
        return error_set(error, "Sequence: \"%s\" must be a list", walk->list_key);
    for (size_t i = 0; i < json_count(steps); i++) {
        if (!walk_step(walk, json_object_array_get_idx(steps, i), error))
            return false;
    }
    return true;
}

bool tokenizer_settings_steps(const json_object *part, const char *list_key,
                              tokenizer_step_reader *read, void *context, struct error *error)
{
    struct walk walk = {.list_key = list_key, .read = read, .context = context};
    return !part || walk_step(&walk, part, error);
}

json_object *tokenizer_settings_find(json_object *part, const char *type)
{
    if (str_is(json_to_str(json_member(part, "type")), type))
        return part;
    const json_object *steps = json_member(part, "pretokenizers");
    steps = steps ? steps : json_member(part, "decoders");
    steps = steps ? steps : json_member(part, "normalizers");
    json_object *found = NULL;
    for (size_t i = 0; !found && i < json_count(steps); i++)
        found = tokenizer_settings_find(json_object_array_get_idx(steps, i), type);
    return found;
}

bool tokenizer_settings_flag(const json_object *object, const char *key, bool *flag,
                             struct error *error)
{
    const json_object *value = json_member(object, key);
    if (!value)
        return true;
    if (!json_object_is_type(value, json_type_boolean))
        return error_set(error, "\"%s\" must be true or false", key);
    *flag = json_object_get_boolean(value);
    return true;
}

bool tokenizer_settings_text(const json_object *object, const char *key, struct str *text,
                             struct error *error)
{
    *text = json_to_str(json_member(object, key));
    return text->data || error_set(error, "\"%s\" must be a string", key);
}

bool tokenizer_settings_choice(const json_object *object, const char *key, const char *const *names,
                               size_t count, unsigned *choice, struct error *error)
{
    struct str name;
    if (!tokenizer_settings_text(object, key, &name, error))
        return false;
    for (*choice = 0; *choice < count; ++*choice) {
        if (str_is(name, names[*choice]))
            return true;
    }
    return error_set(error, "%s \"%.*s\" is not supported", key, STR_ARG(name));
}

bool tokenizer_settings_metaspace(const json_object *step, struct tokenizer_metaspace *metaspace,
                                  struct error *error)
{
    static const char *const schemes[] = {
        [TOKENIZER_PREPEND_ALWAYS] = "always",
        [TOKENIZER_PREPEND_FIRST] = "first",
        [TOKENIZER_PREPEND_NEVER] = "never",
    };
    bool add_prefix_space = true; /* what older files have in place of a scheme */
    if (!tokenizer_settings_text(step, "replacement", &metaspace->mark, error) ||
        !tokenizer_settings_flag(step, "add_prefix_space", &add_prefix_space, error))
        return false;
    if (utf8_count(metaspace->mark) != 1)
        return error_set(error, "\"replacement\" must be one character");

    unsigned scheme = add_prefix_space ? TOKENIZER_PREPEND_ALWAYS : TOKENIZER_PREPEND_NEVER;
    if (json_member(step, "prepend_scheme") &&
        !tokenizer_settings_choice(step, "prepend_scheme", schemes, COUNT_OF(schemes), &scheme,
                                   error))
        return false;
    if (!add_prefix_space && scheme != TOKENIZER_PREPEND_NEVER)
        return error_set(error, "\"add_prefix_space\" contradicts \"prepend_scheme\"");
    metaspace->prepend = scheme;
    return true;
}
