/* A few fixed steps of prefill and decode, run by a rank of their own under a watchdog. */
#pragma once

#include "cli/doctor/logits/scores.h"
#include "worker/group/group.h"

/*
 * Sets up one CPU rank for the small model, with just the room that the steps need. No wait for
 * that rank outlasts `timeout_ms` without progress. The caller closes the config's sources.
 */
bool steps_make_config(int64_t timeout_ms, struct group_config *config, struct error *error);
/* Blocks until the rank is gone. Several threads may call it at once. */
bool steps_run(const struct group_config *config, struct scores *scores, struct error *error);
