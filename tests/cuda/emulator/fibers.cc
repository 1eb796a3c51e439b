/*
 * The scheduler. Each warp runs as far as it can before the next one starts, and each lane as far
 * as it can before the next lane, which is the order that a missing barrier survives least.
 */
#include "tests/cuda/emulator/fibers.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "tests/cuda/emulator/context.h"

uint3 threadIdx;
uint3 blockIdx;
uint3 blockDim;
uint3 gridDim;
bool emulator_is_hasty;

namespace
{

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned MAX_COPIES = 64;
constexpr size_t COPY_BYTES = 16;

enum class fiber_state {
    READY,
    AT_MEETING,
    AT_BARRIER,
    DONE
};

struct copy {
    void *target;
    const void *source;
};

struct fiber {
    emulator_context context;
    fiber_state state;
    emulator_operation *operation;
    unsigned copy_count;
    copy copies[MAX_COPIES];
};

/* Shared memory is static, so that AddressSanitizer guards it; hence one launch at a time. */
std::mutex running;
std::atomic<int> chosen_order{-1};
const emulator_launch *current;
bool is_reversed;
emulator_context scheduler;
fiber fibers[MAX_THREADS];
void *operands[MAX_THREADS];
bool votes;
bool verdict;

void pause_as(fiber_state state)
{
    fiber &own = fibers[threadIdx.x];
    own.state = state;
    emulator_context_switch(&own.context, &scheduler);
}

/* A fiber is made once, and then serves the same thread of every block. */
void serve()
{
    for (;;) {
        current->enter(current);
        if (fibers[threadIdx.x].copy_count > 0)
            emulator_fail("a thread ended with copies in flight");
        pause_as(fiber_state::DONE);
    }
}

size_t in_order(size_t index, size_t count)
{
    return is_reversed ? count - 1 - index : index;
}

/* Returns when each lane has ended or is at a barrier. */
void run_warp(unsigned first, unsigned lanes)
{
    for (;;) {
        unsigned meeting = 0;
        for (unsigned i = 0; i < lanes; i++) {
            threadIdx.x = first + (unsigned)in_order(i, lanes);
            fiber &lane = fibers[threadIdx.x];
            if (lane.state == fiber_state::READY)
                emulator_context_switch(&scheduler, &lane.context);
            meeting += lane.state == fiber_state::AT_MEETING;
        }
        if (meeting == 0)
            return;
        if (meeting != EMULATOR_LANES)
            emulator_fail("only part of a warp reached a warp-wide operation");
        for (unsigned i = first; i < first + lanes; i++) {
            if (fibers[i].operation != fibers[first].operation)
                emulator_fail("a warp's lanes reached different warp-wide operations");
            fibers[i].state = fiber_state::READY;
        }
        fibers[first].operation(operands + first);
    }
}

void run_block(unsigned threads)
{
    unsigned warps = (threads + EMULATOR_LANES - 1) / EMULATOR_LANES;
    for (;;) {
        for (unsigned i = 0; i < threads; i++)
            fibers[i].state = fiber_state::READY;
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = (unsigned)in_order(i, warps) * EMULATOR_LANES;
            run_warp(first, threads - first < EMULATOR_LANES ? threads - first : EMULATOR_LANES);
        }
        unsigned waiting = 0;
        for (unsigned i = 0; i < threads; i++)
            waiting += fibers[i].state == fiber_state::AT_BARRIER;
        if (waiting == 0)
            return;
        if (waiting != threads)
            emulator_fail("only part of a block reached a barrier");
        verdict = votes;
        votes = false;
    }
}

bool wants_reverse()
{
    if (chosen_order >= 0)
        return chosen_order;
    const char *order = getenv("LOCKSTEP_EMULATOR_ORDER");
    return order && strcmp(order, "reverse") == 0;
}

} // namespace

void emulator_set_reverse(bool reverse)
{
    chosen_order = reverse;
}

void emulator_run(const emulator_launch *launch)
{
    std::lock_guard<std::mutex> lock(running);
    current = launch;
    is_reversed = wants_reverse();
    gridDim = {launch->grid[0], launch->grid[1], launch->grid[2]};
    blockDim = {launch->threads, 1, 1};
    for (unsigned i = 0; i < launch->threads; i++) {
        if (!fibers[i].context.stack)
            emulator_context_create(&fibers[i].context, serve);
    }
    size_t blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
    for (size_t i = 0; i < blocks; i++) {
        size_t block = in_order(i, blocks);
        blockIdx = {(unsigned)(block % gridDim.x), (unsigned)(block / gridDim.x % gridDim.y),
                    (unsigned)(block / gridDim.x / gridDim.y)};
        run_block(launch->threads);
    }
}

void emulator_fail(const char *problem)
{
    fprintf(stderr, "emulator: %s (block %u, %u, %u; thread %u)\n", problem, blockIdx.x, blockIdx.y,
            blockIdx.z, threadIdx.x);
    abort();
}

bool emulator_barrier(bool vote)
{
    votes |= vote;
    pause_as(fiber_state::AT_BARRIER);
    return verdict;
}

void emulator_meet(emulator_operation *operation, void *operand)
{
    fibers[threadIdx.x].operation = operation;
    operands[threadIdx.x] = operand;
    pause_as(fiber_state::AT_MEETING);
}

void emulator_start_copy(void *target, const void *source)
{
    fiber &own = fibers[threadIdx.x];
    if (((uintptr_t)target | (uintptr_t)source) % COPY_BYTES != 0)
        emulator_fail("an asynchronous copy is not aligned to 16 bytes");
    if (own.copy_count == MAX_COPIES)
        emulator_fail("a thread has more copies in flight than the emulator can hold");
    own.copies[own.copy_count++] = {target, source};
    memset(target, 0xFF, COPY_BYTES); /* NaN in both 16-bit formats */
}

void emulator_finish_copies()
{
    fiber &own = fibers[threadIdx.x];
    for (unsigned i = 0; i < own.copy_count; i++) {
        if (own.copies[i].source)
            memcpy(own.copies[i].target, own.copies[i].source, COPY_BYTES);
        else
            memset(own.copies[i].target, 0, COPY_BYTES);
    }
    own.copy_count = 0;
}
