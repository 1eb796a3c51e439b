/* What the files behind foreign.h share. */
#pragma once

#include "common/base/list.h"
#include "router/attempt/foreign_stream.h"

struct router_foreign {
    struct router_attempt *attempt;
    bool is_shown; /* the client has some of the answer */
    struct foreign_stream stream;

    /* Of the present attempt. */
    bool is_foreign;
    bool goes_on;        /* with an answer that an earlier attempt began */
    size_t shown_before; /* by foreign_stream_shown() */
    bool has_data;       /* the worker has generated something for it */
    int64_t started_ms;
    int64_t moved_ms; /* when a call last began, or brought data */
    struct buffer salted_body;
    struct loop_timer check;
    struct list calls; /* one for each of the continuation's tasks, or else just one */
};
