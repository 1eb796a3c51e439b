/* Runs a small model on each GPU, eagerly and from graphs, and holds its logits against the CPU's.
 */
#include "cli/doctor/checks.h"

#include <math.h>
#include <stdlib.h>

#include "cli/doctor/logits/steps.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

/* In log-probability. Each is three to five times what rounding gives on the emulator. */
#define BF16_TOLERANCE 0.3
#define F16_TOLERANCE 0.06

enum mode {
    MODE_EAGER,
    MODE_GRAPH,
    MODE_COUNT,
};

enum result {
    RESULT_NOT_TRIED,
    RESULT_PASSED,
    RESULT_WRONG_VALUE,
    RESULT_ERROR,
};

struct attempt {
    enum result result;
    struct scores_gap gap;
    struct error error;
};

struct comparison {
    struct doctor *doctor;
    double tolerance;
    struct group_config on_cpu;
    struct scores reference;
    struct card {
        const struct comparison *comparison;
        uint32_t index;
        pthread_t thread;
        bool has_thread;
        struct attempt attempts[MODE_COUNT];
    } cards[GPU_MAX_DEVICES];
};

static void try_mode(struct card *card, enum mode mode)
{
    const struct comparison *comparison = card->comparison;
    const struct engine_settings alone = {
        .rank_count = 1, .local_worker_index = card->index, .eager = mode == MODE_EAGER};
    struct group_config config = comparison->on_cpu;
    config.device = "cuda";
    config.setup.weight_type = comparison->doctor->gpu_type;
    devices_place(&comparison->doctor->devices, &alone, &config.setup);

    struct attempt *attempt = &card->attempts[mode];
    struct scores scores;
    attempt->result = RESULT_ERROR;
    if (!steps_run(&config, &scores, &attempt->error))
        return;
    attempt->gap = scores_compare(&scores, &comparison->reference);
    bool is_near = fmax(attempt->gap.prefill, attempt->gap.decode) <= comparison->tolerance;
    attempt->result = is_near ? RESULT_PASSED : RESULT_WRONG_VALUE;
}

static void *try_card(void *context)
{
    struct card *card = context;
    try_mode(card, MODE_EAGER);
    /* Prompts always run eagerly, so after a failure there the graphs could not be judged. */
    if (card->attempts[MODE_EAGER].result == RESULT_PASSED)
        try_mode(card, MODE_GRAPH);
    return NULL;
}

/* All at once, since most of the time goes to starting CUDA. */
static void try_cards(struct comparison *comparison)
{
    const struct gpu_inventory *inventory = &comparison->doctor->devices.inventory;
    for (uint32_t i = 0; i < inventory->device_count; i++) {
        struct card *card = &comparison->cards[i];
        struct attempt *first = &card->attempts[MODE_EAGER];
        *card = (struct card){.comparison = comparison, .index = i};
        /* One that does not answer has a finding already. */
        if (inventory->devices[i].uuid[0] == '\0')
            continue;
        card->has_thread = thread_start(&card->thread, "logits", try_card, card, &first->error);
        if (!card->has_thread)
            first->result = RESULT_ERROR;
    }
    for (uint32_t i = 0; i < inventory->device_count; i++) {
        if (comparison->cards[i].has_thread)
            pthread_join(comparison->cards[i].thread, NULL);
    }
}

static const char *remedy_for(const struct comparison *comparison, enum mode mode,
                              enum result result)
{
    if (mode == MODE_GRAPH)
        return "Use --enforce-eager on this GPU, with which it is right. Try another driver, and "
               "report this with the output of `lockstep doctor --json`.";
    if (result == RESULT_ERROR)
        return "See in nvidia-smi that the GPU is healthy and has free memory, or leave it out "
               "with CUDA_VISIBLE_DEVICES.";
    for (size_t i = 0; i < COUNT_OF(comparison->cards); i++) {
        if (comparison->cards[i].attempts[mode].result == RESULT_PASSED)
            return "Another GPU here is right, so leave this one out with CUDA_VISIBLE_DEVICES. "
                   "Look for its errors in `nvidia-smi -q` and the kernel's log.";
    }
    return "Do not serve on this GPU; --device cpu is not affected. Try another driver or CUDA "
           "version, and report this with the output of `lockstep doctor --json`.";
}

/* Whether the worker that is being judged, or another of its machine, would compute so. */
static bool is_needed(const struct engine_settings *settings, uint32_t index, enum mode mode)
{
    int64_t count = settings->local_workers * (settings->share_gpu ? 1 : settings->rank_count);
    return index < count && (mode == MODE_EAGER || !settings->eager);
}

static void describe_gap(struct buffer *text, double gap, const char *part)
{
    if (isfinite(gap))
        buffer_format(text, "%.2g in %s", gap, part);
    else
        buffer_format(text, "not finite in %s", part);
}

static void note_attempt(const struct comparison *comparison, uint32_t index, enum mode mode)
{
    struct doctor *doctor = comparison->doctor;
    const struct attempt *attempt = &comparison->cards[index].attempts[mode];
    const struct gpu_device *gpu = &doctor->devices.inventory.devices[index];
    bool passed = attempt->result == RESULT_PASSED;
    bool needed = is_needed(&doctor->engine, index, mode);
    struct buffer text = {0};
    if (attempt->result == RESULT_ERROR) {
        buffer_format(&text, "a small model did not run: %s", attempt->error.message);
    } else {
        buffer_format(&text, "%s; the largest difference from the CPU's log-probabilities is ",
                      passed ? "right" : "WRONG");
        describe_gap(&text, attempt->gap.prefill, "prefill and ");
        describe_gap(&text, attempt->gap.decode, "decode");
        buffer_format(&text, " (the limit for %s is %g)", element_name(doctor->gpu_type),
                      comparison->tolerance);
    }
    doctor->answers_wrongly |= needed && attempt->result == RESULT_WRONG_VALUE;
    if (!passed && !needed)
        buffer_format(&text, "; this is only a warning, since the worker would not use %s",
                      is_needed(&doctor->engine, index, MODE_EAGER) ? "graphs" : "this GPU");
    enum doctor_status status = passed ? DOCTOR_OK : needed ? DOCTOR_PROBLEM : DOCTOR_WARNING;
    doctor_note(&doctor->findings, status, "logits", remedy_for(comparison, mode, attempt->result),
                "cuda:%u (%s, %s), %s: %s", index, gpu->name, gpu->pci_address,
                mode == MODE_EAGER ? "eagerly" : "from a graph", text.data);
    buffer_free(&text);
}

static void write_attempt(const struct comparison *comparison, uint32_t index, enum mode mode)
{
    static const char *const results[] = {
        [RESULT_NOT_TRIED] = "not_tried",
        [RESULT_PASSED] = "passed",
        [RESULT_WRONG_VALUE] = "wrong_value",
        [RESULT_ERROR] = "error",
    };
    const struct attempt *attempt = &comparison->cards[index].attempts[mode];
    struct buffer *json = &comparison->doctor->findings.members;
    buffer_format(json, "%s{\"device\":\"cuda:%u\",\"mode\":\"%s\",\"result\":\"%s\"",
                  index > 0 || mode > 0 ? "," : "", index, mode == MODE_EAGER ? "eager" : "graph",
                  results[attempt->result]);
    double gap = fmax(attempt->gap.prefill, attempt->gap.decode);
    bool compared = attempt->result == RESULT_PASSED || attempt->result == RESULT_WRONG_VALUE;
    if (compared && isfinite(gap))
        buffer_format(json, ",\"difference\":%.4g", gap);
    else
        buffer_append(json, STR(",\"difference\":null"));
    buffer_format(json, ",\"tolerance\":%g}", comparison->tolerance);
}

static void note_cards(const struct comparison *comparison)
{
    struct doctor *doctor = comparison->doctor;
    buffer_append(&doctor->findings.members, STR(",\"logits\":["));
    for (uint32_t index = 0; index < doctor->devices.inventory.device_count; index++) {
        for (enum mode mode = 0; mode < MODE_COUNT; mode++) {
            write_attempt(comparison, index, mode);
            if (comparison->cards[index].attempts[mode].result != RESULT_NOT_TRIED)
                note_attempt(comparison, index, mode);
        }
    }
    buffer_append_byte(&doctor->findings.members, ']');
}

static bool make_reference(struct comparison *comparison, struct error *error)
{
    if (!steps_make_config(comparison->doctor->engine.startup_timeout_ms, &comparison->on_cpu,
                           error))
        return false;
    return (steps_run(&comparison->on_cpu, &comparison->reference, error) &&
            scores_check_reference(&comparison->reference, comparison->tolerance, error)) ||
           error_prefix(error, "on the CPU");
}

void doctor_check_logits(struct doctor *doctor)
{
    struct comparison *comparison = memory_alloc(1, sizeof(*comparison));
    comparison->doctor = doctor;
    comparison->tolerance = doctor->gpu_type == ELEMENT_F16 ? F16_TOLERANCE : BF16_TOLERANCE;
    log_info("running a small model on the CPU and on each GPU");
    struct error error;
    if (make_reference(comparison, &error)) {
        try_cards(comparison);
        note_cards(comparison);
    } else {
        doctor_note(&doctor->findings, DOCTOR_PROBLEM, "logits", NULL,
                    "there is nothing to compare the GPUs with: %s", error.message);
    }
    model_sources_close(comparison->on_cpu.sources);
    free(comparison);
}
