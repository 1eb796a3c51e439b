#include "router/engines/part.h"

#include <assert.h>
#include <stdio.h>

#include "common/base/memory.h"
#include "router/engines/passage.h"
#include "router/engines/repair.h"
#include "router/request/skim.h"

/* Some 60,000 tokens of tool calls. */
#define MAX_HELD_BYTES (16 * MIB)
#define MAX_COMMENT_BYTES (64 * KIB)
#define MAX_LEAD_BYTES KIB

static bool is_behind(const struct foreign_track *track)
{
    return track->repeated[FOREIGN_THOUGHT].length < track->expected[FOREIGN_THOUGHT].length ||
           track->repeated[FOREIGN_CONTENT].length < track->expected[FOREIGN_CONTENT].length;
}

static void release_all(struct foreign_answer *answer, struct buffer *out)
{
    foreign_answer_begin(answer, out);
    for (uint32_t i = 0; i < answer->choice_count; i++)
        if (!is_behind(&answer->tracks[i]))
            foreign_answer_release(answer, &answer->tracks[i], out);
}

/* Of this part's choices only: another part's may still wait for its own usage. */
static void release_finishes(struct foreign_part *part, struct buffer *out)
{
    struct foreign_answer *answer = part->answer;
    for (uint32_t i = 0; i < answer->choice_count && answer->reading.holds_finish; i++) {
        struct foreign_track *track = &answer->tracks[i];
        if (part->track && track != part->track)
            continue;
        if (track->holds_finish && !track->is_finished)
            foreign_answer_release(answer, track, out);
        track->is_finished |= track->holds_finish;
    }
}

static char *copy_value(struct foreign_member member)
{
    return member.value.length > 0 ? memory_copy(member.value.data, member.value.length) : NULL;
}

static void learn_names(struct foreign_part *part, const struct foreign_chunk *chunk)
{
    struct foreign_answer *answer = part->answer;
    if (part->kind != FOREIGN_FIRST || part->lead.length > 0 || !chunk->has_choice)
        return;
    if (!answer->id && !answer->object && !answer->created && !answer->model) {
        answer->id = copy_value(chunk->id);
        answer->object = copy_value(chunk->object);
        answer->created = copy_value(chunk->created);
        answer->model = copy_value(chunk->model);
    }
    /* Members in a known lead are not read again, so it must have none that matter. */
    const char *end = chunk->lead.data + chunk->lead.length;
    const struct foreign_member *others[] = {&chunk->usage, &chunk->prompt_ids};
    bool is_plain = chunk->lead.length <= MAX_LEAD_BYTES && !chunk->has_error;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        is_plain &= others[i]->whole.length == 0 || others[i]->whole.data >= end;
    if (is_plain)
        buffer_append(&part->lead, chunk->lead);
}

/* A step's own end is none of the client's business. */
static void hide_finish(struct foreign_passage *passage)
{
    struct foreign_part *part = passage->part;
    struct foreign_member *finish = &passage->chunk.finish;
    snprintf(part->finish, sizeof(part->finish), "%.*s", STR_ARG(finish->value));
    buffer_append(foreign_splice(&passage->splices, finish->value), STR("null"));
    finish->value.length = 0;
}

/* Whether the client would not have got this event from an undisturbed, unchanged request. */
static bool is_superfluous(const struct foreign_passage *passage, bool was_opened)
{
    const struct foreign_chunk *chunk = &passage->chunk;
    if (passage->has_text || passage->has_extras || chunk->has_calls || chunk->has_other_output ||
        chunk->finish.value.length > 0 || (!was_opened && chunk->role.value.length > 0))
        return false;
    /* vLLM sends an empty delta only to carry ids. */
    return passage->part->kind != FOREIGN_FIRST ||
           (passage->answer->reading.hides_ids && str_is(chunk->delta.value, "{}"));
}

static void hold(struct foreign_passage *passage, struct buffer *out)
{
    struct foreign_answer *answer = passage->answer;
    struct buffer *held = &passage->track->held;
    answer->held_bytes -= held->length;
    foreign_splices_apply(&passage->splices, passage->chunk.event, held);
    answer->held_bytes += held->length;
    if (answer->held_bytes <= MAX_HELD_BYTES)
        return;
    answer->obstacle = "it has more tool calls or textless tokens than the router holds back";
    if (passage->part->kind == FOREIGN_STEP || is_behind(passage->track))
        passage->part->misfit = answer->obstacle;
    else if (passage->part->track)
        foreign_answer_release(answer, passage->track, out);
    else
        release_all(answer, out);
}

/*
 * Whether an answer that goes on from its text could do so after this event's. A token may have
 * several events, and only the last one counts it. One space may be all that a parser has let out
 * of a token. And an answer that is at its limit, or at a stop string, must not go on at all.
 */
static bool ends_at_seam(struct foreign_passage *passage)
{
    const struct foreign_answer *answer = passage->answer;
    const struct foreign_chunk *chunk = &passage->chunk;
    struct foreign_track *track = passage->track;
    uint32_t limit = answer->reading.max_tokens;
    if (chunk->timings.value.length == 0 || (limit != 0 && track->made.tokens >= limit) ||
        str_is(chunk->texts[FOREIGN_THOUGHT].value, "\" \"") ||
        str_is(chunk->texts[FOREIGN_CONTENT].value, "\" \""))
        return false;
    track->may_have_stopped = answer->request.stop.length > 2 && !is_behind(track);
    return !track->may_have_stopped;
}

/* A further token shows that the last one met no stop string. */
static void release_unstopped(struct foreign_passage *passage, struct buffer *out)
{
    const struct foreign_chunk *chunk = &passage->chunk;
    if (passage->track->may_have_stopped && chunk->timings.value.length > 0 &&
        chunk->finish.value.length == 0)
        foreign_answer_release(passage->answer, passage->track, out);
    passage->track->may_have_stopped = false;
}

/* Returns whether the event shows that the engine is generating. */
static bool take_choice(struct foreign_passage *passage, struct buffer *out)
{
    struct foreign_part *part = passage->part;
    struct foreign_answer *answer = passage->answer;
    struct foreign_track *track = passage->track;
    const struct foreign_chunk *chunk = &passage->chunk;
    if (track->is_finished && part->kind != FOREIGN_FIRST)
        return chunk->role.value.length == 0;
    bool was_opened = track->made.is_opened;
    release_unstopped(passage, out);
    foreign_passage_read(passage);
    if (part->kind == FOREIGN_STEP && chunk->finish.value.length > 0)
        hide_finish(passage);
    bool finishes = chunk->finish.value.length > 0;
    bool is_opening = chunk->role.value.length > 0 && !finishes && !chunk->has_calls &&
                      !chunk->has_other_output && track->made.tokens == passage->tokens_before &&
                      chunk->texts[FOREIGN_THOUGHT].value.length <= 2 &&
                      chunk->texts[FOREIGN_CONTENT].value.length <= 2 && !passage->has_extras;
    if (is_behind(track) && (finishes || chunk->has_other_output))
        part->misfit = FOREIGN_DIFFERS;
    if (chunk->has_other_output)
        answer->obstacle = "it has output that is neither text nor a tool call";
    if (part->misfit || is_superfluous(passage, was_opened))
        return !is_opening;

    bool is_safe = passage->has_text && !track->is_calling;
    if (answer->reading.has_timings) {
        is_safe = chunk->has_progress || (is_safe && ends_at_seam(passage));
        if (finishes && chunk->timings.value.length == 0 && answer->request.wants_usage) {
            part->closing = track;
            hold(passage, out);
            return true;
        }
        answer->has_usage |= finishes;
    }
    if (is_opening && !was_opened && !chunk->has_progress) {
        track->choice.shown.is_opened = true;
        foreign_splices_apply(&passage->splices, chunk->event, foreign_answer_outlet(answer, out));
    } else if (finishes && answer->reading.holds_finish && !answer->obstacle) {
        track->holds_finish = true;
        hold(passage, out);
    } else if ((is_safe || finishes || track->is_finished || answer->obstacle) &&
               !is_behind(track) && part->kind != FOREIGN_STEP) {
        foreign_answer_release(answer, track, out);
        foreign_splices_apply(&passage->splices, chunk->event, out);
        track->is_finished |= finishes;
        answer->has_usage |= chunk->usage.value.length > 0 && finishes &&
                             !answer->request.wants_running_usage &&
                             !answer->reading.has_running_usage && answer->choice_count == 1;
    } else {
        hold(passage, out);
    }
    return !is_opening;
}

/* The usage that follows a choice's end, and counts that choice alone. */
static void take_own_usage(struct foreign_passage *passage, struct buffer *out)
{
    struct foreign_part *part = passage->part;
    struct foreign_answer *answer = passage->answer;
    struct foreign_track *track = part->closing;
    struct foreign_usage usage;
    part->closing = NULL;
    if (passage->chunk.timings.value.length > 0)
        foreign_passage_take_timings(passage, track);
    if (part->misfit)
        return;
    if (part->earlier_tokens > 0 && foreign_answer_count(answer, track, &usage))
        foreign_repair_usage(&passage->splices, passage->chunk.usage.value, usage);
    foreign_answer_release(answer, track, out);
    foreign_splices_apply(&passage->splices, passage->chunk.event, out);
    track->is_finished = answer->has_usage = true;
}

/* An event with no choice. Only the last part's usage is due, and it must count them all. */
static void take_summary(struct foreign_passage *passage, struct buffer *out)
{
    struct foreign_part *part = passage->part;
    struct foreign_answer *answer = passage->answer;
    struct str json = passage->chunk.usage.value;
    if (part->track && !answer->reading.has_ids && json.length > 0)
        foreign_passage_take_counts(part, part->track, json);
    release_finishes(part, out);
    if (json.length > 0 && answer->reading.hides_usage)
        return;
    /* What an engine says of a whole answer is still true of one that it has generated again. */
    if (part->kind != FOREIGN_FIRST && (part->track || json.length > 0)) {
        struct foreign_usage usage;
        if (json.length == 0 || answer->has_usage || !foreign_answer_is_finished(answer))
            return;
        /* Running usage misses the tokens after a choice's last text. */
        bool is_right = !part->track && answer->reading.has_running_usage;
        if (!is_right && foreign_answer_count(answer, NULL, &usage))
            foreign_repair_usage(&passage->splices, json, usage);
        else if (part->track)
            return;
    } else if (json.length > 0 || answer->opening.length > MAX_COMMENT_BYTES) {
        foreign_answer_begin(answer, out);
    }
    answer->has_usage |= json.length > 0 && foreign_answer_is_finished(answer);
    foreign_splices_apply(&passage->splices, passage->chunk.event,
                          foreign_answer_outlet(answer, out));
}

static void take_done(struct foreign_part *part, struct buffer *out)
{
    struct foreign_answer *answer = part->answer;
    part->is_done = true;
    release_finishes(part, out);
    if (part->kind == FOREIGN_FIRST) {
        release_all(answer, out);
        answer->is_over = true;
    } else if (part->kind == FOREIGN_REGENERATED) {
        for (uint32_t i = 0; i < answer->choice_count; i++)
            if (is_behind(&answer->tracks[i]))
                part->misfit = FOREIGN_DIFFERS;
        if (part->misfit)
            return;
        release_all(answer, out);
        buffer_append(out, STR("data: [DONE]\n\n"));
        answer->is_over = true;
    } else if (part->kind == FOREIGN_STEP ? part->finish[0] == '\0' : !part->track->is_finished) {
        part->misfit = "the next worker ended its stream with no finish_reason";
    }
}

/* Returns whether it has data. */
static bool take_other_event(struct foreign_part *part, struct str event, struct buffer *out)
{
    struct foreign_answer *answer = part->answer;
    if (!router_event_has_data(event)) {
        if (answer->opening.length < MAX_COMMENT_BYTES)
            buffer_append(foreign_answer_outlet(answer, out), event);
        return false;
    }
    const char *unreadable = "the router could not follow its events";
    if (router_event_is_done(event)) {
        take_done(part, out);
    } else if (part->kind == FOREIGN_FIRST) {
        answer->obstacle = unreadable;
        release_all(answer, out);
    } else {
        part->misfit = unreadable;
    }
    if (part->kind == FOREIGN_FIRST)
        buffer_append(out, event);
    return true;
}

static struct foreign_track *find_track(struct foreign_part *part, struct str index_json)
{
    assert(part->answer->tracks);
    uint32_t index = 0;
    if (index_json.length > 0 && !router_skim_count(index_json, &index))
        return NULL;
    if (part->track)
        return index == 0 ? part->track : NULL;
    return index < part->answer->choice_count ? &part->answer->tracks[index] : NULL;
}

static void take_event(struct foreign_part *part, struct str event, struct router_batch *batch,
                       struct buffer *out)
{
    /* Not zeroed as a whole: the splices are large, and this runs for every token. */
    struct foreign_passage passage;
    const struct foreign_chunk *chunk = &passage.chunk;
    bool is_chunk = foreign_chunk_read(&passage.chunk, event, buffer_str(&part->lead));
    if (!is_chunk || chunk->has_error || !chunk->has_choice || chunk->finish.value.length > 0)
        batch->error = foreign_error_in_event(event);
    if (batch->error.status != 0) {
        batch->error_event = event;
        return;
    }
    passage.part = part;
    passage.answer = part->answer;
    passage.track = is_chunk && chunk->has_choice ? find_track(part, chunk->index.value) : NULL;
    passage.splices.count = 0;
    passage.has_text = passage.has_extras = false;
    if (!is_chunk || (chunk->has_choice && !passage.track)) {
        batch->has_data |= take_other_event(part, event, out);
        return;
    }
    learn_names(part, chunk);
    /* SGLang gives each choice an id of its own. */
    if (part->kind != FOREIGN_FIRST || part->answer->choice_count > 1)
        foreign_repair_names(&passage.splices, chunk, part->answer);
    if (!passage.track && part->closing) {
        take_own_usage(&passage, out);
    } else if (!passage.track) {
        take_summary(&passage, out);
    } else {
        batch->has_data |= take_choice(&passage, out);
    }
    foreign_splices_drop(&passage.splices);
}

struct router_batch foreign_part_take(struct foreign_part *part, struct str bytes,
                                      struct buffer *out)
{
    struct router_batch batch = {0};
    while (!part->misfit && batch.error.status == 0) {
        size_t end = router_events_find_end(bytes, MAX_OF(batch.length, part->scanned));
        if (end == 0)
            break;
        if (!part->is_done)
            take_event(part, str_skip(str_take(bytes, end), batch.length), &batch, out);
        batch.length = end;
    }
    part->scanned = bytes.length - batch.length;
    return batch;
}

const char *foreign_part_end(struct foreign_part *part, int status, struct buffer *out)
{
    if (status == 200 && !part->is_done && !part->misfit)
        take_done(part, out);
    part->is_done = false;
    if (part->misfit)
        return part->misfit;
    return status == 200 ? NULL : "the next worker refused the request to go on";
}

void foreign_part_free(struct foreign_part *part)
{
    buffer_free(&part->lead);
    for (size_t i = 0; i < FOREIGN_CHANNELS; i++)
        buffer_free(&part->texts[i]);
}
