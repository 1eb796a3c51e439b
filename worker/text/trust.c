#include "worker/text/trust.h"

#include "common/base/memory.h"

void traced_text_append(struct traced_text *traced, struct str text, enum text_trust trust)
{
    buffer_append(&traced->text, text);
    memset(buffer_extend(&traced->trust, text.length), trust, text.length);
}

void traced_text_truncate(struct traced_text *traced, size_t length)
{
    buffer_truncate(&traced->text, length);
    buffer_truncate(&traced->trust, length);
}

void traced_text_free(struct traced_text *traced)
{
    buffer_free(&traced->text);
    buffer_free(&traced->trust);
}

json_object *traced_text_to_json(const struct traced_text *traced)
{
    struct str text = buffer_str(&traced->text);
    json_object *string = json_object_new_string_len(text.data, (int)text.length);
    json_object_set_userdata(string, memory_copy(buffer_str(&traced->trust).data, text.length),
                             json_object_free_userdata);
    return string;
}

const char *trust_of_json(json_object *json)
{
    return json_object_is_type(json, json_type_string) ? json_object_get_userdata(json) : NULL;
}

void traced_text_append_json(struct traced_text *traced, json_object *string, enum text_trust trust)
{
    struct str text = json_to_str(string);
    traced_text_append(traced, text, trust);
    if (trust_of_json(string))
        memcpy(traced->trust.data + traced->trust.length - text.length, trust_of_json(string),
               text.length);
}

enum text_trust trust_lowest(const char *levels, size_t count)
{
    if (count > 0 && memchr(levels, TRUST_CLIENT, count))
        return TRUST_CLIENT;
    return count > 0 && memchr(levels, TRUST_ASSISTANT, count) ? TRUST_ASSISTANT : TRUST_SERVER;
}
