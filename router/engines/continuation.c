#include "router/engines/continuation.h"

#include <stdlib.h>

#include "common/base/list.h"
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

struct foreign_task {
    struct foreign_continuation *continuation;
    struct list link;
    enum way way;
    struct foreign_part part; /* the stream under way, or the last */
    /* Both are NULL if it makes the whole answer. */
    struct foreign_track *track;
    struct foreign_extension *extension;
};

struct foreign_continuation {
    struct foreign_course course;
    char *obstacle_text;          /* the course's, if that is not a literal */
    const char *failures[NO_WAY]; /* why each way has failed, or NULL */
    bool is_sent;
    struct list tasks;
    uint32_t task_count;
    uint32_t max_tasks; /* on the present worker */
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
    const char *obstacle = continuation->course.dialect->prepare(
        &answer->request, continuation->course.abilities, &edit, &answer->reading);
    foreign_edit_free(&edit);
    return obstacle;
}

struct foreign_continuation *foreign_continuation_create(enum foreign_route route, struct str body,
                                                         const struct foreign_dialect *dialect,
                                                         uint32_t abilities,
                                                         const struct foreign_habits *habits,
                                                         uint64_t seed, const char **obstacle)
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
    list_init(&continuation->tasks);
    continuation->max_tasks = FOREIGN_MAX_TASKS;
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
    if (foreign_course_is_repeatable(&continuation->course) ||
        !continuation->course.extension_obstacle)
        return continuation;
    *obstacle = "it is sampled with no seed, and this engine cannot go on from its middle";
    foreign_continuation_destroy(continuation);
    return NULL;
}

static struct foreign_task *add_task(struct foreign_continuation *continuation, enum way way)
{
    struct foreign_task *task = memory_alloc(1, sizeof(*task));
    task->continuation = continuation;
    task->way = way;
    list_append(&continuation->tasks, &task->link);
    continuation->task_count++;
    return task;
}

/* What it has made, and the client has not been given, goes with it. */
static void end_task(struct foreign_task *task)
{
    struct foreign_answer *answer = &task->continuation->course.answer;
    struct foreign_track *tracks = task->track ? task->track : answer->tracks;
    for (uint32_t i = 0; i < (task->track ? 1 : answer->choice_count); i++)
        if (!tracks[i].is_finished)
            foreign_answer_rewind(answer, &tracks[i], tracks[i].choice.shown, 0);
    foreign_extension_destroy(task->extension);
    foreign_part_free(&task->part);
    list_remove(&task->link);
    task->continuation->task_count--;
    free(task);
}

static void end_tasks(struct foreign_continuation *continuation)
{
    LIST_FOR_EACH (node, &continuation->tasks)
        end_task(CONTAINER_OF(node, struct foreign_task, link));
}

void foreign_continuation_destroy(struct foreign_continuation *continuation)
{
    if (!continuation)
        return;
    end_tasks(continuation);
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
    bool can_regenerate =
        foreign_course_is_repeatable(&continuation->course) && !failures[REGENERATE];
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

bool foreign_continuation_extends_exactly(const struct foreign_continuation *continuation)
{
    const struct foreign_answer *answer = &continuation->course.answer;
    /* An engine's sampler starts afresh, which a client that gave a seed could tell. */
    bool is_seeded = answer->request.has_seed && !continuation->course.has_own_seed;
    return choose_way(continuation) == EXTEND && answer->reading.has_ids &&
           !prefers_to_regenerate(answer) && (answer->request.is_greedy || !is_seeded);
}

void foreign_continuation_rewind(struct foreign_continuation *continuation, uint32_t context_tokens)
{
    end_tasks(continuation);
    continuation->course.context_tokens = context_tokens;
    continuation->max_tasks = FOREIGN_MAX_TASKS;
    continuation->failures[EXTEND] = continuation->failures[EXTEND_AS_LAST_RESORT] = NULL;
}

bool foreign_continuation_conclude(struct foreign_continuation *continuation, struct buffer *out)
{
    struct foreign_answer *answer = &continuation->course.answer;
    return answer->is_over || (!answer->obstacle && foreign_answer_is_finished(answer) &&
                               foreign_write_end(answer, out));
}

static struct foreign_task *stream_whole(struct foreign_continuation *continuation,
                                         enum foreign_part_kind kind, struct foreign_move *move)
{
    struct foreign_task *task = add_task(continuation, kind == FOREIGN_FIRST ? EXTEND : REGENERATE);
    task->part = (struct foreign_part){.answer = &continuation->course.answer, .kind = kind};
    foreign_course_stream(&continuation->course, move);
    return task;
}

static struct foreign_task *regenerate(struct foreign_continuation *continuation,
                                       struct foreign_move *move)
{
    struct foreign_answer *answer = &continuation->course.answer;
    end_tasks(continuation);
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct foreign_track *track = &answer->tracks[i];
        if (track->is_finished)
            continue;
        track->made.tokens = track->made.logprobs = 0;
        memcpy(track->expected, track->made.texts, sizeof(track->expected));
    }
    return stream_whole(continuation, FOREIGN_REGENERATED, move);
}

/* Returns NULL if the task has ended with no move. */
static struct foreign_task *extend(struct foreign_continuation *continuation, enum way way,
                                   struct foreign_track *track, struct foreign_move *move,
                                   struct buffer *out)
{
    struct foreign_task *task = add_task(continuation, way);
    task->track = track;
    task->extension = foreign_extension_create(&continuation->course, track, &task->part,
                                               way == EXTEND_AS_LAST_RESORT);
    return foreign_task_next(task, 0, STR(""), move, out) ? task : NULL;
}

/* The first that is unfinished and has no task; or NULL. */
static struct foreign_track *find_waiting_track(struct foreign_continuation *continuation)
{
    struct foreign_answer *answer = &continuation->course.answer;
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        bool waits = !answer->tracks[i].is_finished;
        LIST_FOR_EACH (node, &continuation->tasks) {
            const struct foreign_task *task = CONTAINER_OF(node, struct foreign_task, link);
            waits &= task->track && task->track != &answer->tracks[i];
        }
        if (waits)
            return &answer->tracks[i];
    }
    return NULL;
}

/* Whether a choice that is to go on in this way must wait for the tasks that are under way. */
static bool must_wait(const struct foreign_continuation *continuation, enum way way)
{
    /* An extended sample need not be the one that its seed gives, so it has to finish first. */
    if (way == REGENERATE)
        return !continuation->course.answer.request.is_greedy;
    /* The obstacle may be in a choice that is about to finish. */
    if (way == NO_WAY)
        return !continuation->failures[EXTEND_AS_LAST_RESORT];
    return continuation->task_count >= continuation->max_tasks;
}

struct foreign_task *foreign_continuation_start_task(struct foreign_continuation *continuation,
                                                     struct foreign_move *move, struct buffer *out)
{
    if (!continuation->is_sent) {
        continuation->is_sent = true;
        return stream_whole(continuation, FOREIGN_FIRST, move);
    }
    struct foreign_task *task = NULL;
    /* Each turn finishes a choice or uses up a way. */
    while (!task) {
        bool is_busy = continuation->task_count > 0;
        if (!is_busy && foreign_continuation_conclude(continuation, out)) {
            move->kind = FOREIGN_OVER;
            return NULL;
        }
        struct foreign_track *track = find_waiting_track(continuation);
        enum way way = choose_way(continuation);
        if (is_busy && (!track || must_wait(continuation, way))) {
            move->kind = FOREIGN_WAIT;
            return NULL;
        }
        if (way == NO_WAY) {
            move->kind = FOREIGN_IMPOSSIBLE;
            return NULL;
        }
        task = way == REGENERATE ? regenerate(continuation, move)
                                 : extend(continuation, way, track, move, out);
    }
    return task;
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

bool foreign_task_next(struct foreign_task *task, int status, struct str answer,
                       struct foreign_move *move, struct buffer *out)
{
    struct foreign_continuation *continuation = task->continuation;
    const char *failure = NULL;
    if (!task->extension)
        failure = foreign_part_end(&task->part, status, out);
    else if (foreign_extension_next(task->extension, status, answer, move, out, &failure))
        return true;
    if (failure)
        continuation->failures[task->way] = failure;
    end_task(task);
    /* An obstacle to going on does not matter to an answer whose last stream has ended well. */
    struct foreign_answer *whole = &continuation->course.answer;
    if (!failure && continuation->task_count == 0 && !whole->is_over &&
        foreign_answer_is_finished(whole))
        foreign_write_end(whole, out);
    return false;
}

bool foreign_task_postpone(struct foreign_task *task)
{
    struct foreign_continuation *continuation = task->continuation;
    if (continuation->task_count == 1)
        return false;
    end_task(task);
    continuation->max_tasks = continuation->task_count;
    return true;
}

struct router_batch foreign_task_take(struct foreign_task *task, struct str bytes,
                                      struct buffer *out)
{
    return foreign_part_take(&task->part, bytes, out);
}

bool foreign_task_is_stream_done(const struct foreign_task *task)
{
    return task->part.is_done;
}

bool foreign_task_has_misfit(const struct foreign_task *task)
{
    return task->part.misfit != NULL;
}

bool foreign_task_is_regenerating(const struct foreign_task *task)
{
    return task->way == REGENERATE;
}
