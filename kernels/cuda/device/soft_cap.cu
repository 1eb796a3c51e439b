/* Bends logits smoothly into a range. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 256;

struct cap_job {
    float *logits;
    float cap;
    uint32_t width;
};

__global__ void __launch_bounds__(THREADS) soft_cap(cuda_step step, cap_job job)
{
    send_signal(step);
    uint32_t column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= job.width)
        return;
    float *logit = job.logits + (size_t)blockIdx.x * job.width + column;
    *logit = job.cap * tanhf(*logit / job.cap);
}

} // namespace

cudaError_t cuda_launch_soft_cap(const cuda_step *step, float *logits, float cap, uint32_t width,
                                 uint32_t rows)
{
    return launch(soft_cap, dim3(rows, DIVIDE_UP(width, THREADS)), THREADS, *step,
                  {logits, cap, width});
}
