#include "router/engines/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "router/engines/passage.h"
#include "router/engines/typed_event.h"
#include "router/request/skim.h"

#define MAX_KEPT_BYTES (16 * MIB)
#define BYTES_PER_TOKEN 4
/* A sample with no seed may begin the same by chance. The rest is then as good a sample as any. */
#define MAX_DRAWS 4
#define MESSAGE_STOP STR("event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n")

/* A point in the answer. */
struct mark {
    size_t length; /* of the transcript */
    size_t text_bytes;
    size_t item_count;
    size_t logprob_count;
    uint32_t number; /* of the next event */
};

struct foreign_replay {
    const char *obstacle;
    bool is_repeatable;
    bool has_own_seed;
    bool names_response; /* so that the next worker stores it under the id that the client has */
    int64_t seed;
    unsigned misfit_count;

    /*
     * The answer, however it was cut into events: its texts, and between them a hash for each
     * frame and each change of place.
     */
    struct buffer transcript;
    struct foreign_names names;
    struct mark shown;
    bool is_begun; /* the client has some of it */
    bool is_typed; /* an opening has shown that the stream speaks one of the two APIs */
    bool is_over;

    /* Of the present stream. */
    bool is_again; /* an earlier one began the answer */
    struct mark made;
    uint64_t place; /* of the last event in the transcript */
    struct buffer held;
    bool is_calling;
    bool is_finished;
    bool has_misfit;
    size_t scanned;
};

static bool is_set(struct str members, struct str name)
{
    struct str value = router_skim_member(members, name);
    return value.length > 0 && !str_is(value, "false");
}

struct foreign_replay *foreign_replay_create(enum wire_endpoint endpoint, struct str body,
                                             const struct foreign_dialect *dialect,
                                             uint32_t abilities, uint64_t seed,
                                             const char *obstacle)
{
    struct foreign_replay *replay = memory_alloc(1, sizeof(*replay));
    struct foreign_request request;
    struct str members = router_skim_object(body);
    bool is_response = endpoint == WIRE_RESPONSES;
    if (!obstacle && !foreign_request_read(&request, FOREIGN_CHAT, body))
        obstacle = "the router could not read its request";
    if (!obstacle && (is_set(members, STR("background")) || is_set(members, STR("conversation"))))
        obstacle = "it runs in the background or in a conversation, which its engine keeps";
    replay->obstacle = obstacle;
    if (obstacle)
        return replay;

    replay->is_repeatable = request.is_greedy || (is_response && request.has_seed);
    replay->has_own_seed = !replay->is_repeatable && is_response && dialect->seeds_responses &&
                           (abilities & FOREIGN_TAKES_SEED);
    replay->is_repeatable |= replay->has_own_seed;
    replay->seed = (int64_t)(seed >> 33);
    replay->names_response = is_response && dialect->names_responses &&
                             !str_is(router_skim_member(members, STR("store")), "false");
    return replay;
}

static void drop_items(struct foreign_names *names, size_t kept)
{
    for (; names->item_count > kept; names->item_count--) {
        free(names->items[names->item_count - 1].known);
        free(names->items[names->item_count - 1].present);
    }
}

void foreign_replay_destroy(struct foreign_replay *replay)
{
    if (!replay)
        return;
    drop_items(&replay->names, 0);
    free(replay->names.items);
    free(replay->names.response_id);
    free(replay->names.created_at);
    buffer_free(&replay->transcript);
    buffer_free(&replay->held);
    free(replay);
}

void foreign_replay_begin(struct foreign_replay *replay, struct foreign_edit *edit)
{
    buffer_truncate(&replay->transcript, replay->shown.length);
    buffer_truncate(&replay->held, 0);
    drop_items(&replay->names, replay->shown.item_count);
    for (size_t i = 0; i < replay->names.item_count; i++) {
        free(replay->names.items[i].present);
        replay->names.items[i].present = NULL;
    }
    replay->is_again = replay->is_begun;
    replay->made = (struct mark){.number = replay->shown.number};
    replay->place = replay->scanned = 0;
    replay->is_calling = replay->is_finished = replay->has_misfit = false;

    if (replay->has_own_seed)
        foreign_edit_set(edit, "seed", "%" PRId64, replay->seed);
    if (replay->names_response && replay->names.response_id)
        foreign_edit_set(edit, "request_id", "%s", replay->names.response_id);
}

static bool is_behind(const struct foreign_replay *replay)
{
    return replay->made.length < replay->shown.length;
}

static void note_misfit(struct foreign_replay *replay, const char *cause)
{
    replay->has_misfit = true;
    if (replay->is_repeatable || ++replay->misfit_count >= MAX_DRAWS)
        replay->obstacle = cause;
}

static void note_difference(struct foreign_replay *replay)
{
    note_misfit(replay, replay->is_repeatable
                            ? FOREIGN_DIFFERS
                            : "it is sampled with no seed, and came out differently each time "
                              "that it was generated again");
}

/* Adds to the transcript, or checks against it. Returns the part that the client lacks. */
static struct str follow(struct foreign_replay *replay, struct str bytes)
{
    struct str known = str_skip(buffer_str(&replay->transcript), replay->made.length);
    known = str_take(known, bytes.length);
    if (!str_starts_with(bytes, known)) {
        note_difference(replay);
        return STR("");
    }
    struct str fresh = str_skip(bytes, known.length);
    buffer_append(&replay->transcript, fresh);
    replay->made.length += bytes.length;
    return fresh;
}

/* A frame always counts, and a text only if it is not a further piece of the last one. */
static void follow_place(struct foreign_replay *replay, const struct foreign_typed_event *event)
{
    struct str id = foreign_names_find(&replay->names, event->item_id);
    uint64_t place = XXH3_64bits_withSeed(id.data, id.length, event->shape);
    if (event->kind == FOREIGN_TYPED_TEXT && place == replay->place)
        return;
    replay->place = place;
    bool was_behind = is_behind(replay);
    follow(replay, (struct str){(const char *)&place, sizeof(place)});
    if (was_behind && !is_behind(replay) && !replay->has_misfit)
        note_difference(replay);
}

static char *copy_of(struct str value)
{
    return value.length > 0 ? memory_copy(value.data, value.length) : NULL;
}

/* Items are the same thing if they come in the same order. */
static void note_item(struct foreign_replay *replay, struct str id)
{
    struct foreign_names *names = &replay->names;
    size_t index = replay->made.item_count++;
    if (index < names->item_count) {
        names->items[index].present = copy_of(id);
    } else if (index < FOREIGN_MAX_ITEMS) {
        names->items =
            memory_grow(names->items, &names->item_capacity, index + 1, sizeof(*names->items));
        names->items[names->item_count++] = (struct foreign_item_id){copy_of(id), NULL};
    } else {
        replay->obstacle = "it has more items than the router keeps";
    }
}

static void note_opening(struct foreign_replay *replay, struct str response)
{
    if (!replay->is_typed) {
        replay->names.response_id = copy_of(router_skim_field(response, STR("id")));
        replay->names.created_at = copy_of(router_skim_field(response, STR("created_at")));
    }
    replay->is_typed = true;
}

static void hold(struct foreign_replay *replay, const struct foreign_typed_event *event,
                 struct foreign_typed_changes changes)
{
    bool is_readable = event->kind != FOREIGN_TYPED_IDLE && event->kind != FOREIGN_TYPED_UNREADABLE;
    if (replay->is_again && is_readable) {
        changes.names = &replay->names;
        changes.number = replay->made.number;
        foreign_typed_event_write(&replay->held, event, &changes);
        replay->made.number += event->number.length > 0;
        return;
    }
    buffer_append(&replay->held, event->whole);
    if (!replay->is_again && router_skim_count(event->number, &replay->made.number))
        replay->made.number++;
}

static void release(struct foreign_replay *replay, struct buffer *out)
{
    buffer_append(out, buffer_str(&replay->held));
    buffer_truncate(&replay->held, 0);
    if (replay->held.capacity > KIB)
        buffer_free(&replay->held);
    replay->shown = replay->made;
    replay->is_begun = true;
}

/* It is of no use to an answer that cannot go on elsewhere. */
static void forget_transcript(struct foreign_replay *replay)
{
    buffer_truncate(&replay->transcript, 0);
    replay->made.length = replay->shown.length = 0;
}

/* Returns whether it has text that the client lacks. */
static bool take_text(struct foreign_replay *replay, const struct foreign_typed_event *event)
{
    struct buffer storage = {0};
    struct str text = router_skim_string(event->text, &storage);
    struct str fresh = {0};
    bool was_behind = is_behind(replay);
    if (!text.data)
        text = event->text;
    if (text.length > 0)
        follow_place(replay, event);
    if (!replay->has_misfit)
        fresh = follow(replay, text);
    size_t known_logprobs = MAX_OF(replay->shown.logprob_count, replay->made.logprob_count) -
                            replay->made.logprob_count;
    replay->made.text_bytes += text.length;
    replay->made.logprob_count += router_skim_length(event->logprobs);
    if (!was_behind)
        hold(replay, event, (struct foreign_typed_changes){0});
    else if (fresh.length > 0)
        hold(replay, event,
             (struct foreign_typed_changes){.text = fresh, .dropped_logprobs = known_logprobs});
    buffer_free(&storage);
    return fresh.length > 0;
}

/* For all but text. Returns whether the client must get it now. */
static bool take_other(struct foreign_replay *replay, const struct foreign_typed_event *event)
{
    enum foreign_typed_kind kind = event->kind;
    bool was_behind = is_behind(replay);
    if (kind == FOREIGN_TYPED_OPENING) {
        note_opening(replay, event->response);
    } else if (kind == FOREIGN_TYPED_FRAME) {
        if (event->adds_item && event->item_id.length > 0)
            note_item(replay, event->item_id);
        follow_place(replay, event);
    } else if (kind == FOREIGN_TYPED_UNREADABLE && replay->is_again) {
        note_misfit(replay, "the router could not follow its events");
    } else if (kind != FOREIGN_TYPED_IDLE && was_behind) {
        note_difference(replay);
    }
    if (was_behind || replay->has_misfit)
        return false;

    bool is_only_idle = kind == FOREIGN_TYPED_IDLE && replay->is_begun && replay->held.length == 0;
    hold(replay, event, (struct foreign_typed_changes){0});
    replay->is_calling |= kind == FOREIGN_TYPED_CALL;
    replay->is_finished |= event->has_stop_reason;
    replay->is_over = kind == FOREIGN_TYPED_END;
    if (kind >= FOREIGN_TYPED_OTHER && !replay->obstacle)
        replay->obstacle = kind == FOREIGN_TYPED_OTHER
                               ? "it has output that is neither text nor a call for the client"
                               : "the router could not follow its events";
    return is_only_idle || replay->is_over;
}

/* Returns whether the event shows that the engine is generating. */
static bool take_event(struct foreign_replay *replay, struct str whole, struct buffer *out)
{
    struct foreign_typed_event event = foreign_typed_event_read(whole);
    bool is_done = event.kind == FOREIGN_TYPED_UNREADABLE && router_event_is_done(whole);
    if (replay->is_over) {
        buffer_append(out, whole);
        return false;
    }
    /* In these APIs [DONE] does not say that the answer is whole. */
    if (is_done && replay->is_typed)
        return false;
    bool is_due = event.kind == FOREIGN_TYPED_TEXT
                      ? take_text(replay, &event) && !replay->is_calling
                      : take_other(replay, &event);
    replay->is_over |= is_done && !replay->has_misfit;

    bool has_substance = event.kind > FOREIGN_TYPED_FRAME;
    if (replay->held.length > MAX_KEPT_BYTES || replay->transcript.length > MAX_KEPT_BYTES) {
        replay->obstacle = "it is longer than the router keeps";
        is_due = true;
    }
    is_due |= replay->obstacle && (replay->is_begun || has_substance);
    if (is_due && !replay->has_misfit && !is_behind(replay)) {
        release(replay, out);
        if (replay->obstacle)
            forget_transcript(replay);
    }
    return has_substance;
}

/* A message that vLLM has aborted ends with no `stop_reason`. */
static bool ends_for_no_reason(const struct foreign_replay *replay, struct str event)
{
    return !replay->is_finished && str_find(event, STR("\"message_stop\"")) != STR_NOT_FOUND &&
           foreign_typed_event_read(event).kind == FOREIGN_TYPED_END;
}

static struct foreign_error find_error(const struct foreign_replay *replay, struct str event)
{
    if (replay->is_over)
        return (struct foreign_error){0};
    if (ends_for_no_reason(replay, event))
        return foreign_error_given_up(event);
    return foreign_error_in_event(event);
}

struct router_batch foreign_replay_take(struct foreign_replay *replay, struct str bytes,
                                        struct buffer *out)
{
    struct router_batch batch = {0};
    while (!replay->has_misfit) {
        size_t end = router_events_find_end(bytes, MAX_OF(batch.length, replay->scanned));
        if (end == 0)
            break;
        struct str event = str_skip(str_take(bytes, end), batch.length);
        batch.length = end;
        batch.error = find_error(replay, event);
        if (batch.error.status != 0) {
            batch.error_event = event;
            break;
        }
        batch.has_data |= take_event(replay, event, out);
    }
    replay->scanned = bytes.length - batch.length;
    return batch;
}

bool foreign_replay_has_misfit(const struct foreign_replay *replay)
{
    return replay->has_misfit;
}

bool foreign_replay_conclude(struct foreign_replay *replay, struct buffer *out)
{
    if (!replay->is_over && replay->is_finished && !replay->has_misfit) {
        buffer_append(&replay->held, MESSAGE_STOP);
        release(replay, out);
        replay->is_over = true;
    }
    return replay->is_over;
}

bool foreign_replay_end(struct foreign_replay *replay, struct str rest, struct buffer *out)
{
    bool has_rest = str_trim(rest).length > 0;
    if (has_rest && !replay->has_misfit && !ends_for_no_reason(replay, rest) &&
        (foreign_typed_event_read(rest).kind == FOREIGN_TYPED_END || router_event_is_done(rest))) {
        struct buffer event = {0};
        buffer_append(&event, rest);
        buffer_append(&event, str_ends_with(rest, STR("\n")) ? STR("\n") : STR("\n\n"));
        take_event(replay, buffer_str(&event), out);
        buffer_free(&event);
    }
    replay->is_over |= !replay->is_typed && replay->is_begun && !replay->is_again && !has_rest;
    return foreign_replay_conclude(replay, out);
}

bool foreign_replay_is_over(const struct foreign_replay *replay)
{
    return replay->is_over;
}

const char *foreign_replay_obstacle(const struct foreign_replay *replay)
{
    return replay->obstacle;
}

bool foreign_replay_is_repeatable(const struct foreign_replay *replay)
{
    return replay->is_repeatable;
}

size_t foreign_replay_shown(const struct foreign_replay *replay)
{
    return DIVIDE_UP(replay->shown.text_bytes, BYTES_PER_TOKEN);
}
