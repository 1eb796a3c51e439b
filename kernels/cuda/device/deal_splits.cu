/*
 * Deals out the slots of decode attention's grid. Each sequence of one row has a slot, and a share
 * of the spare ones in proportion to the pages that it sees, so a long one does not hold up a
 * batch.
 */
#include "kernels/cuda/device/splits.cuh"

namespace
{

constexpr uint32_t MAX_THREADS = 256;
constexpr uint32_t MIN_SPLIT_PAGES = 2 * DECODE_WARPS;

struct deal_job {
    cuda_split *splits;
    uint32_t slots;
    cuda_attention layer;
};

/* All that a sequence sees, as one split. It has no pages if there is no such sequence to decode.
 */
DEVICE cuda_split whole_of(const plan &plan, const cuda_attention &layer, uint32_t index)
{
    if (index >= plan.header->sequence_count || plan.sequences[index].row_count != 1)
        return {};
    plan_sequence sequence = plan.sequences[index];
    cuda_split whole = {};
    whole.sequence = index;
    whole.row = sequence.first_row;
    whole.position = sequence.first_position;
    whole.first_page_entry = first_entry(layer, sequence);
    whole.first_page = first_visible(layer, whole.position) / PLAN_PAGE_TOKENS;
    whole.end_page = whole.position / PLAN_PAGE_TOKENS + 1;
    return whole;
}

__global__ void __launch_bounds__(MAX_THREADS) deal_splits(cuda_step step, deal_job job)
{
    send_signal(step);
    uint32_t sequences = step.plan.header->sequence_count;
    uint32_t all_pages = 0;
    for (uint32_t index = threadIdx.x; index < sequences; index += blockDim.x) {
        cuda_split whole = whole_of(step.plan, job.layer, index);
        all_pages += whole.end_page - whole.first_page;
    }
    all_pages = max(block_reduce(all_pages, add()), 1U);

    uint32_t used_slots = 0;
    for (uint32_t first = 0; first < sequences; first += blockDim.x) {
        cuda_split split = whole_of(step.plan, job.layer, first + threadIdx.x);
        uint32_t end_page = split.end_page;
        uint32_t pages = end_page - split.first_page;
        /* Rounded down, so the shares never come to more than there are. */
        uint32_t spare = (uint32_t)((uint64_t)(job.slots - sequences) * pages / all_pages);
        uint32_t share = min(1 + spare, MAX_SPLITS);
        uint32_t pages_each = max(ROUND_UP(DIVIDE_UP(pages, share), DECODE_WARPS), MIN_SPLIT_PAGES);
        split.count = DIVIDE_UP(pages, pages_each);
        running_sum<uint32_t> slots = block_scan(split.count);
        split.first_slot = used_slots + slots.before;
        used_slots += slots.total;
        for (uint32_t i = 0; i < split.count; i++, split.first_page += pages_each) {
            split.end_page = min(split.first_page + pages_each, end_page);
            job.splits[split.first_slot + i] = split;
        }
    }
    for (uint32_t slot = used_slots + threadIdx.x; slot < job.slots; slot += blockDim.x)
        job.splits[slot] = {};
}

} // namespace

cudaError_t cuda_launch_deal_splits(const cuda_step *step, const cuda_attention *layer,
                                    void *scratch, uint32_t rows)
{
    return launch(deal_splits, dim3(1), MIN_OF(ROUND_UP(rows, WARP), MAX_THREADS), *step,
                  {(cuda_split *)scratch, slots_for_rows(step, layer, rows), *layer});
}
