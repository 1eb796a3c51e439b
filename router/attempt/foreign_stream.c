#include "router/attempt/foreign_stream.h"

#include "common/base/random.h"

void foreign_stream_close(struct foreign_stream *stream)
{
    foreign_continuation_destroy(stream->continuation);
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
    if (!router_attempt_is_completion(attempt) || !attempt->body.streamed)
        return "only streamed chats and completions can be continued";
    if (!attempt->thread->shared->tuning.continue_streams)
        return "the router runs with --no-continue-streams";
    return fingerprint == 0 ? "its worker had not yet answered the router's probe" : NULL;
}

void foreign_stream_open(struct foreign_stream *stream, const struct router_attempt *attempt)
{
    struct router_worker *worker = attempt->ticket.worker;
    uint64_t fingerprint = worker->fingerprint;
    foreign_stream_give_up(stream, find_obstacle(attempt, fingerprint));
    if (stream->obstacle)
        return;
    const struct foreign_dialect *dialect = foreign_dialect_find(worker->engine);
    uint32_t abilities = worker->abilities;
    struct foreign_habits habits = router_worker_habits(worker);
    stream->fingerprint = fingerprint;
    stream->is_known_engine = abilities != 0;
    stream->source = router_worker_facts(worker, attempt->ticket.model).source;
    stream->continuation = foreign_continuation_create(
        router_attempt_endpoint(attempt) == WIRE_CHAT ? FOREIGN_CHAT : FOREIGN_COMPLETIONS,
        http_body(attempt->exchange), dialect, abilities, &habits, random_entropy(),
        &stream->obstacle);
}

const char *foreign_stream_obstacle(const struct foreign_stream *stream)
{
    return stream->continuation ? foreign_continuation_obstacle(stream->continuation)
                                : stream->obstacle;
}

/* A fingerprint is that of a worker's first model. Adapters may still differ under one name. */
bool foreign_stream_resume(struct foreign_stream *stream, const struct router_attempt *attempt)
{
    struct router_model_facts facts =
        router_worker_facts(attempt->ticket.worker, attempt->ticket.model);
    foreign_continuation_rewind(stream->continuation, facts.context_tokens);
    return facts.source == stream->source;
}

bool foreign_stream_has_other(const struct foreign_stream *stream,
                              const struct router_attempt *attempt)
{
    const struct router_ticket *ticket = &attempt->ticket;
    const struct router_snapshot *set = router_dispatcher_view(attempt->thread->dispatcher);
    const struct router_pool *pool = router_pools_find(&set->pools, ticket->model);
    for (size_t i = 0; pool && stream->continuation && i < pool->count; i++) {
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
