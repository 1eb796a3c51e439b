#include "worker/text/grammar/schema/spelling.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/automata/charset.h"
#include "worker/text/grammar/vocabulary.h"
#include "worker/text/notation.h"

void spelling_free(struct spelling *spelling)
{
    intern_free(&spelling->character_rules);
    intern_free(&spelling->unescaped_rules);
}

uint32_t spelling_space(struct spelling *spelling, uint32_t next)
{
    struct program *program = spelling->program;
    if (spelling->space_rule == PROGRAM_FAIL) {
        uint32_t indent = PROGRAM_RETURN;
        for (int i = 0; i < SPELLING_MAX_INDENT; i++) {
            uint32_t tab = program_text(program, STR("\t"), indent);
            indent = program_fork(program, program_text(program, STR(" "), indent), tab);
            indent = program_fork(program, indent, PROGRAM_RETURN);
        }
        indent = program_text(program, STR("\n"), indent);
        spelling->space_rule =
            program_fork(program, program_text(program, STR(" "), PROGRAM_RETURN), indent);
    }
    return program_fork(program, program_call(program, spelling->space_rule, next), next);
}

uint32_t spelling_separator(struct spelling *spelling, char separator, uint32_t next)
{
    return program_text(spelling->program, (struct str){&separator, 1},
                        spelling_space(spelling, next));
}

/* Given values */

uint32_t spelling_quoted(struct spelling *spelling, struct str text, uint32_t next)
{
    struct buffer quoted = {0};
    json_write_string(&quoted, text);
    next = program_text(spelling->program, buffer_str(&quoted), next);
    buffer_free(&quoted);
    return next;
}

/* Whether it is a number as JSON spells them, with more digits than a double is sure to keep. */
static bool is_long_number(const char *text)
{
    static const char digits[] = "0123456789";
    text += *text == '-';
    size_t whole = strspn(text, digits);
    bool has_point = text[whole] == '.';
    size_t fraction = has_point ? strspn(text + whole + 1, digits) : 0;
    const char *exponent = text + whole + has_point + fraction;
    bool is_json = (whole == 1 || (whole > 1 && *text != '0')) && has_point == (fraction > 0) &&
                   (!*exponent || strpbrk(exponent, digits));
    return is_json && whole + fraction > DBL_DIG;
}

static uint32_t spell_double(struct program *program, const json_object *number, uint32_t next)
{
    double value = json_object_get_double(number);
    struct str sent = json_number_text(number);
    if (json_is_wide_integer(number) || (isfinite(value) && sent.data && is_long_number(sent.data)))
        return program_text(program, sent, next);

    struct buffer text = {0};
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        buffer_truncate(&text, 0);
        buffer_format(&text, "%.*g", precision, value);
        if (strtod(text.data, NULL) == value)
            break;
    }
    if (!strpbrk(text.data, ".e"))
        next = program_fork(program, program_text(program, STR(".0"), next), next);
    next = isfinite(value) ? program_text(program, buffer_str(&text), next) : PROGRAM_FAIL;
    buffer_free(&text);
    return next;
}

static uint32_t spell_container(struct spelling *spelling, json_object *value, uint32_t next)
{
    struct program *program = spelling->program;
    bool is_array = json_object_is_type(value, json_type_array);
    size_t count = is_array ? json_count(value) : (size_t)json_object_object_length(value);
    const struct lh_entry *entry = is_array ? NULL : json_object_get_object(value)->tail;
    next = program_text(program, is_array ? STR("]") : STR("}"), next);
    next = spelling_space(spelling, next);
    for (size_t i = count; i-- > 0;) {
        if (is_array) {
            next = spelling_value(spelling, json_object_array_get_idx(value, i), next);
        } else {
            next = spelling_value(spelling, lh_entry_v(entry), next);
            next = spelling_separator(spelling, ':', next);
            next = spelling_quoted(spelling, str_from(lh_entry_k(entry)), next);
            entry = entry->prev;
        }
        next = i > 0 ? spelling_separator(spelling, ',', next) : spelling_space(spelling, next);
    }
    return program_text(program, is_array ? STR("[") : STR("{"), next);
}

uint32_t spelling_value(struct spelling *spelling, json_object *value, uint32_t next)
{
    switch (json_object_get_type(value)) {
    case json_type_string:
        return spelling_quoted(spelling, json_to_str(value), next);
    case json_type_double:
        return spell_double(spelling->program, value, next);
    case json_type_array:
    case json_type_object:
        return spell_container(spelling, value, next);
    default:
        return program_text(spelling->program, str_from(json_object_to_json_string(value)), next);
    }
}

/* Characters */

static uint32_t spell_hex_digit(struct program *program, uint32_t low, uint32_t high, uint32_t next)
{
    uint32_t ways = PROGRAM_FAIL;
    if (low < 10)
        ways = program_symbols(program, '0' + low, '0' + MIN_OF(high, 9), next);
    for (const char *ten = "aA"; high >= 10 && *ten; ten++) {
        uint32_t zero = (uint32_t)*ten - 10;
        ways = program_fork(program, ways,
                            program_symbols(program, zero + MAX_OF(low, 10), zero + high, next));
    }
    return ways;
}

/*
 * A range can be spelled digit by digit only if it is a product of ranges of digits. Returns the
 * end of its longest beginning that is one, for `count` digits of `bits` bits.
 */
static uint32_t end_of_product(uint32_t low, uint32_t high, uint32_t bits, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++) {
        uint32_t tail = (1u << bits * i) - 1;
        if ((low | tail) == (high | tail))
            break;
        if ((low & tail) != 0)
            return low | tail;
        if ((high & tail) != tail)
            return end_of_product(low, (high & ~tail) - 1, bits, count);
    }
    return high;
}

/* The four digits after \u. */
static uint32_t spell_hex(struct program *program, uint32_t low, uint32_t high, uint32_t next)
{
    uint32_t ways = PROGRAM_FAIL;
    for (uint32_t end; low <= high; low = end + 1) {
        end = end_of_product(low, high, 4, 4);
        uint32_t way = next;
        for (uint32_t shift = 0; shift < 16; shift += 4)
            way = spell_hex_digit(program, low >> shift & 15, end >> shift & 15, way);
        ways = program_fork(program, ways, way);
    }
    return ways;
}

/* Outside ASCII. */
static uint32_t spell_utf8(struct program *program, uint32_t low, uint32_t high)
{
    uint32_t ways = PROGRAM_FAIL;
    for (uint32_t end; low <= high; low = end + 1) {
        uint32_t length = low < 0x800 ? 2 : low < 0x10000 ? 3 : 4;
        uint32_t last_of_length = (1u << (5 * length + 1)) - 1;
        end = end_of_product(low, MIN_OF(high, last_of_length), 6, length);
        uint32_t way = PROGRAM_RETURN;
        for (uint32_t i = 0; i < length; i++) {
            uint32_t mark = i + 1 < length ? 0x80 : 0xFF00 >> length & 0xFF;
            way = program_symbols(program, mark | (low >> 6 * i & 63), mark | (end >> 6 * i & 63),
                                  way);
        }
        ways = program_fork(program, ways, way);
    }
    return ways;
}

static uint32_t make_utf8_rule(struct program *program, const struct charset *set)
{
    uint32_t ways = PROGRAM_FAIL;
    for (const struct charset_range *range = set->ranges; range < set->ranges + set->count; range++)
        ways = program_fork(program, ways, spell_utf8(program, range->low, range->high));
    return ways;
}

/* Where every character outside ASCII will do, so will every \u escape of one. */
static uint32_t make_wide_rule(struct program *program, const struct charset *set)
{
    static const struct charset_range all[] = {{0x80, 0xD7FF}, {0xE000, CHARSET_LAST}};
    uint32_t ways = make_utf8_rule(program, set);
    if (set->count != COUNT_OF(all) || memcmp(set->ranges, all, sizeof(all)) != 0)
        return ways;

    uint32_t second =
        program_text(program, STR("\\u"), spell_hex(program, 0xDC00, 0xDFFF, PROGRAM_RETURN));
    uint32_t hex = spell_hex(program, 0xD800, 0xDBFF, second);
    hex = program_fork(program, hex, spell_hex(program, 0x80, 0xD7FF, PROGRAM_RETURN));
    hex = program_fork(program, hex, spell_hex(program, 0xE000, 0xFFFF, PROGRAM_RETURN));
    return program_fork(program, ways, program_text(program, STR("\\u"), hex));
}

/* The escapes of a set of ASCII characters that need or have one. */
static uint32_t make_escape_rule(struct program *program, const struct charset *set)
{
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    static const char letters[] = "\"\\/bfnrt";
    uint32_t ways = PROGRAM_FAIL;
    for (size_t i = 0; i < set->count; i++)
        ways = program_fork(
            program, ways,
            spell_hex(program, set->ranges[i].low, set->ranges[i].high, PROGRAM_RETURN));
    ways = program_text(program, STR("u"), ways);
    for (size_t i = 0; meanings[i]; i++) {
        if (charset_contains(set, (uint32_t)meanings[i]))
            ways = program_fork(
                program, ways, program_text(program, (struct str){&letters[i], 1}, PROGRAM_RETURN));
    }
    return program_text(program, STR("\\"), ways);
}

static uint32_t call_characters(struct spelling *spelling, struct intern *rules,
                                uint32_t make_rule(struct program *, const struct charset *),
                                const struct charset *set, uint32_t next)
{
    if (set->count == 0)
        return PROGRAM_FAIL;
    uint32_t index = intern_add(
        rules, (struct str){(const char *)set->ranges, set->count * sizeof(*set->ranges)});
    if (rules->entries[index].number == PROGRAM_FAIL)
        rules->entries[index].number = make_rule(spelling->program, set);
    return program_call(spelling->program, rules->entries[index].number, next);
}

/* One character of any of these edges. */
static uint32_t spell_characters(struct spelling *spelling, const struct dfa_edge *edges,
                                 size_t count, uint32_t next)
{
    enum treatment {
        BARE,
        ESCAPED,
        WIDE
    };
    static const struct {
        uint32_t low;
        uint32_t high;
        enum treatment treatment;
    } zones[] = {
        {0, 0x1F, ESCAPED},    {' ', '!', BARE},  {'"', '"', ESCAPED},        {'#', '[', BARE},
        {'\\', '\\', ESCAPED}, {']', 0x7F, BARE}, {0x80, CHARSET_LAST, WIDE},
    };
    struct program *program = spelling->program;
    struct charset escaped = {0};
    struct charset wide = {0};
    uint32_t ways = PROGRAM_FAIL;
    for (const struct dfa_edge *edge = edges; edge < edges + count; edge++) {
        for (size_t i = 0; i < COUNT_OF(zones); i++) {
            uint32_t low = MAX_OF(edge->low, zones[i].low);
            uint32_t high = MIN_OF(edge->high, zones[i].high);
            if (low <= high && zones[i].treatment == BARE)
                ways = program_fork(program, ways, program_symbols(program, low, high, next));
            else if (low <= high)
                charset_add(zones[i].treatment == WIDE ? &wide : &escaped, low, high);
        }
        /* Free text may have the optional \/ too. */
        if (edge->low < '/' && edge->high >= 0x7F)
            charset_add(&escaped, '/', '/');
    }
    charset_sort(&escaped);
    struct intern *rules = &spelling->character_rules;
    ways = program_fork(program, ways,
                        call_characters(spelling, rules, make_escape_rule, &escaped, next));
    ways =
        program_fork(program, ways, call_characters(spelling, rules, make_wide_rule, &wide, next));
    charset_free(&escaped);
    charset_free(&wide);
    return ways;
}

/* The same, where there are no escapes. */
static uint32_t spell_unescaped(struct spelling *spelling, const struct dfa_edge *edges,
                                size_t count, uint32_t next)
{
    struct program *program = spelling->program;
    struct charset wide = {0};
    uint32_t ways = PROGRAM_FAIL;
    for (const struct dfa_edge *edge = edges; edge < edges + count; edge++) {
        if (edge->low < 0x80)
            ways = program_fork(
                program, ways, program_symbols(program, edge->low, MIN_OF(edge->high, 0x7F), next));
        if (edge->high >= 0x80)
            charset_add(&wide, MAX_OF(edge->low, 0x80), edge->high);
    }
    ways = program_fork(
        program, ways,
        call_characters(spelling, &spelling->unescaped_rules, make_utf8_rule, &wide, next));
    charset_free(&wide);
    return ways;
}

uint32_t spelling_character(struct spelling *spelling, const struct dfa_edge *edges, size_t count,
                            enum spelling_quotes quotes, uint32_t next)
{
    return quotes == SPELLING_JSON_QUOTES ? spell_characters(spelling, edges, count, next)
                                          : spell_unescaped(spelling, edges, count, next);
}

uint32_t spelling_quote(struct spelling *spelling, enum spelling_quotes quotes, uint32_t next)
{
    struct program *program = spelling->program;
    if (quotes != SPELLING_GEMMA_QUOTES)
        return quotes == SPELLING_JSON_QUOTES ? program_text(program, STR("\""), next) : next;
    uint32_t symbol = spelling->gemma_quote;
    uint32_t spelled = program_text(program, STR(NOTATION_GEMMA_QUOTE), next);
    return program_fork(program, spelled,
                        symbol ? program_symbols(program, symbol, symbol, next) : PROGRAM_FAIL);
}

/* Automata */

/* The label of each state that can accept. */
static uint32_t *label_states(struct program *program, const struct dfa *dfa)
{
    uint32_t *labels = memory_alloc(dfa->state_count, sizeof(*labels));
    for (uint32_t i = 0; i < dfa->state_count; i++)
        labels[i] = dfa->states[i].distance == DFA_NONE ? PROGRAM_FAIL : program_label(program);
    return labels;
}

uint32_t spelling_bare_rule(struct spelling *spelling, const struct dfa *dfa)
{
    struct program *program = spelling->program;
    uint32_t *labels = label_states(program, dfa);
    for (uint32_t i = 0; i < dfa->state_count; i++) {
        const struct dfa_state *state = &dfa->states[i];
        uint32_t ways = state->distance == 0 ? PROGRAM_RETURN : PROGRAM_FAIL;
        for (uint32_t j = 0; j < state->edge_count; j++) {
            struct dfa_edge edge = dfa->edges[state->first_edge + j];
            ways = program_fork(program, ways,
                                program_symbols(program, edge.low, edge.high, labels[edge.target]));
        }
        program_define(program, labels[i], ways);
    }
    uint32_t start = labels[0];
    free(labels);
    return start;
}

/* Whether every plain character has an edge: to `target`, unless that is DFA_NONE. */
static bool takes_plain(const struct dfa *dfa, const struct dfa_state *state, uint32_t target)
{
    uint32_t wanted = vocabulary_next_plain(0);
    for (uint32_t i = 0; i < state->edge_count; i++) {
        const struct dfa_edge *edge = &dfa->edges[state->first_edge + i];
        if (edge->low <= wanted && wanted <= edge->high &&
            (target == DFA_NONE || edge->target == target))
            wanted = vocabulary_next_plain(edge->high + 1);
    }
    return wanted > CHARSET_LAST;
}

/* Whether every plain character leads to one state, which no further one leaves. */
static bool settles_on_plain(const struct dfa *dfa, const struct dfa_state *state)
{
    for (uint32_t i = 0; i < state->edge_count; i++) {
        const struct dfa_edge *edge = &dfa->edges[state->first_edge + i];
        if (edge->high >= vocabulary_next_plain(0))
            return takes_plain(dfa, state, edge->target) &&
                   takes_plain(dfa, &dfa->states[edge->target], edge->target);
    }
    return false;
}

static int compare_targets(const void *left, const void *right)
{
    const struct dfa_edge *a = left;
    const struct dfa_edge *b = right;
    if (a->target != b->target)
        return a->target < b->target ? -1 : 1;
    return (a->low > b->low) - (a->low < b->low);
}

struct string_rule {
    const struct dfa *dfa;
    uint32_t min;
    uint32_t max;
    enum spelling_quotes quotes;
    uint32_t *labels;
};

/* A character may come only if the shortest way to finish still fits after it. */
static uint32_t spell_edges(struct spelling *spelling, const struct string_rule *rule,
                            const struct dfa_state *state)
{
    struct program *program = spelling->program;
    bool has_max = rule->max != PROGRAM_UNBOUNDED;
    struct dfa_edge *edges =
        memory_copy(rule->dfa->edges + state->first_edge, state->edge_count * sizeof(*edges));
    qsort(edges, state->edge_count, sizeof(*edges), compare_targets);
    uint32_t ways = PROGRAM_FAIL;
    for (uint32_t first = 0, end = 0; first < state->edge_count; first = end) {
        uint32_t target = edges[first].target;
        while (end < state->edge_count && edges[end].target == target)
            end++;
        uint32_t needed = rule->dfa->states[target].distance + 1;
        if (needed > rule->max)
            continue;
        uint32_t way =
            program_count(program, has_max ? rule->max : rule->min, rule->labels[target]);
        way = spelling_character(spelling, edges + first, end - first, rule->quotes, way);
        if (has_max)
            way = program_guard(program, 0, rule->max - needed, way);
        ways = program_fork(program, ways, way);
    }
    free(edges);
    return ways;
}

uint32_t spelling_string_rule(struct spelling *spelling, const struct dfa *dfa, uint32_t min,
                              uint32_t max, enum spelling_quotes quotes)
{
    struct program *program = spelling->program;
    if (dfa->states->distance == DFA_NONE || dfa->states->distance > max || min > max)
        return PROGRAM_FAIL;
    bool all_take_plain = true;
    uint32_t farthest = 0;
    for (const struct dfa_state *at = dfa->states; at < dfa->states + dfa->state_count; at++) {
        if (at->distance != DFA_NONE) {
            all_take_plain = all_take_plain && takes_plain(dfa, at, DFA_NONE);
            farthest = MAX_OF(farthest, at->distance);
        }
    }

    struct string_rule rule = {dfa, min, max, quotes, label_states(program, dfa)};
    uint32_t close = program_guard(program, min, PROGRAM_UNBOUNDED,
                                   spelling_quote(spelling, quotes, PROGRAM_RETURN));
    for (uint32_t i = 0; i < dfa->state_count && !program->is_full; i++) {
        const struct dfa_state *state = &dfa->states[i];
        uint32_t ways = program_fork(program, spell_edges(spelling, &rule, state),
                                     state->distance == 0 ? close : PROGRAM_FAIL);
        if (farthest <= max && (all_take_plain || settles_on_plain(dfa, state)))
            ways = program_add(program,
                               (struct program_node){PROGRAM_PLAIN, ways, .high = max - farthest});
        program_define(program, rule.labels[i], ways);
    }
    uint32_t start = spelling_quote(spelling, quotes, rule.labels[0]);
    free(rule.labels);
    return start;
}
