#include "worker/text/tokenizer/normalizer.h"

#include "common/base/utf8.h"
#include "worker/text/tokenizer/bert.h"

static bool read_content(struct tokenizer_normalizer_step *step, const json_object *settings,
                         const char *key, struct error *error)
{
    struct str content;
    if (!tokenizer_settings_text(settings, key, &content, error))
        return false;
    buffer_append(&step->content, content);
    return true;
}

static void add_conversion(struct tokenizer_normalizer *normalizer,
                           void (*convert)(struct str text, struct buffer *out))
{
    struct tokenizer_normalizer_step *step = &normalizer->steps[normalizer->step_count++];
    step->kind = TOKENIZER_NORMALIZE_CHARACTERS;
    step->convert_characters = convert;
}

static bool read_bert(struct tokenizer_normalizer *normalizer, const json_object *settings,
                      struct error *error)
{
    bool cleans = true;
    bool spaces_ideographs = true;
    bool lowers = true;
    if (!tokenizer_settings_flag(settings, "clean_text", &cleans, error) ||
        !tokenizer_settings_flag(settings, "handle_chinese_chars", &spaces_ideographs, error) ||
        !tokenizer_settings_flag(settings, "lowercase", &lowers, error))
        return false;
    bool strips_accents = lowers;
    if (!tokenizer_settings_flag(settings, "strip_accents", &strips_accents, error))
        return false;

    if (cleans)
        add_conversion(normalizer, tokenizer_bert_clean);
    if (spaces_ideographs)
        add_conversion(normalizer, tokenizer_bert_space_ideographs);
    if (strips_accents) {
        normalizer->steps[normalizer->step_count++].kind = TOKENIZER_NORMALIZE_FORM; /* NFD */
        add_conversion(normalizer, tokenizer_bert_drop_marks);
    }
    if (lowers)
        add_conversion(normalizer, tokenizer_unicode_lowercase);
    normalizer->may_drop_start |= cleans || strips_accents;
    return true;
}

static bool read_step(void *context, struct str type, const json_object *settings,
                      struct error *error)
{
    struct tokenizer_normalizer *normalizer = context;
    if (str_is(type, "BertNormalizer"))
        return read_bert(normalizer, settings, error);
    if (str_is(type, "Lowercase")) {
        add_conversion(normalizer, tokenizer_unicode_lowercase);
        return true;
    }

    struct tokenizer_normalizer_step *step = &normalizer->steps[normalizer->step_count++];
    if (str_is(type, "NFC") || str_is(type, "NFD") || str_is(type, "NFKC") ||
        str_is(type, "NFKD")) {
        step->kind = TOKENIZER_NORMALIZE_FORM;
        step->form.compatibility = str_starts_with(type, STR("NFK"));
        step->form.composed = str_ends_with(type, STR("C"));
        return true;
    }
    if (str_is(type, "Precompiled")) {
        step->kind = TOKENIZER_NORMALIZE_CHARSMAP;
        normalizer->may_drop_start = true;
        struct str base64;
        return tokenizer_settings_text(settings, "precompiled_charsmap", &base64, error) &&
               tokenizer_charsmap_read(&step->charsmap, base64, error);
    }
    if (str_is(type, "Prepend")) {
        step->kind = TOKENIZER_NORMALIZE_PREPEND;
        return read_content(step, settings, "prepend", error);
    }
    if (str_is(type, "Replace")) {
        step->kind = TOKENIZER_NORMALIZE_REPLACE;
        bool ok = tokenizer_pattern_read(&step->pattern, settings, error) &&
                  read_content(step, settings, "content", error);
        normalizer->may_drop_start |=
            utf8_count(buffer_str(&step->pattern.literal)) != 1 || step->content.length == 0;
        return ok;
    }
    if (str_is(type, "Strip")) {
        step->kind = TOKENIZER_NORMALIZE_STRIP;
        bool ok = tokenizer_settings_flag(settings, "strip_left", &step->strip_left, error) &&
                  tokenizer_settings_flag(settings, "strip_right", &step->strip_right, error);
        normalizer->may_drop_start |= step->strip_left;
        return ok;
    }
    return error_set(error, "not supported");
}

bool tokenizer_normalizer_read(struct tokenizer_normalizer *normalizer, const json_object *part,
                               struct error *error)
{
    return tokenizer_settings_steps(part, "normalizers", read_step, normalizer, error);
}

void tokenizer_normalizer_free(struct tokenizer_normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->step_count; i++) {
        tokenizer_pattern_free(&normalizer->steps[i].pattern);
        tokenizer_charsmap_free(&normalizer->steps[i].charsmap);
        buffer_free(&normalizer->steps[i].content);
    }
}

/* One step at work on one text. */
struct rewriting {
    const struct tokenizer_normalizer_step *step;
    struct tokenizer_normalizer_memory *memory;
    struct str text;
    const char *trust; /* NULL if it is not wanted */
    struct traced_text *out;
};

static void copy(const struct rewriting *rewriting, size_t start, size_t end)
{
    buffer_append(&rewriting->out->text, (struct str){rewriting->text.data + start, end - start});
    if (rewriting->trust)
        buffer_append(&rewriting->out->trust, (struct str){rewriting->trust + start, end - start});
}

static void insert_content(const struct rewriting *rewriting, enum text_trust trust)
{
    struct str content = buffer_str(&rewriting->step->content);
    if (rewriting->trust)
        traced_text_append(rewriting->out, content, trust);
    else
        buffer_append(&rewriting->out->text, content);
}

/* The mark for a space may become part of the token that follows it, whoever wrote the space. */
static enum text_trust trust_of_match(const struct rewriting *rewriting,
                                      struct tokenizer_match match)
{
    struct str found = str_skip(str_take(rewriting->text, match.end), match.start);
    if (!rewriting->trust || str_trim(found).length == 0)
        return TRUST_SERVER;
    return trust_lowest(rewriting->trust + match.start, found.length);
}

static bool replace(const struct rewriting *rewriting, struct error *error)
{
    struct tokenizer_match match;
    for (size_t offset = 0; offset < rewriting->text.length; offset = match.end) {
        if (!tokenizer_pattern_find(&rewriting->step->pattern, &rewriting->memory->matcher,
                                    rewriting->text, offset, &match, error))
            return false;
        copy(rewriting, offset, match.start);
        if (match.end > match.start)
            insert_content(rewriting, trust_of_match(rewriting, match));
    }
    return true;
}

static void convert(const struct rewriting *rewriting, size_t start, size_t end, struct buffer *out)
{
    struct str text = {rewriting->text.data + start, end - start};
    if (rewriting->step->kind == TOKENIZER_NORMALIZE_FORM)
        tokenizer_unicode_normalize(text, rewriting->step->form, out);
    else if (rewriting->step->kind == TOKENIZER_NORMALIZE_CHARSMAP)
        tokenizer_charsmap_apply(&rewriting->step->charsmap, text, out);
    else
        rewriting->step->convert_characters(text, out);
}

/* Where the bytes from `start` on that have equal trust end, at `limit` at the latest. */
static size_t end_of_run(const struct rewriting *rewriting, size_t start, size_t limit)
{
    size_t end = start;
    while (end < limit && rewriting->trust[end] == rewriting->trust[start])
        end++;
    return end;
}

/*
 * Gives their trust to the bytes that [start, end) has just become. Each run is converted alone
 * too, and keeps its trust as far as the two agree: a mark may have joined the run before it.
 */
static void trace(const struct rewriting *rewriting, size_t start, size_t end)
{
    struct traced_text *out = rewriting->out;
    struct buffer *run = &rewriting->memory->run;
    struct str result = str_skip(buffer_str(&out->text), out->trust.length);
    char *trust = memset(buffer_extend(&out->trust, result.length), TRUST_CLIENT, result.length);
    for (size_t done = 0; start < end;) {
        size_t next = end_of_run(rewriting, start, end);
        buffer_truncate(run, 0);
        convert(rewriting, start, next, run);
        for (size_t i = 0; i < run->length; i++, done++) {
            if (done == result.length || result.data[done] != run->data[i])
                return;
            trust[done] = rewriting->trust[start];
        }
        start = next;
    }
}

/* Nothing joins across the start of an ASCII character, so a text may be cut there. */
static void convert_in_pieces(const struct rewriting *rewriting)
{
    struct str text = rewriting->text;
    for (size_t start = 0; start < text.length;) {
        size_t end = rewriting->trust ? end_of_run(rewriting, start, text.length) : text.length;
        while (end < text.length && (uint8_t)text.data[end] >= 0x80)
            end++;
        convert(rewriting, start, end, &rewriting->out->text);
        if (rewriting->trust)
            trace(rewriting, start, end);
        start = end;
    }
}

static void strip(const struct rewriting *rewriting)
{
    struct str text = rewriting->text;
    size_t start = rewriting->step->strip_left ? tokenizer_unicode_leading_space(text) : 0;
    if (rewriting->step->strip_right)
        text.length -= tokenizer_unicode_trailing_space(str_skip(text, start));
    copy(rewriting, start, text.length);
}

static bool apply_step(const struct rewriting *rewriting, struct error *error)
{
    switch (rewriting->step->kind) {
    case TOKENIZER_NORMALIZE_FORM:
    case TOKENIZER_NORMALIZE_CHARSMAP:
    case TOKENIZER_NORMALIZE_CHARACTERS:
        convert_in_pieces(rewriting);
        break;
    case TOKENIZER_NORMALIZE_PREPEND:
        insert_content(rewriting, TRUST_SERVER);
        copy(rewriting, 0, rewriting->text.length);
        break;
    case TOKENIZER_NORMALIZE_REPLACE:
        return replace(rewriting, error);
    case TOKENIZER_NORMALIZE_STRIP:
        strip(rewriting);
        break;
    }
    return true;
}

bool tokenizer_normalizer_apply(const struct tokenizer_normalizer *normalizer,
                                struct tokenizer_normalizer_memory *memory, struct str *text,
                                const char **trust, struct error *error)
{
    /* An empty text stays empty: not even Prepend adds to it. */
    for (size_t i = 0; i < normalizer->step_count && text->length > 0; i++) {
        struct traced_text *out = &memory->texts[i % 2];
        traced_text_truncate(out, 0);
        if (!apply_step(&(struct rewriting){&normalizer->steps[i], memory, *text, *trust, out},
                        error))
            return false;
        *text = buffer_str(&out->text);
        *trust = *trust ? buffer_str(&out->trust).data : NULL;
    }
    return true;
}

void tokenizer_normalizer_memory_free(struct tokenizer_normalizer_memory *memory)
{
    tokenizer_matcher_free(&memory->matcher);
    for (size_t i = 0; i < COUNT_OF(memory->texts); i++)
        traced_text_free(&memory->texts[i]);
    buffer_free(&memory->run);
}
