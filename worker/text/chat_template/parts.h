/* What a loaded chat template is made of. load.c fills it in, and render.c uses it. */
#pragma once

#include "worker/text/chat_template.h"
#include "worker/text/jinja/jinja.h"

enum chat_purpose {
    CHAT_PLAIN,
    CHAT_WITH_TOOLS,
    CHAT_PURPOSE_COUNT
};

struct chat_template {
    struct jinja_template *templates[CHAT_PURPOSE_COUNT]; /* either may be NULL */
    struct buffer source;                                 /* of the plain one */
    json_object *tokens;         /* the text of each special token that has a name */
    json_object *defaults;       /* an object of variables, or NULL */
    json_object *control_tokens; /* the config's "chat_control_tokens", or NULL */
    bool needs_parts; /* it shows a message's text only if that comes in a list of parts */
    uint64_t hash;
};

/* The first of these variables that only a request's own fields may set, or NULL. */
const char *chat_template_find_reserved(const json_object *variables);
