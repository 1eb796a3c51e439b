#include "router/engines/extension.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "router/engines/passage.h"
#include "router/engines/repair.h"
#include "router/engines/stops.h"

#define MAX_QUESTIONS 256
/* A character has at most so many bytes, so at most so many tokens. */
#define MAX_STEP_TOKENS 4
/* A run of split characters may have no token that ends with a whole one. */
#define MAX_TEXTLESS_STEPS 64
#define MAX_DRAWS 12

enum stage {
    UNBEGUN,
    STUDYING,
    STREAMING,
    CHECKING, /* a step's text */
};

struct foreign_extension {
    struct foreign_course *course;
    struct foreign_track *track;
    struct foreign_part *part; /* the stream under way, or the last */
    enum stage stage;
    uint32_t failed_draws;
    struct foreign_seam seam;
    struct foreign_question question;
    size_t searched;              /* the bytes of the seam's ending in which no stop string ends */
    enum foreign_channel channel; /* of that ending */
    bool checks_thought;
    bool is_past_seam;
    uint32_t step_tokens;
    uint32_t textless_steps;
    /* The track before the last step. */
    struct foreign_mark mark;
    size_t held_length;
};

/* 0 for none. */
static uint32_t limit_of(const struct foreign_extension *extension)
{
    const struct foreign_answer *answer = &extension->course->answer;
    if (answer->reading.max_tokens != 0)
        return answer->reading.max_tokens;
    uint32_t limit = answer->request.max_tokens;
    if (limit == 0)
        limit = answer->request.route == FOREIGN_CHAT
                    ? answer->habits.default_chat_tokens
                    : extension->course->dialect->default_completion_tokens;
    uint32_t most = answer->habits.max_tokens;
    return most != 0 && (limit == 0 || limit > most) ? most : limit;
}

/* How many more tokens the context has room for, after the seam. */
static uint32_t room_of(const struct foreign_extension *extension)
{
    const struct foreign_seam *seam = &extension->seam;
    uint32_t context = extension->course->context_tokens;
    uint64_t used = (uint64_t)seam->choice->prompt->tokens + seam->tokens;
    return context == 0 ? UINT32_MAX : context - (uint32_t)MIN_OF(context, used);
}

/* Makes the request one for the extension's choice alone, and for at most so many more tokens. */
static void narrow_request(const struct foreign_extension *extension, uint32_t max_tokens,
                           struct foreign_edit *edit)
{
    const struct foreign_request *request = &extension->course->answer.request;
    const struct foreign_seam *seam = &extension->seam;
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
    if (request->has_seed && extension->course->dialect->seed)
        foreign_edit_set(edit, "seed", "%" PRId64,
                         extension->course->dialect->seed(
                             request->seed, index % request->choices_per_prompt, seam->tokens));
}

static void extend(struct foreign_extension *extension, enum foreign_part_kind kind,
                   uint32_t max_tokens, struct foreign_move *move)
{
    foreign_part_free(extension->part);
    *extension->part = (struct foreign_part){
        .answer = &extension->course->answer,
        .kind = kind,
        .track = extension->track,
        .earlier_tokens = extension->seam.tokens,
        .earlier_ms = extension->track->made.generation_ms,
        .prompt_tokens = extension->seam.prompt_tokens,
        .is_past_thought = extension->seam.is_past_thought,
        .ignores_text = extension->seam.splits_character,
        .begins_textless = extension->step_tokens > 1,
        .checks_thought = extension->checks_thought,
    };
    extension->stage = STREAMING;
    foreign_course_stream(extension->course, move);
    narrow_request(extension, max_tokens, &move->edit);
    if (kind == FOREIGN_STEP)
        foreign_edit_drop(&move->edit, "stop");
    /* The garbled text may hold the whole prompt, with its examples of calls. */
    if (extension->part->ignores_text) {
        foreign_edit_drop(&move->edit, "tools");
        foreign_edit_drop(&move->edit, "tool_choice");
    }
    /* A longer step must begin as the shorter did, or it could end inside another character. */
    if (kind == FOREIGN_STEP && !extension->part->ignores_text &&
        !foreign_course_is_repeatable(extension->course) &&
        (extension->course->abilities & FOREIGN_TAKES_SEED))
        foreign_edit_set(&move->edit, "seed", "%" PRId64,
                         foreign_course_seed(extension->course, extension->seam.tokens * MAX_DRAWS +
                                                                    extension->failed_draws));
    if (foreign_mark_is_start(&extension->track->choice.shown))
        return;
    enum foreign_route route = extension->course->dialect->extend(&extension->seam, &move->edit);
    extension->part->is_translated = route != extension->course->answer.request.route;
    if (!extension->part->is_translated)
        return;
    move->path = foreign_route_path(route);
    /* A chat with no limit may fill the context, but a completion with none is short. */
    if (max_tokens == 0)
        foreign_edit_set(&move->edit, "max_tokens", "%" PRIu32, room_of(extension));
}

/* Holds the text at the seam that the client has not seen, up to this offset in the ending. */
static void write_unsent(struct foreign_extension *extension, size_t end)
{
    struct foreign_seam *seam = &extension->seam;
    struct str ending = buffer_str(&seam->ending);
    foreign_write_text(&extension->course->answer, extension->track, extension->channel,
                       str_skip(str_take(ending, end), ending.length - seam->unsent));
    buffer_truncate(&seam->ending, 0);
    extension->searched = seam->unsent = 0;
}

static void finish_choice(struct foreign_extension *extension, size_t end, struct str reason,
                          struct str stop, struct buffer *out)
{
    write_unsent(extension, end);
    foreign_write_finish(&extension->course->answer, extension->track, reason, stop, out);
}

/*
 * An engine looks for stop strings only in what it generates itself. So while the text at the seam
 * could begin one, the choice goes on a token at a time, and the router looks. `reason` is why the
 * last such step has ended the choice, if it has. Returns whether there is a move.
 */
static bool cross_seam(struct foreign_extension *extension, struct str reason,
                       struct foreign_move *move, struct buffer *out)
{
    const struct foreign_request *request = &extension->course->answer.request;
    struct foreign_seam *seam = &extension->seam;
    struct str ending = buffer_str(&seam->ending);
    struct foreign_stop stop = foreign_stops_find(request->stop, ending, extension->searched);
    extension->searched = ending.length;
    if (stop.json.length > 0 && seam->tokens > request->min_tokens) {
        finish_choice(extension, request->keeps_stop ? stop.end : stop.start, STR("\"stop\""),
                      stop.json, out);
        return false;
    }
    uint32_t limit = limit_of(extension);
    uint32_t room = room_of(extension);
    if (reason.length > 0 || room == 0 || (limit != 0 && seam->tokens >= limit)) {
        finish_choice(extension, ending.length, reason.length > 0 ? reason : STR("\"length\""),
                      STR(""), out);
        return false;
    }
    uint32_t left = limit != 0 ? MIN_OF(limit - seam->tokens, room) : 0;
    /* Text that is held back, or several tokens in one event, would hide a parser's mistake. */
    bool steps_in_thought = extension->checks_thought && ending.length > 0 &&
                            (request->stop.length > 2 || seam->is_last_resort);
    bool needs_step = steps_in_thought || foreign_stops_may_follow(request->stop, ending);
    if (seam->splits_character || (needs_step && !extension->is_past_seam)) {
        extension->mark = extension->track->made;
        extension->held_length = extension->track->held.length;
        extend(extension, FOREIGN_STEP, MIN_OF(extension->step_tokens, left ? left : room), move);
    } else {
        write_unsent(extension, ending.length);
        extend(extension, FOREIGN_EXTENDED, left, move);
    }
    return true;
}

/* Whether the last step ended only because it was meant to be short. */
static bool is_cut_short(const struct foreign_extension *extension)
{
    return str_is(str_from(extension->part->finish), "\"length\"") &&
           extension->track->made.tokens != limit_of(extension);
}

static void undo_step(struct foreign_extension *extension, bool tries_longer)
{
    foreign_answer_rewind(&extension->course->answer, extension->track, extension->mark,
                          extension->held_length);
    extension->is_past_seam = !tries_longer || ++extension->step_tokens > MAX_STEP_TOKENS;
}

/* Returns why the step has ended its choice, if it has. */
static struct str keep_step(struct foreign_extension *extension)
{
    struct foreign_track *track = extension->track;
    struct foreign_seam *seam = &extension->seam;
    const struct foreign_part *part = extension->part;
    for (enum foreign_channel channel = 0; channel < FOREIGN_CHANNELS; channel++) {
        struct str text = buffer_str(&part->texts[channel]);
        if (text.length > 0 && channel != extension->channel) {
            write_unsent(extension, seam->ending.length);
            extension->channel = channel;
        }
        buffer_append(&seam->ending, text);
        seam->unsent += text.length;
    }
    seam->prompt_tokens += seam->prompt_tokens != 0 ? track->made.tokens - seam->tokens : 0;
    seam->tokens = track->made.tokens;
    extension->checks_thought = false;
    extension->step_tokens = 1;
    return is_cut_short(extension) ? STR("") : str_from(part->finish);
}

static void respell(struct foreign_choice *choice, struct foreign_seam *seam)
{
    choice->ids.count = seam->tokens;
    for (size_t i = 0; i < seam->respelled.count; i++)
        foreign_ids_add(&choice->ids, foreign_ids_at(&seam->respelled, i));
    seam->prompt_tokens += seam->prompt_tokens != 0 ? (uint32_t)seam->respelled.count : 0;
    choice->shown.tokens = seam->tokens = (uint32_t)choice->ids.count;
}

/* The dialect has said where the choice goes on. */
static void settle_seam(struct foreign_extension *extension)
{
    const struct foreign_request *request = &extension->course->answer.request;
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
        foreign_answer_rewind(&extension->course->answer, track, *shown, 0);
    }
    if (extension->textless_steps > 0 && seam->tokens < track->made.tokens)
        foreign_answer_rewind(&extension->course->answer, track, extension->mark,
                              extension->held_length);
    if (extension->textless_steps > 0 && !seam->splits_character)
        foreign_repair_token(
            &extension->course->answer, track, extension->held_length,
            str_skip(buffer_str(&seam->ending), seam->ending.length - seam->token_bytes));
    track->made.tokens = seam->tokens;
    track->made.logprobs -= MIN_OF(track->made.logprobs, dropped);
    foreign_digest_add(&track->expected[shown->channel], buffer_str(&seam->repeated));
    extension->channel = shown->channel;
    extension->searched = seam->ending.length - seam->unsent;
    extension->checks_thought = shown->channel == FOREIGN_THOUGHT &&
                                !foreign_mark_is_start(shown) && !seam->resumes_thought;
    extension->step_tokens = 1;
}

static bool ask(const struct foreign_question *question, struct foreign_move *move)
{
    move->kind = FOREIGN_QUESTION;
    move->path = question->path;
    move->body = buffer_str(&question->body);
    return true;
}

static bool study(struct foreign_extension *extension, struct foreign_move *move,
                  struct buffer *out, const char **failure)
{
    const struct foreign_dialect *dialect = extension->course->dialect;
    extension->stage = STUDYING;
    enum foreign_study finding = FOREIGN_SETTLED;
    if (dialect->study && !foreign_mark_is_start(&extension->track->choice.shown))
        finding = dialect->study(&extension->seam, &extension->question);
    if (finding == FOREIGN_SETTLED) {
        settle_seam(extension);
        return cross_seam(extension, STR(""), move, out);
    }
    if (finding == FOREIGN_ASK && extension->question.round < MAX_QUESTIONS)
        return ask(&extension->question, move);
    const char *unclear = "the router could not tell where its text ends among its tokens";
    *failure = extension->seam.obstacle ? extension->seam.obstacle : unclear;
    return false;
}

/* A parser that is stopped inside what may be a marker loses that text, or takes it for content. */
static bool check_step(struct foreign_extension *extension, struct foreign_move *move,
                       struct buffer *out)
{
    const struct foreign_course *course = extension->course;
    struct str ending = buffer_str(&extension->seam.ending);
    struct str content = buffer_str(&extension->part->texts[FOREIGN_CONTENT]);
    struct buffer text = {0};
    buffer_append(&text,
                  str_skip(ending, ending.length - MIN_OF(ending.length, FOREIGN_ANCHOR_BYTES)));
    buffer_append(&text, buffer_str(&extension->part->texts[FOREIGN_THOUGHT]));
    buffer_append(&text, content);
    extension->stage = CHECKING;
    enum foreign_study finding = course->dialect->spells(
        &extension->seam, extension->track->made.tokens, buffer_str(&text), &extension->question);
    buffer_free(&text);
    if (finding == FOREIGN_ASK)
        return ask(&extension->question, move);
    bool may_call = course->answer.request.has_tools && strpbrk(content.data, "<[") != NULL;
    if (finding == FOREIGN_SETTLED && !may_call)
        return cross_seam(extension, keep_step(extension), move, out);
    undo_step(extension, false);
    return cross_seam(extension, STR(""), move, out);
}

static bool end_step(struct foreign_extension *extension, struct foreign_move *move,
                     struct buffer *out)
{
    bool is_calling = extension->track->is_calling;
    if (is_calling || (is_cut_short(extension) && !extension->part->has_text)) {
        undo_step(extension, !is_calling);
        return cross_seam(extension, STR(""), move, out);
    }
    if (!is_cut_short(extension))
        return cross_seam(extension, keep_step(extension), move, out);
    extension->question.round = 0;
    return check_step(extension, move, out);
}

/* After a step from inside a character, only the dialect can tell the text. */
static bool end_textless_step(struct foreign_extension *extension, struct foreign_move *move,
                              struct buffer *out, const char **failure)
{
    struct foreign_seam *seam = &extension->seam;
    const struct foreign_track *track = extension->track;
    struct str reason = str_from(extension->part->finish);
    if (track->is_calling || track->choice.lacks_ids || track->made.tokens != seam->tokens + 1 ||
        ++extension->textless_steps > MAX_TEXTLESS_STEPS) {
        *failure = "the next worker did not finish the character that the loss had split";
        return false;
    }
    seam->tokens++;
    if (!str_is(reason, "\"length\""))
        return cross_seam(extension, reason, move, out);
    buffer_truncate(&seam->ending, 0);
    seam->splits_character = false;
    extension->question.round = 0;
    return study(extension, move, out, failure);
}

/* Makes it as new. Its `course`, `track`, `part` and `failed_draws` stay. */
static void reset(struct foreign_extension *extension, bool is_last_resort)
{
    *extension = (struct foreign_extension){
        .course = extension->course,
        .track = extension->track,
        .part = extension->part,
        .failed_draws = extension->failed_draws,
        .seam.request = &extension->course->answer.request,
        .seam.choice = &extension->track->choice,
        .seam.abilities = extension->course->abilities,
        .seam.is_last_resort = is_last_resort,
        .seam.tokens = extension->track->choice.shown.tokens,
    };
}

static void free_buffers(struct foreign_extension *extension)
{
    buffer_free(&extension->seam.repeated);
    foreign_ids_free(&extension->seam.respelled);
    buffer_free(&extension->seam.ending);
    buffer_free(&extension->seam.notes);
    buffer_free(&extension->question.body);
}

/*
 * A seam that has gone back needs a sample which begins with what the client has. The first such
 * draw is as valid a sample as the lost one. Returns whether to draw again.
 */
static bool discard_draw(struct foreign_extension *extension, const char *failure)
{
    if (strcmp(failure, FOREIGN_DIFFERS) != 0 || foreign_course_is_repeatable(extension->course) ||
        ++extension->failed_draws == MAX_DRAWS)
        return false;
    foreign_answer_rewind(&extension->course->answer, extension->track,
                          extension->track->choice.shown, 0);
    extension->part->misfit = NULL;
    free_buffers(extension);
    reset(extension, extension->seam.is_last_resort);
    return true;
}

bool foreign_extension_next(struct foreign_extension *extension, int status, struct str answer,
                            struct foreign_move *move, struct buffer *out, const char **failure)
{
    struct foreign_question *question = &extension->question;
    buffer_truncate(&question->body, 0);
    if (extension->stage == STREAMING) {
        *failure = foreign_part_end(extension->part, status, out);
        if (*failure && discard_draw(extension, *failure)) {
            *failure = NULL;
            return study(extension, move, out, failure);
        }
        if (*failure || extension->part->kind != FOREIGN_STEP)
            return false;
        return extension->seam.splits_character ? end_textless_step(extension, move, out, failure)
                                                : end_step(extension, move, out);
    }
    question->round += extension->stage != UNBEGUN;
    question->status = status;
    question->answer = answer;
    return extension->stage == CHECKING ? check_step(extension, move, out)
                                        : study(extension, move, out, failure);
}

struct foreign_extension *foreign_extension_create(struct foreign_course *course,
                                                   struct foreign_track *track,
                                                   struct foreign_part *part, bool is_last_resort)
{
    struct foreign_extension *extension = memory_alloc(1, sizeof(*extension));
    extension->course = course;
    extension->track = track;
    extension->part = part;
    reset(extension, is_last_resort);
    return extension;
}

void foreign_extension_destroy(struct foreign_extension *extension)
{
    if (!extension)
        return;
    free_buffers(extension);
    free(extension);
}
