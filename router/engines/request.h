/* What a streamed chat or completion asks for, as far as it bears on continuing its answer. */
#pragma once

#include "common/base/buffer.h"

#define FOREIGN_MAX_CHOICES 1024

enum foreign_route {
    FOREIGN_CHAT,
    FOREIGN_COMPLETIONS,
};

/* Its texts are JSON values in the body. They are empty if absent or null. */
struct foreign_request {
    enum foreign_route route;
    struct str body;
    struct str model, messages, prompt, stop, stream_options;

    uint32_t choices_per_prompt; /* n */
    uint32_t prompt_count;
    uint32_t max_tokens; /* 0 if not given */
    uint32_t min_tokens;
    bool has_seed;
    int64_t seed;
    bool is_greedy;

    bool wants_usage;         /* at the end */
    bool wants_running_usage; /* in every event */
    bool wants_ids;           /* return_token_ids */
    bool wants_logprobs;
    bool keeps_stop; /* in the answer's text */
    bool hides_thoughts;

    bool has_tools;
    bool has_media;
    bool has_schema;    /* or any other grammar for the content */
    bool counts_output; /* a penalty or budget tells generated tokens from the prompt's */
    /* A member that a longer prompt would upset, such as "echo"; or NULL. */
    const char *obstacle;
};

/* Returns false if the body is no JSON object, or asks for more than FOREIGN_MAX_CHOICES. */
bool foreign_request_read(struct foreign_request *request, enum foreign_route route,
                          struct str body);
/* One of a completion's prompts: a string, or a list of ids. */
struct str foreign_request_prompt(const struct foreign_request *request, uint32_t index);
const char *foreign_route_path(enum foreign_route route);
