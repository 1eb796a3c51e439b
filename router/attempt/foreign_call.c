#include "router/attempt/foreign_call.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/attempt/foreign_state.h"

struct foreign_call *foreign_call_create(struct router_foreign *foreign, struct foreign_task *task)
{
    struct foreign_call *call = memory_alloc(1, sizeof(*call));
    call->foreign = foreign;
    call->task = task;
    list_append(&foreign->calls, &call->link);
    foreign->moved_ms = clock_now_ms();
    return call;
}

void foreign_call_destroy(struct foreign_call *call)
{
    if (call->http)
        http_call_cancel(call->http);
    foreign_progress_stop(&call->progress);
    list_remove(&call->link);
    free(call);
}

void foreign_call_destroy_all(struct router_foreign *foreign)
{
    LIST_FOR_EACH (node, &foreign->calls)
        foreign_call_destroy(CONTAINER_OF(node, struct foreign_call, link));
}

void foreign_call_watch(struct foreign_call *call, size_t body_bytes)
{
    const struct router_foreign *foreign = call->foreign;
    struct router_attempt *attempt = foreign->attempt;
    const struct foreign_continuation *continuation = foreign->stream.continuation;
    if (!foreign->is_foreign || attempt->ticket.priority == ROUTER_PLAIN)
        return;
    struct foreign_limits limits = router_tuning_foreign(&attempt->thread->shared->tuning);
    struct foreign_demand demand = {
        .prompt_bytes = body_bytes,
        .max_tokens = attempt->body.demand.max_tokens,
        .streamed = attempt->body.streamed,
        .has_choices = attempt->body.demand.choice_count > 1,
        .may_go_quiet = continuation ? foreign_continuation_may_go_quiet(continuation)
                                     : attempt->body.may_go_quiet,
    };
    foreign_progress_start(&call->progress, &attempt->ticket.worker->traffic, &limits, demand,
                           foreign->moved_ms);
}

/* Once a keep-alive has begun the response, only events can go into it. */
void foreign_call_choose_manner(struct foreign_call *call, struct str head)
{
    struct str type = http_head_field(head, "content-type");
    if (str_starts_with(type, STR("text/event-stream")))
        call->manner = FOREIGN_EVENTS;
    else if (call->foreign->attempt->delivery.started || str_starts_with(type, STR(HTTP_JSON)) ||
             http_head_field(head, "content-length").data)
        call->manner = FOREIGN_WHOLE;
    else
        call->manner = FOREIGN_BYTES;
}

bool foreign_call_has_sent_done(const struct foreign_call *call)
{
    const struct foreign_replay *replay = call->foreign->stream.replay;
    if (replay)
        return foreign_replay_is_over(replay);
    return call->task ? foreign_task_is_stream_done(call->task) : call->events.done;
}

/* HTTP cannot tell the end of a response from a death, if only the closing connection marks it. */
bool foreign_call_ends_properly(const struct foreign_call *call, const struct http_result *result)
{
    if (call->manner != FOREIGN_EVENTS)
        return true;
    struct str rest = str_trim(result->body);
    if (str_ends_with(rest, STR("[DONE]")) ||
        (foreign_call_has_sent_done(call) && rest.length == 0))
        return true;
    /* The engines that we know always send [DONE]. A proxy may end their streams neatly. */
    if (call->foreign->stream.is_known_engine)
        return false;
    bool needs_done = router_attempt_is_completion(call->foreign->attempt);
    bool is_framed = http_head_field(result->head, "transfer-encoding").data ||
                     http_head_field(result->head, "content-length").data;
    return rest.length == 0 && (is_framed || !needs_done);
}

/* Stored state, such as a batch that failed, may well hold an error. */
struct foreign_error foreign_call_find_error(const struct foreign_call *call,
                                             const struct http_result *result)
{
    const struct router_attempt *attempt = call->foreign->attempt;
    if (result->status != 200 || attempt->ticket.priority == ROUTER_PLAIN)
        return (struct foreign_error){0};
    if (call->manner != FOREIGN_EVENTS)
        return attempt->route == router_route_of(WIRE_MESSAGES)
                   ? foreign_error_in_message(result->body)
                   : foreign_error_in_body(result->body);
    /* Clients drop an event that lacks its empty line, and it may be cut short. */
    struct foreign_error error = foreign_error_in_event(result->body);
    error.is_plain = error.is_wrapped = false;
    return error;
}

/* That a request is bad is hard to believe once its answer has begun, or from one engine alone. */
int foreign_call_judge_error(const struct foreign_call *call, const struct foreign_error *error)
{
    const struct router_foreign *foreign = call->foreign;
    bool is_doubtful = error->may_be_mislabelled && call->manner == FOREIGN_EVENTS &&
                       (foreign->is_shown || foreign->attempt->ticket.failure_count == 0);
    return is_doubtful ? 500 : error->status;
}
