/*
 * follow_grammar TOKENIZER VOCAB_SIZE EOS_TOKEN < requests
 *
 * Each line of input is a JSON object: `part`, a grammar_part with its kind in lower case; `texts`
 * to try; `walks`, a number of answers to draw from the masks; and `audit`, to compare every bit of
 * their first masks with a replay. Each line of output has `error`, or `accepted` and `walks`.
 * A walk in a notation other than JSON is printed as the JSON that a call's reader makes of it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/text/grammar.h"
#include "worker/text/reply/call_reader.h"

#define MAX_WALK_TOKENS 3000
#define MAX_AUDITED_TOKENS 10

static const char closing_bytes[] = "\"}],@.";

struct session {
    struct tokenizer *tokenizer;
    uint32_t vocab_size;
    int32_t eos;
    int32_t closers[sizeof(closing_bytes)]; /* their tokens, and then `eos` */
    const struct grammar_part *part;
    struct grammar *grammar;
    struct random random;
};

static _Noreturn void die(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static struct grammar_part read_part(const json_object *object)
{
    static const char *const kinds[] = {
        [GRAMMAR_TEXT] = "text",         [GRAMMAR_MARKER] = "marker",
        [GRAMMAR_UNTIL] = "until",       [GRAMMAR_TRIGGER] = "trigger",
        [GRAMMAR_SPACE] = "space",       [GRAMMAR_JSON] = "json",
        [GRAMMAR_SEQUENCE] = "sequence", [GRAMMAR_CHOICE] = "choice",
        [GRAMMAR_OPTIONAL] = "optional", [GRAMMAR_REPEAT] = "repeat",
        [GRAMMAR_TOKEN] = "token",       [GRAMMAR_TRIGGERS] = "triggers",
        [GRAMMAR_REGEX] = "regex",       [GRAMMAR_EBNF] = "ebnf",
        [GRAMMAR_COMMIT] = "commit",
    };
    const json_object *children = json_member(object, "parts");
    struct grammar_part *parts = memory_alloc(json_count(children), sizeof(*parts));
    for (size_t i = 0; i < json_count(children); i++)
        parts[i] = read_part(json_object_array_get_idx(children, i));
    struct grammar_part part = {
        .text = json_to_str(json_member(object, "text")),
        .parts = parts,
        .part_count = json_count(children),
        .schema = json_member(object, "schema"),
        .name = json_to_str(json_member(object, "name")).data,
        .object_only = json_object_get_boolean(json_member(object, "object_only")),
        .lenient = json_object_get_boolean(json_member(object, "lenient")),
        .notation = (enum notation)json_object_get_int(json_member(object, "notation")),
        .argument = json_to_str(json_member(object, "argument")),
        .keeps_leading_space = json_object_get_boolean(json_member(object, "keeps_leading_space")),
    };
    while (!str_is(json_to_str(json_member(object, "kind")), kinds[part.kind])) {
        if (++part.kind == COUNT_OF(kinds))
            die("unknown kind");
    }
    return part;
}

static void free_part(const struct grammar_part *part)
{
    for (size_t i = 0; i < part->part_count; i++)
        free_part(&part->parts[i]);
    free((void *)part->parts);
}

/* In small instalments, so that walks of the vocabulary are paused. */
static const struct grammar_mask *next_mask(struct grammar_matcher *matcher)
{
    while (!grammar_matcher_prepare(matcher, &(int64_t){500}))
        continue;
    return grammar_matcher_mask(matcher);
}

static bool replays(const struct session *session, const struct token_list *tokens)
{
    struct error error;
    struct grammar_matcher *matcher =
        grammar_matcher_create(session->grammar, 1, tokens->ids, tokens->count, &error);
    grammar_matcher_free(matcher);
    return matcher != NULL;
}

static bool accepts(const struct session *session, struct str text)
{
    struct error error;
    struct token_list tokens = {0};
    if (!tokenizer_encode(session->tokenizer, text, false, &tokens, &error))
        die(error.message);
    token_list_append(&tokens, session->eos);
    struct grammar_matcher *matcher = grammar_matcher_create(session->grammar, 1, NULL, 0, &error);
    size_t count = 0;
    while (count < tokens.count && grammar_mask_allows(next_mask(matcher), tokens.ids[count]))
        grammar_matcher_advance(matcher, tokens.ids[count++]);
    bool is_accepted = count == tokens.count;
    if (is_accepted != replays(session, &tokens))
        die("masks and replay disagree on a text");
    grammar_matcher_free(matcher);
    token_list_free(&tokens);
    return is_accepted;
}

static void audit(const struct session *session, struct token_list *tokens,
                  const struct grammar_mask *mask)
{
    for (int32_t token = 0; (uint32_t)token < session->vocab_size; token++) {
        token_list_append(tokens, token);
        if (replays(session, tokens) != grammar_mask_allows(mask, token))
            die("a mask and replay disagree on a token");
        tokens->count--;
    }
}

static int32_t draw_evenly(struct session *session, const struct grammar_mask *mask)
{
    uint32_t rank = random_below(&session->random, mask->allowed_count);
    uint32_t word = 0;
    while (rank >= (uint32_t)__builtin_popcount(mask->words[word]))
        rank -= (uint32_t)__builtin_popcount(mask->words[word++]);
    uint32_t bits = mask->words[word];
    while (rank-- > 0)
        bits &= bits - 1;
    return (int32_t)(word * 32 + (uint32_t)__builtin_ctz(bits));
}

/* Leans towards what closes things, and more so as the answer grows. */
static int32_t draw(struct session *session, const struct grammar_mask *mask, size_t length)
{
    static const char *const enders[] = {
        [NOTATION_GEMMA] = NOTATION_GEMMA_QUOTE, [NOTATION_XML] = "\n" NOTATION_XML_CLOSE};
    const char *ender = enders[session->part->notation];
    if (ender && random_below(&session->random, 64) < 8 + length / 4) {
        int32_t token = tokenizer_find(session->tokenizer, str_from(ender));
        if (grammar_mask_allows(mask, token))
            return token;
    }
    for (size_t tries = 0; tries < 1 + length / 16; tries++) {
        int32_t token = session->closers[random_below(&session->random, sizeof(closing_bytes))];
        if (grammar_mask_allows(mask, token))
            return token;
    }
    return draw_evenly(session, mask);
}

/* Replaces arguments by their JSON. The call must end with its last byte, and no sooner. */
static void translate(const struct grammar_part *part, struct buffer *text)
{
    bool is_xml = part->notation == NOTATION_XML;
    struct buffer call = {0};
    buffer_append(&call, is_xml ? STR("<function=f>\n") : STR("call:f"));
    buffer_append(&call, buffer_str(text));
    buffer_append(&call, is_xml ? STR("</function>") : STR(""));
    struct parameter_types types = parameter_types_find(part->schema);
    struct call_targets targets = {&(struct str){"f", 1}, &types, 1};
    struct call_reader reader = {is_xml ? call_read_xml : call_read_gemma, .targets = &targets};
    for (size_t i = 0; i < call.length; i++) {
        if (call_reader_take(&reader, call.data[i]) !=
            (i + 1 < call.length ? JSON_SCAN_MORE : JSON_SCAN_DONE)) {
            fprintf(stderr, "at byte %zu of %s, ", i, call.data);
            die("a reader and a grammar disagree");
        }
    }
    buffer_truncate(text, 0);
    buffer_append(text, buffer_str(&reader.arguments));
    call_reader_free(&reader);
    parameter_types_free(&types);
    buffer_free(&call);
}

static void print_hex(FILE *out, struct str bytes)
{
    fputc('"', out);
    for (size_t i = 0; i < bytes.length; i++)
        fprintf(out, "%02x", (uint8_t)bytes.data[i]);
    fputc('"', out);
}

/* Prints the answer's bytes in hexadecimal, since they might not be UTF-8; null if it never ends.
 */
static void walk(struct session *session, bool audits)
{
    struct error error;
    struct token_list tokens = {0};
    struct buffer text = {0};
    struct grammar_matcher *matcher = grammar_matcher_create(session->grammar, 1, NULL, 0, &error);
    int32_t token = -1;
    while (token != session->eos && tokens.count < MAX_WALK_TOKENS) {
        const struct grammar_mask *mask = next_mask(matcher);
        if (audits && tokens.count < MAX_AUDITED_TOKENS)
            audit(session, &tokens, mask);
        if (mask->allowed_count == 0) {
            print_hex(stderr, buffer_str(&text));
            die(": after these bytes, a mask allows nothing");
        }
        token = draw(session, mask, tokens.count);
        token_list_append(&tokens, token);
        grammar_matcher_advance(matcher, token);
        if (token != session->eos)
            buffer_append(&text, tokenizer_token_bytes(session->tokenizer, token));
    }
    if (!replays(session, &tokens))
        die("an answer cannot be replayed");
    if (token == session->eos && session->part->notation != NOTATION_JSON)
        translate(session->part, &text);
    if (token == session->eos)
        print_hex(stdout, buffer_str(&text));
    else
        printf("null");
    grammar_matcher_free(matcher);
    token_list_free(&tokens);
    buffer_free(&text);
}

static void answer(struct session *session, const json_object *request)
{
    const json_object *texts = json_member(request, "texts");
    printf("{\"accepted\":[");
    for (size_t i = 0; i < json_count(texts); i++)
        printf("%s%s", i > 0 ? "," : "",
               accepts(session, json_to_str(json_object_array_get_idx(texts, i))) ? "true"
                                                                                  : "false");
    printf("],\"walks\":[");
    for (int i = 0; i < json_object_get_int(json_member(request, "walks")); i++) {
        printf("%s", i > 0 ? "," : "");
        walk(session, json_object_get_boolean(json_member(request, "audit")));
    }
    printf("]}\n");
}

static void find_closers(struct session *session)
{
    for (size_t i = 0; i < sizeof(closing_bytes); i++) {
        session->closers[i] = session->eos;
        for (int32_t token = 0; closing_bytes[i] && (uint32_t)token < session->vocab_size;
             token++) {
            if (str_equal(tokenizer_token_bytes(session->tokenizer, token),
                          (struct str){&closing_bytes[i], 1}))
                session->closers[i] = token;
        }
    }
}

int main(int argc, char **argv)
{
    struct error error;
    if (argc != 4)
        die("usage: follow_grammar TOKENIZER VOCAB_SIZE EOS_TOKEN");
    struct session session = {tokenizer_load(argv[1], &error),
                              .vocab_size = (uint32_t)strtoul(argv[2], NULL, 10)};
    if (!session.tokenizer)
        die(error.message);
    session.eos = tokenizer_find(session.tokenizer, str_from(argv[3]));
    find_closers(&session);
    struct grammar_library *library =
        grammar_library_create(session.tokenizer, session.vocab_size, &session.eos, 1);

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_object *request = json_parse(str_from(line), &error);
        if (!request)
            die(error.message);
        struct grammar_part part = read_part(json_member(request, "part"));
        session.part = &part;
        session.grammar = grammar_compile(library, &part, &error);
        if (session.grammar) {
            answer(&session, request);
        } else {
            struct buffer message = {0};
            json_write_string(&message, str_from(error.message));
            printf("{\"error\":%s}\n", message.data);
            buffer_free(&message);
        }
        grammar_release(session.grammar);
        free_part(&part);
        json_object_put(request);
    }
    free(line);
    grammar_library_free(library);
    tokenizer_free(session.tokenizer);
    return 0;
}
