/* Which draft a schema is in, and so which of its keywords have any force. */
#include "worker/text/grammar/schema/compiler.h"

/* Bundled schemas keep their own `$schema`, which holds for all that is inside them. */
static void find_drafts(struct schema_compiler *compiler, const json_object *value,
                        enum draft draft)
{
    for (size_t i = 0; i < json_count(value); i++)
        find_drafts(compiler, json_object_array_get_idx(value, i), draft);
    if (!json_object_is_type(value, json_type_object))
        return;
    enum draft stated = keyword_draft(value);
    draft = stated == DRAFT_UNSTATED ? draft : stated;
    if (draft != compiler->root_draft) {
        uintptr_t address = (uintptr_t)value;
        uint32_t index = intern_add(&compiler->other_drafts, INTERN_KEY(address));
        compiler->other_drafts.entries[index].number = draft;
    }
    json_object_object_foreach (value, name, member) {
        (void)name;
        find_drafts(compiler, member, draft);
    }
}

void schema_find_drafts(struct schema_compiler *compiler, const json_object *root)
{
    compiler->root_draft = keyword_draft(root);
    find_drafts(compiler, root, compiler->root_draft);
}

enum draft schema_draft(const struct schema_compiler *compiler, const json_object *schema)
{
    uintptr_t address = (uintptr_t)schema;
    uint32_t index = intern_find(&compiler->other_drafts, INTERN_KEY(address));
    return index == INTERN_NONE ? compiler->root_draft
                                : (enum draft)compiler->other_drafts.entries[index].number;
}

bool schema_binds(const struct schema_compiler *compiler, const json_object *schema,
                  enum keyword keyword)
{
    return keyword_binds(schema, keyword, schema_draft(compiler, schema));
}

bool schema_list_binds(const struct schema_compiler *compiler, const json_object *schema)
{
    return keyword_list_binds(schema, schema_draft(compiler, schema));
}

json_object *schema_binding(const struct schema_compiler *compiler, const json_object *schema,
                            enum keyword keyword)
{
    json_object *value = keyword_get(schema, keyword);
    return value && schema_binds(compiler, schema, keyword) ? value : NULL;
}
