/*
 * Keeps a ModelServer's new workers off a node that is in doubt, unless no other can take them.
 *
 * A Deployment has one template, and any change to it replaces every pod. But anti-affinity works
 * both ways: the scheduler also keeps a new pod away from pods whose own terms select it. So a
 * marker, an idle pod with such a term, is put on the node. The term is a required one, since the
 * scheduler's other scores favour a node that has the image and has just been emptied. The operator
 * makes a preference of it, by removing markers when a worker finds no node.
 */
#pragma once

#include "operator/view.h"

#define OPERATOR_MARKER "marker" /* its component */

/* A marker for the node of the worker `pod`. It ends by itself after --avoid-node-for. */
json_object *operator_avoid_marker(const struct operator_view *view, const json_object *pod);

/* Whether it is a worker for which the scheduler has found no node. */
bool operator_avoid_is_unplaced(const json_object *pod);

enum operator_marker_fate {
    OPERATOR_MARKER_STAYS,
    OPERATOR_MARKER_EXPIRED,
    OPERATOR_MARKER_IN_THE_WAY, /* a worker has no other node to go to */
};

enum operator_marker_fate operator_avoid_judge(const struct operator_view *view,
                                               const json_object *marker);
