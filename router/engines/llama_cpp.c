/*
 * llama.cpp gives no token ids on these routes, so a choice goes on from its text. A chat gets that
 * text as a last message, which the engine's parser, grammar and penalties all read as if they had
 * seen it generated. The engine itself holds back a part of a character or of a stop string.
 *
 * Text need not split into the tokens that it was made of. For a sampled answer, any split will
 * do. A greedy one is regenerated unless /tokenize splits the text where its events ended, and the
 * new prompt has as many tokens as it should.
 */
#include "common/base/json.h"
#include "common/base/random.h"
#include "router/engines/chunk.h"
#include "router/engines/events.h"
#include "router/engines/question.h"
#include "router/request/skim.h"

/* The last three are the server's defaults, which its flags set. */
enum {
    RESUMES_SCHEMA = FOREIGN_OWN_ABILITY,
    IS_GREEDY = FOREIGN_OWN_ABILITY << 1,
    LEAVES_THOUGHTS = FOREIGN_OWN_ABILITY << 2, /* in the content */
    LIMIT_UNIT = FOREIGN_OWN_ABILITY << 3,      /* the bits from here up are --predict */
};

#define CONTEXT_BYTES 64
#define RANDOM_SEED "4294967295"
#define USER_TURN "{\"role\":\"user\",\"content\":\"Hi\"}"
#define GOES_ON "\"continue_final_message\":true,\"add_generation_prompt\":false"
#define UNCACHED "\"cache_prompt\":false,"
/* Stand-ins, to be found in what a template makes of them. */
#define THOUGHT "LockstepThought"
#define CONTENT "LockstepContent"

static struct str member_of(struct str text, struct str name)
{
    return router_skim_member(router_skim_object(text), name);
}

static struct str answer_of(const struct foreign_question *question)
{
    return question->status == 200 ? question->answer : STR("");
}

/* The probe */

static bool ask(const struct foreign_findings *findings, struct foreign_question *question,
                const char *path, const char *members)
{
    foreign_question_open(question, path, findings->model);
    buffer_format(&question->body, UNCACHED "\"ignore_eos\":false,%s}", members);
    return true;
}

/* Whether the stream's content begins so, and its first token came with counts. */
static bool begins_with(struct str stream, struct str start)
{
    struct buffer content = {0};
    struct buffer storage = {0};
    bool has_counts = false;
    for (size_t end; (end = router_events_find_end(stream, 0)) != 0;) {
        struct foreign_chunk chunk;
        if (foreign_chunk_read(&chunk, str_take(stream, end), STR(""))) {
            buffer_truncate(&storage, 0);
            buffer_append(&content,
                          router_skim_string(chunk.texts[FOREIGN_CONTENT].value, &storage));
            has_counts |= str_is(router_skim_field(chunk.timings.value, STR("predicted_n")), "1") &&
                          router_skim_field(chunk.timings.value, STR("cache_n")).length > 0 &&
                          chunk.finish.value.length == 0;
        }
        stream = str_skip(stream, end);
    }
    bool begins = has_counts && str_starts_with(buffer_str(&content), start);
    buffer_free(&content);
    buffer_free(&storage);
    return begins;
}

/* A GGUF file's sizes tell its quantisation from another. The context is only the server's. */
static void read_sizes(struct foreign_findings *findings, struct str answer)
{
    static const char *const names[] = {"vocab_type", "n_vocab", "n_embd", "n_params", "size"};
    struct str models = router_skim_inside(member_of(answer, STR("data")), '[');
    struct str meta = router_skim_field(router_skim_value(&models), STR("meta"));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        foreign_digest_add(&findings->identity, router_skim_field(meta, str_from(names[i])));
        foreign_digest_add(&findings->identity, STR(","));
    }
}

/* Of the settings that decide, in a request or in the server's own account of one. */
static bool is_greedy(struct str settings)
{
    struct str temperature = router_skim_member(settings, STR("temperature"));
    return str_is(temperature, "0.0") || str_is(router_skim_member(settings, STR("top_k")), "1");
}

static uint32_t read_defaults(struct str answer)
{
    struct str settings = router_skim_inside(member_of(answer, STR("generation_settings")), '{');
    uint32_t limit = 0;
    router_skim_count(router_skim_member(settings, STR("n_predict")), &limit);
    struct str format = router_skim_member(settings, STR("reasoning_format"));
    /* A seed of the router's would override the one that the server was given. */
    bool is_random = str_is(router_skim_member(settings, STR("seed")), RANDOM_SEED);
    return (is_random ? FOREIGN_TAKES_SEED : 0) | (is_greedy(settings) ? IS_GREEDY : 0) |
           (router_skim_is(format, STR("none")) ? LEAVES_THOUGHTS : 0) |
           (limit <= UINT32_MAX / LIMIT_UNIT ? limit * LIMIT_UNIT : 0);
}

#define STREAM "\"stream\":true,\"timings_per_token\":true,"
#define ONE_LETTER "\"prompt\":\"Hi\",\"grammar\":\"root ::= \\\"a\\\"\""
#define BEGUN(text)                                                                                \
    "\"messages\":[" USER_TURN ",{\"role\":\"assistant\",\"content\":\"" text "\"}]," GOES_ON

static bool probe(struct foreign_findings *findings, struct foreign_question *question)
{
    const char *chat = foreign_route_path(FOREIGN_CHAT);
    struct str answer = answer_of(question);
    switch (question->round) {
    case 0:
        question->path = "/v1/models";
        return true;
    case 1:
        read_sizes(findings, answer);
        question->path = "/props";
        return true;
    case 2:
        /* The next worker renders the messages again. */
        foreign_digest_add(&findings->identity, member_of(answer, STR("chat_template")));
        /* Only a request with no limit shows the server's. The stop string ends it. */
        return ask(findings, question, "/completion", ONE_LETTER ",\"stop\":[\"a\"]");
    case 3:
        findings->abilities = read_defaults(answer);
        return ask(findings, question, foreign_route_path(FOREIGN_COMPLETIONS),
                   STREAM ONE_LETTER ",\"max_tokens\":1");
    case 4:
        if (!begins_with(answer, STR("a")))
            return false;
        findings->abilities |= FOREIGN_EXTENDS_COMPLETIONS;
        /* Older builds send the last message's text again, or begin a new message. */
        return ask(findings, question, chat,
                   STREAM BEGUN("b") ",\"max_tokens\":1,\"grammar\":\"root ::= \\\"a\\\"\"");
    case 5:
        if (!begins_with(answer, STR("a")))
            return false;
        findings->abilities |= FOREIGN_EXTENDS_CHAT;
        return ask(findings, question, chat,
                   STREAM BEGUN("\\\"qz") ",\"max_tokens\":2,\"json_schema\":{\"const\":\"qzxj\"}");
    default:
        findings->abilities |= begins_with(answer, STR("xj")) ? RESUMES_SCHEMA : 0;
        return false;
    }
}

/* Every request */

/* The first of these names that a request has decides, on either route. */
static uint32_t read_limit(struct str inside, uint32_t abilities)
{
    static const char *const names[] = {"n_predict", "max_completion_tokens", "max_tokens"};
    struct str value = {0};
    for (size_t i = 0; i < COUNT_OF(names) && value.length == 0; i++)
        value = router_skim_member(inside, str_from(names[i]));
    uint32_t limit;
    /* It looks at the limit only after a token. */
    return router_skim_count(str_split(&value, '.'), &limit) ? MAX_OF(limit, 1)
                                                             : abilities / LIMIT_UNIT;
}

static const char *prepare(const struct foreign_request *request, uint32_t abilities,
                           struct foreign_edit *edit, struct foreign_reading *reading)
{
    struct str inside = router_skim_object(request->body);
    foreign_edit_set(edit, "timings_per_token", "true");
    *reading = (struct foreign_reading){
        .has_timings = true,
        .hides_timings = !str_is(router_skim_member(inside, STR("timings_per_token")), "true"),
        .max_tokens = read_limit(inside, abilities),
        .keeps_text = true,
        /* A client's own grammar always starts afresh. */
        .resumes_grammar = request->route == FOREIGN_CHAT && (abilities & RESUMES_SCHEMA) &&
                           router_skim_member(inside, STR("grammar")).length == 0,
        .resumes_penalties = true,
        /* With a seed, equal prompts in one request would get equal answers. */
        .needs_seed = request->prompt_count == 1,
    };
    return NULL;
}

/* The seam */

/* What a study has last asked for. */
enum stage {
    UNASKED,
    THOUGHT_SPLIT,
    CONTENT_SPLIT,
    FRESH_PROMPT,
    BEGUN_PROMPT,
};

static struct str text_of(const struct foreign_seam *seam, enum foreign_channel channel)
{
    return str_take(buffer_str(&seam->choice->texts[channel]),
                    seam->choice->shown.texts[channel].length);
}

static struct str prompt_of(const struct foreign_seam *seam)
{
    return foreign_request_prompt(seam->request,
                                  seam->choice->index / seam->request->choices_per_prompt);
}

static enum foreign_study refuse(struct foreign_seam *seam, const char *obstacle)
{
    seam->obstacle = obstacle;
    return FOREIGN_UNCLEAR;
}

static bool must_be_exact(const struct foreign_seam *seam)
{
    struct str inside = router_skim_object(seam->request->body);
    bool has_temperature = router_skim_member(inside, STR("temperature")).length > 0;
    return !seam->is_last_resort && (seam->request->is_greedy || is_greedy(inside) ||
                                     (!has_temperature && (seam->abilities & IS_GREEDY)));
}

/* `is_faithful` says that the new prompt's text is the old one's and the generated text. */
static enum foreign_study settle(struct foreign_seam *seam, bool is_faithful)
{
    if (must_be_exact(seam) || (!is_faithful && !seam->is_last_resort))
        seam->prompt_tokens = seam->choice->prompt->tokens + seam->tokens;
    seam->resumes_thought = true;
    return FOREIGN_SETTLED;
}

static bool has_text_prompt(const struct foreign_seam *seam)
{
    return seam->request->route == FOREIGN_COMPLETIONS &&
           str_starts_with(prompt_of(seam), STR("\""));
}

/* Asks for the text's tokens, after as much of the prompt as could change them. */
static enum foreign_study ask_split(const struct foreign_seam *seam, enum foreign_channel channel,
                                    struct foreign_question *question)
{
    struct buffer storage = {0};
    struct str before =
        has_text_prompt(seam) ? router_skim_string(prompt_of(seam), &storage) : STR("\n");
    struct buffer text = {0};
    buffer_append(&text, str_skip(before, before.length - MIN_OF(before.length, CONTEXT_BYTES)));
    buffer_append(&text, text_of(seam, channel));
    foreign_question_open(question, "/tokenize", seam->request->model);
    buffer_append(&question->body, STR("\"with_pieces\":true,\"content\":"));
    json_write_string(&question->body, buffer_str(&text));
    buffer_append_byte(&question->body, '}');
    buffer_free(&text);
    buffer_free(&storage);
    return FOREIGN_ASK;
}

/* Takes the next token from /tokenize's list. A piece that is no text is a list of bytes. */
static bool take_piece(struct str *rest, size_t *length)
{
    struct str token = router_skim_value(rest);
    struct str piece = router_skim_field(token, STR("piece"));
    struct buffer storage = {0};
    *length = router_skim_string(piece, &storage).length + router_skim_length(piece);
    buffer_free(&storage);
    return token.length > 0;
}

/* Whether no event ended inside one of these tokens. A parser may end one before a marker's start.
 */
static bool is_split_alike(const struct foreign_seam *seam, enum foreign_channel channel,
                           struct str tokens)
{
    struct str text = text_of(seam, channel);
    size_t total = 0, length;
    for (struct str rest = router_skim_inside(tokens, '['); take_piece(&rest, &length);)
        total += length;
    if (total < text.length)
        return false;
    size_t start = total - text.length, at = 0;
    for (struct str rest = router_skim_inside(tokens, '['); take_piece(&rest, &length);
         at += length) {
        for (size_t inner = MAX_OF(at + 1, start); inner < at + length; inner++) {
            size_t offset = inner - start;
            if (offset == 0 ? has_text_prompt(seam)
                            : foreign_choice_has_end(seam->choice, channel, offset) &&
                                  text.data[offset] != '<' && text.data[offset] != '[')
                return false;
        }
    }
    return true;
}

static bool ends_with_assistant(const struct foreign_request *request)
{
    struct str last = {0};
    struct str rest = router_skim_inside(request->messages, '[');
    for (struct str message; (message = router_skim_value(&rest)).length > 0;)
        last = message;
    struct str inside = router_skim_object(request->body);
    return router_skim_is(router_skim_field(last, STR("role")), STR("assistant")) ||
           str_is(router_skim_member(inside, STR("add_generation_prompt")), "false");
}

static enum foreign_study ask_template(const struct foreign_seam *seam,
                                       struct foreign_question *question, const char *members)
{
    static const char *const names[] = {"chat_template_kwargs", "reasoning_effort",
                                        "reasoning_format"};
    struct str inside = router_skim_object(seam->request->body);
    foreign_question_open(question, "/apply-template", seam->request->model);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct str value = router_skim_member(inside, str_from(names[i]));
        if (value.length > 0)
            buffer_format(&question->body, "\"%s\":%.*s,", names[i], STR_ARG(value));
    }
    buffer_format(&question->body, "%s}", members);
    return FOREIGN_ASK;
}

/* The seam's notes become the message that the engine is to go on with. */
static void write_message(struct foreign_seam *seam, struct str thought, struct str content)
{
    struct buffer *out = &seam->notes;
    buffer_truncate(out, 0);
    buffer_append(out, STR("{\"role\":\"assistant\",\"reasoning_content\":"));
    json_write_string(out, thought);
    buffer_append(out, STR(",\"content\":"));
    json_write_string(out, content);
    buffer_append_byte(out, '}');
}

static bool leaves_thoughts(const struct foreign_seam *seam)
{
    struct str format = member_of(seam->request->body, STR("reasoning_format"));
    return format.length > 0 ? router_skim_is(format, STR("none"))
                             : (seam->abilities & LEAVES_THOUGHTS) != 0;
}

/*
 * `fresh` is the template's prompt for a new answer, and `begun` for one that has the stand-ins:
 * `head` THOUGHT `closing` CONTENT. A template that knows thoughts writes one even if it is empty.
 */
static enum foreign_study fit_template(struct foreign_seam *seam, struct str fresh,
                                       struct str begun)
{
    struct str thought = text_of(seam, FOREIGN_THOUGHT);
    struct str content = text_of(seam, FOREIGN_CONTENT);
    if (!str_ends_with(begun, STR(CONTENT)))
        return refuse(seam, "its chat template cannot leave a message open");
    begun.length -= strlen(CONTENT);
    size_t at = str_find(begun, STR(THOUGHT));
    struct str head = str_take(begun, at);
    struct str closing = str_skip(str_skip(begun, at), strlen(THOUGHT));
    if (at == STR_NOT_FOUND && thought.length > 0)
        return refuse(seam, "its chat template cannot take a thought back");
    bool is_faithful = str_starts_with(fresh, head) && str_equal(str_skip(fresh, at), closing);
    bool may_think = at != STR_NOT_FOUND && str_starts_with(head, fresh);
    struct str opening = str_skip(head, fresh.length);
    if (thought.length > 0) {
        /* The stream's thought ends with the white space that the template will write again. */
        struct str space = str_take(closing, (size_t)(str_trim(closing).data - closing.data));
        if (content.length > 0 && str_ends_with(thought, space))
            thought.length -= space.length;
        is_faithful = may_think;
    } else if (may_think && str_starts_with(content, opening) && content.length > opening.length &&
               (opening.length > 0 || leaves_thoughts(seam))) {
        /* The content has the thought and its markers. As an open thought, it stays as it is. */
        thought = str_skip(content, opening.length);
        content.length = 0;
        is_faithful = true;
    } else if (may_think && leaves_thoughts(seam) && seam->is_last_resort &&
               str_starts_with(content, str_take(str_trim(opening), content.length))) {
        return refuse(seam, "its chat template would close the thought that it has opened");
    }
    write_message(seam, thought, content);
    return settle(seam, is_faithful);
}

static const char *find_obstacle(const struct foreign_seam *seam)
{
    if (member_of(seam->request->body, STR("n_cmpl")).length > 0)
        return "a request with \"n_cmpl\" cannot go on from its middle";
    if (seam->request->route == FOREIGN_CHAT)
        return ends_with_assistant(seam->request) ? "its request had itself begun the answer"
                                                  : NULL;
    struct str list = router_skim_inside(prompt_of(seam), '[');
    struct str first = router_skim_value(&list);
    bool is_list = first.length > 0 && first.data[0] != '{';
    return is_list || has_text_prompt(seam) ? NULL : "its prompt is neither text nor token ids";
}

static enum foreign_study take_template(struct foreign_seam *seam,
                                        struct foreign_question *question)
{
    struct buffer storage = {0};
    struct str prompt =
        router_skim_string(foreign_question_member(question, STR("prompt")), &storage);
    enum foreign_study finding;
    if (!prompt.data) {
        finding = refuse(seam, "the next worker would not apply its chat template");
    } else if (seam->stage++ == FRESH_PROMPT) {
        buffer_append(&seam->notes, prompt);
        finding = ask_template(seam, question,
                               "\"messages\":[" USER_TURN ",{\"role\":\"assistant\","
                               "\"reasoning_content\":\"" THOUGHT "\",\"content\":\"" CONTENT
                               "\"}]," GOES_ON);
    } else {
        struct buffer fresh = seam->notes;
        seam->notes = (struct buffer){0};
        finding = fit_template(seam, buffer_str(&fresh), prompt);
        buffer_free(&fresh);
    }
    buffer_free(&storage);
    return finding;
}

static enum foreign_channel channel_of(enum stage stage)
{
    return stage == THOUGHT_SPLIT ? FOREIGN_THOUGHT : FOREIGN_CONTENT;
}

static enum foreign_study study(struct foreign_seam *seam, struct foreign_question *question)
{
    if (seam->stage >= FRESH_PROMPT)
        return take_template(seam, question);
    const char *obstacle = seam->stage == UNASKED ? find_obstacle(seam) : NULL;
    if (obstacle)
        return refuse(seam, obstacle);
    if (seam->stage != UNASKED && !is_split_alike(seam, channel_of(seam->stage),
                                                  foreign_question_member(question, STR("tokens"))))
        return refuse(seam, "its text does not split into the tokens that it was made of");
    while (++seam->stage < FRESH_PROMPT)
        if (must_be_exact(seam) && text_of(seam, channel_of(seam->stage)).length > 0)
            return ask_split(seam, channel_of(seam->stage), question);
    if (seam->request->route == FOREIGN_CHAT)
        return ask_template(seam, question, "\"messages\":[" USER_TURN "]");
    /* Some tokenizers put a space before a text that follows ids. */
    return settle(seam, has_text_prompt(seam));
}

/* Appends a list or a string without the bracket or the quote that closes it. */
static void reopen(struct buffer *out, struct str value)
{
    buffer_append(out, str_take(value, value.length - 1));
}

static void extend_prompt(const struct foreign_seam *seam, struct buffer *out)
{
    struct str prompt = prompt_of(seam);
    struct buffer text = {0};
    json_write_string(&text, text_of(seam, FOREIGN_CONTENT));
    reopen(out, prompt);
    if (str_starts_with(prompt, STR("\"")))
        buffer_append(out, str_skip(buffer_str(&text), 1));
    else
        buffer_format(out, ",%s]", text.data);
    buffer_free(&text);
}

static enum foreign_route extend(const struct foreign_seam *seam, struct foreign_edit *edit)
{
    foreign_edit_drop(edit, "n_predict");
    if (seam->request->route == FOREIGN_COMPLETIONS) {
        extend_prompt(seam, foreign_edit_value(edit, "prompt"));
        return FOREIGN_COMPLETIONS;
    }
    struct buffer *messages = foreign_edit_value(edit, "messages");
    reopen(messages, seam->request->messages);
    buffer_format(messages, ",%s]", seam->notes.data);
    foreign_edit_set(edit, "continue_final_message", "true");
    foreign_edit_set(edit, "add_generation_prompt", "false");
    return FOREIGN_CHAT;
}

/* It gives each further choice the next seed. After a seam, the same draws must not come again. */
static int64_t seed_after(int64_t seed, uint32_t choice, uint32_t tokens)
{
    uint32_t own = (uint32_t)seed + choice;
    return tokens == 0 ? own : (int64_t)(random_at(own, tokens) >> 33);
}

const struct foreign_dialect foreign_llama_cpp = {
    .engine = "llama.cpp",
    .uncached = UNCACHED,
    .seeds_responses = true,
    .probe = probe,
    .prepare = prepare,
    .study = study,
    .extend = extend,
    .seed = seed_after,
};
