#include "worker/text/tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "worker/text/tokenizer/pattern.h"
#include "worker/text/tokenizer/settings.h"
#include "worker/text/tokenizer/unicode.h"

enum stage {
    STAGE_START,
    STAGE_REPLACED,
    STAGE_BYTES,
    STAGE_FUSED,
    STAGE_STRIPPED
};

struct reader {
    struct tokenizer_decoder *decoder;
    enum stage stage;
};

static bool advance(struct reader *reader, enum stage stage, struct error *error)
{
    if (stage <= reader->stage)
        return error_set(error, "not supported at this place in the sequence");
    reader->stage = stage;
    return true;
}

static bool read_replace(struct tokenizer_decoder *decoder, const json_object *settings,
                         struct error *error)
{
    struct str pattern = json_to_str(json_member(json_member(settings, "pattern"), "String"));
    struct str content;
    if (pattern.length == 0)
        return error_set(error, "only a \"String\" pattern that is not empty is supported");
    if (!tokenizer_settings_text(settings, "content", &content, error))
        return false;
    buffer_append(&decoder->pattern, pattern);
    buffer_append(&decoder->replacement, content);
    return true;
}

static bool read_metaspace(struct tokenizer_decoder *decoder, const json_object *settings,
                           struct error *error)
{
    struct tokenizer_metaspace metaspace;
    if (!tokenizer_settings_metaspace(settings, &metaspace, error))
        return false;
    buffer_append(&decoder->pattern, metaspace.mark);
    buffer_append(&decoder->replacement, STR(" "));
    decoder->drops_first_marks = metaspace.prepend != TOKENIZER_PREPEND_NEVER;
    return true;
}

static bool read_strip(struct reader *reader, const json_object *settings, struct error *error)
{
    int64_t start;
    int64_t stop;
    if (!str_is(json_to_str(json_member(settings, "content")), " ") ||
        !json_to_integer(json_member(settings, "start"), &start) || start < 0 || start > 1 ||
        !json_to_integer(json_member(settings, "stop"), &stop) || stop != 0)
        return error_set(error, "only stripping one leading space is supported");
    /* Until they are joined, it would strip every token. */
    if (reader->stage != STAGE_FUSED && !reader->decoder->byte_level)
        return error_set(error, "not supported before Fuse");
    reader->decoder->strips_space = start == 1;
    return true;
}

static bool read_wordpiece(struct reader *reader, const json_object *settings, struct error *error)
{
    struct tokenizer_decoder *decoder = reader->decoder;
    if (reader->stage != STAGE_START)
        return error_set(error, "not supported after another step");
    reader->stage = STAGE_STRIPPED;
    decoder->is_wordpiece = decoder->tidies_tokens = true;
    struct str prefix;
    if (!tokenizer_settings_text(settings, "prefix", &prefix, error))
        return false;
    buffer_append(&decoder->prefix, prefix);
    return tokenizer_settings_flag(settings, "cleanup", &decoder->tidies_tokens, error);
}

static bool read_step(void *context, struct str type, const json_object *settings,
                      struct error *error)
{
    struct reader *reader = context;
    struct tokenizer_decoder *decoder = reader->decoder;
    if (str_is(type, "Replace"))
        return advance(reader, STAGE_REPLACED, error) && read_replace(decoder, settings, error);
    if (str_is(type, "Metaspace"))
        return advance(reader, STAGE_REPLACED, error) && read_metaspace(decoder, settings, error);
    if (str_is(type, "ByteFallback") || str_is(type, "ByteLevel")) {
        decoder->byte_level = str_is(type, "ByteLevel");
        decoder->byte_fallback = !decoder->byte_level;
        return advance(reader, STAGE_BYTES, error);
    }
    if (str_is(type, "WordPiece"))
        return read_wordpiece(reader, settings, error);
    if (str_is(type, "Fuse"))
        return advance(reader, STAGE_FUSED, error);
    if (str_is(type, "Strip"))
        return read_strip(reader, settings, error) && advance(reader, STAGE_STRIPPED, error);
    return error_set(error, "not supported");
}

bool tokenizer_decoder_read(struct tokenizer_decoder *decoder, const json_object *part,
                            struct error *error)
{
    decoder->adds_space = decoder->strips_space = !part;
    struct reader reader = {.decoder = decoder};
    return tokenizer_settings_steps(part, "decoders", read_step, &reader, error);
}

void tokenizer_decoder_free(struct tokenizer_decoder *decoder)
{
    buffer_free(&decoder->pattern);
    buffer_free(&decoder->replacement);
    buffer_free(&decoder->prefix);
}

void tokenizer_decoder_tidy(struct buffer *text, bool is_one_token)
{
    static const struct {
        const char *from;
        const char *to;
        bool only_in_token;
    } rules[] = {
        {" .", ".", false},     {" ?", "?", false},          {" !", "!", false},
        {" ,", ",", false},     {" ' ", "'", false},         {" n't", "n't", false},
        {" 'm", "'m", false},   {" do not", " don't", true}, {" 's", "'s", false},
        {" 've", "'ve", false}, {" 're", "'re", false},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        struct str from = str_from(rules[i].from);
        if ((rules[i].only_in_token && !is_one_token) ||
            str_find(buffer_str(text), from) == STR_NOT_FOUND)
            continue;
        struct buffer tidied = {0};
        tokenizer_pattern_replace_literal(buffer_str(text), from, str_from(rules[i].to), &tidied);
        buffer_free(text);
        *text = tidied;
    }
}

static void join_wordpiece(const struct tokenizer_decoder *decoder, struct str spelling,
                           bool is_first, struct buffer *out)
{
    if (!is_first && str_starts_with(spelling, buffer_str(&decoder->prefix)))
        spelling = str_skip(spelling, decoder->prefix.length);
    else if (!is_first)
        buffer_append_byte(out, ' ');
    buffer_append(out, spelling);
    if (decoder->tidies_tokens)
        tokenizer_decoder_tidy(out, true);
}

static bool is_byte_token(struct str token)
{
    return token.length == strlen("<0x00>") && str_starts_with(token, STR("<0x")) &&
           isxdigit((uint8_t)token.data[3]) && isxdigit((uint8_t)token.data[4]) &&
           token.data[5] == '>';
}

bool tokenizer_decoder_apply(const struct tokenizer_decoder *decoder, struct str spelling,
                             bool is_first, struct buffer *out)
{
    struct buffer replaced = {0};
    if (decoder->pattern.length > 0) {
        bool drops = is_first && decoder->drops_first_marks;
        tokenizer_pattern_replace_literal(spelling, buffer_str(&decoder->pattern),
                                          drops ? STR("") : buffer_str(&decoder->replacement),
                                          &replaced);
        spelling = buffer_str(&replaced);
    } else if (decoder->is_wordpiece) {
        join_wordpiece(decoder, spelling, is_first, &replaced);
        spelling = buffer_str(&replaced);
    }

    if (decoder->adds_space)
        buffer_append_byte(out, ' ');
    bool is_byte = decoder->byte_fallback && is_byte_token(spelling);
    if (is_byte)
        buffer_append_byte(out, (char)strtol(spelling.data + strlen("<0x"), NULL, 16));
    else if (!decoder->byte_level || !tokenizer_unicode_unspell_bytes(spelling, out))
        buffer_append(out, spelling);
    buffer_free(&replaced);
    return is_byte;
}
