/* What this process may use of the machine, with the limits of its container taken into account. */
#pragma once

#include <stdint.h>

/* The smaller of the CPU affinity and the cgroup quota (v1 or v2), rounded up; at least 1. */
uint32_t machine_cpu_count(void);
/* The smaller of the machine's memory and the cgroup's limit. */
uint64_t machine_memory_bytes(void);
/* The model of its first processor, or "unknown processor". It is read once. */
const char *machine_processor_name(void);
