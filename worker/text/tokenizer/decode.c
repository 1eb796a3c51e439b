/* Ids to text, and what else a caller may ask about single tokens. */
#include "common/base/utf8.h"
#include "worker/text/tokenizer/parts.h"

static const struct tokenizer_entry *entry_of(const struct tokenizer *tokenizer, int32_t id)
{
    static const struct tokenizer_entry none;
    return (uint32_t)id < tokenizer->size ? &tokenizer->entries[id] : &none;
}

uint32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->size;
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str token)
{
    int32_t index = tokenizer_vocabulary_find(&tokenizer->added.contents, token);
    return index >= 0 ? tokenizer->added.tokens[index].id
                      : tokenizer_vocabulary_find(&tokenizer->model.vocabulary, token);
}

struct str tokenizer_added_content(const struct tokenizer *tokenizer, int32_t id)
{
    return entry_of(tokenizer, id)->content;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    return entry_of(tokenizer, id)->is_special;
}

struct str tokenizer_token_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    struct tokenizer_span span = entry_of(tokenizer, id)->bytes;
    return str_take(str_skip(buffer_str(&tokenizer->bytes), span.offset), span.length);
}

bool tokenizer_strips_leading_space(const struct tokenizer *tokenizer)
{
    const struct tokenizer_decoder *decoder = &tokenizer->decoder;
    return decoder->strips_space || decoder->drops_first_marks || decoder->is_wordpiece;
}

/* A run of fallback bytes that is broken anywhere becomes one U+FFFD for every byte of it. */
static void finish_byte_run(struct buffer *text, size_t start)
{
    struct str run = str_skip(buffer_str(text), start);
    if (utf8_valid_length(run) == run.length)
        return;
    buffer_truncate(text, start);
    for (size_t i = 0; i < run.length; i++)
        utf8_append(text, UTF8_REPLACEMENT);
}

void tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count,
                      bool skip_special, struct buffer *out)
{
    struct buffer text = {0};
    size_t run_start = 0;
    bool is_first = true;
    for (size_t i = 0; i < count; i++) {
        const struct tokenizer_entry *entry = entry_of(tokenizer, ids[i]);
        if (!entry->spelling.data || (skip_special && entry->is_special))
            continue;
        if (!entry->is_byte)
            finish_byte_run(&text, run_start);
        if (is_first)
            tokenizer_decoder_apply(&tokenizer->decoder, entry->spelling, true, &text);
        else
            buffer_append(&text, tokenizer_token_bytes(tokenizer, ids[i]));
        if (!entry->is_byte)
            run_start = text.length;
        is_first = false;
    }
    finish_byte_run(&text, run_start);

    bool strips = tokenizer->decoder.strips_space && str_starts_with(buffer_str(&text), STR(" "));
    buffer_consume(&text, strips);
    if (tokenizer->decoder.tidies_text)
        tokenizer_decoder_tidy(&text, false);
    utf8_append_lossy(out, buffer_str(&text));
    buffer_free(&text);
}
