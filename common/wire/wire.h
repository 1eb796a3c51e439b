/*
 * What a router and a Lockstep worker say to each other.
 *
 * The router posts an envelope to WIRE_PATH: the client's body, untouched, with all that makes
 * the answer repeatable. The worker replies 200 at once and streams frames, whether or not the
 * client asked for a stream. A frame ties tokens to the client's bytes that they produced, so a
 * router that has forwarded a frame's bytes knows exactly where another worker must take over.
 * Routers never pass a client's request to this path, so clients cannot forge an envelope.
 *
 * The header WIRE_TENANT_HEADER has the tenant of the client's key, and the body has the salt. The
 * worker narrows the router's own key by the header, so a holder of another key cannot claim it.
 *
 * Workers with one fingerprint may have unequal memory, and a prompt may be truncated to fit. So a
 * worker tells its room in WIRE_ACCEPT, and whoever passes its tokens on, to resume or to answer a
 * claim, adds that room in WIRE_ROOM_HEADER. The next worker then comes to the same prompt.
 *
 * For a resumable stream, the header WIRE_STREAM_HEADER has a name under which the worker keeps the
 * envelope and its tokens. Any router can post an event's id (event_id.h) to WIRE_CLAIM_PATH, with
 * the tenant's header. It gets that envelope and header with no body, or a 404; and whichever
 * router still has the stream from that worker gets an error. A worker that can do this has
 * `stream_store` in its /status. One that cannot ignores the header, and must be sent no tokens
 * that are unseen.
 *
 * WIRE_SUSPICION_HEADER has a request's suspicion as one digit, unless it has none. The envelope's
 * `alone` says only whether that is SUSPICION_ISOLATED or more.
 *
 * Integers are little-endian. A frame is: u32 length of the rest, u8 kind, u8 flags, u16 number,
 * u32 token count, the tokens as i32, and bytes. wire_frame_read() skips kinds that it does not
 * know. An envelope is: "LKST", u32 version, u8 endpoint, u8 alone, the id's 32 digits, u64 seed,
 * i64 creation time, u64 fingerprint, u32 token count, u64 body length, the tokens as u32 choice
 * and i32 id, and the body.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/http/tenant.h"
#include "common/suspicion/suspicion.h"
#include "common/wire/endpoint.h"

#define WIRE_VERSION 1
#define WIRE_PATH "/internal/v1/generate"
#define WIRE_CLAIM_PATH "/internal/v1/claim"
#define WIRE_DISPUTE_PATH "/internal/v1/dispute"
#define WIRE_CONTENT_TYPE "application/vnd.lockstep.frames"
#define WIRE_TENANT_HEADER "x-lockstep-tenant"
#define WIRE_STREAM_HEADER "x-lockstep-stream"
#define WIRE_ROOM_HEADER "x-lockstep-room"
#define WIRE_SUSPICION_HEADER "x-lockstep-suspicion"
#define WIRE_HEARTBEAT_MS 250
#define WIRE_MAX_FRAME_BYTES (256 * MIB)
/* How far an envelope may exceed the limit on a client's body. */
#define WIRE_MAX_ENVELOPE_EXTRA_BYTES (16 * MIB)
/* What an envelope can carry, with room left for its other fields. */
#define WIRE_MAX_TOKENS ((WIRE_MAX_ENVELOPE_EXTRA_BYTES - KIB) / sizeof(struct wire_token))
#define WIRE_ID_SIZE 33 /* 32 hexadecimal digits and a NUL */

struct wire_token {
    uint32_t choice;
    int32_t id;
};

static inline bool wire_token_equal(struct wire_token a, struct wire_token b)
{
    return a.choice == b.choice && a.id == b.id;
}

struct wire_stream {
    uint64_t low;
    uint64_t high;
};

struct wire_envelope {
    enum wire_endpoint endpoint;
    char id[WIRE_ID_SIZE];
    uint64_t seed; /* used unless the body has its own */
    int64_t created_s;
    /* The fingerprint under which `tokens` were made, or 0. A worker with another one refuses. */
    uint64_t fingerprint;
    enum suspicion suspicion;
    const struct wire_token *tokens; /* every token so far, in the order of their frames */
    size_t token_count;
    struct str body;
    struct tenant tenant; /* without the salt. It travels in a header, not among the bytes. */
    uint32_t room; /* in tokens, that `tokens`' prompt was fitted to, or 0. In a header too. */

    /* These travel in WIRE_STREAM_HEADER. */
    bool is_resumable;
    struct wire_stream stream; /* its name */
    size_t unseen_count;       /* the last so many tokens' frames are wanted again, in order */
    /*
     * It has gained no token since it was last claimed. It waits like a new request, or one id
     * could put any number of requests ahead of everyone else's.
     */
    bool is_repeat;
};

/* Whether it goes ahead of new requests. */
static inline bool wire_envelope_is_urgent(const struct wire_envelope *envelope)
{
    return envelope->token_count > 0 && !envelope->is_repeat;
}

/* Starts the envelope of a new request, with a fresh id and seed, at the present time. */
struct wire_envelope wire_envelope_new(enum wire_endpoint endpoint, struct str body);
void wire_envelope_write(struct buffer *out, const struct wire_envelope *envelope);
/* All but the body, which must follow. */
void wire_envelope_write_head(struct buffer *out, const struct wire_envelope *envelope);
/* The body points into `bytes`. On success, release the tokens with wire_envelope_free(). */
bool wire_envelope_read(struct str bytes, struct wire_envelope *envelope, struct error *error);
void wire_envelope_free(struct wire_envelope *envelope);

/* In hexadecimal: the name, the unseen count, and 1 for a repeat or else 0. Then a NUL. */
#define WIRE_STREAM_TEXT_SIZE 42
/* Fills `text` with the value of WIRE_STREAM_HEADER, and returns it: empty, unless resumable. */
struct str wire_stream_header_format(const struct wire_envelope *envelope,
                                     char text[WIRE_STREAM_TEXT_SIZE]);
/* Adds that value to an envelope that has been read. An empty one changes nothing. */
bool wire_stream_header_read(struct str text, struct wire_envelope *envelope, struct error *error);

/* The same two for WIRE_ROOM_HEADER, which is in hexadecimal too, or empty for a room of 0. */
#define WIRE_ROOM_TEXT_SIZE 9
struct str wire_room_header_format(const struct wire_envelope *envelope,
                                   char text[WIRE_ROOM_TEXT_SIZE]);
bool wire_room_header_read(struct str text, struct wire_envelope *envelope, struct error *error);

/* And for WIRE_SUSPICION_HEADER. */
#define WIRE_SUSPICION_TEXT_SIZE 2
struct str wire_suspicion_header_format(const struct wire_envelope *envelope,
                                        char text[WIRE_SUSPICION_TEXT_SIZE]);
bool wire_suspicion_header_read(struct str text, struct wire_envelope *envelope,
                                struct error *error);

enum wire_kind {
    /* Nothing to say; sent when nothing else was for WIRE_HEARTBEAT_MS. */
    WIRE_HEARTBEAT,
    /*
     * The request is valid and queued. flags: WIRE_STREAMED, WIRE_KEPT. bytes: the u64 fingerprint
     * and the u32 room.
     */
    WIRE_ACCEPT,
    /* number: the choice. Its new tokens (at least one), and any whole events for the client. */
    WIRE_DATA,

    /* Every stream ends with exactly one of the rest; one that does not was cut. */

    /* bytes: a streamed answer's last events, or an unstreamed one's whole body. */
    WIRE_END,
    /*
     * The request failed. number: the HTTP status. flags: WIRE_BAD_LOGITS. bytes: its error, in
     * OpenAI's shape whatever the endpoint.
     */
    WIRE_ERROR,
    /* The worker has let go of the request. number: a wire_reason. flags: blame. bytes: why. */
    WIRE_HAND_BACK,
};

enum wire_reason {
    WIRE_FULL,         /* its queue is full; nothing is wrong with it */
    WIRE_NOT_READY,    /* it is loading, stalled, restarting or draining, and did not start */
    WIRE_OTHER_MODEL,  /* its fingerprint is not the envelope's, or the answer is too long for it */
    WIRE_GROUP_FAILED, /* a rank stalled or died */
    WIRE_DRAINED,      /* it is about to exit */
    WIRE_WRONG_VALUES, /* it has been computing wrong values, so its last tokens may be wrong */
};

enum wire_flag {
    WIRE_STREAMED = 1,
    /* The request was in the step that failed, and might have caused that. */
    WIRE_SUSPECT = 2,
    /* With WIRE_SUSPECT: it was a suspect already, the step was its own, and a probe had passed. */
    WIRE_FAILED_ALONE = 4,
    /* No token could be chosen. That may be the worker's fault, so another is worth a try. */
    WIRE_BAD_LOGITS = 8,
    /* The worker has read WIRE_STREAM_HEADER. */
    WIRE_KEPT = 16,
    /* On a heartbeat: none of the request's sequences has joined the batch yet. */
    WIRE_QUEUED = 32,
    /* With WIRE_QUEUED: the queue has just moved. Only a hand-back has WIRE_SUSPECT. */
    WIRE_MOVING = WIRE_SUSPECT,
    /* With WIRE_FAILED_ALONE: it had made its SUSPICION_TOKENS. Only WIRE_ACCEPT has WIRE_KEPT. */
    WIRE_LATE = WIRE_KEPT,
    /* With WIRE_SUSPECT: the rank died of a signal from outside. */
    WIRE_KILLED = 64,
    /* With WIRE_SUSPECT: that worker has lately been failing without it too. */
    WIRE_UNSTEADY = 128,
};

struct wire_frame {
    enum wire_kind kind;
    uint8_t flags;
    uint16_t number;
    const void *tokens; /* i32, not aligned: read them with wire_frame_token() */
    uint32_t token_count;
    struct str bytes;
};

void wire_frame_write(struct buffer *out, const struct wire_frame *frame);

enum wire_read {
    WIRE_READ_FRAME,      /* `frame` points into the input, which has moved past it */
    WIRE_READ_INCOMPLETE, /* the input is unchanged */
    WIRE_READ_MALFORMED,
};

enum wire_read wire_frame_read(struct str *input, struct wire_frame *frame);
int32_t wire_frame_token(const struct wire_frame *frame, uint32_t index);
#define WIRE_ACCEPT_BYTES 12
/* The frame points into `bytes`. */
struct wire_frame wire_frame_accept(uint8_t flags, uint64_t fingerprint, uint32_t room,
                                    char bytes[WIRE_ACCEPT_BYTES]);
/* The fingerprint in a WIRE_ACCEPT frame, or 0 if it has none. */
uint64_t wire_frame_fingerprint(const struct wire_frame *frame);
/* Its room, likewise. */
uint32_t wire_frame_room(const struct wire_frame *frame);
