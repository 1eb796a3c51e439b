/*
 * miscompute   a rank's products are slightly off while the file exists. With `once`, they are
 *              until that rank ends. With `layer`, only in that layer; the output head's is -1.
 *              With `overflows`, they are not finite. Only for the CPU back end
 */
#pragma once

#include "kernels/backend.h"
#include "tests/faults/rules.h"

/* Wraps the products of `ops`. The rules are those of the step in hand. */
void miscompute_install(struct backend_ops *ops, const struct rules *rules);
