#include "router/fleet/suspicion/canary.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/memory.h"
#include "router/engines/errors.h"

static const struct {
    const char *path;
    const char *members;
    enum router_role role; /* of a worker that takes it */
} forms[] = {
    {"/v1/completions", "\"prompt\":\"Hi\",\"max_tokens\":1,\"stream\":false",
     ROUTER_ROLE_GENERATOR},
    {"/v1/chat/completions",
     "\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}],\"max_tokens\":1,\"stream\":false",
     ROUTER_ROLE_GENERATOR},
    {"/v1/embeddings", "\"input\":\"Hi\"", ROUTER_ROLE_EMBEDDER},
};

#define EMBEDDING_FORM 2
#define CANARY_FIELD "x-lockstep-canary"

/* No model ends this early, so it is the same work each time. */
#define TIMED_TEXT "\"Count to 100: 1, 2, 3, 4, 5,\""
#define TIMED_SETTINGS "\"max_tokens\":16,\"temperature\":0,\"stream\":false"
static const char *const timed_members[EMBEDDING_FORM] = {
    "\"prompt\":" TIMED_TEXT "," TIMED_SETTINGS,
    "\"messages\":[{\"role\":\"user\",\"content\":" TIMED_TEXT "}]," TIMED_SETTINGS,
};

static void send_form(struct foreign_canary *canary, size_t form,
                      void (*done)(void *context, const struct http_result *result));

static void on_embedded(void *context, const struct http_result *result)
{
    struct foreign_canary *canary = context;
    canary->call = NULL;
    if (result->outcome == HTTP_ANSWERED)
        canary->link->worker->role =
            result->status == 200 ? ROUTER_ROLE_BOTH : ROUTER_ROLE_GENERATOR;
}

/* llama.cpp generates even with a model that it runs for embeddings, so it is asked for one too. */
static void learn_role(struct foreign_canary *canary)
{
    struct router_worker *worker = canary->link->worker;
    if (canary->form == EMBEDDING_FORM || !str_is(str_from(worker->engine), "llama.cpp"))
        worker->role = forms[canary->form].role;
    else if (!canary->is_form_proven || worker->role == ROUTER_ROLE_UNKNOWN)
        send_form(canary, EMBEDDING_FORM, on_embedded);
}

static void on_done(void *context, const struct http_result *result)
{
    struct foreign_canary *canary = context;
    int status = result->outcome == HTTP_ANSWERED ? result->status : 0;
    canary->call = NULL;
    /* Some versions of vLLM refuse a route with a 200. */
    int hidden_status = status == 200 ? foreign_error_in_body(result->body).status : 0;
    status = hidden_status ? hidden_status : status;
    if (status == 200) {
        canary->result = FOREIGN_CANARY_PASSED;
        learn_role(canary);
        canary->is_form_proven = true;
        return;
    }
    if (result->outcome == HTTP_UNREACHABLE || status == 429 || status == 503) {
        canary->result = FOREIGN_CANARY_TURNED_AWAY;
        return;
    }
    bool has_failed = status == 0 || (status >= 500 && status != 501);
    if (status == 0)
        error_set(&canary->failure, "%s", result->failure);
    else if (has_failed)
        error_set(&canary->failure, "HTTP %d", status);
    canary->has_failed |= has_failed;
    if (!has_failed || !canary->is_form_proven) {
        canary->is_form_proven = false;
        canary->form = (canary->form + 1) % COUNT_OF(forms);
        if (++canary->refusal_count < COUNT_OF(forms)) {
            send_form(canary, canary->form, on_done);
            return;
        }
    }
    canary->result = canary->has_failed ? FOREIGN_CANARY_FAILED : FOREIGN_CANARY_UNSUPPORTED;
    if (!canary->has_failed)
        canary->link->worker->role = ROUTER_ROLE_OTHER;
}

/* `request` has its headers, its timeout and its callback. */
static struct http_call *post(struct foreign_canary *canary, const char *path, const char *members,
                              struct http_request request)
{
    struct buffer body = {0};
    buffer_append_byte(&body, '{');
    if (canary->model) {
        buffer_append(&body, STR("\"model\":"));
        json_write_string(&body, str_from(canary->model));
        buffer_append_byte(&body, ',');
    }
    buffer_format(&body, "%s}", members);
    request.content_type = "application/json";
    request.body = buffer_str(&body);
    request.context = canary;
    struct http_call *call = router_link_call(canary->link, path, request);
    buffer_free(&body);
    return call;
}

static void send_form(struct foreign_canary *canary, size_t form,
                      void (*done)(void *context, const struct http_result *result))
{
    int64_t timeout_ms = canary->link->shared->tuning.foreign_request_timeout_ms;
    canary->call =
        post(canary, forms[form].path, forms[form].members,
             (struct http_request){.timeout_ms = timeout_ms,
                                   .fields = &(struct http_field){CANARY_FIELD, STR("1")},
                                   .field_count = 1,
                                   .done = done});
}

static void on_timed(void *context, const struct http_result *result)
{
    struct foreign_canary *canary = context;
    canary->timed_call = NULL;
    if (result->outcome == HTTP_ANSWERED && result->status == 200 &&
        foreign_error_in_body(result->body).status == 0)
        canary->timed_ms = 1 + clock_now_ms() - canary->timed_sent_ms;
}

bool foreign_canary_can_time(const struct foreign_canary *canary)
{
    return !canary->timed_call && canary->is_form_proven && canary->form != EMBEDDING_FORM &&
           canary->link->worker->role == ROUTER_ROLE_GENERATOR;
}

void foreign_canary_send_timed(struct foreign_canary *canary, int rank)
{
    char rank_text[16] = "";
    if (rank >= 0)
        snprintf(rank_text, sizeof(rank_text), "%d", rank);
    /* Both vLLM and SGLang read the second. */
    struct http_field fields[] = {{CANARY_FIELD, STR("timed")},
                                  {"x-data-parallel-rank", str_from(rank_text)}};
    int64_t timeout_ms = canary->link->shared->tuning.foreign_abort_timeout_ms;
    canary->timed_sent_ms = clock_now_ms();
    canary->timed_call = post(canary, forms[canary->form].path, timed_members[canary->form],
                              (struct http_request){.timeout_ms = timeout_ms,
                                                    .fields = fields,
                                                    .field_count = COUNT_OF(fields),
                                                    .done = on_timed});
}

int64_t foreign_canary_take_time(struct foreign_canary *canary)
{
    int64_t time_ms = canary->timed_ms;
    canary->timed_ms = 0;
    return time_ms;
}

void foreign_canary_send(struct foreign_canary *canary, const char *model)
{
    foreign_canary_stop(canary);
    canary->model = model ? memory_format("%s", model) : NULL;
    canary->refusal_count = 0;
    canary->has_failed = false;
    send_form(canary, canary->form, on_done);
}

enum foreign_canary_result foreign_canary_take(struct foreign_canary *canary)
{
    enum foreign_canary_result result = canary->result;
    canary->result = FOREIGN_CANARY_NONE;
    return result;
}

void foreign_canary_stop(struct foreign_canary *canary)
{
    if (canary->call)
        http_call_cancel(canary->call);
    if (canary->timed_call)
        http_call_cancel(canary->timed_call);
    free(canary->model);
    canary->call = canary->timed_call = NULL;
    canary->model = NULL;
}
