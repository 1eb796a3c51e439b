/*
 * Text to ids. The added tokens are taken out first. Each stretch between them is normalized, loses
 * the added tokens that are looked for in normalized text, is cut into words, and each word into
 * tokens.
 */
#include "common/base/utf8.h"
#include "worker/text/tokenizer/bpe.h"
#include "worker/text/tokenizer/parts.h"
#include "worker/text/tokenizer/unigram.h"
#include "worker/text/tokenizer/wordpiece.h"

struct encoding {
    const struct tokenizer *tokenizer;
    struct token_list *out;
    size_t limit; /* the work unwinds, as from a failure, once `out` has more */
    struct tokenizer_normalizer_memory normalizer_memory;
    struct tokenizer_splitter_run splitter_run;
    struct tokenizer_guard guard;
    struct tokenizer_bpe bpe;
    struct tokenizer_unigram unigram;
};

static bool encode_word(struct tokenizer_splitter_run *run, struct str word, struct error *error)
{
    struct encoding *encoding = CONTAINER_OF(run, struct encoding, splitter_run);
    const struct tokenizer_model *model = &encoding->tokenizer->model;
    struct token_list *out = encoding->out;
    bool ok;
    if (model->kind == TOKENIZER_MODEL_WORDPIECE)
        ok = tokenizer_wordpiece_encode(model, word, encoding->guard, out, error);
    else if (model->kind == TOKENIZER_MODEL_UNIGRAM)
        ok = tokenizer_unigram_encode(&encoding->unigram, model, word, encoding->guard,
                                      encoding->limit, out, error);
    else
        ok = tokenizer_bpe_encode(&encoding->bpe, model, word, encoding->guard, encoding->limit,
                                  out, error);
    return ok && out->count <= encoding->limit;
}

/* Some of the text. */
struct stretch {
    struct str text;
    const char *trust; /* of each byte; NULL if it was not traced, and any token may come of it */
    bool at_start;
};

static bool encode_words(struct encoding *encoding, struct stretch stretch, struct error *error)
{
    if (stretch.trust)
        encoding->guard.trust = trust_lowest(stretch.trust, stretch.text.length);
    return tokenizer_splitter_apply(&encoding->tokenizer->splitter, &encoding->splitter_run,
                                    stretch.text, stretch.at_start, error);
}

typedef bool stretch_encoder(struct encoding *encoding, struct stretch stretch,
                             struct error *error);

/* Encodes the tokens of `trie` in `whole`, and leaves what lies between them to `encode_stretch`.
 */
static bool encode_around(struct encoding *encoding, const struct tokenizer_added_trie *trie,
                          stretch_encoder *encode_stretch, struct stretch whole,
                          struct error *error)
{
    struct tokenizer_added_scan scan = {
        .trie = trie,
        .skips_special = encoding->tokenizer->added.splits_special,
        .text = whole.text,
        .trust = whole.trust,
        .needs = encoding->guard.needs,
    };
    for (struct stretch stretch = whole;; stretch.at_start = false) {
        stretch.trust = whole.trust ? whole.trust + scan.taken : NULL;
        int32_t id = tokenizer_added_next(&scan, &stretch.text);
        if (!encode_stretch(encoding, stretch, error))
            return false;
        if (id < 0)
            return true;
        token_list_append(encoding->out, id);
        if (encoding->out->count > encoding->limit)
            return false;
    }
}

static bool encode_raw(struct encoding *encoding, struct stretch stretch, struct error *error)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    /* With no tokens left to look for, the model needs only the lowest trust. */
    if (stretch.trust && tokenizer->added.normalized.node_count == 0) {
        encoding->guard.trust = trust_lowest(stretch.trust, stretch.text.length);
        stretch.trust = NULL;
    }
    return tokenizer_normalizer_apply(&tokenizer->normalizer, &encoding->normalizer_memory,
                                      &stretch.text, &stretch.trust, error) &&
           encode_around(encoding, &tokenizer->added.normalized, encode_words, stretch, error);
}

static bool encode(struct encoding *encoding, struct stretch whole, bool add_special_tokens,
                   struct error *error)
{
    size_t valid = utf8_valid_length(whole.text);
    if (valid < whole.text.length)
        return error_set(error, "the text is not valid UTF-8 at byte %zu", valid);

    const struct tokenizer *tokenizer = encoding->tokenizer;
    struct token_list *out = encoding->out;
    size_t count_before = out->count;
    encoding->splitter_run.take_word = encode_word;
    if (add_special_tokens)
        token_list_extend(out, &tokenizer->framing.single.before);
    bool ok = encode_around(encoding, &tokenizer->added.raw, encode_raw, whole, error) ||
              out->count > encoding->limit;
    if (add_special_tokens)
        token_list_extend(out, &tokenizer->framing.single.after);
    if (!ok)
        out->count = count_before;

    tokenizer_normalizer_memory_free(&encoding->normalizer_memory);
    tokenizer_splitter_run_free(&encoding->splitter_run);
    tokenizer_bpe_free(&encoding->bpe);
    tokenizer_unigram_free(&encoding->unigram);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text, bool add_special_tokens,
                      struct token_list *out, struct error *error)
{
    return tokenizer_encode_up_to(tokenizer, text, add_special_tokens, SIZE_MAX, out, error);
}

bool tokenizer_encode_up_to(const struct tokenizer *tokenizer, struct str text,
                            bool add_special_tokens, size_t limit, struct token_list *out,
                            struct error *error)
{
    struct encoding encoding = {.tokenizer = tokenizer, .out = out, .limit = limit};
    return encode(&encoding, (struct stretch){text, NULL, true}, add_special_tokens, error);
}

bool tokenizer_encode_traced(const struct tokenizer *tokenizer, const struct traced_text *prompt,
                             const char *needs, bool add_special_tokens, size_t limit,
                             struct token_list *out, struct error *error)
{
    struct encoding encoding = {
        .tokenizer = tokenizer, .out = out, .limit = limit, .guard.needs = needs};
    struct stretch whole = {buffer_str(&prompt->text), buffer_str(&prompt->trust).data, true};
    return encode(&encoding, whole, add_special_tokens, error);
}
