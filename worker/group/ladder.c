#include "worker/group/ladder.h"

#include <math.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/log.h"

/* So that the reasons of all three rungs fit one error. */
#define REASON_BYTES 200
/* All that PCIe 5.0 carries in one direction. A sum that is faster went over NVLink. */
#define HOST_BYTES_PER_S 64e9
/* Below this, a difference between two trials may be noise. */
#define CLEAR_SPEED_UP 1.1

const char *ladder_result_name(enum rung_result result)
{
    static const char *const names[] = {
        [RUNG_NOT_TRIED] = "not_tried",     [RUNG_SKIPPED] = "skipped",
        [RUNG_PASSED] = "passed",           [RUNG_ERROR] = "error",
        [RUNG_WRONG_VALUE] = "wrong_value", [RUNG_TIMEOUT] = "timeout",
    };
    return names[result];
}

const char *ladder_rung_name(const struct ladder *ladder, enum transport transport)
{
    return ladder->rungs[transport].may_use_host ? "peer_or_host" : transport_name(transport);
}

static enum errand_outcome run_trial(const struct rank_setup *setup,
                                     const struct transport_environment *environment,
                                     const struct errand_limits *limits,
                                     struct errand_result *result, struct error *error)
{
    struct rank_setup trial = *setup;
    trial.task = RANK_TRY_TRANSPORT;
    return errand_run(&trial, environment, limits, result, error);
}

static void keep_memory(struct ladder *ladder, const struct errand_result *result,
                        uint32_t rank_count)
{
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        const struct gpu_trial *trial = &result->ranks[rank].trial;
        ladder->memory[rank] = (struct ladder_memory){trial->free_bytes, trial->total_bytes};
    }
}

static struct gpu_trial slowest_of(const struct errand_result *result, uint32_t rank_count)
{
    struct gpu_trial slowest = result->ranks[0].trial;
    for (uint32_t rank = 1; rank < rank_count; rank++) {
        for (size_t i = 0; i < GPU_TRIAL_SIZES; i++)
            slowest.sizes[i].seconds =
                MAX_OF(slowest.sizes[i].seconds, result->ranks[rank].trial.sizes[i].seconds);
    }
    return slowest;
}

bool ladder_pair_is_claimed(const struct rank_gpu *first, const struct rank_gpu *second)
{
    return (first->device.claimed_peers >> second->index & 1) &&
           (second->device.claimed_peers >> first->index & 1);
}

static uint32_t pair_count(const struct rank_setup *setup)
{
    return setup->rank_count * (setup->rank_count - 1) / 2;
}

static uint32_t list_unclaimed_pairs(const struct rank_setup *setup, struct buffer *text)
{
    uint32_t count = 0;
    const struct rank_gpu *end = setup->gpus + setup->rank_count;
    for (const struct rank_gpu *first = setup->gpus; first < end; first++) {
        for (const struct rank_gpu *second = first + 1; second < end; second++) {
            if (!ladder_pair_is_claimed(first, second))
                buffer_format(text, "%scuda:%u and cuda:%u", count++ > 0 ? ", " : "", first->index,
                              second->index);
        }
    }
    return count;
}

/*
 * The top rung only allows peer access, and NCCL does not tell where it did without. This changes
 * how a pass is reported, and never which rung is used. False if there is nothing to say.
 */
static bool explain_host_use(const struct rank_setup *setup, struct error *note)
{
    struct buffer pairs = {0};
    uint32_t count = list_unclaimed_pairs(setup, &pairs);
    bool is_all = count > 1 && count == pair_count(setup);
    const char *limit = transport_find_peer_limit((const char *const *)environ);
    if (count > 0)
        error_set(note,
                  "NCCL goes through the host's shared memory where the driver claims no peer "
                  "access: between %s",
                  is_all ? "all the GPUs" : pairs.data);
    else if (limit)
        error_set(note,
                  "NCCL goes through the host's shared memory between GPUs that are further "
                  "apart than the environment's %s",
                  limit);
    buffer_free(&pairs);
    return count > 0 || limit;
}

static bool is_allowed(enum transport transport, const struct rank_setup *setup,
                       struct transport_environment *environment, struct error *error)
{
    if (setup->shares_gpu && transport != TRANSPORT_SOCKET)
        return error_set(error, "the ranks share one GPU");
    return transport_select(transport, (const char *const *)environ, environment, error);
}

bool ladder_try(struct ladder *ladder, enum transport transport, const struct rank_setup *setup,
                const struct errand_limits *limits, struct error *error)
{
    static const enum rung_result results[] = {
        [ERRAND_DONE] = RUNG_PASSED,
        [ERRAND_TRANSPORT_ERROR] = RUNG_ERROR,
        [ERRAND_WRONG_VALUE] = RUNG_WRONG_VALUE,
        [ERRAND_TRANSPORT_TIMEOUT] = RUNG_TIMEOUT,
        [ERRAND_FAILED] = RUNG_ERROR,
    };
    struct ladder_rung *rung = &ladder->rungs[transport];
    *rung = (struct ladder_rung){.result = RUNG_SKIPPED};
    struct transport_environment environment;
    if (!is_allowed(transport, setup, &environment, &rung->message))
        return true;

    struct errand_result result;
    enum errand_outcome outcome = run_trial(setup, &environment, limits, &result, &rung->message);
    rung->result = results[outcome];
    if (outcome != ERRAND_DONE)
        return outcome != ERRAND_FAILED || error_set(error, "%s", rung->message.message);

    rung->trial = slowest_of(&result, setup->rank_count);
    rung->may_use_host = transport == TRANSPORT_PEER && explain_host_use(setup, &rung->message);
    if (!ladder->has_transport) {
        ladder->has_transport = true;
        ladder->transport = transport;
        ladder->environment = environment;
        keep_memory(ladder, &result, setup->rank_count);
    }
    return true;
}

/* The geometric mean over the sizes, since decode's small sums count as much as prefill's. */
static double speed_up(const struct gpu_trial *before, const struct gpu_trial *after)
{
    double product = 1;
    for (size_t i = 0; i < GPU_TRIAL_SIZES; i++)
        product *= before->sizes[i].seconds / after->sizes[i].seconds;
    return pow(product, 1.0 / GPU_TRIAL_SIZES);
}

static bool could_gain_from_host(const struct ladder *ladder, const struct rank_setup *setup)
{
    /* With no settings, the level is the user's. */
    if (!ladder->has_transport || ladder->transport != TRANSPORT_PEER ||
        !ladder->environment.settings[0])
        return false;
    struct buffer pairs = {0};
    uint32_t unclaimed = list_unclaimed_pairs(setup, &pairs);
    buffer_free(&pairs);
    const struct gpu_trial *trial = &ladder->rungs[TRANSPORT_PEER].trial;
    size_t largest = GPU_TRIAL_SIZES - 1;
    return unclaimed < pair_count(setup) &&
           (double)trial->sizes[largest].bytes < HOST_BYTES_PER_S * trial->sizes[largest].seconds;
}

void ladder_compare_levels(struct ladder *ladder, const struct rank_setup *setup,
                           const struct errand_limits *limits)
{
    if (!could_gain_from_host(ladder, setup))
        return;
    log_info("comparing peer access between all the GPUs with NCCL's own choice");
    struct errand_result result;
    struct error error;
    if (run_trial(setup, NULL, limits, &result, &error) != ERRAND_DONE) {
        log_info("NCCL's own choice failed its trial, and is not used: %s", error.message);
        return;
    }
    struct ladder_rung *rung = &ladder->rungs[TRANSPORT_PEER];
    struct gpu_trial trial = slowest_of(&result, setup->rank_count);
    if (!(speed_up(&rung->trial, &trial) > CLEAR_SPEED_UP))
        return;
    rung->trial = trial;
    rung->may_use_host = true;
    error_set(&rung->message, "NCCL goes through the host's shared memory between GPUs that are "
                              "far apart, since that was faster than peer access");
    ladder->environment = (struct transport_environment){0};
    keep_memory(ladder, &result, setup->rank_count);
}

static void log_rung(const struct ladder_rung *rung, const char *name)
{
    const char *message = rung->message.message;
    if (rung->result == RUNG_PASSED)
        log_info("transport %s passed its trial, and all ranks will use it%s%s", name,
                 message[0] != '\0' ? "; " : "", message);
    else if (rung->result == RUNG_SKIPPED)
        log_info("transport %s was skipped: %s", name, message);
    else
        log_warning("transport %s failed its trial (%s): %s", name,
                    ladder_result_name(rung->result), message);
}

static bool explain_failure(const struct ladder *ladder, struct error *error)
{
    struct buffer reasons = {0};
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++)
        buffer_format(&reasons, "; %s: %.*s", transport_name(transport), REASON_BYTES,
                      ladder->rungs[transport].message.message);
    error_set(error, "no transport works between the GPUs (see `lockstep doctor`)%s", reasons.data);
    buffer_free(&reasons);
    return false;
}

bool ladder_descend(struct ladder *ladder, const struct rank_setup *setup,
                    const struct errand_limits *limits, struct error *error)
{
    if (setup->rank_count == 1) {
        struct errand_result result;
        if (run_trial(setup, NULL, limits, &result, error) != ERRAND_DONE)
            return false;
        keep_memory(ladder, &result, 1);
        return true;
    }
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++) {
        if (!ladder_try(ladder, transport, setup, limits, error))
            return false;
        ladder_compare_levels(ladder, setup, limits);
        log_rung(&ladder->rungs[transport], ladder_rung_name(ladder, transport));
        if (ladder->has_transport)
            return true;
    }
    return explain_failure(ladder, error);
}

void ladder_write_rung(struct buffer *out, const struct ladder *ladder, enum transport transport)
{
    const struct ladder_rung *rung = &ladder->rungs[transport];
    buffer_format(out, "{\"transport\":\"%s\",\"result\":\"%s\",\"message\":",
                  ladder_rung_name(ladder, transport), ladder_result_name(rung->result));
    json_write_string(out, str_from(rung->message.message));
}
