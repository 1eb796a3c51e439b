/* What a route asks of a model. */
#pragma once

enum router_task {
    ROUTER_TASK_ANY, /* it is not known */
    ROUTER_TASK_TOKENIZE,
    ROUTER_TASK_GENERATE,
    ROUTER_TASK_EMBED,
    ROUTER_TASK_OTHER, /* such as reranking, or transcribing */
};
