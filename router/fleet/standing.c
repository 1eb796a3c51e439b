#include "router/fleet/standing.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/log.h"
#include "common/wire/wire.h"

#define DISPUTE_INTERVAL_MS 1000

void router_standing_gather(struct router_standing *standing, const struct router_snapshot *set,
                            struct peer_slowness *slowness)
{
    struct router_worker *worker = standing->link->worker;
    const struct router_tuning *tuning = &standing->link->shared->tuning;
    struct peer *peer = &standing->peer;
    router_worker_describe(worker, peer);
    peer->slowness = slowness;
    peer->stall_ms = slowness ? tuning->foreign_stall_timeout_ms : tuning->stall_timeout_ms;
    /* Its peers have its first model, but perhaps not its others. */
    peer->is_needed = (worker->is_foreign && tuning->observe_only) ||
                      (peer->flapping.failure_count > 0 &&
                       !router_pools_all_of(&set->pools, worker, router_pool_has_other));
}

static void report(struct router_standing *standing, enum router_finding verdict,
                   struct router_incident incident)
{
    incident.reason = router_finding_name(verdict);
    router_worker_add_incident(standing->link->worker, &incident);
    standing->link->shared->stats.verdicts[verdict]++;
}

static void report_slowness(struct router_standing *standing)
{
    const struct peer *peer = &standing->peer;
    float factor = peer->slowness ? peer->slowness->factor : peer->cost_factor;
    int rank = peer->slowness ? peer->slowness->rank : PEER_NO_RANK;
    if (factor == 0 && standing->was_slow)
        log_info("worker %s is no longer taken for slow", standing->link->worker->url);
    /* A worker that has named its own rank has said it better. */
    bool is_news = factor > 0 && !standing->was_slow && peer->claims.slowdown <= 1;
    standing->was_slow = is_news || (standing->was_slow && factor > 0);
    if (!is_news)
        return;
    /* Requests do better elsewhere either way, but an incident would blame the engine. */
    if (peer->slowness && !peer->slowness->shows_load) {
        log_warning("worker %s answers %.1f times slower than it did, compared with its peers; "
                    "without its metrics, a fault cannot be told from the load of other clients",
                    standing->link->worker->url, (double)factor);
        return;
    }
    struct error text;
    if (!peer->slowness)
        error_set(&text,
                  "its steps take %.1f times as long as those of its peers on equal hardware",
                  (double)factor);
    else if (rank == PEER_NO_RANK)
        error_set(&text, "it has become %.1f times slower, compared with its peers",
                  (double)factor);
    else
        error_set(&text,
                  "its data-parallel rank %d has become %.1f times slower, compared with its peers",
                  rank, (double)factor);
    report(standing, ROUTER_FINDING_SLOW,
           (struct router_incident){.message = text.message, .rank = rank, .factor = factor});
}

static void on_disputed(void *context, const struct http_result *result)
{
    struct router_standing *standing = context;
    (void)result; /* it stays out whatever it says, and is told again */
    standing->dispute = NULL;
}

static void dispute(struct router_standing *standing, int64_t now_ms)
{
    if (standing->dispute || now_ms < standing->dispute_due_ms)
        return;
    char body[64];
    snprintf(body, sizeof(body), "{\"answer\":\"%016" PRIx64 "\",\"expected\":\"%016" PRIx64 "\"}",
             standing->peer.vote.answer, standing->peer.vote.expected);
    struct http_request request = {
        .content_type = "application/json",
        .body = str_from(body),
        .timeout_ms = standing->peer.stall_ms,
        .done = on_disputed,
        .context = standing,
    };
    standing->dispute = router_link_call(standing->link, WIRE_DISPUTE_PATH, request);
    standing->dispute_due_ms = now_ms + DISPUTE_INTERVAL_MS;
}

void router_standing_act(struct router_standing *standing, int64_t now_ms)
{
    struct router_worker *worker = standing->link->worker;
    const struct peer *peer = &standing->peer;
    struct error text;
    if (peer->is_outvoted)
        error_set(&text,
                  "its answer to the probe is %016" PRIx64 ", where %u of %u equal workers have "
                  "%016" PRIx64,
                  peer->vote.answer, (unsigned)peer->vote.majority_count,
                  (unsigned)peer->vote.voter_count, peer->vote.expected);
    else if (peer->is_flapping)
        error_set(&text,
                  "it has failed %u times, and must now be up for %g s before it gets requests",
                  (unsigned)peer->flapping.failure_count, (double)peer->flapping.wait_ms / 1000);
    const char *state = peer->is_outvoted ? "outvoted" : peer->is_flapping ? "flapping" : NULL;
    router_worker_bar(worker, state, state ? text.message : NULL);
    worker->slowdown = peer->slowdown;

    struct router_incident incident = {.message = text.message, .rank = PEER_NO_RANK};
    if (peer->is_outvoted && !standing->was_outvoted)
        report(standing, ROUTER_FINDING_OUTVOTED, incident);
    standing->was_outvoted = peer->is_outvoted;
    if (peer->is_outvoted) {
        dispute(standing, now_ms);
    } else if (peer->is_flapping && peer->presence == PEER_UP &&
               standing->reported_failure_count != peer->flapping.failure_count) {
        standing->reported_failure_count = peer->flapping.failure_count;
        report(standing, ROUTER_FINDING_FLAPPING, incident);
    }
    if (peer->flapping.failure_count == 0)
        standing->reported_failure_count = 0;
    report_slowness(standing);
}

void router_standing_stop(struct router_standing *standing)
{
    if (standing->dispute)
        http_call_cancel(standing->dispute);
    standing->dispute = NULL;
}
