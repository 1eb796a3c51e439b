#include "router/engines/answer.h"

#include <stdlib.h>

#include "common/base/memory.h"

void foreign_answer_open(struct foreign_answer *answer)
{
    const struct foreign_request *request = &answer->request;
    answer->choice_count = request->prompt_count * request->choices_per_prompt;
    answer->tracks = memory_alloc(answer->choice_count, sizeof(*answer->tracks));
    answer->prompts = memory_alloc(request->prompt_count, sizeof(*answer->prompts));
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        answer->tracks[i].choice.index = i;
        answer->tracks[i].choice.prompt = &answer->prompts[i / request->choices_per_prompt];
    }
}

void foreign_answer_close(struct foreign_answer *answer)
{
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct foreign_track *track = &answer->tracks[i];
        foreign_ids_free(&track->choice.ids);
        for (size_t channel = 0; channel < FOREIGN_CHANNELS; channel++) {
            buffer_free(&track->choice.texts[channel]);
            buffer_free(&track->choice.ends[channel]);
        }
        buffer_free(&track->held);
    }
    for (uint32_t i = 0; i < answer->request.prompt_count; i++)
        foreign_ids_free(&answer->prompts[i].ids);
    free(answer->tracks);
    free(answer->prompts);
    free(answer->id);
    free(answer->object);
    free(answer->created);
    free(answer->model);
    buffer_free(&answer->opening);
}

struct buffer *foreign_answer_outlet(struct foreign_answer *answer, struct buffer *out)
{
    return answer->is_begun ? out : &answer->opening;
}

void foreign_answer_begin(struct foreign_answer *answer, struct buffer *out)
{
    if (answer->is_begun)
        return;
    answer->is_begun = true;
    buffer_append(out, buffer_str(&answer->opening));
    buffer_free(&answer->opening);
}

void foreign_answer_release(struct foreign_answer *answer, struct foreign_track *track,
                            struct buffer *out)
{
    foreign_answer_begin(answer, out);
    track->choice.shown = track->made;
    if (!track->held.data)
        return;
    buffer_append(out, buffer_str(&track->held));
    answer->held_bytes -= track->held.length;
    buffer_free(&track->held);
}

void foreign_answer_rewind(struct foreign_answer *answer, struct foreign_track *track,
                           struct foreign_mark mark, size_t held_length)
{
    struct foreign_choice *choice = &track->choice;
    answer->held_bytes -= track->held.length - held_length;
    buffer_truncate(&track->held, held_length);
    track->made = mark;
    track->made.knows_unsent = false;
    track->is_calling = track->holds_finish = track->may_have_stopped = false;
    choice->ids.count = MIN_OF(choice->ids.count, MAX_OF(mark.tokens, choice->shown.tokens));
    for (size_t i = 0; i < FOREIGN_CHANNELS; i++) {
        foreign_choice_truncate(choice, i, mark.texts[i].length);
        track->expected[i] = track->repeated[i] = (struct foreign_digest){0};
    }
}

void foreign_answer_add_text(const struct foreign_answer *answer, struct foreign_track *track,
                             enum foreign_channel channel, struct str text)
{
    foreign_mark_add_text(&track->made, channel, text);
    if (answer->reading.keeps_text)
        foreign_choice_keep(&track->choice, channel, text);
}

bool foreign_answer_is_finished(const struct foreign_answer *answer)
{
    for (uint32_t i = 0; i < answer->choice_count; i++)
        if (!answer->tracks[i].is_finished)
            return false;
    return true;
}

bool foreign_answer_count(const struct foreign_answer *answer, const struct foreign_track *track,
                          struct foreign_usage *usage)
{
    *usage = (struct foreign_usage){0};
    const struct foreign_track *first = track ? track : answer->tracks;
    for (uint32_t i = 0; i < (track ? 1 : answer->choice_count); i++) {
        const struct foreign_choice *choice = &first[i].choice;
        const struct foreign_mark *mark = &first[i].made;
        if (choice->prompt->tokens == 0 || choice->lacks_ids || (!track && mark->tokens == 0))
            return false;
        if (i % answer->request.choices_per_prompt == 0)
            usage->prompt += choice->prompt->tokens;
        usage->completion += mark->tokens;
        usage->thought += MIN_OF(mark->thought_tokens, mark->tokens);
    }
    return true;
}
