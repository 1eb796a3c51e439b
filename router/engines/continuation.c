#include "router/engines/continuation.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "router/engines/extension.h"
#include "router/engines/repair.h"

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
    STREAMING, /* the whole answer */
    EXTENDING,
};

struct foreign_continuation {
    struct foreign_course course;
    char *obstacle_text;          /* the course's, if that is not a literal */
    const char *failures[NO_WAY]; /* why each way has failed, or NULL */
    enum stage stage;
    enum way way;
    struct foreign_extension *extension; /* or NULL */
};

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
    struct foreign_answer *answer = &continuation->course.answer;
    uint32_t needed =
        answer->request.route == FOREIGN_CHAT ? FOREIGN_EXTENDS_CHAT : FOREIGN_EXTENDS_COMPLETIONS;
    if (!(continuation->course.abilities & needed))
        return "this engine cannot go on from the middle of an answer";
    if (answer->request.obstacle) {
        continuation->obstacle_text = memory_format(
            "a request with \"%s\" cannot go on from its middle", answer->request.obstacle);
        return continuation->obstacle_text;
    }
    struct foreign_edit edit = {0};
    const char *obstacle = continuation->course.dialect->prepare(&answer->request, continuation->course.abilities,
                                                          &edit, &answer->reading);
    foreign_edit_free(&edit);
    return obstacle;
}

struct foreign_continuation *foreign_continuation_create(enum foreign_route route, struct str body,
                                                         const struct foreign_dialect *dialect,
                                                         uint32_t abilities, const struct foreign_habits *habits, uint64_t seed,
                                                         const char **obstacle)
{
    struct foreign_request request;
    if (!foreign_request_read(&request, route, body)) {
        *obstacle = "the router could not read its request, or it has too many choices";
        return NULL;
    }
    struct foreign_continuation *continuation = memory_alloc(1, sizeof(*continuation));
    struct foreign_answer *answer = &continuation->course.answer;
    answer->request = request;
    answer->habits = *habits;
    continuation->course.dialect = dialect;
    continuation->course.abilities = abilities;
    continuation->course.chance = seed;
    continuation->course.extension_obstacle = prepare(continuation);
    foreign_answer_open(answer);

    /* A seed slows an engine's sampler, so only a request that may have to be repeated gets one. */
    if (!foreign_course_is_repeatable(&continuation->course) && (abilities & FOREIGN_TAKES_SEED) &&
        (continuation->course.extension_obstacle || prefers_to_regenerate(answer) ||
         answer->reading.needs_seed)) {
        answer->request.seed = foreign_course_seed(&continuation->course, 0);
        answer->request.has_seed = continuation->course.has_own_seed = true;
    }
    if (foreign_course_is_repeatable(&continuation->course) || !continuation->course.extension_obstacle)
        return continuation;
    *obstacle = "it is sampled with no seed, and this engine cannot go on from its middle";
    foreign_continuation_destroy(continuation);
    return NULL;
}

static void end_extension(struct foreign_continuation *continuation)
{
    foreign_extension_destroy(continuation->extension);
    continuation->extension = NULL;
}

void foreign_continuation_destroy(struct foreign_continuation *continuation)
{
    if (!continuation)
        return;
    end_extension(continuation);
    foreign_part_free(&continuation->course.part);
    foreign_answer_close(&continuation->course.answer);
    free(continuation->obstacle_text);
    free(continuation);
}

static const char *find_extension_obstacle(const struct foreign_continuation *continuation)
{
    const struct foreign_answer *answer = &continuation->course.answer;
    if (continuation->course.extension_obstacle)
        return continuation->course.extension_obstacle;
    if (foreign_answer_is_finished(answer))
        return "its usage is not known";
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        const struct foreign_choice *choice = &answer->tracks[i].choice;
        if (foreign_mark_is_start(&choice->shown))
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
    if (continuation->course.answer.obstacle)
        return NO_WAY;
    bool can_extend = !find_extension_obstacle(continuation);
    bool can_regenerate = foreign_course_is_repeatable(&continuation->course) && !failures[REGENERATE];
    if (can_extend && !failures[EXTEND] &&
        !(can_regenerate && prefers_to_regenerate(&continuation->course.answer)))
        return EXTEND;
    if (can_regenerate)
        return REGENERATE;
    return can_extend && !failures[EXTEND_AS_LAST_RESORT] ? EXTEND_AS_LAST_RESORT : NO_WAY;
}

const char *foreign_continuation_obstacle(const struct foreign_continuation *continuation)
{
    if (choose_way(continuation) != NO_WAY)
        return NULL;
    if (continuation->course.answer.obstacle)
        return continuation->course.answer.obstacle;
    const char *obstacle = find_extension_obstacle(continuation);
    if (!obstacle)
        return continuation->failures[EXTEND_AS_LAST_RESORT];
    return continuation->failures[REGENERATE] ? continuation->failures[REGENERATE] : obstacle;
}

static void drop_unshown(struct foreign_continuation *continuation)
{
    struct foreign_answer *answer = &continuation->course.answer;
    for (uint32_t i = 0; i < answer->choice_count; i++)
        if (!answer->tracks[i].is_finished)
            foreign_answer_rewind(answer, &answer->tracks[i], answer->tracks[i].choice.shown, 0);
    end_extension(continuation);
    foreign_part_free(&continuation->course.part);
    continuation->course.part = (struct foreign_part){0};
    continuation->stage = CHOOSING;
}

void foreign_continuation_rewind(struct foreign_continuation *continuation, uint32_t context_tokens)
{
    continuation->course.context_tokens = context_tokens;
    drop_unshown(continuation);
    continuation->failures[EXTEND] = continuation->failures[EXTEND_AS_LAST_RESORT] = NULL;
}

static void fail_way(struct foreign_continuation *continuation, const char *why)
{
    continuation->failures[continuation->way] = why;
    drop_unshown(continuation);
}

bool foreign_continuation_conclude(struct foreign_continuation *continuation, struct buffer *out)
{
    struct foreign_answer *answer = &continuation->course.answer;
    return answer->is_over || (!answer->obstacle && foreign_answer_is_finished(answer) &&
                               foreign_write_end(answer, out));
}

static void regenerate(struct foreign_continuation *continuation, struct foreign_move *move)
{
    struct foreign_answer *answer = &continuation->course.answer;
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct foreign_track *track = &answer->tracks[i];
        if (track->is_finished)
            continue;
        track->made.tokens = track->made.logprobs = 0;
        memcpy(track->expected, track->made.texts, sizeof(track->expected));
    }
    continuation->stage = STREAMING;
    foreign_course_stream(&continuation->course, (struct foreign_part){.kind = FOREIGN_REGENERATED}, move);
}

/* Returns whether there is a move. */
static bool extend(struct foreign_continuation *continuation, int status, struct str answer,
                   struct foreign_move *move, struct buffer *out)
{
    const char *failure = NULL;
    if (foreign_extension_next(continuation->extension, status, answer, move, out, &failure))
        return true;
    if (failure)
        fail_way(continuation, failure);
    end_extension(continuation);
    continuation->stage = CHOOSING;
    return false;
}

void foreign_continuation_next(struct foreign_continuation *continuation, int status,
                               struct str answer, struct foreign_move *move, struct buffer *out)
{
    struct foreign_course *course = &continuation->course;
    if (continuation->stage == UNSENT) {
        continuation->stage = STREAMING;
        foreign_course_stream(course, (struct foreign_part){.kind = FOREIGN_FIRST}, move);
        return;
    }
    const char *failure =
        continuation->stage == STREAMING ? foreign_course_end_stream(course, status, out) : NULL;
    if (failure)
        fail_way(continuation, failure);
    bool has_move =
        continuation->stage == EXTENDING && extend(continuation, status, answer, move, out);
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
        continuation->stage = EXTENDING;
        continuation->extension =
            foreign_extension_create(course, continuation->way == EXTEND_AS_LAST_RESORT);
        has_move = extend(continuation, 0, STR(""), move, out);
    }
}

struct router_batch foreign_continuation_take(struct foreign_continuation *continuation,
                                              struct str bytes, struct buffer *out)
{
    return foreign_part_take(&continuation->course.part, bytes, out);
}

bool foreign_continuation_is_stream_done(const struct foreign_continuation *continuation)
{
    return continuation->course.part.is_done;
}

bool foreign_continuation_has_misfit(const struct foreign_continuation *continuation)
{
    return continuation->course.part.misfit != NULL;
}

bool foreign_continuation_is_begun(const struct foreign_continuation *continuation)
{
    return continuation->course.answer.is_begun;
}

size_t foreign_continuation_shown(const struct foreign_continuation *continuation)
{
    size_t count = 0;
    for (uint32_t i = 0; i < continuation->course.answer.choice_count; i++) {
        const struct foreign_mark *mark = &continuation->course.answer.tracks[i].choice.shown;
        size_t bytes = mark->texts[FOREIGN_THOUGHT].length + mark->texts[FOREIGN_CONTENT].length;
        count += mark->tokens > 0 ? mark->tokens : DIVIDE_UP(bytes, BYTES_PER_TOKEN);
    }
    return count;
}

bool foreign_continuation_may_go_quiet(const struct foreign_continuation *continuation)
{
    const struct foreign_answer *answer = &continuation->course.answer;
    return answer->request.hides_thoughts ||
           (answer->request.has_tools && !answer->reading.has_ids);
}

bool foreign_continuation_is_regenerating(const struct foreign_continuation *continuation)
{
    return continuation->course.part.kind == FOREIGN_REGENERATED;
}
