#include "operator/poller.h"

#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "operator/pod.h"
#include "operator/report.h"

#define STATUS_TIMEOUT_MS 5000
#define MAX_STATUS_BYTES MIB
/* A router's holds that of every worker, so it is larger and is asked for less often. */
#define MAX_ROUTER_STATUS_BYTES (32 * MIB)
#define ROUTER_INTERVALS 5
/* So many intervals pass before the Secret is read again. */
#define KEY_INTERVALS 15

static const struct kube_kind secret_kind = {"v1", "Secret", "secrets"};

struct operator_poller {
    struct kube_client *client;
    int64_t interval_ms;
    void (*changed)(void *context, const char *server);
    void *context;
    struct list targets;
};

/* One run of one container. It keeps the key that it started with, whatever the Secret then says.
 */
struct target {
    struct operator_poller *poller;
    struct list link;
    json_object *pod;
    char *url;
    struct buffer key;
    json_object *report;
    struct http_call *call;
    struct loop_timer timer;
    int polls_since_secret;
    bool key_is_untried;
    bool has_stale_key; /* not the one that the Secret now holds */
    bool warned;
};

static const json_object *key_reference(const struct target *target)
{
    return kube_at(operator_pod_variable(target->pod, OPERATOR_KEY_VARIABLE),
                   "valueFrom.secretKeyRef");
}

static bool is_router(const struct target *target)
{
    return operator_pod_is(target->pod, "router");
}

static void poll_after(struct target *target, int64_t intervals)
{
    struct operator_poller *poller = target->poller;
    loop_timer_start(poller->client->loop, &target->timer, intervals * poller->interval_ms);
}

static void tell_change(struct target *target)
{
    target->poller->changed(target->poller->context,
                            kube_label(target->pod, OPERATOR_SERVER_LABEL));
}

static void set_stale_key(struct target *target, bool stale)
{
    if (stale != target->has_stale_key)
        tell_change(target);
    target->has_stale_key = stale;
}

static void lack_key(struct target *target, const char *cause)
{
    if (!target->warned)
        log_warning("cannot read the incidents of pod %s: %s",
                    kube_text(target->pod, "metadata.name"), cause);
    target->warned = true;
    buffer_truncate(&target->key, 0);
    poll_after(target, KEY_INTERVALS);
}

static void on_status(void *context, const struct http_result *result)
{
    struct target *target = context;
    target->call = NULL;
    if (result->status == 401) {
        set_stale_key(target, key_reference(target) != NULL);
        lack_key(target, "it refuses the API key that its Secret now holds");
        return;
    }
    struct error ignored;
    bool answered = result->outcome == HTTP_ANSWERED && result->status == 200;
    json_object *status = answered ? json_parse(result->body, &ignored) : NULL;
    json_object *report = is_router(target) ? operator_report_read_router(status)
                                            : operator_report_read(status, target->report);
    /* A key that is fresh from the Secret has been accepted. */
    if (answered && target->key_is_untried)
        set_stale_key(target, false);
    target->key_is_untried &= !answered;
    bool same = json_object_equal(report, target->report);
    json_object_put(status);
    json_object_put(target->report);
    target->report = report;
    poll_after(target, is_router(target) ? ROUTER_INTERVALS : 1);
    if (!same)
        tell_change(target);
}

static void on_secret(void *context, const struct http_result *result)
{
    struct target *target = context;
    target->call = NULL;
    struct kube_reply reply = kube_reply_read(result);
    struct str encoded = json_to_str(
        json_member(kube_at(reply.object, "data"), kube_text(key_reference(target), "key")));
    struct buffer key = {0};
    bool found = kube_decode_base64(encoded, &key);
    if (found && target->key.length == 0) {
        buffer_append(&target->key, buffer_str(&key));
        target->key_is_untried = true;
    } else if (found) {
        set_stale_key(target, !str_equal(buffer_str(&key), buffer_str(&target->key)));
    }
    target->polls_since_secret = 0;
    if (target->key.length > 0)
        poll_after(target, 0);
    else
        lack_key(target,
                 reply.object ? "its Secret does not hold the API key" : reply.error.message);
    buffer_free(&key);
    json_object_put(reply.object);
}

static void on_timer(void *context)
{
    struct target *target = context;
    struct kube_client *client = target->poller->client;
    const json_object *reference = key_reference(target);
    if (reference && (target->key.length == 0 || target->polls_since_secret++ >= KEY_INTERVALS)) {
        target->call =
            kube_send(client, &(struct kube_request){.kind = &secret_kind,
                                                     .name = kube_text(reference, "name"),
                                                     .done = on_secret,
                                                     .context = target});
        return;
    }
    size_t max_bytes = is_router(target) ? MAX_ROUTER_STATUS_BYTES : MAX_STATUS_BYTES;
    target->call = http_call_start(client->http, &(struct http_request){
                                                     .url = target->url,
                                                     .api_key = target->key.data,
                                                     .timeout_ms = STATUS_TIMEOUT_MS,
                                                     .max_held_bytes = max_bytes,
                                                     .done = on_status,
                                                     .context = target,
                                                 });
}

static bool is_same_run(const json_object *a, const json_object *b)
{
    return kube_text_is(a, "status.podIP", kube_text(b, "status.podIP")) &&
           kube_at(operator_pod_container(b), "state.running") &&
           kube_integer(operator_pod_container(a), "restartCount") ==
               kube_integer(operator_pod_container(b), "restartCount");
}

static void add_target(struct operator_poller *poller, json_object *pod)
{
    bool runs = kube_at(operator_pod_container(pod), "state.running");
    char *url = runs ? operator_pod_url(pod, "/status") : NULL;
    if (!url)
        return;
    struct target *target = memory_alloc(1, sizeof(*target));
    *target = (struct target){.poller = poller,
                              .pod = json_object_get(pod),
                              .url = url,
                              .timer = {.run = on_timer, .context = target}};
    list_append(&poller->targets, &target->link);
    poll_after(target, 0);
}

static void free_target(struct target *target)
{
    if (target->call)
        http_call_cancel(target->call);
    loop_timer_stop(target->poller->client->loop, &target->timer);
    list_remove(&target->link);
    json_object_put(target->pod);
    json_object_put(target->report);
    buffer_free(&target->key);
    free(target->url);
    free(target);
}

static json_object *report_of(const struct target *target)
{
    return target->has_stale_key ? kube_fill(kube_json("{'staleKey':true}"), target->report)
                                 : json_object_get(target->report);
}

json_object *operator_poller_follow(struct operator_poller *poller, const char *server,
                                    const json_object *pods)
{
    json_object *reports = json_object_new_object();
    LIST_FOR_EACH (node, &poller->targets) {
        struct target *target = CONTAINER_OF(node, struct target, link);
        if (strcmp(kube_label(target->pod, OPERATOR_SERVER_LABEL), server) != 0)
            continue;
        const char *uid = kube_text(target->pod, "metadata.uid");
        if (is_same_run(target->pod, kube_find(pods, "metadata.uid", uid)))
            json_object_object_add(reports, uid, report_of(target));
        else
            free_target(target);
    }
    for (size_t i = 0; i < json_count(pods); i++) {
        json_object *pod = json_object_array_get_idx(pods, i);
        if (!json_object_object_get_ex(reports, kube_text(pod, "metadata.uid"), NULL))
            add_target(poller, pod);
    }
    return reports;
}

struct operator_poller *operator_poller_create(struct kube_client *client, int64_t interval_ms,
                                               void (*changed)(void *context, const char *server),
                                               void *context)
{
    struct operator_poller *poller = memory_alloc(1, sizeof(*poller));
    *poller = (struct operator_poller){
        .client = client, .interval_ms = interval_ms, .changed = changed, .context = context};
    list_init(&poller->targets);
    return poller;
}

void operator_poller_destroy(struct operator_poller *poller)
{
    if (!poller)
        return;
    LIST_FOR_EACH (node, &poller->targets)
        free_target(CONTAINER_OF(node, struct target, link));
    free(poller);
}
