#include "worker/text/grammar/vocabulary.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

struct spelled_token {
    struct str bytes;
    int32_t token;
};

void vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                     uint32_t size, const int32_t *end_tokens, size_t end_count)
{
    *vocabulary = (struct vocabulary){
        .tokenizer = tokenizer,
        .size = size,
        .word_count = DIVIDE_UP(size, 32),
        .end_tokens = memory_alloc(end_count, sizeof(*end_tokens)),
    };
    for (size_t i = 0; i < end_count; i++) {
        if ((uint32_t)end_tokens[i] < size)
            vocabulary->end_tokens[vocabulary->end_count++] = end_tokens[i];
    }
}

void vocabulary_free(struct vocabulary *vocabulary)
{
    free(vocabulary->end_tokens);
    free(vocabulary->plain.nodes);
    free(vocabulary->others.nodes);
    free(vocabulary->plain_mask);
}

enum vocabulary_role vocabulary_role(const struct vocabulary *vocabulary, int32_t token)
{
    if ((uint32_t)token >= vocabulary->size)
        return VOCABULARY_UNUSED;
    for (size_t i = 0; i < vocabulary->end_count; i++) {
        if (vocabulary->end_tokens[i] == token)
            return VOCABULARY_END;
    }
    if (tokenizer_is_special(vocabulary->tokenizer, token))
        return VOCABULARY_SPECIAL;
    return tokenizer_token_bytes(vocabulary->tokenizer, token).length > 0 ? VOCABULARY_TEXT
                                                                          : VOCABULARY_UNUSED;
}

uint32_t vocabulary_next_plain(uint32_t point)
{
    if (point < ' ')
        return ' ';
    if (point == '"' || point == '\\' || point == '<') /* the last may end a string in XML */
        return point + 1;
    if (point == 0x2028 || point == 0x2029) /* a pattern's . does not match these */
        return 0x202A;
    return point >= 0xD800 && point < 0xE000 ? 0xE000 : point;
}

static bool is_plain(struct str bytes)
{
    for (int count = 0; bytes.length > 0; count++) {
        int32_t point;
        bytes = str_skip(bytes, utf8_decode(bytes, &point));
        if (count == VOCABULARY_PLAIN_LENGTH || point < 0 ||
            vocabulary_next_plain((uint32_t)point) != (uint32_t)point)
            return false;
    }
    return true;
}

static int compare_spellings(const void *left, const void *right)
{
    struct str a = ((const struct spelled_token *)left)->bytes;
    struct str b = ((const struct spelled_token *)right)->bytes;
    int order = memcmp(a.data, b.data, MIN_OF(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

/* Two tokens with the same bytes end at two sibling nodes. */
static struct vocabulary_trie make_trie(struct spelled_token *tokens, size_t count, size_t longest)
{
    qsort(tokens, count, sizeof(*tokens), compare_spellings);
    struct vocabulary_trie trie = {0};
    size_t capacity = 0;
    uint32_t *path = memory_alloc(longest, sizeof(*path));
    struct str previous = {0};
    for (size_t i = 0; i <= count; i++) {
        struct str bytes = i < count ? tokens[i].bytes : STR("");
        size_t shared = 0;
        while (shared < previous.length && shared + 1 < bytes.length &&
               previous.data[shared] == bytes.data[shared])
            shared++;
        for (size_t depth = shared; depth < previous.length; depth++)
            trie.nodes[path[depth]].after = trie.count;
        trie.nodes =
            memory_grow(trie.nodes, &capacity, trie.count + bytes.length, sizeof(*trie.nodes));
        for (size_t depth = shared; depth < bytes.length; depth++) {
            path[depth] = trie.count;
            trie.nodes[trie.count++] = (struct vocabulary_node){
                .token = depth + 1 == bytes.length ? tokens[i].token : -1,
                .depth = (uint32_t)depth,
                .byte = (uint8_t)bytes.data[depth],
            };
        }
        bool has_comma = false;
        for (size_t depth = bytes.length; depth-- > 0;) {
            has_comma |= bytes.data[depth] == ',';
            trie.nodes[path[depth]].leads_to_comma |= has_comma;
        }
        previous = bytes;
    }
    free(path);
    trie.nodes = memory_resize(trie.nodes, trie.count, sizeof(*trie.nodes));
    return trie;
}

void vocabulary_index(struct vocabulary *vocabulary)
{
    /* Plain tokens fill it from the front, and the others from the back. */
    struct spelled_token *tokens = memory_alloc(vocabulary->size, sizeof(*tokens));
    size_t plain_count = 0;
    size_t first_other = vocabulary->size;
    vocabulary->plain_mask = memory_alloc(vocabulary->word_count, sizeof(uint32_t));
    for (int32_t token = 0; (uint32_t)token < vocabulary->size; token++) {
        if (vocabulary_role(vocabulary, token) != VOCABULARY_TEXT)
            continue;
        struct spelled_token spelled = {tokenizer_token_bytes(vocabulary->tokenizer, token), token};
        vocabulary->longest = MAX_OF(vocabulary->longest, spelled.bytes.length);
        if (is_plain(spelled.bytes)) {
            vocabulary_allow(vocabulary->plain_mask, token);
            tokens[plain_count++] = spelled;
        } else {
            tokens[--first_other] = spelled;
        }
    }
    vocabulary->plain = make_trie(tokens, plain_count, vocabulary->longest);
    vocabulary->others =
        make_trie(tokens + first_other, vocabulary->size - first_other, vocabulary->longest);
    free(tokens);
}
