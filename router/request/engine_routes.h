/* Which routes the router passes to other engines, besides those that it serves itself. */
#pragma once

#include "common/base/str.h"
#include "router/request/task.h"

enum router_passage {
    ROUTER_PASSAGE_NONE,           /* it is the router's own route, or nobody's */
    ROUTER_PASSAGE_INFERENCE,      /* it runs the model, and can be tried again */
    ROUTER_PASSAGE_UNKNOWN,        /* it is under /v1/, and may change something */
    ROUTER_PASSAGE_ADMINISTRATION, /* the same, and it may change the engine for every tenant */
    ROUTER_PASSAGE_ESCAPE,         /* it begins with /v1/, but could be read as leading out */
};

struct router_engine_route {
    enum router_passage passage;
    enum router_task task;
    bool ignores_salt; /* so all its requests share one prefix cache */
};

/* `path` is decoded, and has no query. */
struct router_engine_route router_engine_route_find(struct str method, struct str path);
