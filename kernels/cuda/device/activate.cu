/* Gated activations, a thread to a piece, so that even one row spreads widely. */
#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct activate_job {
    uint16_t *out;
    const uint16_t *gates;
    const uint16_t *ups;
    uint32_t width;
    uint32_t gate_stride; /* from row to row; 1 where one gate serves a whole row */
    uint32_t up_stride;
    activation function;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) activate(cuda_step step, activate_job job)
{
    send_signal(step);
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width)
        return;
    size_t row = blockIdx.x;
    piece<COUNT> up = load_piece<T, COUNT>(job.ups + row * job.up_stride + column);
    piece<COUNT> gate;
    if (job.gate_stride == 1) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            gate.at[i] = widen<T>(job.gates[row]);
    } else {
        gate = load_piece<T, COUNT>(job.gates + row * job.gate_stride + column);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        up.at[i] = activated(job.function, gate.at[i], up.at[i]);
    store_piece<T>(job.out + row * job.width + column, up);
}

cudaError_t launch_rows(const cuda_step *step, activate_job job, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(pieces_in(job.width), THREADS));
    return launch(FOR_WIDTH(step, activate, job.width), grid, THREADS, *step, job);
}

} // namespace

cudaError_t cuda_launch_activate(const cuda_step *step, void *out, const void *gate_up,
                                 activation function, uint32_t width, uint32_t rows)
{
    auto *gates = (const uint16_t *)gate_up;
    return launch_rows(
        step, {(uint16_t *)out, gates, gates + width, width, 2 * width, 2 * width, function}, rows);
}

cudaError_t cuda_launch_gate(const cuda_step *step, void *values, const void *gates,
                             uint32_t gate_width, activation function, uint32_t width,
                             uint32_t rows)
{
    if (gate_width != 1 && gate_width != width)
        return cudaErrorInvalidValue;
    auto *ups = (uint16_t *)values;
    return launch_rows(
        step, {ups, (const uint16_t *)gates, ups, width, gate_width, width, function}, rows);
}
