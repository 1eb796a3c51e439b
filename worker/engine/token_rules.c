#include "worker/engine/token_rules.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/memory.h"

struct token_rules {
    _Atomic uint32_t holders;
    uint32_t *words;
    struct grammar_mask mask;  /* of those words, which lack the phrases of one token */
    struct token_list phrases; /* the longer ones, each after its length */
    size_t phrase_tokens;
};

static uint32_t bit_of(int32_t token)
{
    return 1U << (token % 32);
}

static void ban_token(struct grammar_mask *mask, uint32_t *words, int32_t token)
{
    mask->allowed_count -= (words[token / 32] & bit_of(token)) != 0;
    words[token / 32] &= ~bit_of(token);
}

struct token_rules *token_rules_create(uint32_t vocab_size, const struct token_list *allowed)
{
    struct token_rules *rules = memory_alloc(1, sizeof(*rules));
    uint32_t word_count = DIVIDE_UP(vocab_size, 32);
    rules->holders = 1;
    rules->words = memory_alloc(word_count, sizeof(*rules->words));
    rules->mask = (struct grammar_mask){.words = rules->words, .word_count = word_count};
    for (size_t i = 0; i < (allowed ? allowed->count : vocab_size); i++) {
        int32_t token = allowed ? allowed->ids[i] : (int32_t)i;
        rules->mask.allowed_count += (rules->words[token / 32] & bit_of(token)) == 0;
        rules->words[token / 32] |= bit_of(token);
    }
    return rules;
}

bool token_rules_ban(struct token_rules *rules, const struct token_list *phrase)
{
    rules->phrase_tokens += phrase->count;
    if (rules->phrase_tokens > TOKEN_RULES_MAX_PHRASE_TOKENS)
        return false;
    if (phrase->count == 1) {
        ban_token(&rules->mask, rules->words, phrase->ids[0]);
        return true;
    }
    token_list_append(&rules->phrases, (int32_t)phrase->count);
    for (size_t i = 0; i < phrase->count; i++)
        token_list_append(&rules->phrases, phrase->ids[i]);
    return true;
}

struct token_rules *token_rules_hold(struct token_rules *rules)
{
    if (rules)
        atomic_fetch_add(&rules->holders, 1);
    return rules;
}

void token_rules_release(struct token_rules *rules)
{
    if (!rules || atomic_fetch_sub(&rules->holders, 1) > 1)
        return;
    token_list_free(&rules->phrases);
    free(rules->words);
    free(rules);
}

const struct grammar_mask *token_rules_mask(const struct token_rules *rules)
{
    return &rules->mask;
}

/* The last token of the next phrase, from `*at` on, that lacks only that one; or -1. */
static int32_t next_completion(const struct token_rules *rules, size_t *at,
                               const int32_t *generated, size_t count)
{
    while (*at < rules->phrases.count) {
        size_t begun = (size_t)rules->phrases.ids[*at] - 1;
        const int32_t *phrase = rules->phrases.ids + *at + 1;
        *at += begun + 2;
        if (begun <= count &&
            memcmp(generated + count - begun, phrase, begun * sizeof(*phrase)) == 0)
            return phrase[begun];
    }
    return -1;
}

bool token_rules_ban_more(const struct token_rules *rules, const int32_t *generated, size_t count)
{
    size_t at = 0;
    return next_completion(rules, &at, generated, count) >= 0;
}

struct grammar_mask token_rules_narrow(const struct token_rules *rules, const int32_t *generated,
                                       size_t count, const struct grammar_mask *other,
                                       uint32_t *words)
{
    struct grammar_mask mask = {.words = words, .word_count = rules->mask.word_count};
    for (uint32_t i = 0; i < mask.word_count; i++) {
        words[i] = rules->words[i] & (other ? other->words[i] : UINT32_MAX);
        mask.allowed_count += (uint32_t)__builtin_popcount(words[i]);
    }
    size_t at = 0;
    for (int32_t token; (token = next_completion(rules, &at, generated, count)) >= 0;)
        ban_token(&mask, words, token);
    return mask;
}
