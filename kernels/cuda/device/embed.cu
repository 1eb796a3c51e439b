/* Copies each token's row of the table, a block to a row. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 256;

struct embed_job {
    uint16_t *out;
    const uint16_t *table;
    uint32_t first_token;
    uint32_t table_rows;
    uint32_t width;
};

__global__ void __launch_bounds__(THREADS) embed(cuda_step step, embed_job job)
{
    if (is_signal_block(step))
        return;
    size_t row = working_block();
    const uint16_t *source = nullptr;
    if (row < step.plan.header->token_count) {
        uint32_t index = (uint32_t)step.plan.tokens[row] - job.first_token;
        if (index < job.table_rows)
            source = job.table + (size_t)index * job.width;
    }
    copy_row(job.out + row * job.width, source, job.width);
}

} // namespace

cudaError_t cuda_launch_embed(const cuda_step *step, void *out, const void *table,
                              uint32_t first_token, uint32_t table_rows, uint32_t width,
                              uint32_t rows)
{
    return launch(embed, behind_signal_block(rows), THREADS, *step,
                  {(uint16_t *)out, (const uint16_t *)table, first_token, table_rows, width});
}
