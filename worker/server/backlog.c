#include "worker/server/backlog.h"

#include <stdlib.h>

#include "common/base/memory.h"

/* One choice's frames, in their wire form. */
struct held_frames {
    struct buffer bytes;
    size_t taken_bytes;
};

struct backlog {
    const struct wire_token *awaited;
    size_t awaited_count;
    size_t held_bytes;
    uint32_t choice_count;
    struct held_frames *choices;
};

struct backlog *backlog_create(const struct wire_envelope *envelope, uint32_t choice_count)
{
    struct backlog *backlog = memory_alloc(1, sizeof(*backlog));
    backlog->awaited = envelope->tokens + envelope->token_count - envelope->unseen_count;
    backlog->awaited_count = envelope->unseen_count;
    backlog->choice_count = choice_count;
    backlog->choices = memory_alloc(choice_count, sizeof(*backlog->choices));
    return backlog;
}

void backlog_destroy(struct backlog *backlog)
{
    if (!backlog)
        return;
    for (uint32_t i = 0; i < backlog->choice_count; i++)
        buffer_free(&backlog->choices[i].bytes);
    free(backlog->choices);
    free(backlog);
}

void backlog_put(struct backlog *backlog, const struct wire_frame *frame)
{
    struct held_frames *held = &backlog->choices[frame->number];
    if (held->taken_bytes > held->bytes.length / 2) {
        buffer_consume(&held->bytes, held->taken_bytes);
        held->taken_bytes = 0;
    }
    size_t before = held->bytes.length;
    wire_frame_write(&held->bytes, frame);
    backlog->held_bytes += held->bytes.length - before;
    if (backlog->held_bytes > BACKLOG_MAX_HELD_BYTES)
        backlog->awaited_count = 0;
}

static bool take_of_choice(struct backlog *backlog, uint32_t choice, struct wire_frame *frame)
{
    struct held_frames *held = &backlog->choices[choice];
    struct str rest = str_skip(buffer_str(&held->bytes), held->taken_bytes);
    size_t before = rest.length;
    if (wire_frame_read(&rest, frame) != WIRE_READ_FRAME)
        return false;
    held->taken_bytes += before - rest.length;
    backlog->held_bytes -= before - rest.length;
    return true;
}

bool backlog_take(struct backlog *backlog, struct wire_frame *frame)
{
    if (backlog->awaited_count > 0) {
        if (!take_of_choice(backlog, backlog->awaited->choice, frame))
            return false;
        backlog->awaited++;
        backlog->awaited_count--;
        return true;
    }
    for (uint32_t i = 0; i < backlog->choice_count; i++)
        if (take_of_choice(backlog, i, frame))
            return true;
    return false;
}

bool backlog_is_cleared(const struct backlog *backlog)
{
    return backlog->awaited_count == 0 && backlog->held_bytes == 0;
}
