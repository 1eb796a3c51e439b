/* What becomes of each request. clients.c checks that its tokens come once each, and in order. */
#include "common/base/log.h"
#include "world.h"

/* Without progress, while a sound worker has room. */
#define STARVATION_MS 30000
#define MAX_MOVES 6
/* One that makes it a suspect, and two alone. */
#define LEAST_FAILURES 3

static void judge_wait(const struct request *request, const char *what)
{
    int64_t spare_ms = world.spare_ms - request->spare_ms;
    if (request->poison == INNOCENT && spare_ms > STARVATION_MS)
        judge_fail(
            "request %u %s, though a sound worker had room for %.1f s; it was in %u failures",
            request->number, what, (double)spare_ms / 1000, request->suspected_count);
}

void judge_progress(struct request *request)
{
    judge_wait(request, "has starved");
    request->spare_ms = world.spare_ms;
}

void judge_attempt(struct request *request, struct worker *worker,
                   const struct wire_envelope *envelope)
{
    if (envelope->suspicion != SUSPICION_NONE)
        log_info("request %u goes to worker %u, with suspicion %d", request->number, worker->number,
                 envelope->suspicion);
    bool is_move = world.now_ms - request->moved_ms <= LATENCY_MS;
    /* Its load grows only after this, so no moment without a queue is missed. */
    if (count_sequences(worker) <= BATCH_SEQUENCES)
        worker->dossier.had_room_ms = world.now_ms;
    for (size_t i = 0; i < envelope->token_count; i++)
        if (envelope->tokens[i].id != (int32_t)i)
            judge_fail("request %u resumes from tokens that it never made", request->number);
    if (request->is_tainted && !request->is_streamed && envelope->token_count > 0)
        judge_fail("request %u keeps the unseen tokens of a wrong worker", request->number);
    if (is_move && request->has_left_slow && worker->dossier.named_slow_ms > NEWS_MS &&
        world.sound_ms > NEWS_MS)
        judge_fail("request %u has left one slow worker for another", request->number);
    if (is_move && world.now_ms - worker->dossier.had_room_ms > NEWS_MS)
        judge_fail("request %u has moved to a worker with a long queue", request->number);
    request->is_tainted = false;
    if (envelope->token_count > 0)
        world_note(EVENT_RESUME);
    if (envelope->suspicion >= SUSPICION_ISOLATED && request->poison == INNOCENT)
        world_note(EVENT_INNOCENT_ISOLATED);
}

void judge_move(struct job *job)
{
    struct request *request = job->request;
    request->moved_ms = world.now_ms;
    request->has_left_slow = job->made_here > 0;
    if (++request->move_count > MAX_MOVES)
        judge_fail("request %u has moved %u times", request->number, request->move_count);
}

void judge_testimony(const struct job *job, const struct verdict *verdict, uint8_t flags)
{
    if (flags != 0)
        log_info("request %u is handed back with the flags %#x", job->request->number, flags);
    job->request->suspected_count += (flags & WIRE_SUSPECT) != 0;
    /* The control of a suspect comes before any step of its own. */
    if (job->is_running || verdict->is_from_outside)
        return;
    if (job->last_step == job->worker->engine.step && verdict->reason == VERDICT_RANK_DIED)
        world_note(EVENT_CONTROL_CRASH);
    if (flags & WIRE_FAILED_ALONE)
        judge_fail("request %u is blamed for a failure in its control", job->request->number);
}

/* The figures of docs/blame.md. The other failures that call for more may be another poison's. */
static uint32_t most_failures(const struct request *request)
{
    if (world.scenario.fault_kinds != 0 || world.poison_count > 1 ||
        request->poison_at >= ON_RECEIPT)
        return 4 + 32;
    return request->poison == POISON_KILLS ? 6 : 3;
}

static bool has_code(struct str error, const char *code)
{
    return str_find(error, str_from(code)) != STR_NOT_FOUND;
}

void judge_end(struct request *request, int status, struct str error)
{
    bool is_called_poison = has_code(error, "poison_request");
    bool is_timed_out = has_code(error, "workers_full") || has_code(error, "no_worker");
    if (status != 200)
        log_info("request %u ends: %.*s", request->number, STR_ARG(error));
    if (request->failure_count > most_failures(request))
        judge_fail("request %u has made ranks fail %u times", request->number,
                   request->failure_count);
    if (status == 200 && request->poison == INNOCENT) {
        world_note(EVENT_ANSWER);
    } else if (is_called_poison && request->poison != INNOCENT) {
        /* Other failures can make it a suspect, and so stand in for its first. */
        if (request->failure_count < LEAST_FAILURES && world.scenario.fault_kinds == 0 &&
            world.poison_count == 1)
            judge_fail("request %u is called poison with no control", request->number);
        world_note(EVENT_CRASHING_POISON + (request->poison - POISON_CRASHES));
    } else if (!is_timed_out || world.now_ms - request->sent_ms < QUEUE_TIMEOUT_MS) {
        judge_fail("request %u is wrongly ended: %.*s", request->number, STR_ARG(error));
    } else {
        world_note(EVENT_REFUSAL);
        judge_wait(request, "is refused");
    }
}
