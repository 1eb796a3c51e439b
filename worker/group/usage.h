/* Asks the kernel how the ranks, and everything else on the machine, have used its cores. */
#pragma once

#include "worker/group/processes.h"
#include "worker/group/speed.h"

void usage_read(const struct rank_processes *processes, struct speed_usage *usage);
