#include "worker/text/tokenizer/splitter.h"

#include "worker/text/tokenizer/bert.h"

/* What ByteLevel cuts by: GPT-2's expression. */
#define BYTE_LEVEL_WORDS                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

static struct tokenizer_splitter_step *add_cut(struct tokenizer_splitter *splitter,
                                               enum tokenizer_split_behavior behavior)
{
    struct tokenizer_splitter_step *step = &splitter->steps[splitter->step_count++];
    step->kind = TOKENIZER_SPLITTER_CUT;
    step->behavior = behavior;
    return step;
}

static bool add_expression(struct tokenizer_splitter *splitter, struct str expression,
                           enum tokenizer_split_behavior behavior, struct error *error)
{
    return tokenizer_pattern_compile(&add_cut(splitter, behavior)->pattern, expression, error);
}

static void add_marking(struct tokenizer_splitter *splitter, struct tokenizer_metaspace metaspace)
{
    struct tokenizer_splitter_step *step = &splitter->steps[splitter->step_count++];
    step->kind = TOKENIZER_SPLITTER_MARK_SPACES;
    step->prepend = metaspace.prepend;
    buffer_append(&step->pattern.literal, metaspace.mark);
}

static bool read_split(struct tokenizer_splitter *splitter, const json_object *settings,
                       struct error *error)
{
    static const char *const names[] = {
        [TOKENIZER_SPLIT_ISOLATED] = "Isolated",
        [TOKENIZER_SPLIT_REMOVED] = "Removed",
        [TOKENIZER_SPLIT_CONTIGUOUS] = "Contiguous",
        [TOKENIZER_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [TOKENIZER_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
    };
    unsigned behavior;
    if (!tokenizer_settings_choice(settings, "behavior", names, COUNT_OF(names), &behavior, error))
        return false;
    struct tokenizer_splitter_step *step = add_cut(splitter, behavior);
    return tokenizer_settings_flag(settings, "invert", &step->invert, error) &&
           tokenizer_pattern_read(&step->pattern, settings, error);
}

static bool read_byte_level(struct tokenizer_splitter *splitter, const json_object *settings,
                            struct error *error)
{
    bool add_prefix_space = true;
    bool use_regex = true;
    if (!tokenizer_settings_flag(settings, "add_prefix_space", &add_prefix_space, error) ||
        !tokenizer_settings_flag(settings, "use_regex", &use_regex, error))
        return false;
    if (add_prefix_space)
        add_marking(splitter, (struct tokenizer_metaspace){STR(" "), TOKENIZER_PREPEND_ALWAYS});
    if (use_regex &&
        !add_expression(splitter, STR(BYTE_LEVEL_WORDS), TOKENIZER_SPLIT_ISOLATED, error))
        return false;
    splitter->steps[splitter->step_count++].kind = TOKENIZER_SPLITTER_SPELL_BYTES;
    return true;
}

static bool read_metaspace(struct tokenizer_splitter *splitter, const json_object *settings,
                           struct error *error)
{
    struct tokenizer_metaspace metaspace;
    bool split = true;
    if (!tokenizer_settings_metaspace(settings, &metaspace, error) ||
        !tokenizer_settings_flag(settings, "split", &split, error))
        return false;
    add_marking(splitter, metaspace);
    if (split)
        buffer_append(&add_cut(splitter, TOKENIZER_SPLIT_MERGED_WITH_NEXT)->pattern.literal,
                      metaspace.mark);
    return true;
}

static bool read_step(void *context, struct str type, const json_object *settings,
                      struct error *error)
{
    struct tokenizer_splitter *splitter = context;
    if (str_is(type, "Split"))
        return read_split(splitter, settings, error);
    if (str_is(type, "ByteLevel"))
        return read_byte_level(splitter, settings, error);
    if (str_is(type, "Metaspace"))
        return read_metaspace(splitter, settings, error);
    if (str_is(type, "WhitespaceSplit"))
        return add_expression(splitter, STR("\\s+"), TOKENIZER_SPLIT_REMOVED, error);
    if (str_is(type, "BertPreTokenizer")) {
        add_cut(splitter, TOKENIZER_SPLIT_REMOVED)->pattern.character = tokenizer_unicode_is_space;
        add_cut(splitter, TOKENIZER_SPLIT_ISOLATED)->pattern.character =
            tokenizer_bert_is_punctuation;
        return true;
    }
    if (!str_is(type, "Digits"))
        return error_set(error, "not supported");
    bool individual = false;
    return tokenizer_settings_flag(settings, "individual_digits", &individual, error) &&
           add_expression(splitter, individual ? STR("\\p{N}") : STR("\\p{N}+"),
                          TOKENIZER_SPLIT_ISOLATED, error);
}

/*
 * To `tokenizers`, a piece is "first" if it derives from the first character of the original text.
 * That is just the piece at offset 0, unless the start was dropped, or was rewritten and then cut.
 */
static bool check_first_is_known(const struct tokenizer_splitter *splitter,
                                 const struct tokenizer_normalizer *normalizer, struct error *error)
{
    bool rewritten = normalizer->step_count > 0;
    bool known = !normalizer->may_drop_start;
    for (size_t i = 0; i < splitter->step_count; i++) {
        const struct tokenizer_splitter_step *step = &splitter->steps[i];
        if (step->prepend == TOKENIZER_PREPEND_FIRST && !known)
            return error_set(error, "Metaspace: prepend_scheme \"first\" is not supported after "
                                    "steps that change the start of the text");
        if (step->kind != TOKENIZER_SPLITTER_CUT)
            rewritten = true;
        else if (rewritten)
            known = false;
    }
    return true;
}

bool tokenizer_splitter_read(struct tokenizer_splitter *splitter, const json_object *part,
                             const struct tokenizer_normalizer *normalizer, struct error *error)
{
    return tokenizer_settings_steps(part, "pretokenizers", read_step, splitter, error) &&
           check_first_is_known(splitter, normalizer, error);
}

void tokenizer_splitter_free(struct tokenizer_splitter *splitter)
{
    for (size_t i = 0; i < splitter->step_count; i++)
        tokenizer_pattern_free(&splitter->steps[i].pattern);
}

/* A piece of text on its way to step `index`. */
struct piece {
    const struct tokenizer_splitter *splitter;
    struct tokenizer_splitter_run *run;
    size_t index;
    struct str text;
    bool at_start;
};

static bool apply_steps(const struct piece *piece, struct error *error);

static bool pass_on(const struct piece *piece, struct str text, bool at_start, struct error *error)
{
    struct piece next = {piece->splitter, piece->run, piece->index + 1, text, at_start};
    return apply_steps(&next, error);
}

/* Whether a segment stays with the one before it. Each is a delimiter or lies between two. */
static bool joins(enum tokenizer_split_behavior behavior, bool after_delimiter, bool is_delimiter)
{
    switch (behavior) {
    case TOKENIZER_SPLIT_CONTIGUOUS:
        return after_delimiter == is_delimiter;
    case TOKENIZER_SPLIT_MERGED_WITH_PREVIOUS:
        return !after_delimiter && is_delimiter;
    case TOKENIZER_SPLIT_MERGED_WITH_NEXT:
        return after_delimiter && !is_delimiter;
    default:
        return false;
    }
}

/* The segments that have joined so far. */
struct gathered {
    size_t start;
    size_t end;
    bool ends_in_delimiter;
};

static bool pass_gathered(const struct piece *piece, struct gathered *gathered, struct error *error)
{
    size_t start = gathered->start;
    gathered->start = gathered->end;
    if (gathered->ends_in_delimiter &&
        piece->splitter->steps[piece->index].behavior == TOKENIZER_SPLIT_REMOVED)
        return true;
    return pass_on(piece, str_skip(str_take(piece->text, gathered->end), start),
                   piece->at_start && start == 0, error);
}

static bool add_segment(const struct piece *piece, struct gathered *gathered, size_t end,
                        bool is_delimiter, struct error *error)
{
    if (end == gathered->end)
        return true;
    enum tokenizer_split_behavior behavior = piece->splitter->steps[piece->index].behavior;
    if (!joins(behavior, gathered->ends_in_delimiter, is_delimiter) &&
        !pass_gathered(piece, gathered, error))
        return false;
    gathered->end = end;
    gathered->ends_in_delimiter = is_delimiter;
    return true;
}

static bool cut(const struct piece *piece, struct error *error)
{
    const struct tokenizer_splitter_step *step = &piece->splitter->steps[piece->index];
    struct gathered gathered = {0};
    while (gathered.end < piece->text.length) {
        struct tokenizer_match match;
        if (!tokenizer_pattern_find(&step->pattern, &piece->run->matcher, piece->text, gathered.end,
                                    &match, error) ||
            !add_segment(piece, &gathered, match.start, step->invert, error) ||
            !add_segment(piece, &gathered, match.end, !step->invert, error))
            return false;
    }
    return pass_gathered(piece, &gathered, error);
}

static void mark_spaces(const struct piece *piece, struct buffer *out)
{
    const struct tokenizer_splitter_step *step = &piece->splitter->steps[piece->index];
    struct str mark = buffer_str(&step->pattern.literal);
    bool wants_mark = step->prepend == TOKENIZER_PREPEND_ALWAYS ||
                      (step->prepend == TOKENIZER_PREPEND_FIRST && piece->at_start);
    if (wants_mark && piece->text.data[0] != ' ' && !str_starts_with(piece->text, mark))
        buffer_append(out, mark);
    tokenizer_pattern_replace_literal(piece->text, STR(" "), mark, out);
}

static bool apply_steps(const struct piece *piece, struct error *error)
{
    if (piece->text.length == 0)
        return true;
    if (piece->index == piece->splitter->step_count)
        return piece->run->take_word(piece->run, piece->text, error);
    const struct tokenizer_splitter_step *step = &piece->splitter->steps[piece->index];
    if (step->kind == TOKENIZER_SPLITTER_CUT)
        return cut(piece, error);

    struct buffer *out = &piece->run->texts[piece->index];
    buffer_truncate(out, 0);
    if (step->kind == TOKENIZER_SPLITTER_MARK_SPACES)
        mark_spaces(piece, out);
    else
        tokenizer_unicode_spell_bytes(piece->text, out);
    return pass_on(piece, buffer_str(out), piece->at_start, error);
}

bool tokenizer_splitter_apply(const struct tokenizer_splitter *splitter,
                              struct tokenizer_splitter_run *run, struct str text, bool at_start,
                              struct error *error)
{
    return apply_steps(&(struct piece){splitter, run, 0, text, at_start}, error);
}

void tokenizer_splitter_run_free(struct tokenizer_splitter_run *run)
{
    tokenizer_matcher_free(&run->matcher);
    for (size_t i = 0; i < COUNT_OF(run->texts); i++)
        buffer_free(&run->texts[i]);
}
