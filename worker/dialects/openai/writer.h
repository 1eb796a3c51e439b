/*
 * What the answers of chats and text completions have in common: an object with `choices` and
 * `usage`, whole or as a stream of chunks that hold one choice each.
 */
#pragma once

#include "worker/dialects/dialect.h"
#include "worker/dialects/openai/logprobs.h"

/* What has not been sent of a choice. */
struct openai_choice {
    struct buffer text;
    struct buffer thought;
    struct buffer calls; /* the elements of `tool_calls` */
    size_t call_start;   /* where the last of those begins */
    struct logprobs logprobs;
    /* The elements of three arrays. Only a prompt's first choice has the last two. */
    struct buffer token_ids;
    struct buffer prompt_token_ids;
    struct buffer prompt_logprobs;
    bool has_shown_prompt;
    struct finish finish;
    uint32_t generated;
};

struct openai_writer;

/* What differs between the two. */
struct openai_shape {
    const char *id_prefix;
    const char *object;
    const char *chunk_object;
    /* For a stream, whose chunks are written with the functions below; else only to keep pieces. */
    void (*take)(struct openai_writer *writer, const struct event *event, struct buffer *out);
    /* The member that holds a whole choice's content. */
    void (*write_content)(struct openai_choice *choice, const struct openai_writer *writer,
                          struct buffer *out);
};

struct openai_writer {
    const struct openai_shape *shape;
    const struct request *request;
    struct buffer id;
    struct logprobs_style style;
    bool includes_usage;
    bool usage_in_every_chunk;
    bool shows_thought;
    bool shows_token_ids;
    bool shows_prompt_logprobs;
    uint32_t prompt_top_count;

    struct buffer opening; /* what every object of the answer starts with, up to its choices */
    struct openai_choice *choices;
    size_t held_bytes; /* of log-probabilities */
};

/* Before and after the request is read. */
void openai_writer_init(struct openai_writer *writer, const struct openai_shape *shape,
                        const struct request *request);
void openai_writer_start(struct openai_writer *writer);

/* For struct dialect. */
bool openai_write(void *context, const struct event *event, struct buffer *out,
                  struct http_problem *problem);
void openai_writer_free(void *context);

enum openai_extras {
    OPENAI_PLAIN = 0,
    OPENAI_DETAILS = 1, /* the log-probabilities and token ids that have not been sent */
    OPENAI_FINISH = 2,  /* the reason, if the choice has finished */
};

/* Between these two goes the member with a chunk's content. `extras` are enum openai_extras. */
void openai_open_chunk(const struct openai_writer *writer, uint32_t index, struct buffer *out);
void openai_close_chunk(struct openai_writer *writer, uint32_t index, int extras,
                        struct buffer *out);

static inline bool openai_has_details(const struct openai_choice *choice)
{
    return choice->logprobs.count > 0 || choice->token_ids.length > 0;
}
