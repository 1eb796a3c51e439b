#include "cli/doctor/logits/steps.h"

#include <stdlib.h>

#include "cli/doctor/logits/small_model.h"
#include "common/base/futex.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define SEQUENCES 4
#define STEP_TOKENS 72
#define STEP_OUTPUTS 8
#define SEQUENCE_PAGES 12
/* A sequence's last row in a step is scored, and so is every so manyth before it. */
#define SCORED_EVERY 11
#define RECHECK_MS 1000

/*
 * The rows of each sequence in each step. A GPU that has graphs replays one for the last four. The
 * first sequence is long enough for a GPU to split its decode attention among blocks.
 */
static const uint32_t script[][SEQUENCES] = {
    {69},         /* a prompt's first chunk, which is more than one tile of rows */
    {72},         /* its second, which reads the cache */
    {33, 14},     /* its third, beside another prompt */
    {1, 1, 5},    /* decode beside prefill */
    {1, 1, 1},    /* in a graph of four rows, so with one of padding */
    {1, 1, 1, 1}, /* the same graph again; the first two sequences start new pages */
    {1, 0, 0, 1}, {1},
};
_Static_assert(COUNT_OF(script) * STEP_OUTPUTS <= SCORES_MAX_ROWS, "scores have room for all");

struct run {
    struct group *group;
    _Atomic uint32_t news; /* a futex */
    uint32_t vocab_size;
    uint32_t positions[SEQUENCES];
    struct group_status status;
};

bool steps_make_config(int64_t timeout_ms, struct group_config *config, struct error *error)
{
    /* Values are judged here and speed is not, so a step gets as long as a start. */
    *config = (struct group_config){
        .device = "cpu",
        .limits = {.stall_timeout_ms = timeout_ms,
                   .restart_after_ms = timeout_ms,
                   .startup_timeout_ms = timeout_ms},
        .setup = {.folder = "the small model",
                  .weight_type = ELEMENT_BF16,
                  .rank_count = 1,
                  .thread_count = 1,
                  .max_positions = SEQUENCE_PAGES * PLAN_PAGE_TOKENS,
                  .page_count = SEQUENCES * SEQUENCE_PAGES,
                  .window_page_count = SEQUENCES * SEQUENCE_PAGES,
                  .state_slots = SEQUENCES,
                  .limits = {.tokens = STEP_TOKENS,
                             .sequences = SEQUENCES,
                             .outputs = STEP_OUTPUTS,
                             .page_entries = SEQUENCES * SEQUENCE_PAGES}},
    };
    small_model_describe(&config->setup.model);
    config->sources = small_model_make_weights(&config->setup.model, error);
    if (!config->sources)
        return false;
    config->setup.source_bytes = config->sources->bytes;
    return true;
}

/* The tokens are fixed and none is fed back, so every back end gets the same plans. */
static void add_sequence(struct run *run, uint32_t sequence, uint32_t rows, struct scores *scores)
{
    struct plan *plan = group_plan(run->group);
    struct plan_header *header = plan->header;
    uint32_t *position = &run->positions[sequence];
    plan->sequences[header->sequence_count++] = (struct plan_sequence){
        .first_row = header->token_count,
        .row_count = rows,
        .first_position = *position,
        .first_page_entry = header->page_entry_count,
        .first_window_entry = (int32_t)header->page_entry_count,
        .state_from = sequence,
        .state_to = sequence,
    };
    for (uint32_t left = rows; left-- > 0; (*position)++) {
        uint32_t row = header->token_count++;
        plan->tokens[row] = (int32_t)(random_at(sequence, *position) % run->vocab_size);
        if (left % SCORED_EVERY != 0)
            continue;
        scores->is_decode[scores->count + header->output_count] = rows == 1;
        plan->outputs[header->output_count++] = (struct plan_output){
            .row = row,
            .given_token = PLAN_NONE,
            .top_p = 1,
            .top_count = PLAN_MAX_TOP,
            .first_mask_word = PLAN_NONE,
        };
    }
    /* The sequences' pages are interleaved, as they come to be in a cache that has been in use. */
    for (uint32_t page = 0; page < DIVIDE_UP(*position, PLAN_PAGE_TOKENS); page++)
        plan->page_entries[header->page_entry_count++] =
            (SEQUENCE_PAGES - 1 - page) * SEQUENCES + sequence;
}

static void on_news(void *context)
{
    struct run *run = context;
    futex_signal(&run->news);
}

/* The watchdog is the deadline: a group that may not restart comes to be ready, or fails. */
static bool await_ready(struct run *run, struct error *error)
{
    struct group_status *status = &run->status;
    for (;;) {
        uint32_t news = atomic_load(&run->news);
        group_read_status(run->group, status);
        if (status->state == GROUP_FAILED) {
            *error =
                status->incident_count > 0 ? status->incidents[0].verdict.text : status->failure;
            return false;
        }
        if (status->state == GROUP_READY)
            return true;
        futex_wait(&run->news, news, RECHECK_MS);
    }
}

static bool run_script(struct run *run, struct scores *scores, struct error *error)
{
    struct plan_header *header = group_plan(run->group)->header;
    uint32_t generation = group_generation(run->group);
    for (size_t step = 0; step < COUNT_OF(script); step++) {
        *header = (struct plan_header){.step = step + 1};
        for (uint32_t sequence = 0; sequence < SEQUENCES; sequence++) {
            if (script[step][sequence] > 0)
                add_sequence(run, sequence, script[step][sequence], scores);
        }
        if (!group_run_step(run->group, generation, COMPANY_SHARED))
            return await_ready(run, error) && error_set(error, "step %zu was lost", step + 1);
        for (uint32_t i = 0; i < header->output_count; i++)
            scores->rows[scores->count++] = group_results(run->group)[i];
    }
    return true;
}

bool steps_run(const struct group_config *config, struct scores *scores, struct error *error)
{
    struct run *run = memory_alloc(1, sizeof(*run));
    struct group_config watched = *config;
    watched.changed = on_news;
    watched.context = run;
    scores->count = 0;
    run->vocab_size = config->setup.model.vocab_size;
    run->group = group_start(&watched, error);
    bool ok = run->group && await_ready(run, error) && run_script(run, scores, error);
    if (run->group) {
        group_stop(run->group);
        group_destroy(run->group);
    }
    free(run);
    return ok;
}
