#include "common/options/yaml_json.h"

#include <ctype.h>

#include "common/base/json.h"
#include "common/options/value.h"

/* Aliases let a small file describe a value that is endless, or huge. */
#define MAX_DEPTH 32

struct conversion {
    yaml_document_t *document;
    size_t max_bytes;
    struct buffer *out;
    struct error *error;
};

struct str option_yaml_text(const yaml_node_t *node)
{
    return (struct str){(const char *)node->data.scalar.value, node->data.scalar.length};
}

static bool is_plain(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

bool option_yaml_is_null(const yaml_node_t *node)
{
    if (!node || !is_plain(node))
        return !node;
    struct str text = option_yaml_text(node);
    return text.length == 0 || str_is(text, "~") || str_is(text, "null") || str_is(text, "Null") ||
           str_is(text, "NULL");
}

static bool refuse(const struct conversion *conversion, struct str text, const char *why)
{
    struct buffer quoted = {0};
    option_value_quote(&quoted, text);
    error_format(conversion->error, "has %s, %s", quoted.data, why);
    buffer_free(&quoted);
    return false;
}

static bool skip_digits(const char **text)
{
    size_t count = strspn(*text, "0123456789");
    *text += count;
    return count > 0;
}

static bool is_json_number(const char *text)
{
    text += *text == '-';
    if (*text == '0')
        text++;
    else if (!skip_digits(&text))
        return false;
    if (*text == '.') {
        text++;
        if (!skip_digits(&text))
            return false;
    }
    if (*text != 'e' && *text != 'E')
        return *text == '\0';
    text += 1 + (text[1] == '+' || text[1] == '-');
    return skip_digits(&text) && *text == '\0';
}

/* Such as 010, +1, .5, 0x10, 1_000 and 12:30, which YAML's versions read differently. */
static bool resembles_number(struct str text)
{
    const char *word = text.data + (text.data[0] == '+' || text.data[0] == '-');
    const char *point = strchr(word, '.');
    if (point == word && (option_is_word(str_from(word), ".inf") || option_is_word(text, ".nan")))
        return true;
    if (!isdigit((unsigned char)word[point == word]) || point != strrchr(word, '.'))
        return false;
    bool is_hexadecimal = str_starts_with(str_from(word), STR("0x"));
    return word[strspn(word, is_hexadecimal ? "0123456789abcdefABCDEFx_" : "0123456789._:")] == 0;
}

static bool write_scalar(const struct conversion *conversion, const yaml_node_t *node)
{
    struct str text = option_yaml_text(node);
    int64_t truth;
    if (option_yaml_is_null(node))
        buffer_append(conversion->out, STR("null"));
    else if (is_plain(node) && is_json_number(text.data))
        buffer_append(conversion->out, text);
    else if (is_plain(node) && option_parse_switch(text, &truth))
        buffer_append(conversion->out, truth ? STR("true") : STR("false"));
    else if (is_plain(node) && resembles_number(text))
        return refuse(conversion, text,
                      "which may be a number or text; write a number such as "
                      "10 or 0.5, and text in quotes");
    else
        json_write_string(conversion->out, text);
    return true;
}

static bool write_node(const struct conversion *conversion, const yaml_node_t *node, int depth);

static bool write_sequence(const struct conversion *conversion, const yaml_node_t *node, int depth)
{
    const yaml_node_item_t *first = node->data.sequence.items.start;
    buffer_append_byte(conversion->out, '[');
    for (const yaml_node_item_t *item = first; item < node->data.sequence.items.top; item++) {
        if (item > first)
            buffer_append_byte(conversion->out, ',');
        if (!write_node(conversion, yaml_document_get_node(conversion->document, *item), depth))
            return false;
    }
    buffer_append_byte(conversion->out, ']');
    return true;
}

/* `seen` has the keys before it. */
static bool write_pair(const struct conversion *conversion, const yaml_node_pair_t *pair,
                       json_object *seen, int depth)
{
    const yaml_node_t *key = yaml_document_get_node(conversion->document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(conversion->document, pair->value);
    if (key->type != YAML_SCALAR_NODE)
        return error_set(conversion->error, "has a key that is not text");
    struct str name = option_yaml_text(key);
    if (is_plain(key) && str_is(name, "<<"))
        return refuse(conversion, name, "and merging is not supported; write the keys out");
    if (is_plain(key) && option_yaml_is_null(value) && strpbrk(name.data, ":="))
        return refuse(conversion, name, "which needs a colon and a space before its value");
    if (json_object_object_get_ex(seen, name.data, NULL))
        return refuse(conversion, name, "which is set twice; keep one of the two");
    if (json_object_object_length(seen) > 0)
        buffer_append_byte(conversion->out, ',');
    json_object_object_add(seen, name.data, NULL);
    json_write_string(conversion->out, name);
    buffer_append_byte(conversion->out, ':');
    return write_node(conversion, value, depth);
}

static bool write_mapping(const struct conversion *conversion, const yaml_node_t *node, int depth)
{
    json_object *seen = json_object_new_object();
    bool ok = true;
    buffer_append_byte(conversion->out, '{');
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         ok && pair < node->data.mapping.pairs.top; pair++)
        ok = write_pair(conversion, pair, seen, depth);
    buffer_append_byte(conversion->out, '}');
    json_object_put(seen);
    return ok;
}

static bool write_node(const struct conversion *conversion, const yaml_node_t *node, int depth)
{
    if (depth > MAX_DEPTH)
        return error_set(conversion->error, "is nested more than %d deep", MAX_DEPTH);
    if (conversion->out->length > conversion->max_bytes)
        return error_set(conversion->error, "is over %zu bytes as JSON", conversion->max_bytes);
    if (node->type == YAML_SEQUENCE_NODE)
        return write_sequence(conversion, node, depth + 1);
    if (node->type == YAML_MAPPING_NODE)
        return write_mapping(conversion, node, depth + 1);
    return write_scalar(conversion, node);
}

bool option_yaml_to_json(yaml_document_t *document, const yaml_node_t *node, size_t max_bytes,
                         struct buffer *out, struct error *error)
{
    return write_node(&(struct conversion){document, max_bytes, out, error}, node, 0);
}
