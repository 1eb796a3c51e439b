#include "worker/rank/probe.h"

#include <math.h>
#include <xxhash.h>

#include "common/base/random.h"
#include "worker/rank/forward.h"
#include "worker/rank/network.h"

/* Just enough for the kernels that take many rows: a CPU's block has 8, and a GPU's "few" 32. */
#define CPU_TOKENS 9
#define TOKEN_SEED 15

struct probe_taker {
    struct probe_hashes *hashes;
    struct error *error;
    bool ok;
};

uint32_t probe_page_count(const struct rank_setup *setup)
{
    return DIVIDE_UP(probe_prompt_tokens(setup) + 1, PLAN_PAGE_TOKENS);
}

uint32_t probe_step_count(const struct rank_setup *setup)
{
    return setup->model.output.task == MODEL_GENERATES && setup->max_positions > 1 ? 2 : 1;
}

uint32_t probe_prompt_tokens(const struct rank_setup *setup)
{
    uint32_t room = setup->max_positions - (probe_step_count(setup) - 1);
    uint32_t wanted = setup->on_gpu ? PROBE_MAX_TOKENS : CPU_TOKENS;
    return MIN_OF(wanted, MIN_OF(room, setup->limits.tokens));
}

/* Lists the last of `total` pages, as far as position `end`. Returns the first one's entry. */
static uint32_t list_pages(const struct rank_setup *setup, uint32_t total, uint32_t end,
                           struct plan *plan)
{
    uint32_t first_entry = plan->header->page_entry_count;
    for (uint32_t i = 0; i < DIVIDE_UP(end, PLAN_PAGE_TOKENS); i++)
        plan->page_entries[plan->header->page_entry_count++] = total - probe_page_count(setup) + i;
    return first_entry;
}

void probe_plan(const struct rank_setup *setup, uint32_t index, struct plan *plan)
{
    const struct model_spec *model = &setup->model;
    uint32_t first = index == 0 ? 0 : probe_prompt_tokens(setup);
    uint32_t rows = index == 0 ? probe_prompt_tokens(setup) : 1;
    *plan->header = (struct plan_header){
        .kind = PLAN_PROBE, .token_count = rows, .sequence_count = 1, .output_count = 1};
    for (uint32_t row = 0; row < rows; row++)
        plan->tokens[row] = (int32_t)(random_at(TOKEN_SEED, first + row) % model->vocab_size);

    struct plan_sequence *run = &plan->sequences[0];
    *run = (struct plan_sequence){.row_count = rows, .first_position = first};
    if (model_is_encoder(model)) {
        for (uint32_t row = 0; row < rows; row++)
            plan->places[plan->header->place_count++] =
                (struct plan_place){(uint32_t)(model->encoder.padding_token + 1) + row, 0};
    } else {
        run->first_page_entry = list_pages(setup, setup->page_count, first + rows, plan);
    }
    if (setup->window_page_count > 0)
        run->first_window_entry =
            (int32_t)list_pages(setup, setup->window_page_count, first + rows, plan);
    if (setup->state_slots > 0)
        run->state_from = run->state_to = setup->state_slots - 1;

    plan->outputs[0] = (struct plan_output){
        .row = model->output.task == MODEL_GENERATES ? rows - 1 : 0,
        .given_token = PLAN_NONE,
        .top_p = 1,
        .first_mask_word = PLAN_NONE,
        .pooled_rows = rows,
    };
}

static void hash_output(const struct channel *channel, struct probe_hashes *hashes)
{
    uint32_t width = channel->plan.limits.vector_width;
    if (width > 0) {
        hashes->output = XXH3_64bits(channel->vectors, width * sizeof(float));
        for (uint32_t i = 0; i < width; i++)
            hashes->is_finite &= isfinite(channel->vectors[i]) != 0;
        return;
    }
    const struct plan_result *result = &channel->results[0];
    hashes->output = XXH3_64bits_withSeed(&result->logprob, sizeof(float), (uint64_t)result->token);
    hashes->is_finite = result->token != PLAN_NONE;
}

void probe_take_sum(const struct network *network, const struct backend_buffer *buffer,
                    uint32_t rows, struct collective_tag tag)
{
    struct probe_taker *taker = network->probe;
    struct probe_hashes *hashes = taker->hashes;
    uint32_t index = hashes->sum_count++;
    hashes->tags[index] = tag;
    taker->ok = taker->ok && network->ops->hash_buffer(network->backend, buffer, rows,
                                                       &hashes->sums[index], taker->error);
}

bool probe_run(struct network *network, struct channel *channel, struct error *error)
{
    struct rank_record *record = &channel->header->records[network->shard.rank];
    struct probe_hashes *hashes = &record->probe[channel->plan.sequences[0].first_position > 0];
    *hashes = (struct probe_hashes){.is_finite = true};
    const struct backend_ops *ops = network->ops;
    struct probe_taker taker = {hashes, error, .ok = true};
    network->probe = &taker;
    bool ok = ops->run(network->backend, &channel->plan, forward_enqueue, network, channel->results,
                       error);
    network->probe = NULL;
    /* After the step, so that decoding replays the very graph that serves. */
    bool has_logits = network->shard.spec->output.task == MODEL_GENERATES;
    if (!ok || !taker.ok ||
        (has_logits && !ops->hash_buffer(network->backend, network->output_head.out->memory, 1,
                                         &hashes->logits, error)))
        return false;
    if (network->shard.rank == 0)
        hash_output(channel, hashes);
    return true;
}
