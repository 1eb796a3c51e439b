#include "router/engines/choice.h"

#include "common/base/macros.h"

void foreign_choice_keep(struct foreign_choice *choice, enum foreign_channel channel,
                         struct str text)
{
    buffer_append(&choice->texts[channel], text);
    struct buffer *ends = &choice->ends[channel];
    size_t offset = choice->texts[channel].length;
    while (ends->length <= offset / 8)
        buffer_append_byte(ends, 0);
    ((unsigned char *)ends->data)[offset / 8] |= (unsigned char)(1u << offset % 8);
}

void foreign_choice_truncate(struct foreign_choice *choice, enum foreign_channel channel,
                             size_t length)
{
    buffer_truncate(&choice->texts[channel], length);
    struct buffer *ends = &choice->ends[channel];
    buffer_truncate(ends, length / 8 + 1);
    if (ends->length > length / 8)
        ((unsigned char *)ends->data)[length / 8] &= (unsigned char)((2u << length % 8) - 1);
}

bool foreign_choice_has_end(const struct foreign_choice *choice, enum foreign_channel channel,
                            size_t offset)
{
    const struct buffer *ends = &choice->ends[channel];
    return offset / 8 < ends->length && ((unsigned char)ends->data[offset / 8] >> offset % 8 & 1);
}

/* As FNV-1a, which needs no state but its result. Events are a few bytes each. */
void foreign_digest_add(struct foreign_digest *digest, struct str text)
{
    uint64_t hash = digest->length > 0 ? digest->hash : UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * UINT64_C(0x100000001B3);
    digest->length += text.length;
    digest->hash = digest->length > 0 ? hash : 0;
}

bool foreign_mark_is_start(const struct foreign_mark *mark)
{
    return mark->texts[FOREIGN_THOUGHT].length + mark->texts[FOREIGN_CONTENT].length == 0;
}

void foreign_mark_add_text(struct foreign_mark *mark, enum foreign_channel channel, struct str text)
{
    foreign_digest_add(&mark->texts[channel], text);
    text = str_skip(text, text.length - MIN_OF(text.length, FOREIGN_ANCHOR_BYTES));
    size_t had = channel == mark->channel ? mark->anchor_length : 0;
    size_t kept = MIN_OF(had, FOREIGN_ANCHOR_BYTES - text.length);
    memmove(mark->anchor, mark->anchor + had - kept, kept);
    memcpy(mark->anchor + kept, text.data, text.length);
    mark->anchor_length = (uint8_t)(kept + text.length);
    mark->channel = channel;
}
