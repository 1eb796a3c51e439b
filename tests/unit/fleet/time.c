/* Virtual time, in place of common/base's clock, loop and futex. All loops are one. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/futex.h"
#include "common/base/memory.h"
#include "world.h"

struct entry {
    int64_t due_ms;
    uint64_t number; /* timers that are due together run in the order of their starts */
    struct loop_timer *timer;
};

static struct loop {
    struct entry *heap; /* from 1 */
    size_t count, capacity;
    uint64_t last_number;
    struct loop_task *first_task, *last_task;
} the_loop;

int64_t clock_now_ms(void)
{
    return world.now_ms;
}

int64_t clock_now_ns(void)
{
    return world.now_ms * NS_PER_MS;
}

int64_t clock_wall_ms(void)
{
    return world.now_ms;
}

int64_t clock_thread_ns(void)
{
    return 0;
}

void clock_sleep_ms(int64_t duration_ms)
{
    (void)duration_ms;
    abort();
}

const char *clock_format(int64_t wall_ms, char text[CLOCK_TEXT_SIZE])
{
    snprintf(text, CLOCK_TEXT_SIZE, "%012.3f", (double)wall_ms / 1000);
    return text;
}

/* Timers */

static bool precedes(const struct entry *a, const struct entry *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->number < b->number;
}

static void put(struct entry entry, size_t slot)
{
    the_loop.heap[slot] = entry;
    entry.timer->slot = slot;
}

static void settle(struct entry entry, size_t slot)
{
    const struct entry *heap = the_loop.heap;
    for (; slot > 1 && precedes(&entry, &heap[slot / 2]); slot /= 2)
        put(heap[slot / 2], slot);
    for (size_t child; (child = 2 * slot) <= the_loop.count; slot = child) {
        child += child < the_loop.count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &entry))
            break;
        put(heap[child], slot);
    }
    put(entry, slot);
}

void loop_timer_start(struct loop *loop, struct loop_timer *timer, int64_t delay_ms)
{
    if (timer->slot == 0) {
        timer->slot = ++loop->count;
        loop->heap = memory_grow(loop->heap, &loop->capacity, loop->count + 1, sizeof(*loop->heap));
    }
    timer->due_ms = world.now_ms + MAX_OF(delay_ms, 0);
    settle((struct entry){timer->due_ms, ++loop->last_number, timer}, timer->slot);
}

void loop_timer_stop(struct loop *loop, struct loop_timer *timer)
{
    size_t slot = timer->slot;
    timer->slot = 0;
    if (slot != 0 && slot != loop->count--)
        settle(loop->heap[loop->count + 1], slot);
}

void time_after(struct loop_timer *timer, int64_t delay_ms, void (*run)(void *), void *context)
{
    timer->run = run;
    timer->context = context;
    loop_timer_start(&the_loop, timer, delay_ms);
}

void time_cancel(struct loop_timer *timer)
{
    loop_timer_stop(&the_loop, timer);
}

/* The loop */

struct loop *loop_create(struct error *error)
{
    (void)error;
    return &the_loop;
}

void loop_destroy(struct loop *loop)
{
    (void)loop;
}

void loop_post(struct loop *loop, struct loop_task *task)
{
    if (task->queued)
        return;
    task->queued = true;
    task->next = NULL;
    *(loop->first_task ? &loop->last_task->next : &loop->first_task) = task;
    loop->last_task = task;
}

void loop_turn(struct loop *loop, int timeout_ms)
{
    int64_t end_ms = world.now_ms + timeout_ms;
    for (;;) {
        for (struct loop_task *task; (task = loop->first_task);) {
            loop->first_task = task->next;
            task->queued = false;
            task->run(task->context);
        }
        if (loop->count == 0 || loop->heap[1].due_ms > end_ms)
            break;
        struct loop_timer *timer = loop->heap[1].timer;
        world.now_ms = timer->due_ms;
        loop_timer_stop(loop, timer);
        timer->run(timer->context);
    }
    world.now_ms = end_ms;
}

void time_pass(int64_t duration_ms)
{
    loop_turn(&the_loop, (int)duration_ms);
}

void time_free(void)
{
    assert(the_loop.count == 0 && !the_loop.first_task);
    free(the_loop.heap);
    the_loop = (struct loop){0};
}

/* Nobody sleeps. */

void futex_signal(_Atomic uint32_t *word)
{
    (void)word;
}

void futex_wait(_Atomic uint32_t *word, uint32_t seen, int64_t timeout_ms)
{
    (void)word, (void)seen, (void)timeout_ms;
    abort();
}
