/*
 * A $ref is a URI, relative to the nearest $id around it. Its fragment is a JSON pointer or the
 * name of an anchor. Only what the schema itself holds can be referred to: nothing is fetched.
 */
#include <ctype.h>
#include <stdlib.h>

#include "worker/text/grammar/schema/compiler.h"

#define MEMBER_WORK 8
#define URI_WORK 40

/* How a schema came by a URI. The stronger claim holds. */
enum claim {
    CLAIM_NONE,
    CLAIM_LOOSE, /* by another draft's keyword, or in a place where no schema is expected */
    CLAIM_PROPER,
};

/* URIs, as in RFC 3986, section 5.2 */

static size_t length_before(struct str text, const char *marks)
{
    size_t length = 0;
    while (length < text.length && !(text.data[length] && strchr(marks, text.data[length])))
        length++;
    return length;
}

/* With its colon. */
static size_t scheme_length(struct str uri)
{
    size_t length = length_before(uri, ":/?");
    return length > 0 && length < uri.length && uri.data[length] == ':' ? length + 1 : 0;
}

static size_t path_offset(struct str uri)
{
    size_t offset = scheme_length(uri);
    if (!str_starts_with(str_skip(uri, offset), STR("//")))
        return offset;
    return offset + 2 + length_before(str_skip(uri, offset + 2), "/?");
}

static void append_without_dots(struct buffer *out, struct str uri)
{
    size_t offset = path_offset(uri);
    struct str path = str_skip(uri, offset);
    path = str_take(path, length_before(path, "?"));
    struct str query = str_skip(uri, offset + path.length);
    size_t root = offset + str_starts_with(path, STR("/"));
    buffer_append(out, str_take(uri, root));
    for (path = str_skip(path, root - offset); path.length > 0;) {
        struct str segment = str_take(path, length_before(path, "/"));
        if (str_is(segment, "..")) {
            size_t length = out->length - (out->length > root);
            while (length > root && out->data[length - 1] != '/')
                length--;
            buffer_truncate(out, length);
        } else if (!str_is(segment, ".")) {
            buffer_append(out, str_take(path, segment.length + 1));
        }
        path = str_skip(path, segment.length + 1);
    }
    buffer_append(out, query);
}

/* Neither has a fragment. The caller frees the result. */
static struct buffer resolve(struct str base, struct str reference)
{
    size_t kept = length_before(base, "?");
    size_t offset = path_offset(base);
    struct buffer merged = {0};
    if (reference.length == 0)
        kept = base.length;
    else if (scheme_length(reference) > 0)
        kept = 0;
    else if (str_starts_with(reference, STR("//")))
        kept = scheme_length(base);
    else if (reference.data[0] == '/')
        kept = offset;
    bool is_relative = reference.length > 0 && kept > 0 && !strchr("/?", reference.data[0]);
    bool lacks_path = kept == offset && offset > scheme_length(base);
    while (is_relative && kept > offset && base.data[kept - 1] != '/')
        kept--;
    buffer_append(&merged, str_take(base, kept));
    buffer_append(&merged, is_relative && lacks_path ? STR("/") : STR(""));
    buffer_append(&merged, reference);
    struct buffer uri = {0};
    append_without_dots(&uri, buffer_str(&merged));
    buffer_free(&merged);
    return uri;
}

static void append_decoded(struct buffer *out, struct str text)
{
    while (text.length > 0) {
        bool is_escape = text.data[0] == '%' && text.length >= 3 &&
                         isxdigit((uint8_t)text.data[1]) && isxdigit((uint8_t)text.data[2]);
        long byte =
            is_escape ? strtol((char[]){text.data[1], text.data[2], '\0'}, NULL, 16) : text.data[0];
        buffer_append_byte(out, (char)byte);
        text = str_skip(text, is_escape ? 3 : 1);
    }
}

/* The URI of what `reference` names, or holds the pointer to. Leaves only that pointer, if any. */
static struct buffer locate(struct schema_compiler *compiler, uint32_t base, struct str *reference)
{
    struct str base_uri = intern_key(&compiler->references.uris, base);
    schema_spend(compiler, URI_WORK + 2 * (base_uri.length + reference->length));
    struct buffer uri = resolve(base_uri, str_split(reference, '#'));
    if (reference->length > 0 && reference->data[0] != '/' &&
        strncasecmp(reference->data, "%2f", 3) != 0) {
        buffer_append_byte(&uri, '#');
        append_decoded(&uri, *reference);
        reference->length = 0;
    }
    return uri;
}

/* The index */

/* Returns the base for what the schema holds, were this its $id. */
static uint32_t claim_uri(struct schema_compiler *compiler, json_object *schema, uint32_t base,
                          struct str reference, enum claim claim)
{
    struct schema_references *references = &compiler->references;
    struct buffer uri = locate(compiler, base, &reference);
    bool is_anchor = str_find(buffer_str(&uri), STR("#")) != STR_NOT_FOUND;
    uint32_t index = intern_add(&references->uris, buffer_str(&uri));
    buffer_free(&uri);
    /* Generators leave ids such as "#/properties/a", and repeat the base, neither of which names.
     */
    if (reference.length > 0 || index == base)
        return base;

    uint32_t slot = intern_add(&references->claims, INTERN_KEY(index));
    uint32_t *held = &references->claims.entries[slot].number;
    struct intern_entry *entry = &references->uris.entries[index];
    if (claim > *held)
        entry->pointer = schema;
    else if (claim == *held && entry->pointer &&
             !keyword_equal(entry->pointer, schema, &compiler->work))
        entry->pointer = NULL;
    *held = MAX_OF(*held, claim);
    return is_anchor || claim != CLAIM_PROPER ? base : index;
}

static uint32_t claim_all(struct schema_compiler *compiler, json_object *schema, uint32_t base,
                          bool is_expected)
{
    bool is_heeded = is_expected && schema_binds(compiler, schema, KEYWORD_TYPE);
    bool is_early = schema_draft(compiler, schema) <= DRAFT_4;
    struct str loose = json_to_str(json_member(schema, is_early ? "$id" : "id"));
    struct str id = json_to_str(json_member(schema, is_early ? "id" : "$id"));
    bool is_root = schema == compiler->part->schema;
    if (loose.data && (id.data || !is_root))
        claim_uri(compiler, schema, base, loose, CLAIM_LOOSE);
    if (id.data || (loose.data && is_root))
        base = claim_uri(compiler, schema, base, id.data ? id : loose,
                         is_heeded || is_root ? CLAIM_PROPER : CLAIM_LOOSE);

    static const char *const anchor_keywords[] = {"$anchor", "$dynamicAnchor"};
    for (size_t i = 0; i < COUNT_OF(anchor_keywords); i++) {
        struct str name = json_to_str(json_member(schema, anchor_keywords[i]));
        struct buffer anchor = {0};
        if (name.data) {
            buffer_format(&anchor, "#%s", name.data);
            claim_uri(compiler, schema, base, buffer_str(&anchor),
                      is_heeded ? CLAIM_PROPER : CLAIM_LOOSE);
        }
        buffer_free(&anchor);
    }
    return base;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

static void index_value(struct schema_compiler *compiler, json_object *value, uint32_t base,
                        bool is_expected)
{
    static const char *const data[] = {"const", "enum", "default", "examples", NULL};
    static const char *const maps[] = {"$defs",
                                       "definitions",
                                       "properties",
                                       "dependencies",
                                       "patternProperties",
                                       "dependentSchemas",
                                       NULL};
    for (size_t i = 0; i < json_count(value); i++)
        index_value(compiler, json_object_array_get_idx(value, i), base, is_expected);
    if (!json_object_is_type(value, json_type_object) || !schema_spend(compiler, MEMBER_WORK))
        return;
    base = claim_all(compiler, value, base, is_expected);
    if (keyword_get(value, KEYWORD_REF)) {
        uintptr_t address = (uintptr_t)value;
        uint32_t index = intern_add(&compiler->references.bases, INTERN_KEY(address));
        compiler->references.bases.entries[index].number = base;
    }
    json_object_object_foreach (value, keyword, member) {
        if (json_object_is_type(member, json_type_object) && is_among(keyword, maps)) {
            json_object_object_foreach (member, name, schema) {
                (void)name;
                index_value(compiler, schema, base, is_expected);
            }
        } else if ((json_object_is_type(member, json_type_object) || json_count(member) > 0) &&
                   !is_among(keyword, data)) {
            index_value(compiler, member, base,
                        is_expected && keyword_named(keyword) != KEYWORD_COUNT);
        }
    }
}

/* JSON pointers */

static json_object *descend(const json_object *value, struct str segment)
{
    struct buffer name = {0};
    while (segment.length > 0) {
        bool is_tilde = str_starts_with(segment, STR("~0"));
        bool is_slash = str_starts_with(segment, STR("~1"));
        buffer_append(&name, is_slash ? STR("/") : str_take(segment, 1));
        segment = str_skip(segment, is_tilde || is_slash ? 2 : 1);
    }
    const char *text = buffer_str(&name).data;
    size_t index = strtoul(text, NULL, 10);
    bool is_index = name.length > 0 && strspn(text, "0123456789") == name.length &&
                    (*text != '0' || name.length == 1);
    json_object *member = is_index && index < json_count(value)
                              ? json_object_array_get_idx(value, index)
                          : strlen(text) == name.length ? json_member(value, text)
                                                        : NULL;
    buffer_free(&name);
    return member;
}

/* NULL unless it points to a schema. Every slash starts a segment, which may be empty. */
static json_object *follow_pointer(json_object *root, struct str fragment)
{
    struct buffer pointer = {0};
    append_decoded(&pointer, fragment);
    json_object *value = root;
    for (struct str rest = buffer_str(&pointer); rest.length > 0;) {
        rest = str_skip(rest, 1);
        struct str segment = str_take(rest, length_before(rest, "/"));
        value = descend(value, segment);
        rest = str_skip(rest, segment.length);
    }
    buffer_free(&pointer);
    /* Many write "#/" for the root. */
    return keyword_is_schema(value) ? value : str_is(fragment, "/") ? root : NULL;
}

static json_object *find_target(struct schema_compiler *compiler, const json_object *schema,
                                struct str reference)
{
    struct schema_references *references = &compiler->references;
    json_object *root = compiler->part->schema;
    if (references->uris.count == 0) {
        intern_add(&references->uris, STR(""));
        references->uris.entries[0].pointer = root;
        index_value(compiler, root, 0, true);
    }
    uintptr_t address = (uintptr_t)schema;
    uint32_t place = intern_find(&references->bases, INTERN_KEY(address));
    uint32_t base = place == INTERN_NONE ? 0 : references->bases.entries[place].number;
    struct str pointer = reference;
    struct buffer uri = locate(compiler, base, &pointer);
    uint32_t index = intern_find(&references->uris, buffer_str(&uri));
    buffer_free(&uri);

    json_object *resource = index == INTERN_NONE ? NULL : references->uris.entries[index].pointer;
    json_object *target = resource ? follow_pointer(resource, pointer) : NULL;
    /* Many a schema has ids that were never meant to move its pointers away from the root. */
    if (!target && str_starts_with(reference, STR("#/")))
        target = follow_pointer(root, pointer);
    if (target)
        return target;
    bool is_claimed = intern_find(&references->claims, INTERN_KEY(index)) != INTERN_NONE;
    schema_refuse(compiler, schema, "$ref", "%s: %.200s",
                  !resource && is_claimed                ? "names more than one schema"
                  : resource || reference.data[0] == '#' ? "points to no schema"
                                                         : "must point into this schema",
                  reference.data);
    return NULL;
}

json_object *schema_follow(struct schema_compiler *compiler, const json_object *schema)
{
    struct str reference = json_to_str(keyword_get(schema, KEYWORD_REF));
    if (!reference.data || !schema_spend(compiler, URI_WORK))
        return NULL;
    struct intern *targets = &compiler->references.targets;
    uintptr_t address = (uintptr_t)schema;
    uint32_t known = targets->count;
    uint32_t index = intern_add(targets, INTERN_KEY(address));
    if (index == known)
        targets->entries[index].pointer = find_target(compiler, schema, reference);
    return targets->entries[index].pointer;
}

void schema_references_free(struct schema_references *references)
{
    intern_free(&references->uris);
    intern_free(&references->claims);
    intern_free(&references->bases);
    intern_free(&references->targets);
}
