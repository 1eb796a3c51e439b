/*
 * vLLM streams token ids when it is asked to. A completion takes ids as its prompt. So does a chat,
 * in a member that is meant for separate prefill; releases without that go on as a completion.
 *
 * Its ids run ahead of its text. It holds back as many characters as could begin a stop string,
 * the bytes of an unfinished character, and whatever a parser has not made up its mind about. Its
 * /detokenize shows how much that is.
 *
 * If a prompt ends inside a character, the first text of the answer repeats the whole prompt. So
 * the seam goes back to a whole character, or else on to the next one by steps with no text.
 */
#include <inttypes.h>
#include <stdio.h>

#include "common/base/random.h"
#include "router/engines/chunk.h"
#include "router/engines/events.h"
#include "router/engines/question.h"
#include "router/engines/stops.h"
#include "router/request/skim.h"

enum {
    CHAT_TAKES_IDS = FOREIGN_OWN_ABILITY,
    DETOKENIZES = FOREIGN_OWN_ABILITY << 1,
};

#define PROBE_CHAT                                                                                 \
    "\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]"                                        \
    ",\"kv_transfer_params\":{\"prompt_token_ids\":["
/* Enough to hold the anchor and all that is held back, even at one token for each byte. */
#define WINDOW_TOKENS 48
#define MAX_STOP_CHARACTERS 1024
#define REPLACEMENT STR("\xEF\xBF\xBD")

static void ask_text(struct foreign_question *question, struct str model,
                     const struct foreign_ids *ids, size_t from, size_t to)
{
    foreign_question_open(question, "/detokenize", model);
    buffer_append(&question->body, STR("\"tokens\":["));
    foreign_ids_write(&question->body, ids, from, to);
    buffer_append(&question->body, STR("]}"));
}

/* Its data is NULL if there is none. */
static struct str read_text(const struct foreign_question *question, struct buffer *storage)
{
    return router_skim_string(foreign_question_member(question, STR("prompt")), storage);
}

/* What the question that is out was asked for. */
enum stage {
    NOTHING,
    TEXT_PROMPT,
    IDS_PROMPT,
    IDS_CHAT,
    KNOWN_TOKEN,
    DETOKENIZING,
    HARD_LIMIT,
    CHAT_LIMIT,
    LONGER_CHAT_LIMIT,
    SAMPLE,
};

/* For a release with no token ids: one seed must give the same sample twice, and another not. */
static bool probe_seed(struct foreign_findings *findings, struct foreign_question *question)
{
    static const int seeds[] = {1, 1, 2};
    struct foreign_ids *samples = &findings->ids;
    if (findings->stage == SAMPLE) {
        if (question->status != 200)
            return false;
        struct foreign_digest sample = {0};
        foreign_digest_add(&sample, foreign_question_member(question, STR("choices")));
        foreign_ids_add(samples, (uint32_t)sample.hash);
    } else {
        foreign_ids_free(samples);
    }
    if (samples->count == COUNT_OF(seeds)) {
        if (foreign_ids_at(samples, 0) == foreign_ids_at(samples, 1) &&
            foreign_ids_at(samples, 0) != foreign_ids_at(samples, 2))
            findings->abilities = FOREIGN_TAKES_SEED;
        return false;
    }
    findings->stage = SAMPLE;
    foreign_question_open(question, foreign_route_path(FOREIGN_COMPLETIONS), findings->model);
    buffer_format(&question->body,
                  "\"prompt\":\"Hi\",\"max_tokens\":6,\"temperature\":2,\"seed\":%d}",
                  seeds[samples->count]);
    return true;
}

static bool gave_text(const struct foreign_question *question)
{
    struct str rest = question->answer;
    for (size_t end; (end = router_events_find_end(rest, 0)) != 0; rest = str_skip(rest, end)) {
        struct foreign_chunk chunk;
        if (foreign_chunk_read(&chunk, str_take(rest, end), STR("")) &&
            (chunk.texts[FOREIGN_THOUGHT].value.length > 2 ||
             chunk.texts[FOREIGN_CONTENT].value.length > 2))
            return true;
    }
    return false;
}

/*
 * The parser for gpt-oss reads whatever comes first as a message's header, and so would swallow the
 * rest of an answer. A token may also just have no text, so it gets a second try with one that has.
 */
static bool probe_chat(struct foreign_findings *findings, struct foreign_question *question)
{
    struct foreign_ids chat_ids = {0};
    if (foreign_probe_read_ids(question, &chat_ids) &&
        (findings->abilities & FOREIGN_EXTENDS_COMPLETIONS))
        findings->abilities |= FOREIGN_EXTENDS_CHAT;
    foreign_ids_free(&chat_ids);
    bool took_ids = foreign_probe_took_ids(findings, question);
    if (took_ids && gave_text(question)) {
        findings->abilities |= FOREIGN_EXTENDS_CHAT | CHAT_TAKES_IDS;
    } else if (took_ids && findings->stage == IDS_CHAT && findings->ids.count > 2) {
        char end[64];
        snprintf(end, sizeof(end), "]},\"allowed_token_ids\":[%" PRIu32 "]",
                 foreign_ids_at(&findings->ids, 2));
        findings->stage = KNOWN_TOKEN;
        return foreign_probe_ask_ids(findings, question, FOREIGN_CHAT, PROBE_CHAT, end);
    }
    findings->stage = DETOKENIZING;
    ask_text(question, findings->model, &findings->ids, 0, findings->ids.count);
    return true;
}

/* From "min_tokens must be less than or equal to max_tokens=48, got 4096". 0 if there is none. */
static uint32_t read_limit(const struct foreign_question *question)
{
    struct str lead = STR("equal to max_tokens=");
    size_t at = str_find(question->answer, lead);
    if (question->status != 400 || at == STR_NOT_FOUND)
        return 0;
    struct str rest = str_skip(question->answer, at + lead.length);
    uint32_t limit;
    return router_skim_count(str_split(&rest, ','), &limit) ? limit : 0;
}

/*
 * The operator's max_new_tokens caps every answer, and the model's own is the default for a chat.
 * vLLM names the limit that it would apply when it refuses a higher min_tokens, and it generates
 * nothing then. A limit that shrinks as the prompt grows is only the end of the context.
 */
static bool probe_limits(struct foreign_findings *findings, struct foreign_question *question)
{
    struct foreign_habits *habits = &findings->habits;
    uint32_t context = findings->context_tokens;
    uint32_t limit = read_limit(question);
    if (context < 2 || findings->stage == LONGER_CHAT_LIMIT) {
        habits->default_chat_tokens = limit == habits->default_chat_tokens ? limit : 0;
        return false;
    }
    if (findings->stage == HARD_LIMIT)
        habits->max_tokens = limit < context - 1 ? limit : 0;
    if (findings->stage == CHAT_LIMIT)
        habits->default_chat_tokens = limit;
    /* What has not refused the completion might answer a chat at any length. */
    if (findings->stage != DETOKENIZING && limit == 0)
        return false;
    bool is_chat = ++findings->stage != HARD_LIMIT;
    foreign_question_open(question,
                          foreign_route_path(is_chat ? FOREIGN_CHAT : FOREIGN_COMPLETIONS),
                          findings->model);
    if (is_chat)
        buffer_format(&question->body, "\"messages\":[{\"role\":\"user\",\"content\":\"%s\"}]",
                      findings->stage == CHAT_LIMIT ? "Hi" : FOREIGN_PROBE_TEXT);
    else
        buffer_format(&question->body, "\"prompt\":[%" PRIu32 "],\"max_tokens\":%" PRIu32,
                      foreign_ids_at(&findings->ids, 0), context - 1);
    buffer_format(&question->body, ",\"min_tokens\":%" PRIu32 "}", context);
    return true;
}

static bool probe(struct foreign_findings *findings, struct foreign_question *question)
{
    struct buffer storage = {0};
    switch (findings->stage) {
    case NOTHING:
        findings->stage = TEXT_PROMPT;
        return foreign_probe_ask_ids(findings, question, FOREIGN_COMPLETIONS,
                                     "\"prompt\":\"" FOREIGN_PROBE_TEXT "\"", NULL);
    case TEXT_PROMPT:
        if (!foreign_probe_read_ids(question, &findings->ids))
            return probe_seed(findings, question);
        findings->abilities = FOREIGN_TAKES_SEED;
        for (size_t i = 0; i < findings->ids.count; i++) {
            uint32_t id = foreign_ids_at(&findings->ids, i);
            foreign_digest_add(&findings->identity, (struct str){(const char *)&id, sizeof(id)});
        }
        findings->stage = IDS_PROMPT;
        return foreign_probe_ask_ids(findings, question, FOREIGN_COMPLETIONS, "\"prompt\":[", "]");
    case IDS_PROMPT:
        if (foreign_probe_took_ids(findings, question))
            findings->abilities |= FOREIGN_EXTENDS_COMPLETIONS;
        findings->stage = IDS_CHAT;
        return foreign_probe_ask_ids(findings, question, FOREIGN_CHAT, PROBE_CHAT, "]}");
    case IDS_CHAT:
    case KNOWN_TOKEN:
        return probe_chat(findings, question);
    case DETOKENIZING:
        if (str_find(read_text(question, &storage), STR(FOREIGN_PROBE_WORDS)) != STR_NOT_FOUND)
            findings->abilities |= DETOKENIZES;
        buffer_free(&storage);
        return probe_limits(findings, question);
    case HARD_LIMIT:
    case CHAT_LIMIT:
    case LONGER_CHAT_LIMIT:
        return probe_limits(findings, question);
    default:
        return probe_seed(findings, question);
    }
}

static const char *prepare(const struct foreign_request *request, uint32_t abilities,
                           struct foreign_edit *edit, struct foreign_reading *reading)
{
    bool is_translated = request->route == FOREIGN_CHAT && !(abilities & CHAT_TAKES_IDS);
    size_t longest_stop = foreign_stops_longest(request->stop);
    if (request->has_media)
        return "token ids cannot stand for its images or sound";
    if (request->hides_thoughts)
        return "vLLM gives no token ids while it hides a thought";
    if (is_translated && (request->has_tools || request->wants_logprobs))
        return "this vLLM cannot go on with a chat that has tools or logprobs";
    if (longest_stop > MAX_STOP_CHARACTERS || (longest_stop > 0 && !(abilities & DETOKENIZES)))
        return "the router cannot learn what text vLLM holds back for its stop strings";
    if (!request->wants_ids)
        foreign_edit_set(edit, "return_token_ids", "true");
    reading->has_ids = true;
    reading->hides_ids = !request->wants_ids;
    /* See find_obstacle(). */
    reading->needs_seed = is_translated || !(abilities & DETOKENIZES);
    return NULL;
}

/* What a seam's question asks for. Markers and special tokens keep the whole from matching. */
enum {
    WHOLE_TEXT,
    LAST_TEXT
};

/* Parsers look for markers such as </think> and [TOOL_CALLS], and special tokens look alike. */
static bool has_markup(struct str text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] != '\0' && strchr("<>[]", text.data[i]))
            return true;
    return false;
}

/* How many of the anchor's last bytes `text` ends with. */
static size_t match_anchor(const struct foreign_mark *mark, struct str text)
{
    size_t count = 0;
    while (count < mark->anchor_length && count < text.length &&
           mark->anchor[mark->anchor_length - 1 - count] == text.data[text.length - 1 - count])
        count++;
    return count;
}

/* Where the text must end that vLLM has sent, if only stop strings have held any back. */
static size_t find_expected_end(const struct foreign_request *request, struct str text)
{
    size_t end = text.length;
    size_t longest_stop = request->keeps_stop ? 0 : foreign_stops_longest(request->stop);
    for (size_t held = 1; held < longest_stop && end > 0;)
        held += ((unsigned char)text.data[--end] & 0xC0) != 0x80;
    return end;
}

/* What follows the text that vLLM was holding back for stop strings. */
static struct str skip_held(const struct foreign_request *request, struct str unsent)
{
    size_t longest_stop = request->keeps_stop ? 0 : foreign_stops_longest(request->stop);
    for (size_t held = 1; held < longest_stop && unsent.length > 0;) {
        unsent = str_skip(unsent, 1);
        held += unsent.length == 0 || ((unsigned char)unsent.data[0] & 0xC0) != 0x80;
    }
    return unsent;
}

static bool is_parsed(const struct foreign_seam *seam)
{
    return seam->request->has_tools || seam->choice->shown.texts[FOREIGN_THOUGHT].length > 0;
}

/* Where the shown text ends in `text`, or STR_NOT_FOUND. vLLM may hold more than is expected. */
static size_t find_shown_end(const struct foreign_mark *shown, struct str text, size_t expected,
                             bool may_hold_more)
{
    if (shown->knows_unsent)
        return shown->unsent <= text.length ? text.length - shown->unsent : STR_NOT_FOUND;
    size_t best_count = match_anchor(shown, str_take(text, expected));
    size_t best = best_count > 0 ? expected : STR_NOT_FOUND;
    if (best_count > 0 && !may_hold_more && !has_markup(str_skip(text, expected)))
        return best;
    for (size_t end = expected; end > 0; end--) {
        size_t count = match_anchor(shown, str_take(text, end));
        if (count > best_count) {
            best_count = count;
            best = end;
        }
    }
    return best;
}

/* Whether the router may send this text itself, or only the engine can tell what becomes of it. */
static bool may_send(const struct foreign_seam *seam, struct str unsent, bool is_as_expected)
{
    const struct foreign_request *request = seam->request;
    if (unsent.length == 0 || (is_as_expected && !is_parsed(seam)))
        return true;
    /* A parser drops white space beside a marker. Only a greedy answer can be held to that. */
    bool is_exact = request->is_greedy && !seam->is_last_resort;
    bool ends_in_space =
        str_trim(unsent).data + str_trim(unsent).length < unsent.data + unsent.length;
    return !has_markup(unsent) && !(is_exact && (ends_in_space || !is_as_expected));
}

/*
 * Whether the seam must stay after all the shown tokens. A sample would not give them again, and
 * the client has their ids or logprobs. The last resort is to do the opposite of the first try.
 */
static bool keeps_tokens(const struct foreign_seam *seam)
{
    return (seam->request->wants_ids || seam->choice->shown.logprobs > 0) &&
           seam->tokens >= seam->choice->shown.tokens &&
           seam->request->is_greedy == seam->is_last_resort;
}

/* Whether this text after the shown one is only special tokens, which vLLM has left out. */
static bool is_skipped(const struct foreign_seam *seam, struct str unsent)
{
    return !is_parsed(seam) && foreign_stops_longest(seam->request->stop) == 0 &&
           str_starts_with(unsent, STR("<")) && str_ends_with(unsent, STR(">")) &&
           str_find(unsent, REPLACEMENT) == STR_NOT_FOUND;
}

/* Where the shown text ends in that of all its tokens, if that simply begins with it. */
static size_t find_exact_end(const struct foreign_mark *shown, struct str text)
{
    const struct foreign_digest *content = &shown->texts[FOREIGN_CONTENT];
    struct foreign_digest digest = {0};
    foreign_digest_add(&digest, str_take(text, content->length));
    bool is_same = digest.length == content->length && digest.hash == content->hash;
    return is_same && digest.length > 0 ? digest.length : STR_NOT_FOUND;
}

/*
 * `text` is that of the seam's last tokens. Returns FOREIGN_ASK to go back by one. Once the end of
 * the shown text has been found, the seam's notes hold the text up to it.
 */
static enum foreign_study place_seam(struct foreign_seam *seam, struct str text)
{
    const struct foreign_mark *mark = &seam->choice->shown;
    bool splits_character = str_ends_with(text, REPLACEMENT);
    while (str_ends_with(text, REPLACEMENT))
        text.length -= REPLACEMENT.length;
    size_t expected = find_expected_end(seam->request, text);
    bool is_first_look = seam->notes.length == 0;
    if (is_first_look) {
        size_t end =
            seam->stage == WHOLE_TEXT
                ? find_exact_end(mark, text)
                : find_shown_end(mark, text, expected, splits_character || is_parsed(seam));
        if (end == STR_NOT_FOUND)
            return FOREIGN_UNCLEAR;
        buffer_append(&seam->notes, str_take(text, end));
    }
    if (splits_character && !keeps_tokens(seam))
        return FOREIGN_ASK;
    struct str shown = buffer_str(&seam->notes);
    if (text.length < shown.length && splits_character)
        return FOREIGN_ASK;
    if (text.length < shown.length) {
        buffer_append(&seam->repeated, str_skip(shown, text.length));
        return str_starts_with(shown, text) ? FOREIGN_SETTLED : FOREIGN_UNCLEAR;
    }
    if (!str_starts_with(text, shown))
        return FOREIGN_UNCLEAR;
    struct str unsent = str_skip(text, shown.length);
    bool is_as_expected = is_first_look && shown.length == expected;
    if (is_first_look && !splits_character && keeps_tokens(seam) && is_skipped(seam, unsent))
        text = shown;
    else if (!may_send(seam, unsent, is_as_expected))
        return FOREIGN_ASK;
    buffer_append(&seam->ending, text);
    seam->unsent = text.length - shown.length;
    seam->splits_character = splits_character;
    seam->token_bytes = skip_held(seam->request, str_skip(text, shown.length)).length;
    return FOREIGN_SETTLED;
}

static const char *find_obstacle(const struct foreign_seam *seam)
{
    const struct foreign_mark *shown = &seam->choice->shown;
    bool is_translated =
        seam->request->route == FOREIGN_CHAT && !(seam->abilities & CHAT_TAKES_IDS);
    if (is_translated && shown->channel == FOREIGN_THOUGHT)
        return "this vLLM cannot go on from the middle of a thought";
    /* Only an event of one token is sure to end with a whole character. */
    if (!(seam->abilities & DETOKENIZES) && (is_parsed(seam) || shown->last_tokens > 1))
        return "without /detokenize, the router cannot learn what text vLLM holds back";
    return NULL;
}

/* The first of the tokens whose text is asked for. One event may have any number with no text. */
static size_t find_window(const struct foreign_seam *seam)
{
    const struct foreign_mark *shown = &seam->choice->shown;
    size_t window =
        WINDOW_TOKENS + shown->last_tokens + 4 * foreign_stops_longest(seam->request->stop);
    return seam->stage == WHOLE_TEXT ? 0 : shown->tokens - MIN_OF(shown->tokens, window);
}

static enum foreign_study study(struct foreign_seam *seam, struct foreign_question *question)
{
    const struct foreign_choice *choice = seam->choice;
    seam->obstacle = find_obstacle(seam);
    if (seam->obstacle)
        return FOREIGN_UNCLEAR;
    if (choice->shown.texts[FOREIGN_THOUGHT].length > 0)
        seam->stage = LAST_TEXT;
    enum foreign_study finding = seam->abilities & DETOKENIZES ? FOREIGN_ASK : FOREIGN_SETTLED;
    if (question->round > 0) {
        struct buffer storage = {0};
        struct str text = read_text(question, &storage);
        finding = text.data ? place_seam(seam, text) : FOREIGN_UNCLEAR;
        buffer_free(&storage);
        if (finding == FOREIGN_ASK && seam->tokens == find_window(seam))
            return FOREIGN_UNCLEAR;
        seam->tokens -= finding == FOREIGN_ASK;
    }
    if (finding == FOREIGN_UNCLEAR && seam->stage == WHOLE_TEXT && seam->notes.length == 0) {
        seam->stage = LAST_TEXT;
        finding = FOREIGN_ASK;
    }
    if (finding == FOREIGN_ASK)
        ask_text(question, seam->request->model, &choice->ids, find_window(seam), seam->tokens);
    seam->prompt_tokens = choice->prompt->tokens + seam->tokens;
    return finding;
}

static enum foreign_study spells(const struct foreign_seam *seam, uint32_t tokens, struct str text,
                                 struct foreign_question *question)
{
    if (question->round == 0) {
        ask_text(question, seam->request->model, &seam->choice->ids,
                 tokens - MIN_OF(tokens, WINDOW_TOKENS), tokens);
        return FOREIGN_ASK;
    }
    struct buffer storage = {0};
    bool is_so = str_ends_with(read_text(question, &storage), text);
    buffer_free(&storage);
    return is_so ? FOREIGN_SETTLED : FOREIGN_UNCLEAR;
}

static enum foreign_route extend(const struct foreign_seam *seam, struct foreign_edit *edit)
{
    const struct foreign_choice *choice = seam->choice;
    bool is_chat = seam->request->route == FOREIGN_CHAT;
    bool stays_chat = is_chat && (seam->abilities & CHAT_TAKES_IDS);
    struct buffer *value = foreign_edit_value(edit, stays_chat ? "kv_transfer_params" : "prompt");
    buffer_append(value, stays_chat ? STR("{\"prompt_token_ids\":[") : STR("["));
    foreign_ids_write(value, &choice->prompt->ids, 0, choice->prompt->ids.count);
    foreign_ids_write(value, &choice->ids, 0, seam->tokens);
    buffer_append(value, stays_chat ? STR("]}") : STR("]"));
    foreign_edit_drop(edit, "truncate_prompt_tokens");
    if (is_chat && !stays_chat) {
        static const char *const chat_members[] = {"messages", "logprobs", "top_logprobs", "tools"};
        for (size_t i = 0; i < COUNT_OF(chat_members); i++)
            foreign_edit_drop(edit, chat_members[i]);
    }
    return stays_chat ? FOREIGN_CHAT : FOREIGN_COMPLETIONS;
}

/* vLLM adds a choice's index. The same seed again would repeat the answer's first random numbers.
 */
static int64_t derive_seed(int64_t seed, uint32_t choice, uint32_t tokens)
{
    uint64_t own = (uint64_t)seed + choice;
    return (int64_t)(tokens == 0 ? own : random_at(own, tokens) >> 1);
}

const struct foreign_dialect foreign_vllm = {
    .engine = "vllm",
    .default_completion_tokens = 16,
    .seeds_responses = true,
    .names_responses = true,
    .probe = probe,
    .prepare = prepare,
    .study = study,
    .spells = spells,
    .extend = extend,
    .seed = derive_seed,
};
