/* The members that the configs of several formats have. */
#include "worker/model/formats/methods.h"

#include <strings.h>

void method_set_usual(struct model_fields *fields, struct method_config *config,
                      struct scheme scheme)
{
    if (fields->failed)
        return;
    config->schemes.usual = schemes_add(&config->schemes, scheme, fields->error);
    fields->failed = !config->schemes.usual;
}

void method_add_rule(struct model_fields *fields, struct method_config *config,
                     enum scheme_match match, const char *text, struct scheme scheme)
{
    if (!fields->failed)
        fields->failed = !schemes_add_rule(&config->schemes, match, text, scheme, fields->error);
}

const json_object *method_field_names(struct model_fields *fields, const char *key)
{
    const json_object *names = json_member(fields->object, key);
    bool ok = !names || json_object_is_type(names, json_type_array);
    for (size_t i = 0; ok && i < json_count(names); i++)
        ok = method_name_at(names, i) != NULL;
    if (!ok)
        model_fields_fail(fields, key, "%s is %.60s; it must be a list of strings", key,
                          model_value_text(names));
    return ok ? names : NULL;
}

const char *method_name_at(const json_object *names, size_t index)
{
    return json_to_str(json_object_array_get_idx(names, index)).data;
}

void method_leave_plain(struct model_fields *fields, struct method_config *config, const char *key)
{
    const json_object *names = method_field_names(fields, key);
    for (size_t i = 0; i < json_count(names); i++)
        method_add_rule(fields, config, SCHEME_BY_GLOB, method_name_at(names, i),
                        (struct scheme){0});
}

uint32_t method_field_group_size(struct model_fields *fields, const char *key, double fallback)
{
    const json_object *value = json_member(fields->object, key);
    double size = fallback;
    if ((!value || model_value_number(value, &size)) && size == -1)
        return 0;
    return model_field_count(fields, key, fallback, 1, SCHEME_MAX_SIZE);
}

static bool read_extent(const json_object *block, size_t index, uint32_t *extent)
{
    double number;
    if (!model_value_number(json_object_array_get_idx(block, index), &number) || number < 1 ||
        number > SCHEME_MAX_SIZE || number != floor(number))
        return false;
    *extent = (uint32_t)number;
    return true;
}

bool method_field_block(struct model_fields *fields, const char *key, struct scheme *scheme)
{
    const json_object *block = json_member(fields->object, key);
    if (block && (json_count(block) != 2 || !read_extent(block, 0, &scheme->block_rows) ||
                  !read_extent(block, 1, &scheme->group_size)))
        model_fields_fail(fields, key, "%s is %.60s; it must be two whole numbers from 1 to %d",
                          key, model_value_text(block), SCHEME_MAX_SIZE);
    return block != NULL;
}

void method_refuse_field(struct model_fields *fields, const char *key, const char *what)
{
    const json_object *value = json_member(fields->object, key);
    if (value && !method_word_is_in(model_value_text(value), "false {} [] \"\""))
        model_fields_fail(fields, key, "%s is %.60s; %s not supported", key,
                          model_value_text(value), what);
}

bool method_word_is_in(const char *word, const char *words)
{
    for (struct str rest = str_from(words); rest.length > 0;) {
        struct str other = str_split(&rest, ' ');
        if (other.length == strlen(word) && strncasecmp(word, other.data, other.length) == 0)
            return true;
    }
    return false;
}
