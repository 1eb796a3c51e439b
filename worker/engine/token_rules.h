/*
 * A request's own limits on the tokens that it may generate: a list of allowed ones, and phrases
 * that must not be completed. Once made they never change, and the request's sequences share them.
 */
#pragma once

#include "worker/text/grammar.h"
#include "worker/text/tokenizer.h"

/* Of all phrases together. Every step compares each of them with the end of the answer. */
#define TOKEN_RULES_MAX_PHRASE_TOKENS 4096

struct token_rules;

/* Allows only the `allowed` tokens, or all if that is NULL. The caller holds the result. */
struct token_rules *token_rules_create(uint32_t vocab_size, const struct token_list *allowed);
/* Before they are shared. The phrase is not empty. False if it is over the limit. */
bool token_rules_ban(struct token_rules *rules, const struct token_list *phrase);

/* Both accept NULL, on any thread. */
struct token_rules *token_rules_hold(struct token_rules *rules);
void token_rules_release(struct token_rules *rules);

/* What they allow at the start of an answer. */
const struct grammar_mask *token_rules_mask(const struct token_rules *rules);
/* Whether they ban more than that after these generated tokens. */
bool token_rules_ban_more(const struct token_rules *rules, const int32_t *generated, size_t count);
/* Fills `words` with what both they and `other`, which may be NULL, allow after those tokens. */
struct grammar_mask token_rules_narrow(const struct token_rules *rules, const int32_t *generated,
                                       size_t count, const struct grammar_mask *other,
                                       uint32_t *words);
