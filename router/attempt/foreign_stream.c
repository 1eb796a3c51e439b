#include "router/attempt/foreign_stream.h"

#include "common/base/random.h"

void foreign_stream_close(struct foreign_stream *stream)
{
    foreign_continuation_destroy(stream->continuation);
    foreign_replay_destroy(stream->replay);
    buffer_free(&stream->out);
    *stream = (struct foreign_stream){0};
}

void foreign_stream_give_up(struct foreign_stream *stream, const char *obstacle)
{
    foreign_stream_close(stream);
    stream->obstacle = obstacle;
}

static const char *find_obstacle(const struct router_attempt *attempt, uint64_t fingerprint)
{
    if (!attempt->thread->shared->tuning.continue_streams)
        return "the router runs with --no-continue-streams";
    return fingerprint == 0 ? "its worker had not yet answered the router's probe" : NULL;
}

void foreign_stream_open(struct foreign_stream *stream, const struct router_attempt *attempt)
{
    struct router_worker *worker = attempt->ticket.worker;
    uint64_t fingerprint = worker->fingerprint;
    if (!router_attempt_generates(attempt) || !attempt->body.streamed) {
        foreign_stream_give_up(stream, "streams on this route cannot be continued");
        return;
    }
    foreign_stream_give_up(stream, find_obstacle(attempt, fingerprint));
    bool is_completion = router_attempt_is_completion(attempt);
    if (stream->obstacle && is_completion)
        return;
    const struct foreign_dialect *dialect = foreign_dialect_find(worker->engine);
    uint32_t abilities = worker->abilities;
    stream->fingerprint = fingerprint;
    stream->source = router_worker_facts(worker, attempt->ticket.model).source;
    if (!is_completion) {
        stream->replay =
            foreign_replay_create(router_attempt_endpoint(attempt), http_body(attempt->exchange),
                                  dialect, abilities, random_entropy(), stream->obstacle);
        return;
    }
    struct foreign_habits habits = router_worker_habits(worker);
    stream->is_known_engine = abilities != 0;
    stream->continuation = foreign_continuation_create(
        router_attempt_endpoint(attempt) == WIRE_CHAT ? FOREIGN_CHAT : FOREIGN_COMPLETIONS,
        http_body(attempt->exchange), dialect, abilities, &habits, random_entropy(),
        &stream->obstacle);
}

const char *foreign_stream_obstacle(const struct foreign_stream *stream,
                                    const struct router_attempt *attempt)
{
    if (stream->continuation)
        return foreign_continuation_obstacle(stream->continuation);
    if (!stream->replay)
        return stream->obstacle;
    const char *obstacle = foreign_replay_obstacle(stream->replay);
    /* So slim a chance is worth a try, but no wait. */
    if (!obstacle && !foreign_replay_is_repeatable(stream->replay) &&
        !foreign_stream_has_other(stream, attempt))
        return "it is sampled with no seed, and this engine cannot go on from its middle";
    return obstacle;
}

size_t foreign_stream_shown(const struct foreign_stream *stream)
{
    return stream->continuation ? foreign_continuation_shown(stream->continuation)
           : stream->replay     ? foreign_replay_shown(stream->replay)
                                : 0;
}

bool foreign_stream_conclude(struct foreign_stream *stream)
{
    return stream->continuation
               ? foreign_continuation_conclude(stream->continuation, &stream->out)
               : stream->replay && foreign_replay_conclude(stream->replay, &stream->out);
}

/* A fingerprint is that of a worker's first model. Adapters may still differ under one name. */
bool foreign_stream_resume(struct foreign_stream *stream, const struct router_attempt *attempt)
{
    struct router_model_facts facts =
        router_worker_facts(attempt->ticket.worker, attempt->ticket.model);
    if (stream->continuation)
        foreign_continuation_rewind(stream->continuation, facts.context_tokens);
    return facts.source == stream->source;
}

bool foreign_stream_has_other(const struct foreign_stream *stream,
                              const struct router_attempt *attempt)
{
    const struct router_ticket *ticket = &attempt->ticket;
    const struct router_snapshot *set = router_dispatcher_view(attempt->thread->dispatcher);
    const struct router_pool *pool = router_pools_find(&set->pools, ticket->model);
    for (size_t i = 0; pool && (stream->continuation || stream->replay) && i < pool->count; i++) {
        struct router_worker *worker = pool->workers[i];
        if (worker != ticket->worker && worker->routable && !worker->avoided &&
            worker->fingerprint == stream->fingerprint &&
            router_worker_facts(worker, ticket->model).source == stream->source)
            return true;
    }
    return false;
}

void foreign_stream_take_rest(struct foreign_stream *stream, struct foreign_task *task,
                              struct str rest)
{
    if (str_trim(rest).length == 0)
        return;
    struct buffer event = {0};
    buffer_append(&event, rest);
    buffer_append(&event, str_ends_with(rest, STR("\n")) ? STR("\n") : STR("\n\n"));
    foreign_task_take(task, buffer_str(&event), &stream->out);
    buffer_free(&event);
}
