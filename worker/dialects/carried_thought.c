#include "worker/dialects/carried_thought.h"

#include <openssl/evp.h>

#include "common/base/utf8.h"

/* "lockstep1" in base64, with no bits to spare, so that the whole text is base64 too. */
#define PREFIX STR("bG9ja3N0ZXAx")

void carried_thought_write(struct buffer *out, struct str thought)
{
    buffer_append(out, PREFIX);
    /* The encoder ends with a NUL, as the buffer does. */
    char *text = buffer_extend(out, (thought.length + 2) / 3 * 4);
    EVP_EncodeBlock((unsigned char *)text, (const unsigned char *)thought.data,
                    (int)thought.length);
}

void carried_thought_read(struct buffer *thought, struct str carried)
{
    if (!str_starts_with(carried, PREFIX))
        return;
    struct str text = str_skip(carried, PREFIX.length);
    struct buffer bytes = {0};
    int length = EVP_DecodeBlock((unsigned char *)buffer_extend(&bytes, text.length),
                                 (const unsigned char *)text.data, (int)text.length);
    /* The decoder counts padding as bytes. */
    length -= str_ends_with(text, STR("=")) + str_ends_with(text, STR("=="));
    if (length > 0)
        utf8_append_lossy(thought, (struct str){bytes.data, (size_t)length});
    buffer_free(&bytes);
}
