#include "common/wire/event_id.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "common/base/random.h"

#define EVENT_COUNT_BYTES 3
#define CHECK_BYTES 6
#define ID_BYTES (sizeof(struct wire_stream) + 4 + 4 + EVENT_COUNT_BYTES + CHECK_BYTES)

static_assert(ID_BYTES * 4 == (size_t)EVENT_ID_TEXT_LENGTH * 3, "base64 with no bits to spare");

struct wire_stream event_id_new_secret(void)
{
    struct wire_stream secret;
    /* A secret that could be guessed is worse than none. */
    if (RAND_bytes((unsigned char *)&secret, sizeof(secret)) != 1)
        abort();
    return secret;
}

struct wire_stream event_id_stream_name(struct wire_stream secret, enum wire_endpoint endpoint,
                                        struct tenant tenant, struct str body)
{
    uint8_t route = (uint8_t)endpoint;
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    /* These fail only for lack of memory, and no stream may stand in for another. */
    if (!context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL) ||
        !EVP_DigestUpdate(context, &secret, sizeof(secret)) ||
        !EVP_DigestUpdate(context, &tenant, sizeof(tenant)) ||
        !EVP_DigestUpdate(context, &route, sizeof(route)) ||
        !EVP_DigestUpdate(context, body.data, body.length) ||
        !EVP_DigestFinal_ex(context, digest, NULL))
        abort();
    EVP_MD_CTX_free(context);
    struct wire_stream name;
    memcpy(&name, digest, sizeof(name));
    return name;
}

uint64_t event_id_hash_token(uint64_t hash, struct wire_token token)
{
    return random_at(hash, (uint64_t)token.choice << 32 | (uint32_t)token.id);
}

static uint64_t check_of(const struct event_id *id, uint64_t hash)
{
    hash = random_at(hash, (uint64_t)id->token_count << 32 | id->event_count);
    return random_at(hash, id->store) >> (64 - 8 * CHECK_BYTES);
}

void event_id_seal(struct event_id *id, uint64_t hash)
{
    id->check = check_of(id, hash);
}

bool event_id_fits(const struct event_id *id, const struct wire_envelope *envelope)
{
    if (id->token_count > envelope->token_count)
        return false;
    size_t count = MIN_OF((size_t)id->token_count + (id->event_count > 0), envelope->token_count);
    uint64_t hash = envelope->seed;
    for (size_t i = 0; i < count; i++)
        hash = event_id_hash_token(hash, envelope->tokens[i]);
    return id->check == check_of(id, hash);
}

static unsigned char *put(unsigned char *bytes, const void *value, size_t size)
{
    memcpy(bytes, value, size);
    return bytes + size;
}

static const unsigned char *take(const unsigned char *bytes, void *value, size_t size)
{
    memcpy(value, bytes, size);
    return bytes + size;
}

void event_id_write(struct buffer *out, const struct event_id *id)
{
    assert(id->event_count <= EVENT_ID_MAX_EVENTS);
    unsigned char bytes[ID_BYTES];
    unsigned char *next = put(bytes, &id->stream, sizeof(id->stream));
    next = put(next, &id->store, sizeof(id->store));
    next = put(next, &id->token_count, sizeof(id->token_count));
    next = put(next, &id->event_count, EVENT_COUNT_BYTES);
    put(next, &id->check, CHECK_BYTES);
    /* This adds a NUL, for which a buffer always has room. */
    EVP_EncodeBlock((unsigned char *)buffer_extend(out, EVENT_ID_TEXT_LENGTH), bytes, ID_BYTES);
}

bool event_id_read(struct str text, struct event_id *id)
{
    unsigned char bytes[ID_BYTES];
    if (text.length != EVENT_ID_TEXT_LENGTH ||
        EVP_DecodeBlock(bytes, (const unsigned char *)text.data, EVENT_ID_TEXT_LENGTH) != ID_BYTES)
        return false;
    /* OpenSSL lets padding through. */
    unsigned char again[EVENT_ID_TEXT_LENGTH + 1];
    EVP_EncodeBlock(again, bytes, ID_BYTES);
    if (memcmp(again, text.data, EVENT_ID_TEXT_LENGTH) != 0)
        return false;
    *id = (struct event_id){0};
    const unsigned char *next = take(bytes, &id->stream, sizeof(id->stream));
    next = take(next, &id->store, sizeof(id->store));
    next = take(next, &id->token_count, sizeof(id->token_count));
    next = take(next, &id->event_count, EVENT_COUNT_BYTES);
    take(next, &id->check, CHECK_BYTES);
    return true;
}
