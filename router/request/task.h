/* What a route asks of a model. */
#pragma once

enum router_task {
    ROUTER_TASK_ANY,      /* it is not known */
    ROUTER_TASK_COMPLETE, /* chat or completions, which Lockstep workers serve */
    ROUTER_TASK_TOKENIZE,
    ROUTER_TASK_GENERATE, /* any other way of generating text */
    ROUTER_TASK_EMBED,
    ROUTER_TASK_OTHER, /* such as reranking, or transcribing */
};
