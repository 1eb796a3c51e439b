/* Adds the embeddings of each row's type and position, a thread to a piece. */
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 128;

struct places_job {
    uint16_t *out;
    const float *positions;
    const float *types;
    uint32_t width;
};

template <typename T, int COUNT>
__global__ void __launch_bounds__(THREADS) add_places(cuda_step step, places_job job)
{
    send_signal(step);
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * COUNT;
    if (column >= job.width || blockIdx.x >= step.plan.header->place_count)
        return;
    plan_place place = step.plan.places[blockIdx.x];
    uint16_t *out = job.out + (size_t)blockIdx.x * job.width + column;
    piece<COUNT> type = load_floats<COUNT>(job.types + (size_t)place.type * job.width + column);
    piece<COUNT> position =
        load_floats<COUNT>(job.positions + (size_t)place.position * job.width + column);
    store_piece<T>(out, load_piece<T, COUNT>(out) + type + position);
}

} // namespace

cudaError_t cuda_launch_add_places(const cuda_step *step, void *out, const float *positions,
                                   const float *types, uint32_t width, uint32_t rows)
{
    dim3 grid(rows, DIVIDE_UP(pieces_in(width), THREADS));
    return launch(FOR_WIDTH(step, add_places, width), grid, THREADS, *step,
                  {(uint16_t *)out, positions, types, width});
}
