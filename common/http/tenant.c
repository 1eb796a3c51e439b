#include "common/http/tenant.h"

#include <openssl/sha.h>
#include <stdlib.h>

#include "common/base/buffer.h"

struct tenant tenant_narrow(struct tenant tenant, enum tenant_part part, struct str text)
{
    if (text.length == 0)
        return tenant;
    struct buffer input = {0};
    buffer_append(&input, (struct str){(const char *)&tenant, sizeof(tenant)});
    buffer_append_byte(&input, (char)part);
    buffer_append(&input, text);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    /* It fails only for lack of memory, and no tenant may stand in for another. */
    if (!SHA256((const unsigned char *)input.data, input.length, digest))
        abort();
    buffer_free(&input);
    memcpy(&tenant, digest, sizeof(tenant));
    return tenant;
}

struct tenant tenant_of_key(struct str key)
{
    return tenant_narrow((struct tenant){0}, TENANT_KEY, key);
}

struct str tenant_format(struct tenant tenant, char text[TENANT_TEXT_SIZE])
{
    str_write_hex(text, tenant.high, tenant.low);
    size_t length = tenant.low != 0 || tenant.high != 0 ? TENANT_TEXT_SIZE - 1 : 0;
    text[length] = '\0';
    return (struct str){text, length};
}
