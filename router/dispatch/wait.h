/* What a request with no worker waits for. */
#pragma once

#include <stdbool.h>

enum router_wait {
    ROUTER_WAIT_ROOM,      /* on a worker that could take it */
    ROUTER_WAIT_PAUSE,     /* its end, by which the engine that failed it has been polled again */
    ROUTER_WAIT_ISOLATION, /* its turn on the few workers that run suspects */
    ROUTER_WAIT_SECOND_WORKER, /* it has failed alone, and only the last ready worker could take it
                                */
    ROUTER_WAIT_START,         /* of a worker that may be able to take it */
    ROUTER_WAIT_RETURN,        /* of any worker of its model: none is ready, and none is starting */
    ROUTER_WAIT_WEIGHTS,       /* its model's ready workers have others, and none is starting */
    ROUTER_WAIT_LISTING,       /* no worker lists its model, but some have not answered yet */
    ROUTER_WAIT_REPLACED,      /* its model's workers have left, and another's have joined */
    ROUTER_WAIT_MODEL,         /* no worker serves its model, and none is expected to */
    ROUTER_WAIT_COUNT,
};

struct router_outlook {
    enum router_wait wait;
    bool has_substitute; /* a ready worker that could only start the request again */
    bool has_starter;    /* a worker that is starting, and may then be able to take it */
};
