/* How far one choice of an answer has come. */
#pragma once

#include "router/engines/ids.h"

#define FOREIGN_ANCHOR_BYTES 16

enum foreign_channel {
    FOREIGN_THOUGHT,
    FOREIGN_CONTENT,
    FOREIGN_CHANNELS,
};

/* Stands for a text, however it was cut into events. Zeroed is the empty text. */
struct foreign_digest {
    size_t length;
    uint64_t hash;
};

/* A point in a choice. */
struct foreign_mark {
    struct foreign_digest texts[FOREIGN_CHANNELS];
    uint32_t tokens;      /* 0 if the engine's events do not tell */
    uint32_t last_tokens; /* how many of them came with the last event that had text */
    uint32_t thought_tokens;
    uint32_t logprobs;
    float generation_ms;
    uint32_t text_offset;         /* that the next of a completion's logprobs has */
    enum foreign_channel channel; /* of the last text */
    /* The end of that channel's text. It may begin inside a character. */
    char anchor[FOREIGN_ANCHOR_BYTES];
    uint8_t anchor_length;
    bool is_opened; /* an event has given the role, or the prompt's ids */
    /* After `tokens` was lowered: how many bytes of their text the client has not seen. */
    bool knows_unsent;
    uint32_t unsent;
};

struct foreign_prompt {
    struct foreign_ids ids; /* empty if the engine gave none */
    uint32_t tokens;        /* 0 if unknown */
};

struct foreign_choice {
    uint32_t index;
    struct foreign_prompt *prompt;
    struct foreign_mark shown; /* what the client has. It always ends with an event's text. */
    struct foreign_ids ids;    /* generated; the first `shown.tokens` have been shown */
    bool lacks_ids;            /* some text came without its ids */
    struct buffer texts[FOREIGN_CHANNELS]; /* only if the dialect keeps them */
    struct buffer
        ends[FOREIGN_CHANNELS]; /* with them, a bit for each offset where an event ended */
};

void foreign_digest_add(struct foreign_digest *digest, struct str text);

/* Whether no text precedes it. */
bool foreign_mark_is_start(const struct foreign_mark *mark);
void foreign_mark_add_text(struct foreign_mark *mark, enum foreign_channel channel,
                           struct str text);

/* These keep `texts` and `ends` together. */
void foreign_choice_keep(struct foreign_choice *choice, enum foreign_channel channel,
                         struct str text);
void foreign_choice_truncate(struct foreign_choice *choice, enum foreign_channel channel,
                             size_t length);
bool foreign_choice_has_end(const struct foreign_choice *choice, enum foreign_channel channel,
                            size_t offset);
