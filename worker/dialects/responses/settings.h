/* What a request asks for beside its conversation, and what a response repeats of it. */
#pragma once

#include "worker/generation/request.h"

/* A zeroed struct is empty. */
struct response_settings {
    bool shows_thought;
    bool thought_is_summary; /* and not `content` */
    bool carries_thought;    /* as `encrypted_content` too */
    struct buffer echo;      /* members of the response, each after a comma */
};

/* Refuses what only a server that stores responses could do. */
bool response_check_stateless(const struct fields *body);
/* Fills in the request too, short of its conversation. The caller frees `echo`. */
bool response_settings_read(struct response_settings *settings, struct request *request,
                            const struct fields *body);
