/* A container restarts on the same node and GPUs. Only a new pod can get others. */
#pragma once

#include "operator/view.h"

struct operator_replacement {
    json_object *pod; /* borrowed from the view; NULL if none is due */
    bool avoids_node; /* whether the evidence points to the machine */
    struct error why;
};

/*
 * The worker to delete now. There is at most one in each --replace-interval, counted from
 * status.lastReplacementTime, and ever fewer while every worker fails.
 */
struct operator_replacement operator_choose_replacement(const struct operator_view *view);
