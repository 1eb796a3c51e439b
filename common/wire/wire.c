#include "common/wire/wire.h"

#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define MAGIC STR("LKST")
#define ID_DIGITS (WIRE_ID_SIZE - 1)
/* From the endpoint to the body's length. */
#define ENVELOPE_FIELD_BYTES (1 + 1 + ID_DIGITS + 8 + 8 + 8 + 4 + 8)
#define ENVELOPE_TOKEN_BYTES 8
#define MAX_CREATED_S INT64_C(253402300799) /* the last second with a four-digit year */
/* From the kind to the token count. */
#define FRAME_FIELD_BYTES (1 + 1 + 2 + 4)
#define FRAME_TOKEN_BYTES 4

static_assert(BYTE_ORDER == LITTLE_ENDIAN, "callers' tokens go into frames as they lie in memory");

static void put(struct buffer *out, uint64_t value, size_t size)
{
    memcpy(buffer_extend(out, size), &value, size);
}

/* The caller has checked that the input holds `size` bytes. */
static uint64_t take(struct str *input, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, input->data, size);
    *input = str_skip(*input, size);
    return value;
}

struct wire_envelope wire_envelope_new(enum wire_endpoint endpoint, struct str body)
{
    struct wire_envelope envelope = {
        .endpoint = endpoint,
        .seed = random_entropy(),
        .created_s = clock_wall_ms() / 1000,
        .body = body,
    };
    str_write_hex(envelope.id, random_entropy(), random_entropy());
    return envelope;
}

void wire_envelope_write_head(struct buffer *out, const struct wire_envelope *envelope)
{
    assert(envelope->token_count <= UINT32_MAX);
    buffer_append(out, MAGIC);
    put(out, WIRE_VERSION, 4);
    put(out, envelope->endpoint, 1);
    put(out, envelope->suspicion >= SUSPICION_ISOLATED, 1);
    buffer_append(out, (struct str){envelope->id, ID_DIGITS});
    put(out, envelope->seed, 8);
    put(out, (uint64_t)envelope->created_s, 8);
    put(out, envelope->fingerprint, 8);
    put(out, envelope->token_count, 4);
    put(out, envelope->body.length, 8);
    for (size_t i = 0; i < envelope->token_count; i++) {
        put(out, envelope->tokens[i].choice, 4);
        put(out, (uint32_t)envelope->tokens[i].id, 4);
    }
}

void wire_envelope_write(struct buffer *out, const struct wire_envelope *envelope)
{
    wire_envelope_write_head(out, envelope);
    buffer_append(out, envelope->body);
}

static bool read_version(struct str *input, struct error *error)
{
    if (!str_starts_with(*input, MAGIC) || input->length < MAGIC.length + 4)
        return error_set(error, "this is not an envelope from a Lockstep router");
    *input = str_skip(*input, MAGIC.length);
    uint64_t version = take(input, 4);
    if (version != WIRE_VERSION)
        return error_set(error,
                         "the router speaks wire version %" PRIu64 " and this worker version %d; "
                         "run the same release of both",
                         version, WIRE_VERSION);
    return true;
}

static bool read_fields(struct str *input, struct wire_envelope *envelope, struct error *error)
{
    if (input->length < ENVELOPE_FIELD_BYTES)
        return error_set(error, "the envelope ends inside its header");
    uint64_t endpoint = take(input, 1), alone = take(input, 1);
    if (endpoint >= WIRE_ENDPOINT_COUNT)
        return error_set(error, "the envelope names the unknown endpoint %" PRIu64, endpoint);
    if (alone > 1)
        return error_set(error, "the envelope's \"alone\" is %" PRIu64 ", not 0 or 1", alone);
    envelope->endpoint = (enum wire_endpoint)endpoint;
    envelope->suspicion = alone ? SUSPICION_ISOLATED : SUSPICION_NONE;

    memcpy(envelope->id, input->data, ID_DIGITS);
    *input = str_skip(*input, ID_DIGITS);
    if (strspn(envelope->id, "0123456789abcdef") != ID_DIGITS)
        return error_set(error, "the envelope's id is not %d hexadecimal digits in lower case",
                         ID_DIGITS);

    envelope->seed = take(input, 8);
    envelope->created_s = (int64_t)take(input, 8);
    if (envelope->created_s < 0 || envelope->created_s > MAX_CREATED_S)
        return error_set(error, "the envelope's time, %" PRId64 ", is not from 1970 to 9999",
                         envelope->created_s);
    envelope->fingerprint = take(input, 8);

    uint64_t token_count = take(input, 4), body_bytes = take(input, 8);
    uint64_t token_bytes = token_count * ENVELOPE_TOKEN_BYTES;
    if (token_bytes > input->length || body_bytes != input->length - token_bytes)
        return error_set(error,
                         "the envelope declares %" PRIu64 " tokens and a body of %" PRIu64
                         " bytes, but %zu bytes follow its header",
                         token_count, body_bytes, input->length);
    envelope->token_count = token_count;
    envelope->body = str_skip(*input, token_bytes);
    return true;
}

static bool read_tokens(struct str input, struct wire_envelope *envelope, struct error *error)
{
    if (envelope->token_count == 0)
        return true;
    struct wire_token *tokens = memory_alloc(envelope->token_count, sizeof(*tokens));
    envelope->tokens = tokens;
    for (size_t i = 0; i < envelope->token_count; i++) {
        tokens[i].choice = (uint32_t)take(&input, 4);
        tokens[i].id = (int32_t)take(&input, 4);
        /* No frame could have carried such a token. */
        if (tokens[i].choice > UINT16_MAX || tokens[i].id < 0)
            return error_set(
                error, "the envelope's token %zu is out of range: choice %" PRIu32 ", id %" PRId32,
                i, tokens[i].choice, tokens[i].id);
    }
    return true;
}

bool wire_envelope_read(struct str bytes, struct wire_envelope *envelope, struct error *error)
{
    *envelope = (struct wire_envelope){0};
    if (read_version(&bytes, error) && read_fields(&bytes, envelope, error) &&
        read_tokens(bytes, envelope, error))
        return true;
    wire_envelope_free(envelope);
    return false;
}

void wire_envelope_free(struct wire_envelope *envelope)
{
    free((void *)envelope->tokens);
    envelope->tokens = NULL;
    envelope->token_count = 0;
}

struct str wire_stream_header_format(const struct wire_envelope *envelope,
                                     char text[WIRE_STREAM_TEXT_SIZE])
{
    if (!envelope->is_resumable)
        return STR("");
    snprintf(text, WIRE_STREAM_TEXT_SIZE, "%016" PRIx64 "%016" PRIx64 "%08" PRIx32 "%d",
             envelope->stream.high, envelope->stream.low, (uint32_t)envelope->unseen_count,
             envelope->is_repeat);
    return str_from(text);
}

static bool is_hex(struct str text, size_t length)
{
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '\0' || !strchr("0123456789abcdef", text.data[i]))
            return false;
    }
    return text.length == length;
}

static uint64_t read_hex(const char *text, size_t length)
{
    char digits[17] = "";
    memcpy(digits, text, length);
    return strtoull(digits, NULL, 16);
}

bool wire_stream_header_read(struct str text, struct wire_envelope *envelope, struct error *error)
{
    if (text.length == 0)
        return true;
    if (!is_hex(text, WIRE_STREAM_TEXT_SIZE - 1))
        return error_set(error, WIRE_STREAM_HEADER " is not %d hexadecimal digits in lower case",
                         WIRE_STREAM_TEXT_SIZE - 1);
    const char *digits = text.data;
    if (digits[40] > '1')
        return error_set(error, WIRE_STREAM_HEADER " must end in 0 or 1");
    uint64_t unseen_count = read_hex(digits + 32, 8);
    if (unseen_count > envelope->token_count)
        return error_set(error, WIRE_STREAM_HEADER " asks for %" PRIu64 " tokens again, of %zu",
                         unseen_count, envelope->token_count);
    envelope->is_resumable = true;
    envelope->stream = (struct wire_stream){read_hex(digits + 16, 16), read_hex(digits, 16)};
    envelope->unseen_count = unseen_count;
    envelope->is_repeat = digits[40] == '1';
    return true;
}

struct str wire_room_header_format(const struct wire_envelope *envelope,
                                   char text[WIRE_ROOM_TEXT_SIZE])
{
    snprintf(text, WIRE_ROOM_TEXT_SIZE, "%08" PRIx32, envelope->room);
    return envelope->room > 0 ? str_from(text) : STR("");
}

bool wire_room_header_read(struct str text, struct wire_envelope *envelope, struct error *error)
{
    if (text.length == 0)
        return true;
    if (!is_hex(text, WIRE_ROOM_TEXT_SIZE - 1))
        return error_set(error, WIRE_ROOM_HEADER " is not %d hexadecimal digits in lower case",
                         WIRE_ROOM_TEXT_SIZE - 1);
    envelope->room = (uint32_t)read_hex(text.data, text.length);
    return true;
}

struct str wire_suspicion_header_format(const struct wire_envelope *envelope,
                                        char text[WIRE_SUSPICION_TEXT_SIZE])
{
    text[0] = (char)('0' + envelope->suspicion);
    text[1] = '\0';
    return envelope->suspicion != SUSPICION_NONE ? str_from(text) : STR("");
}

bool wire_suspicion_header_read(struct str text, struct wire_envelope *envelope,
                                struct error *error)
{
    if (text.length == 0)
        return true;
    if (text.length > 1 || text.data[0] < '1' || text.data[0] > '0' + SUSPICION_ISOLATED_LONG)
        return error_set(error, WIRE_SUSPICION_HEADER " is not a digit from 1 to %d",
                         SUSPICION_ISOLATED_LONG);
    envelope->suspicion = (enum suspicion)(text.data[0] - '0');
    return true;
}

void wire_frame_write(struct buffer *out, const struct wire_frame *frame)
{
    struct str tokens = {frame->tokens, (size_t)frame->token_count * FRAME_TOKEN_BYTES};
    /* A length that wrapped round could pass for a valid one; this way the reader refuses it. */
    put(out, MIN_OF(FRAME_FIELD_BYTES + tokens.length + frame->bytes.length, UINT32_MAX), 4);
    put(out, frame->kind, 1);
    put(out, frame->flags, 1);
    put(out, frame->number, 2);
    put(out, frame->token_count, 4);
    buffer_append(out, tokens);
    buffer_append(out, frame->bytes);
}

/* Reads a frame of any kind. */
static enum wire_read read_frame(struct str *input, struct wire_frame *frame)
{
    if (input->length < 4)
        return WIRE_READ_INCOMPLETE;
    size_t length = take(input, 4);
    if (length < FRAME_FIELD_BYTES || length > WIRE_MAX_FRAME_BYTES)
        return WIRE_READ_MALFORMED;
    if (input->length < length)
        return WIRE_READ_INCOMPLETE;
    struct str rest = str_take(*input, length);
    *input = str_skip(*input, length);

    frame->kind = (enum wire_kind)take(&rest, 1);
    frame->flags = (uint8_t)take(&rest, 1);
    frame->number = (uint16_t)take(&rest, 2);
    frame->token_count = (uint32_t)take(&rest, 4);
    if (frame->token_count > rest.length / FRAME_TOKEN_BYTES)
        return WIRE_READ_MALFORMED;
    frame->tokens = rest.data;
    frame->bytes = str_skip(rest, (size_t)frame->token_count * FRAME_TOKEN_BYTES);
    return WIRE_READ_FRAME;
}

enum wire_read wire_frame_read(struct str *input, struct wire_frame *frame)
{
    /* The caller keeps skipped frames until a known one comes, so they share its limit. */
    for (struct str rest = *input; input->length - rest.length <= WIRE_MAX_FRAME_BYTES;) {
        enum wire_read outcome = read_frame(&rest, frame);
        if (outcome != WIRE_READ_FRAME)
            return outcome;
        if (frame->kind <= WIRE_HAND_BACK) {
            *input = rest;
            return WIRE_READ_FRAME;
        }
    }
    return WIRE_READ_MALFORMED;
}

int32_t wire_frame_token(const struct wire_frame *frame, uint32_t index)
{
    assert(index < frame->token_count);
    int32_t token;
    memcpy(&token, (const char *)frame->tokens + (size_t)index * sizeof(token), sizeof(token));
    return token;
}

struct wire_frame wire_frame_accept(uint8_t flags, uint64_t fingerprint, uint32_t room,
                                    char bytes[WIRE_ACCEPT_BYTES])
{
    memcpy(bytes, &fingerprint, sizeof(fingerprint));
    memcpy(bytes + sizeof(fingerprint), &room, sizeof(room));
    return (struct wire_frame){WIRE_ACCEPT, flags, .bytes = {bytes, WIRE_ACCEPT_BYTES}};
}

uint64_t wire_frame_fingerprint(const struct wire_frame *frame)
{
    struct str bytes = frame->bytes;
    return frame->kind == WIRE_ACCEPT && bytes.length >= 8 ? take(&bytes, 8) : 0;
}

uint32_t wire_frame_room(const struct wire_frame *frame)
{
    struct str bytes = str_skip(frame->bytes, 8);
    return frame->kind == WIRE_ACCEPT && bytes.length >= 4 ? (uint32_t)take(&bytes, 4) : 0;
}
