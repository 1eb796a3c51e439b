/*
 * Adds to each verdict what NVML knows of the GPUs. A thread of its own keeps the listener
 * (listener.h) and holds it to a deadline, so nothing else ever waits for NVML.
 */
#pragma once

#include "worker/group/group.h"

struct nvml_watch;

/* It borrows the setup, which must be for GPUs. */
struct nvml_watch *nvml_watch_start(const struct rank_setup *setup, struct error *error);
void nvml_watch_destroy(struct nvml_watch *watch);

/*
 * Asks about the rank's GPU, or with VERDICT_NO_RANK about them all, and returns at once. The
 * answer is logged. Call it for each incident in turn: they are numbered from 0 in that order.
 */
void nvml_watch_ask(struct nvml_watch *watch, int32_t rank);
/* The JSON member `gpus` after a comma, once that incident has its answer. */
void nvml_watch_write(struct nvml_watch *watch, uint64_t incident, struct buffer *out);
