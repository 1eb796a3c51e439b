#include "router/engines/passage.h"

#include "common/base/json.h"
#include "common/base/utf8.h"
#include "router/engines/repair.h"
#include "router/engines/timings.h"
#include "router/request/skim.h"

#define MAX_TOKENS (1u << 24)

static void check_prompt(struct foreign_part *part, size_t reported)
{
    if (part->prompt_tokens != 0 && reported != part->prompt_tokens)
        part->misfit = "the next worker did not take the tokens so far as its prompt";
}

static void take_prompt_ids(struct foreign_passage *passage, struct foreign_member member,
                            bool is_opened)
{
    struct foreign_part *part = passage->part;
    struct foreign_prompt *prompt = passage->track->choice.prompt;
    if (member.value.length > 0 && passage->answer->reading.has_ids) {
        if (part->prompt_tokens != 0)
            check_prompt(part, router_skim_length(member.value));
        if (prompt->ids.count == 0 && part->earlier_tokens == 0) {
            if (!foreign_ids_read(&prompt->ids, member.value))
                foreign_ids_free(&prompt->ids);
            prompt->tokens = (uint32_t)prompt->ids.count;
        }
    }
    if (passage->answer->reading.hides_ids || (is_opened && member.value.length > 0))
        foreign_splice_out(&passage->splices, member);
}

/* What an engine says once for each choice, the client must get once. */
static void take_opening(struct foreign_passage *passage)
{
    const struct foreign_chunk *chunk = &passage->chunk;
    bool is_opened = passage->track->made.is_opened && passage->part->kind != FOREIGN_FIRST;
    take_prompt_ids(passage, chunk->prompt_ids, is_opened);
    take_prompt_ids(passage, chunk->choice_prompt_ids, is_opened);
    if (is_opened && chunk->role.value.length > 0)
        foreign_splice_out(&passage->splices, chunk->role);
    if (is_opened)
        foreign_splice_out(&passage->splices, chunk->prompt_text);
    passage->track->made.is_opened = true;
}

static void take_ids(struct foreign_passage *passage)
{
    struct foreign_track *track = passage->track;
    struct foreign_choice *choice = &track->choice;
    struct str list = passage->chunk.token_ids.value;
    size_t known_count = 0;
    struct str rest = router_skim_inside(list, '[');
    for (struct str value; (value = router_skim_value(&rest)).length > 0; track->made.tokens++) {
        uint32_t id = 0;
        choice->lacks_ids |= !router_skim_count(value, &id) || track->made.tokens >= MAX_TOKENS;
        if (track->made.tokens < choice->shown.tokens)
            known_count++;
        else
            passage->has_extras |= passage->answer->request.wants_ids;
        if (choice->lacks_ids)
            continue;
        if (track->made.tokens >= choice->ids.count)
            foreign_ids_add(&choice->ids, id);
        else if (foreign_ids_at(&choice->ids, track->made.tokens) != id)
            passage->part->misfit = FOREIGN_DIFFERS;
    }
    if (passage->answer->reading.hides_ids)
        foreign_splice_out(&passage->splices, passage->chunk.token_ids);
    else
        foreign_repair_list(&passage->splices, list, known_count);
}

void foreign_passage_take_counts(struct foreign_part *part, struct foreign_track *track,
                                 struct str usage)
{
    uint32_t count;
    if (router_skim_count(router_skim_field(usage, STR("completion_tokens")), &count))
        track->made.tokens = part->earlier_tokens + count;
    if (!part->is_past_thought &&
        router_skim_count(router_skim_field(usage, STR("reasoning_tokens")), &count) && count > 0)
        track->made.thought_tokens = part->earlier_tokens + count;
    if (!router_skim_count(router_skim_field(usage, STR("prompt_tokens")), &count))
        return;
    check_prompt(part, count);
    if (track->choice.prompt->tokens == 0 && count > part->earlier_tokens)
        track->choice.prompt->tokens = count - part->earlier_tokens;
}

void foreign_passage_take_timings(struct foreign_passage *passage, struct foreign_track *track)
{
    struct foreign_part *part = passage->part;
    const struct foreign_chunk *chunk = &passage->chunk;
    struct foreign_prompt *prompt = track->choice.prompt;
    struct foreign_timings timings = foreign_timings_read(chunk->timings.value);
    /* During a prefill they are still those of the slot's last request. */
    if (timings.tokens > 0 && !chunk->has_progress) {
        check_prompt(part, timings.prompt_tokens);
        if (part->earlier_tokens == 0)
            prompt->tokens = timings.prompt_tokens;
        track->made.tokens = part->earlier_tokens + timings.tokens;
        track->made.generation_ms = part->earlier_ms + timings.generation_ms;
    }
    bool is_last = !chunk->has_choice || chunk->finish.value.length > 0;
    struct foreign_timings whole = {prompt->tokens, track->made.tokens, track->made.generation_ms};
    if (passage->answer->reading.hides_timings && !is_last)
        foreign_splice_out(&passage->splices, chunk->timings);
    else if (part->earlier_tokens > 0)
        foreign_timings_repair(&passage->splices, chunk->timings.value, whole);
}

static void take_logprobs(struct foreign_passage *passage)
{
    struct str logprobs = passage->chunk.logprobs.value;
    struct foreign_mark *made = &passage->track->made;
    uint32_t shown_count = passage->track->choice.shown.logprobs;
    uint32_t count = foreign_logprobs_count(logprobs);
    uint32_t known_count = MIN_OF(count, shown_count - MIN_OF(shown_count, made->logprobs));
    if (passage->part->kind != FOREIGN_FIRST)
        foreign_repair_logprobs(&passage->splices, logprobs, known_count, made->text_offset);
    if (passage->answer->request.route == FOREIGN_COMPLETIONS)
        made->text_offset += foreign_logprobs_width(logprobs, known_count);
    made->logprobs += count;
    passage->has_extras |= count > known_count;
}

/* Returns what follows the text that the client already has. */
static struct str skip_repeated(struct foreign_passage *passage, enum foreign_channel channel,
                                struct str text)
{
    const struct foreign_digest *expected = &passage->track->expected[channel];
    struct foreign_digest *repeated = &passage->track->repeated[channel];
    if (repeated->length == expected->length)
        return text;
    struct str again = str_take(text, expected->length - repeated->length);
    foreign_digest_add(repeated, again);
    if (repeated->length == expected->length && repeated->hash != expected->hash)
        passage->part->misfit = FOREIGN_DIFFERS;
    return str_skip(text, again.length);
}

/*
 * An engine's parser starts afresh. If it has understood the prompt, a thought can give way to
 * content only after a marker, which is a token with no text. So is the beginning of a split
 * character, and then the text is not all ASCII.
 */
static void check_channel(struct foreign_passage *passage, enum foreign_channel channel,
                          struct str text)
{
    struct foreign_part *part = passage->part;
    bool follows_marker =
        (part->begins_textless || passage->tokens_before > part->earlier_tokens) &&
        utf8_count(text) == text.length;
    if (channel == FOREIGN_THOUGHT && passage->track->made.texts[FOREIGN_CONTENT].length > 0)
        part->misfit = "the next worker took the content for a thought";
    else if (channel == FOREIGN_CONTENT && part->checks_thought && !follows_marker)
        part->misfit = "the next worker took the thought for content";
}

static void rewrite_text(struct foreign_passage *passage, enum foreign_channel channel,
                         struct str text)
{
    const struct foreign_chunk *chunk = &passage->chunk;
    struct foreign_member member = chunk->texts[channel];
    if (passage->part->is_translated) {
        struct buffer *out = foreign_splice(&passage->splices, member.whole);
        bool is_first = !str_starts_with(str_trim(member.whole), STR(","));
        buffer_format(out, "%s\"delta\":{\"content\":", is_first ? "" : ",");
        json_write_string(out, text);
        buffer_append_byte(out, '}');
        return;
    }
    json_write_string(foreign_splice(&passage->splices, member.value), text);
    if (channel == FOREIGN_THOUGHT && chunk->thought_copy.value.length > 0)
        json_write_string(foreign_splice(&passage->splices, chunk->thought_copy.value), text);
}

static void note_thought(struct foreign_passage *passage)
{
    struct foreign_track *track = passage->track;
    if (!passage->answer->thought_name) {
        struct str member = passage->chunk.texts[FOREIGN_THOUGHT].whole;
        bool is_long = str_is(router_skim_value(&member), "\"reasoning_content\"");
        passage->answer->thought_name = is_long ? "reasoning_content" : "reasoning";
    }
    if (track->made.tokens > passage->tokens_before && !passage->answer->reading.has_running_usage)
        track->made.thought_tokens += track->made.tokens - passage->tokens_before;
}

static void take_text(struct foreign_passage *passage, enum foreign_channel channel)
{
    struct foreign_part *part = passage->part;
    struct foreign_track *track = passage->track;
    if (part->ignores_text) {
        rewrite_text(passage, channel, STR(""));
        return;
    }
    struct buffer storage = {0};
    struct str whole = router_skim_string(passage->chunk.texts[channel].value, &storage);
    struct str text = skip_repeated(passage, channel, whole);
    if (whole.length > 0 && part->track && !part->has_text)
        check_channel(passage, channel, whole);
    part->has_text |= whole.length > 0;
    if (text.length > 0 && channel == FOREIGN_THOUGHT)
        note_thought(passage);
    if (text.length > 0 && part->kind == FOREIGN_STEP) {
        buffer_append(&part->texts[channel], text);
        text.length = 0;
    } else if (text.length > 0) {
        foreign_answer_add_text(passage->answer, track, channel, text);
        track->made.last_tokens =
            track->made.tokens - MIN_OF(passage->tokens_before, track->made.tokens);
        passage->has_text = true;
    }
    if (text.length != whole.length || part->is_translated)
        rewrite_text(passage, channel, text);
    if (storage.data)
        buffer_free(&storage);
}

static void take_running_usage(struct foreign_passage *passage)
{
    const struct foreign_reading *reading = &passage->answer->reading;
    struct foreign_member member = passage->chunk.usage;
    struct foreign_usage usage;
    if (reading->hides_running_usage)
        foreign_splice_out(&passage->splices, member);
    else if (passage->part->track && foreign_answer_count(passage->answer, passage->track, &usage))
        foreign_repair_usage(&passage->splices, member.value, usage);
}

void foreign_passage_read(struct foreign_passage *passage)
{
    struct foreign_part *part = passage->part;
    struct foreign_track *track = passage->track;
    const struct foreign_chunk *chunk = &passage->chunk;
    const struct foreign_reading *reading = &passage->answer->reading;
    passage->tokens_before = track->made.tokens;
    take_opening(passage);
    if (reading->has_ids)
        take_ids(passage);
    else if (reading->has_timings && chunk->timings.value.length > 0)
        foreign_passage_take_timings(passage, track);
    else if (chunk->usage.value.length > 0 && (reading->has_running_usage || part->track))
        foreign_passage_take_counts(part, track, chunk->usage.value);
    for (enum foreign_channel channel = 0; channel < FOREIGN_CHANNELS; channel++)
        if (chunk->texts[channel].value.length > 0)
            take_text(passage, channel);
    /* llama.cpp hangs those of a first token with no text on the role, which is not sent again. */
    bool is_reopening =
        part->earlier_tokens > 0 && reading->has_timings && chunk->role.value.length > 0;
    if (chunk->logprobs.value.length > 0 && !is_reopening)
        take_logprobs(passage);
    if (chunk->usage.whole.length > 0)
        take_running_usage(passage);
    if (part->track)
        foreign_splice_count(&passage->splices, chunk->index.value, track->choice.index);
    track->choice.lacks_ids |=
        reading->has_ids && passage->has_text && chunk->token_ids.value.length == 0;
    track->is_calling |= chunk->has_calls;
}
