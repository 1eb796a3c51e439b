#include "worker/text/tokenizer/added.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/memory.h"

struct tokenizer_added_node {
    const struct tokenizer_added_token *token; /* the one whose spelling ends here, or NULL */
    uint32_t child;
    uint32_t sibling;
    char byte;
};

static void trie_insert(struct tokenizer_added_trie *trie,
                        const struct tokenizer_added_token *token)
{
    struct str spelling = buffer_str(&token->spelling);
    /* Growing first keeps `link` valid. */
    trie->nodes = memory_grow(trie->nodes, &trie->node_capacity,
                              trie->node_count + spelling.length + 1, sizeof(*trie->nodes));
    uint32_t *link = &trie->roots[(uint8_t)spelling.data[0]];
    for (size_t i = 0; i < spelling.length; i++) {
        while (*link && trie->nodes[*link].byte != spelling.data[i])
            link = &trie->nodes[*link].sibling;
        if (!*link) {
            *link = (uint32_t)++trie->node_count;
            trie->nodes[*link] = (struct tokenizer_added_node){.byte = spelling.data[i]};
        }
        struct tokenizer_added_node *node = &trie->nodes[*link];
        if (i + 1 == spelling.length)
            node->token = token;
        link = &node->child;
    }
}

/* The longest token that may begin at the scan's position, which is in the text; or NULL. */
static const struct tokenizer_added_token *trie_match(const struct tokenizer_added_scan *scan)
{
    const struct tokenizer_added_trie *trie = scan->trie;
    struct str text = str_skip(scan->text, scan->position);
    char lowest = TRUST_SERVER;
    const struct tokenizer_added_token *longest = NULL;
    uint32_t index = trie->roots[(uint8_t)text.data[0]];
    for (size_t i = 0; index && i < text.length;) {
        const struct tokenizer_added_node *node = &trie->nodes[index];
        if (node->byte != text.data[i]) {
            index = node->sibling;
            continue;
        }
        /* A token that holds white space may take it from its neighbour: that spells no markup. */
        if (scan->trust && !isspace((uint8_t)node->byte))
            lowest = (char)MIN_OF(lowest, scan->trust[scan->position + i]);
        if (node->token && (!scan->trust || scan->needs[node->token->id] <= lowest))
            longest = node->token;
        index = node->child;
        i++;
    }
    return longest;
}

static bool read_flags(struct tokenizer_added_token *token, const json_object *entry,
                       struct error *error)
{
    bool special = false;
    if (!tokenizer_settings_flag(entry, "special", &special, error))
        return false;
    token->special |= special;
    token->normalized = !special;
    token->single_word = token->strip_left = token->strip_right = false;
    return tokenizer_settings_flag(entry, "normalized", &token->normalized, error) &&
           tokenizer_settings_flag(entry, "single_word", &token->single_word, error) &&
           tokenizer_settings_flag(entry, "lstrip", &token->strip_left, error) &&
           tokenizer_settings_flag(entry, "rstrip", &token->strip_right, error);
}

static bool read_token(struct tokenizer_added *added, const json_object *entry,
                       const struct tokenizer_vocabulary *vocabulary, int32_t *next_id,
                       struct error *error)
{
    struct str content;
    if (!tokenizer_settings_text(entry, "content", &content, error))
        return false;
    if (content.length == 0)
        return true;
    int32_t index = tokenizer_vocabulary_find(&added->contents, content);
    if (index >= 0)
        return read_flags(&added->tokens[index], entry, error);

    int32_t id = tokenizer_vocabulary_find(vocabulary, content);
    if (id < 0) {
        id = (*next_id)++;
        if (tokenizer_vocabulary_get(vocabulary, id).data)
            return error_set(error, "\"%.*s\" would take id %d, which the vocabulary uses",
                             STR_ARG(content), id);
    }
    tokenizer_vocabulary_add(&added->contents, content, (int32_t)added->count);
    struct tokenizer_added_token *token = &added->tokens[added->count++];
    token->id = id;
    return read_flags(token, entry, error);
}

static bool index_token(struct tokenizer_added *added, size_t index,
                        const struct tokenizer_normalizer *normalizer, struct error *error)
{
    struct tokenizer_added_token *token = &added->tokens[index];
    struct str content = tokenizer_vocabulary_get(&added->contents, (int32_t)index);
    struct str spelling = content;
    struct tokenizer_normalizer_memory memory = {0};
    bool ok = !token->normalized || tokenizer_normalizer_apply(normalizer, &memory, &spelling,
                                                               &(const char *){NULL}, error);
    if (ok)
        buffer_append(&token->spelling, spelling);
    tokenizer_normalizer_memory_free(&memory);
    if (!ok)
        return false;
    if (token->spelling.length == 0)
        return error_set(error, "\"%.*s\" is empty once normalized", STR_ARG(content));

    struct tokenizer_added_trie *trie = token->normalized ? &added->normalized : &added->raw;
    const struct tokenizer_added_token *other = trie_match(
        &(struct tokenizer_added_scan){.trie = trie, .text = buffer_str(&token->spelling)});
    if (other && other->spelling.length == token->spelling.length)
        return error_set(error, "tokens %d and %d are the same once normalized", other->id,
                         token->id);
    trie_insert(trie, token);
    return true;
}

bool tokenizer_added_read(struct tokenizer_added *added, const json_object *list,
                          const struct tokenizer_vocabulary *vocabulary,
                          const struct tokenizer_normalizer *normalizer, struct error *error)
{
    if (list && !json_object_is_type(list, json_type_array))
        return error_set(error, "expected a list");
    added->tokens = memory_alloc(json_count(list), sizeof(*added->tokens));
    int32_t next_id = (int32_t)vocabulary->count;
    for (size_t i = 0; i < json_count(list); i++) {
        if (!read_token(added, json_object_array_get_idx(list, i), vocabulary, &next_id, error))
            return error_prefix(error, "entry %zu", i);
    }
    for (size_t i = 0; i < added->count; i++) {
        if (!index_token(added, i, normalizer, error))
            return false;
    }
    return true;
}

void tokenizer_added_free(struct tokenizer_added *added)
{
    for (size_t i = 0; i < added->count; i++)
        buffer_free(&added->tokens[i].spelling);
    free(added->tokens);
    free(added->raw.nodes);
    free(added->normalized.nodes);
    tokenizer_vocabulary_free(&added->contents);
}

/* Widens a match by the white space that its token takes. No byte is looked at twice. */
static void widen(struct tokenizer_added_scan *scan, const struct tokenizer_added_token *token,
                  struct tokenizer_match *match)
{
    if (token->strip_left) {
        struct str free_text = str_skip(str_take(scan->text, match->start), scan->taken);
        match->start = scan->taken + free_text.length - tokenizer_unicode_trailing_space(free_text);
    }
    if (token->strip_right) {
        if (match->end > scan->space_end)
            scan->space_end =
                match->end + tokenizer_unicode_leading_space(str_skip(scan->text, match->end));
        match->end = scan->space_end;
    }
}

int32_t tokenizer_added_next(struct tokenizer_added_scan *scan, struct str *before)
{
    struct str text = scan->text;
    while (scan->trie->node_count > 0 && scan->position < text.length) {
        size_t start = scan->position;
        const struct tokenizer_added_token *token = trie_match(scan);
        scan->position += token ? token->spelling.length : 1;
        if (!token || (token->special && scan->skips_special))
            continue;
        struct tokenizer_match match = {start, scan->position};
        if (token->single_word && (tokenizer_unicode_ends_with_word(str_take(text, match.start)) ||
                                   tokenizer_unicode_starts_with_word(str_skip(text, match.end))))
            continue;
        widen(scan, token, &match);
        if (match.start >= match.end) /* it lay in white space that the last token took */
            continue;
        *before = str_skip(str_take(text, match.start), scan->taken);
        scan->taken = match.end;
        return token->id;
    }
    *before = str_skip(text, scan->taken);
    return -1;
}
