/* What a worker answers to routers. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "world.h"

#define MAX_WAITING 8

static struct router_reading read_load(const struct worker *worker)
{
    struct router_reading load = {0};
    LIST_FOR_EACH (node, &worker->jobs) {
        const struct job *job = JOB_AT(node);
        *(job->is_running ? &load.running : &load.waiting) += job->request->choice_count;
        load.prompt_tokens += job->tokens_due;
    }
    return load;
}

static void answer_status(const struct worker *worker, struct http_call *call)
{
    static const char *const states[] = {
        [GROUP_LOADING] = "loading",     [GROUP_READY] = "ready",
        [GROUP_STALLED] = "stalled",     [GROUP_RESTARTING] = "restarting",
        [GROUP_SET_ASIDE] = "set_aside", [GROUP_FAILED] = "draining",
    };
    const struct group_status *status = &worker->group->status;
    const char *hardware = worker->hardware->name;
    struct router_reading load = read_load(worker);
    struct buffer text = {0};
    buffer_format(&text,
                  "{\"state\":\"%s\",\"wire_version\":%d,\"model\":\"m\",\"numerics\":\"%s\","
                  "\"fingerprint\":\"%" PRIx64 "\",\"slowdown\":%.2f,"
                  "\"speed\":{\"hardware\":\"%s\",\"relative_cost\":%.3f}",
                  states[status->state], WIRE_VERSION, hardware, (uint64_t)FINGERPRINT,
                  slowdown_claimed(worker), hardware, status->speed.token_ms);
    if (!worker->hardware->on_gpu && status->trust.answer != 0)
        buffer_format(&text, ",\"probe\":{\"class\":\"%s\",\"answer\":\"%016" PRIx64 "\"}",
                      hardware, status->trust.answer);
    if (load.running + load.waiting > 0)
        buffer_format(&text, ",\"load\":{\"running\":%u,\"waiting\":%u,\"prompt_tokens\":%u}",
                      load.running, load.waiting, load.prompt_tokens);
    buffer_append_byte(&text, '}');
    network_answer(call, 200, buffer_str(&text));
    buffer_free(&text);
}

static void answer_dispute(struct worker *worker, struct http_call *call, struct str body)
{
    json_object *dispute = json_parse(body, &(struct error){0});
    enum dispute_outcome outcome = trust_dispute(
        worker->group, strtoull(json_to_str(json_member(dispute, "answer")).data, NULL, 16),
        strtoull(json_to_str(json_member(dispute, "expected")).data, NULL, 16));
    json_object_put(dispute);
    network_answer(call, outcome == DISPUTE_TAKEN ? 200 : 409, STR("{}"));
}

static struct job *answer_envelope(struct worker *worker, struct http_call *call,
                                   const struct wire_envelope *envelope)
{
    struct request *request = clients_find(envelope->body);
    struct router_reading load = read_load(worker);
    uint32_t limit = (BATCH_SEQUENCES + MAX_WAITING) * (wire_envelope_is_urgent(envelope) ? 2 : 1);
    judge_attempt(request, worker, envelope);
    if (!is_ready(worker)) {
        network_send_last(call, (struct wire_frame){WIRE_HAND_BACK, .number = WIRE_NOT_READY});
    } else if (load.running + load.waiting >= limit) {
        world_note(EVENT_FULL);
        network_send_last(call, (struct wire_frame){WIRE_HAND_BACK, .number = WIRE_FULL});
    } else {
        return server_accept(worker, call, envelope, request);
    }
    return NULL;
}

struct job *routes_handle(struct worker *worker, struct http_call *call, const char *path,
                          struct str body, struct str suspicion)
{
    struct job *job = NULL;
    struct wire_envelope envelope;
    struct error error;
    if (strcmp(path, "/status") == 0) {
        answer_status(worker, call);
    } else if (strcmp(path, WIRE_DISPUTE_PATH) == 0) {
        answer_dispute(worker, call, body);
    } else if (wire_envelope_read(body, &envelope, &error) &&
               wire_suspicion_header_read(suspicion, &envelope, &error)) {
        job = answer_envelope(worker, call, &envelope);
        wire_envelope_free(&envelope);
    } else {
        judge_fail("a router called %s: %s", path, error.message);
    }
    return job;
}
