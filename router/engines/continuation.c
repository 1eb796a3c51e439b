#include "router/engines/continuation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "router/engines/part.h"
#include "router/engines/repair.h"
#include "router/engines/stops.h"

#define MAX_QUESTIONS 256
/* A character has at most so many bytes, so at most so many tokens. */
#define MAX_STEP_TOKENS 4
#define BYTES_PER_TOKEN 4

/* In the order of preference, for most requests. */
enum way {
    EXTEND,
    REGENERATE,
    EXTEND_AS_LAST_RESORT,
    NO_WAY,
};

enum stage {
    UNSENT,
    CHOOSING,
    STUDYING,
    STREAMING,
};

struct foreign_continuation {
    struct foreign_answer answer;
    const struct foreign_dialect *dialect;
    uint32_t abilities;
    uint64_t chance;                /* random bits */
    const char *extension_obstacle; /* for the whole request; or NULL */
    char *obstacle_text;            /* if that is not a literal */
    bool has_own_seed;              /* the router's, in `answer.request.seed` */
    const char *failures[NO_WAY];   /* why each way has failed, or NULL */

    uint32_t context_tokens;
    enum stage stage;
    enum way way;
    struct foreign_part part;
    struct foreign_extension *extension; /* or NULL */
};

/* The work on one choice. */
struct foreign_extension {
    struct foreign_track *track;
    struct foreign_seam seam;
    struct foreign_question question;
    size_t searched;              /* the bytes of the seam's ending in which no stop string ends */
    enum foreign_channel channel; /* of that ending */
    bool checks_thought;
    bool is_past_seam;
    uint32_t step_tokens;
    /* The track before the last step. */
    struct foreign_mark mark;
    size_t held_length;
};

/* One that every engine takes, even with a choice's index added. */
static int64_t small_seed(uint64_t bits)
{
    return (int64_t)(bits >> 34);
}

static bool is_repeatable(const struct foreign_continuation *continuation)
{
    const struct foreign_request *request = &continuation->answer.request;
    return request->is_greedy || request->has_seed;
}

/* Extending would reset the penalties; or would leave a sample that a schema must later repeat. */
static bool prefers_to_regenerate(const struct foreign_answer *answer)
{
    const struct foreign_request *request = &answer->request;
    return answer->reading.resets_penalty ||
           (request->counts_output && !answer->reading.resumes_penalties) ||
           (request->has_schema && !answer->reading.resumes_grammar && !request->is_greedy);
}

static const char *prepare(struct foreign_continuation *continuation)
{
    struct foreign_answer *answer = &continuation->answer;
    uint32_t needed =
        answer->request.route == FOREIGN_CHAT ? FOREIGN_EXTENDS_CHAT : FOREIGN_EXTENDS_COMPLETIONS;
    if (!(continuation->abilities & needed))
        return "this engine cannot go on from the middle of an answer";
    if (answer->request.obstacle) {
        continuation->obstacle_text = memory_format(
            "a request with \"%s\" cannot go on from its middle", answer->request.obstacle);
        return continuation->obstacle_text;
    }
    struct foreign_edit edit = {0};
    const char *obstacle = continuation->dialect->prepare(&answer->request, continuation->abilities,
                                                          &edit, &answer->reading);
    foreign_edit_free(&edit);
    return obstacle;
}

struct foreign_continuation *foreign_continuation_create(enum foreign_route route, struct str body,
                                                         const struct foreign_dialect *dialect,
                                                         uint32_t abilities, uint64_t seed,
                                                         const char **obstacle)
{
    struct foreign_request request;
    if (!foreign_request_read(&request, route, body)) {
        *obstacle = "the router could not read its request, or it has too many choices";
        return NULL;
    }
    struct foreign_continuation *continuation = memory_alloc(1, sizeof(*continuation));
    struct foreign_answer *answer = &continuation->answer;
    answer->request = request;
    continuation->dialect = dialect;
    continuation->abilities = abilities;
    continuation->chance = seed;
    continuation->extension_obstacle = prepare(continuation);
    foreign_answer_open(answer);

    /* A seed slows an engine's sampler, so only a request that may have to be repeated gets one. */
    if (!is_repeatable(continuation) && (abilities & FOREIGN_TAKES_SEED) &&
        (continuation->extension_obstacle || prefers_to_regenerate(answer) ||
         answer->reading.needs_seed)) {
        answer->request.seed = small_seed(seed);
        answer->request.has_seed = continuation->has_own_seed = true;
    }
    if (is_repeatable(continuation) || !continuation->extension_obstacle)
        return continuation;
    *obstacle = "it is sampled with no seed, and this engine cannot go on from its middle";
    foreign_continuation_destroy(continuation);
    return NULL;
}

static void end_extension(struct foreign_continuation *continuation)
{
    struct foreign_extension *extension = continuation->extension;
    if (!extension)
        return;
    buffer_free(&extension->seam.repeated);
    foreign_ids_free(&extension->seam.respelled);
    buffer_free(&extension->seam.ending);
    buffer_free(&extension->seam.notes);
    buffer_free(&extension->question.body);
    free(extension);
    continuation->extension = NULL;
}

void foreign_continuation_destroy(struct foreign_continuation *continuation)
{
    if (!continuation)
        return;
    end_extension(continuation);
    foreign_part_free(&continuation->part);
    foreign_answer_close(&continuation->answer);
    free(continuation->obstacle_text);
    free(continuation);
}

static bool is_untouched(const struct foreign_mark *mark)
{
    return mark->texts[FOREIGN_THOUGHT].length + mark->texts[FOREIGN_CONTENT].length == 0;
}

static const char *find_extension_obstacle(const struct foreign_continuation *continuation)
{
    const struct foreign_answer *answer = &continuation->answer;
    if (continuation->extension_obstacle)
        return continuation->extension_obstacle;
    if (foreign_answer_is_finished(answer))
        return "its usage is not known";
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        const struct foreign_choice *choice = &answer->tracks[i].choice;
        if (is_untouched(&choice->shown))
            continue;
        if (answer->reading.has_ids && (choice->lacks_ids || choice->prompt->ids.count == 0))
            return "the engine did not give the ids of all its tokens";
        if (answer->request.has_schema && !answer->reading.resumes_grammar &&
            !answer->tracks[i].is_finished && choice->shown.texts[FOREIGN_CONTENT].length > 0)
            return "the engine would start the schema or grammar afresh";
    }
    return NULL;
}

static enum way choose_way(const struct foreign_continuation *continuation)
{
    const char *const *failures = continuation->failures;
    if (continuation->answer.obstacle)
        return NO_WAY;
    bool can_extend = !find_extension_obstacle(continuation);
    bool can_regenerate = is_repeatable(continuation) && !failures[REGENERATE];
    if (can_extend && !failures[EXTEND] &&
        !(can_regenerate && prefers_to_regenerate(&continuation->answer)))
        return EXTEND;
    if (can_regenerate)
        return REGENERATE;
    return can_extend && !failures[EXTEND_AS_LAST_RESORT] ? EXTEND_AS_LAST_RESORT : NO_WAY;
}

const char *foreign_continuation_obstacle(const struct foreign_continuation *continuation)
{
    if (choose_way(continuation) != NO_WAY)
        return NULL;
    if (continuation->answer.obstacle)
        return continuation->answer.obstacle;
    const char *obstacle = find_extension_obstacle(continuation);
    if (!obstacle)
        return continuation->failures[EXTEND_AS_LAST_RESORT];
    return continuation->failures[REGENERATE] ? continuation->failures[REGENERATE] : obstacle;
}

static void drop_unshown(struct foreign_continuation *continuation)
{
    struct foreign_answer *answer = &continuation->answer;
    for (uint32_t i = 0; i < answer->choice_count; i++)
        if (!answer->tracks[i].is_finished)
            foreign_answer_rewind(answer, &answer->tracks[i], answer->tracks[i].choice.shown, 0);
    end_extension(continuation);
    foreign_part_free(&continuation->part);
    continuation->part = (struct foreign_part){0};
    continuation->stage = CHOOSING;
}

void foreign_continuation_rewind(struct foreign_continuation *continuation, uint32_t context_tokens)
{
    continuation->context_tokens = context_tokens;
    drop_unshown(continuation);
    continuation->failures[EXTEND] = continuation->failures[EXTEND_AS_LAST_RESORT] = NULL;
}

static void fail_way(struct foreign_continuation *continuation, const char *why)
{
    continuation->failures[continuation->way] = why;
    drop_unshown(continuation);
}

/* 0 for none. */
static uint32_t limit_of(const struct foreign_continuation *continuation)
{
    const struct foreign_request *request = &continuation->answer.request;
    if (continuation->answer.reading.max_tokens != 0)
        return continuation->answer.reading.max_tokens;
    bool has_default = request->max_tokens == 0 && request->route == FOREIGN_COMPLETIONS;
    return has_default ? continuation->dialect->default_completion_tokens : request->max_tokens;
}

/* How many more tokens the context has room for, after the seam. */
static uint32_t room_of(const struct foreign_continuation *continuation)
{
    const struct foreign_seam *seam = &continuation->extension->seam;
    uint32_t context = continuation->context_tokens;
    uint64_t used = (uint64_t)seam->choice->prompt->tokens + seam->tokens;
    return context == 0 ? UINT32_MAX : context - (uint32_t)MIN_OF(context, used);
}

bool foreign_continuation_conclude(struct foreign_continuation *continuation, struct buffer *out)
{
    struct foreign_answer *answer = &continuation->answer;
    return answer->is_over || (!answer->obstacle && foreign_answer_is_finished(answer) &&
                               foreign_write_end(answer, out));
}

/* Adds what every request for this answer has, and gets ready for its events. */
static void begin_stream(struct foreign_continuation *continuation, struct foreign_part part,
                         struct foreign_move *move)
{
    struct foreign_answer *answer = &continuation->answer;
    struct foreign_reading reading = {0};
    if (!continuation->extension_obstacle)
        continuation->dialect->prepare(&answer->request, continuation->abilities, &move->edit,
                                       &reading);
    if (continuation->has_own_seed)
        foreign_edit_set(&move->edit, "seed", "%" PRId64, answer->request.seed);
    foreign_part_free(&continuation->part);
    continuation->part = part;
    continuation->part.answer = answer;
    continuation->stage = STREAMING;
    move->kind = FOREIGN_STREAM;
}

static void regenerate(struct foreign_continuation *continuation, struct foreign_move *move)
{
    struct foreign_answer *answer = &continuation->answer;
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct foreign_track *track = &answer->tracks[i];
        if (track->is_finished)
            continue;
        track->made.tokens = track->made.logprobs = 0;
        memcpy(track->expected, track->made.texts, sizeof(track->expected));
    }
    begin_stream(continuation, (struct foreign_part){.kind = FOREIGN_REGENERATED}, move);
}

/* Makes the request one for the extension's choice alone, and for at most so many more tokens. */
static void narrow_request(const struct foreign_continuation *continuation, uint32_t max_tokens,
                           struct foreign_edit *edit)
{
    const struct foreign_request *request = &continuation->answer.request;
    const struct foreign_seam *seam = &continuation->extension->seam;
    uint32_t index = seam->choice->index;
    if (request->choices_per_prompt > 1)
        foreign_edit_set(edit, "n", "1");
    if (request->prompt_count > 1)
        buffer_append(foreign_edit_value(edit, "prompt"),
                      foreign_request_prompt(request, index / request->choices_per_prompt));
    if (max_tokens != 0) {
        foreign_edit_set(edit, "max_tokens", "%" PRIu32, max_tokens);
        foreign_edit_drop(edit, "max_completion_tokens");
    }
    if (request->min_tokens > 0) {
        uint32_t least = request->min_tokens - MIN_OF(request->min_tokens, seam->tokens);
        foreign_edit_set(edit, "min_tokens", "%" PRIu32,
                         max_tokens != 0 ? MIN_OF(least, max_tokens) : least);
    }
    if (request->has_seed && continuation->dialect->seed)
        foreign_edit_set(edit, "seed", "%" PRId64,
                         continuation->dialect->seed(
                             request->seed, index % request->choices_per_prompt, seam->tokens));
}

static void extend(struct foreign_continuation *continuation, enum foreign_part_kind kind,
                   uint32_t max_tokens, struct foreign_move *move)
{
    struct foreign_extension *extension = continuation->extension;
    const struct foreign_mark *made = &extension->track->made;
    struct foreign_part part = {
        .kind = kind,
        .track = extension->track,
        .earlier_tokens = extension->seam.tokens,
        .earlier_ms = extension->track->made.generation_ms,
        .prompt_tokens = extension->seam.prompt_tokens,
        .is_past_thought =
            made->texts[FOREIGN_CONTENT].length > 0 &&
            made->thought_tokens<made->tokens, .begins_textless = extension->step_tokens> 1,
        .checks_thought = extension->checks_thought,
    };
    begin_stream(continuation, part, move);
    narrow_request(continuation, max_tokens, &move->edit);
    if (kind == FOREIGN_STEP)
        foreign_edit_drop(&move->edit, "stop");
    /* A longer step must begin as the shorter did, or it could end inside another character. */
    if (kind == FOREIGN_STEP && !is_repeatable(continuation) &&
        (continuation->abilities & FOREIGN_TAKES_SEED))
        foreign_edit_set(&move->edit, "seed", "%" PRId64,
                         small_seed(random_at(continuation->chance, extension->seam.tokens)));
    if (is_untouched(&extension->track->choice.shown))
        return;
    enum foreign_route route = continuation->dialect->extend(&extension->seam, &move->edit);
    continuation->part.is_translated = route != continuation->answer.request.route;
    if (!continuation->part.is_translated)
        return;
    move->path = foreign_route_path(route);
    /* A chat with no limit may fill the context, but a completion with none is short. */
    if (max_tokens == 0)
        foreign_edit_set(&move->edit, "max_tokens", "%" PRIu32, room_of(continuation));
}

/* Holds the text at the seam that the client has not seen, up to this offset in the ending. */
static void write_unsent(struct foreign_continuation *continuation, size_t end)
{
    struct foreign_extension *extension = continuation->extension;
    struct foreign_seam *seam = &extension->seam;
    struct str ending = buffer_str(&seam->ending);
    foreign_write_text(&continuation->answer, extension->track, extension->channel,
                       str_skip(str_take(ending, end), ending.length - seam->unsent));
    buffer_truncate(&seam->ending, 0);
    extension->searched = seam->unsent = 0;
}

static void finish_choice(struct foreign_continuation *continuation, size_t end, struct str reason,
                          struct str stop, struct buffer *out)
{
    write_unsent(continuation, end);
    foreign_write_finish(&continuation->answer, continuation->extension->track, reason, stop, out);
    end_extension(continuation);
    continuation->stage = CHOOSING;
}

/*
 * An engine looks for stop strings only in what it generates itself. So while the text at the seam
 * could begin one, the choice goes on a token at a time, and the router looks. `reason` is why the
 * last such step has ended the choice, if it has. Returns whether there is a move.
 */
static bool cross_seam(struct foreign_continuation *continuation, struct str reason,
                       struct foreign_move *move, struct buffer *out)
{
    const struct foreign_request *request = &continuation->answer.request;
    struct foreign_extension *extension = continuation->extension;
    struct foreign_seam *seam = &extension->seam;
    struct str ending = buffer_str(&seam->ending);
    struct foreign_stop stop = foreign_stops_find(request->stop, ending, extension->searched);
    extension->searched = ending.length;
    if (stop.json.length > 0 && seam->tokens > request->min_tokens) {
        finish_choice(continuation, request->keeps_stop ? stop.end : stop.start, STR("\"stop\""),
                      stop.json, out);
        return false;
    }
    uint32_t limit = limit_of(continuation);
    uint32_t room = room_of(continuation);
    if (reason.length > 0 || room == 0 || (limit != 0 && seam->tokens >= limit)) {
        finish_choice(continuation, ending.length, reason.length > 0 ? reason : STR("\"length\""),
                      STR(""), out);
        return false;
    }
    uint32_t left = limit != 0 ? MIN_OF(limit - seam->tokens, room) : 0;
    /* Text that is held back, or several tokens in one event, would hide a parser's mistake. */
    bool steps_in_thought = extension->checks_thought && ending.length > 0 &&
                            (request->stop.length > 2 || seam->is_last_resort);
    bool needs_step = steps_in_thought || foreign_stops_may_follow(request->stop, ending);
    if (needs_step && !extension->is_past_seam) {
        extension->mark = extension->track->made;
        extension->held_length = extension->track->held.length;
        extend(continuation, FOREIGN_STEP, MIN_OF(extension->step_tokens, left ? left : room),
               move);
    } else {
        write_unsent(continuation, ending.length);
        extend(continuation, FOREIGN_EXTENDED, left, move);
    }
    return true;
}

/* Returns why the step has ended its choice, if it has. */
static struct str take_step(struct foreign_continuation *continuation)
{
    struct foreign_extension *extension = continuation->extension;
    struct foreign_track *track = extension->track;
    struct foreign_seam *seam = &extension->seam;
    const struct foreign_part *part = &continuation->part;
    struct str content = buffer_str(&part->texts[FOREIGN_CONTENT]);
    bool is_cut_short = str_is(str_from(part->finish), "\"length\"") &&
                        track->made.tokens != limit_of(continuation);
    /* A parser gives up on a marker that is cut short, and takes it for text. */
    bool may_call = track->is_calling || (seam->request->has_tools && is_cut_short &&
                                          strpbrk(content.data, "<[") != NULL);
    if (may_call || (is_cut_short && !part->has_text)) {
        foreign_answer_rewind(&continuation->answer, track, extension->mark,
                              extension->held_length);
        extension->is_past_seam = may_call || ++extension->step_tokens > MAX_STEP_TOKENS;
        return STR("");
    }
    for (enum foreign_channel channel = 0; channel < FOREIGN_CHANNELS; channel++) {
        struct str text = buffer_str(&part->texts[channel]);
        if (text.length > 0 && channel != extension->channel) {
            write_unsent(continuation, seam->ending.length);
            extension->channel = channel;
        }
        buffer_append(&seam->ending, text);
        seam->unsent += text.length;
    }
    seam->prompt_tokens += seam->prompt_tokens != 0 ? track->made.tokens - seam->tokens : 0;
    seam->tokens = track->made.tokens;
    extension->checks_thought = false;
    extension->step_tokens = 1;
    return is_cut_short ? STR("") : str_from(part->finish);
}

static void respell(struct foreign_choice *choice, struct foreign_seam *seam)
{
    choice->ids.count = seam->tokens;
    for (size_t i = 0; i < seam->respelled.count; i++)
        foreign_ids_add(&choice->ids, seam->respelled.data[i]);
    seam->prompt_tokens += seam->prompt_tokens != 0 ? (uint32_t)seam->respelled.count : 0;
    choice->shown.tokens = seam->tokens = (uint32_t)choice->ids.count;
}

/* The dialect has said where the choice goes on. */
static void settle_seam(struct foreign_continuation *continuation)
{
    const struct foreign_request *request = &continuation->answer.request;
    struct foreign_extension *extension = continuation->extension;
    const struct foreign_seam *seam = &extension->seam;
    struct foreign_track *track = extension->track;
    struct foreign_mark *shown = &track->choice.shown;
    if (seam->respelled.count > 0)
        respell(&track->choice, &extension->seam);
    uint32_t dropped = shown->tokens - MIN_OF(shown->tokens, seam->tokens);
    /* Tokens of which the client knows nothing may come out differently. */
    if (dropped > 0 && seam->repeated.length == 0 && !request->wants_ids && shown->logprobs == 0) {
        shown->tokens = seam->tokens;
        shown->knows_unsent = true;
        shown->unsent = (uint32_t)seam->unsent;
        foreign_answer_rewind(&continuation->answer, track, *shown, 0);
    }
    track->made.tokens = seam->tokens;
    track->made.logprobs -= MIN_OF(track->made.logprobs, dropped);
    foreign_digest_add(&track->expected[shown->channel], buffer_str(&seam->repeated));
    extension->channel = shown->channel;
    extension->searched = seam->ending.length - seam->unsent;
    extension->checks_thought =
        shown->channel == FOREIGN_THOUGHT && !is_untouched(shown) && !seam->resumes_thought;
    extension->step_tokens = 1;
}

/* Returns whether there is a move. */
static bool study(struct foreign_continuation *continuation, struct foreign_move *move,
                  struct buffer *out)
{
    struct foreign_extension *extension = continuation->extension;
    struct foreign_question *question = &extension->question;
    buffer_truncate(&question->body, 0);
    enum foreign_study finding = FOREIGN_SETTLED;
    if (continuation->dialect->study && !is_untouched(&extension->track->choice.shown))
        finding = continuation->dialect->study(&extension->seam, question);
    if (finding == FOREIGN_SETTLED) {
        settle_seam(continuation);
        return cross_seam(continuation, STR(""), move, out);
    }
    if (finding == FOREIGN_UNCLEAR || question->round >= MAX_QUESTIONS) {
        const char *unclear = "the router could not tell where its text ends among its tokens";
        fail_way(continuation, extension->seam.obstacle ? extension->seam.obstacle : unclear);
        return false;
    }
    move->kind = FOREIGN_QUESTION;
    move->path = question->path;
    move->body = buffer_str(&question->body);
    return true;
}

static void begin_extension(struct foreign_continuation *continuation)
{
    struct foreign_track *track = continuation->answer.tracks;
    while (track->is_finished)
        track++;
    continuation->extension = memory_alloc(1, sizeof(*continuation->extension));
    continuation->extension->track = track;
    continuation->extension->seam = (struct foreign_seam){
        .request = &continuation->answer.request,
        .choice = &track->choice,
        .abilities = continuation->abilities,
        .is_last_resort = continuation->way == EXTEND_AS_LAST_RESORT,
        .tokens = track->choice.shown.tokens,
    };
    continuation->stage = STUDYING;
}

/* Returns whether there is a move. */
static bool end_stream(struct foreign_continuation *continuation, int status,
                       struct foreign_move *move, struct buffer *out)
{
    struct foreign_part *part = &continuation->part;
    if (status == 200 && !part->is_done && !part->misfit)
        foreign_part_end(part, out);
    if (status != 200 || part->misfit) {
        fail_way(continuation,
                 part->misfit ? part->misfit : "the next worker refused the request to go on");
        return false;
    }
    if (part->kind == FOREIGN_STEP)
        return cross_seam(continuation, take_step(continuation), move, out);
    end_extension(continuation);
    continuation->stage = CHOOSING;
    return false;
}

void foreign_continuation_next(struct foreign_continuation *continuation, int status,
                               struct str answer, struct foreign_move *move, struct buffer *out)
{
    if (continuation->stage == UNSENT) {
        begin_stream(continuation, (struct foreign_part){.kind = FOREIGN_FIRST}, move);
        return;
    }
    if (continuation->stage == STUDYING) {
        struct foreign_question *question = &continuation->extension->question;
        question->round++;
        question->status = status;
        question->answer = answer;
    }
    bool has_move = continuation->stage == STUDYING    ? study(continuation, move, out)
                    : continuation->stage == STREAMING ? end_stream(continuation, status, move, out)
                                                       : false;
    /* Each turn finishes a choice or uses up a way. */
    while (!has_move) {
        if (foreign_continuation_conclude(continuation, out)) {
            move->kind = FOREIGN_OVER;
            return;
        }
        continuation->way = choose_way(continuation);
        if (continuation->way == NO_WAY) {
            move->kind = FOREIGN_IMPOSSIBLE;
            return;
        }
        if (continuation->way == REGENERATE) {
            regenerate(continuation, move);
            return;
        }
        begin_extension(continuation);
        has_move = study(continuation, move, out);
    }
}

struct router_batch foreign_continuation_take(struct foreign_continuation *continuation,
                                              struct str bytes, struct buffer *out)
{
    return foreign_part_take(&continuation->part, bytes, out);
}

bool foreign_continuation_is_stream_done(const struct foreign_continuation *continuation)
{
    return continuation->stage == STREAMING && continuation->part.is_done;
}

bool foreign_continuation_has_misfit(const struct foreign_continuation *continuation)
{
    return continuation->part.misfit != NULL;
}

bool foreign_continuation_is_begun(const struct foreign_continuation *continuation)
{
    return continuation->answer.is_begun;
}

size_t foreign_continuation_shown(const struct foreign_continuation *continuation)
{
    size_t count = 0;
    for (uint32_t i = 0; i < continuation->answer.choice_count; i++) {
        const struct foreign_mark *mark = &continuation->answer.tracks[i].choice.shown;
        size_t bytes = mark->texts[FOREIGN_THOUGHT].length + mark->texts[FOREIGN_CONTENT].length;
        count += mark->tokens > 0 ? mark->tokens : DIVIDE_UP(bytes, BYTES_PER_TOKEN);
    }
    return count;
}

bool foreign_continuation_may_go_quiet(const struct foreign_continuation *continuation)
{
    const struct foreign_answer *answer = &continuation->answer;
    return answer->request.hides_thoughts ||
           (answer->request.has_tools && !answer->reading.has_ids);
}

bool foreign_continuation_is_regenerating(const struct foreign_continuation *continuation)
{
    return continuation->stage == STREAMING && continuation->part.kind == FOREIGN_REGENERATED;
}
