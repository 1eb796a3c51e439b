/* A response as it stands, and its JSON. */
#pragma once

#include "worker/dialects/responses/scores.h"
#include "worker/dialects/responses/settings.h"
#include "worker/dialects/responses/toolset.h"

enum item_kind {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_FUNCTION_CALL,
    ITEM_CUSTOM_CALL,
};

enum response_status {
    RESPONSE_IN_PROGRESS,
    RESPONSE_COMPLETED,
    RESPONSE_INCOMPLETE,
};

struct response_item {
    enum item_kind kind;
    enum response_status status;
    uint32_t number;    /* for its id: how many began before it, even if they were taken back */
    struct buffer text; /* or a call's arguments or input */
    struct token_run tokens; /* of a message */
    struct buffer call_id;
    const struct toolset_entry *tool;
};

/* A zeroed struct is empty. */
struct response {
    const struct request *request;
    struct response_settings settings;
    struct toolset tools;

    enum response_status status;
    bool is_cut; /* by a token limit */
    struct response_item *items;
    size_t item_count;
    size_t item_capacity;
    struct scores scores;
    struct usage usage;
};

void response_write(const struct response *response, struct buffer *out);
void response_write_item(const struct response *response, const struct response_item *item,
                         struct buffer *out);
/* A quoted string. */
void response_write_item_id(const struct response *response, const struct response_item *item,
                            struct buffer *out);
/* The one part that holds the text of a message or a thought. */
void response_write_part(const struct response *response, const struct response_item *item,
                         struct buffer *out);

void response_drop_last_item(struct response *response);
void response_free(struct response *response);
