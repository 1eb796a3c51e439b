#include "worker/dialects/responses/carried_thought.h"

#include <openssl/evp.h>

#include "common/base/utf8.h"

#define MARK STR("lockstep.")

void carried_thought_write(struct buffer *out, struct str thought)
{
    buffer_append(out, MARK);
    EVP_EncodeBlock((uint8_t *)buffer_extend(out, DIVIDE_UP(thought.length, 3) * 4),
                    (const uint8_t *)thought.data, (int)thought.length);
}

bool carried_thought_read(struct buffer *thought, struct str carried)
{
    struct str code = str_skip(carried, MARK.length);
    if (!str_starts_with(carried, MARK) || code.length == 0 || code.length % 4 != 0)
        return false;
    size_t start = thought->length;
    size_t length = code.length / 4 * 3;
    char *bytes = buffer_extend(thought, length);
    bool ok = EVP_DecodeBlock((uint8_t *)bytes, (const uint8_t *)code.data, (int)code.length) ==
              (int)length;
    length -= (size_t)str_ends_with(code, STR("=")) + str_ends_with(code, STR("=="));
    ok = ok && utf8_valid_length((struct str){bytes, length}) == length;
    buffer_truncate(thought, start + (ok ? length : 0));
    return ok;
}
