#include "common/base/machine.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/cgroup.h"
#include "common/base/macros.h"

static struct cgroup_limits own_limits(void)
{
    return cgroup_read_limits("/proc/self/cgroup", "/sys/fs/cgroup");
}

uint32_t machine_cpu_count(void)
{
    cpu_set_t allowed[8]; /* one set holds 1,024 CPUs, and Linux runs on up to 8,192 */
    long count = sched_getaffinity(0, sizeof(allowed), allowed) == 0
                     ? CPU_COUNT_S(sizeof(allowed), allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = own_limits().cpu_count;
    return (uint32_t)MIN_OF((uint64_t)MAX_OF(count, 1), quota);
}

uint64_t machine_memory_bytes(void)
{
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = own_limits().memory_bytes;
    return MIN_OF(installed, limit);
}

static char processor_name[96] = "unknown processor";

/* Arm's kernel gives a part's number, and no name. */
static void read_processor_name(void)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    for (char line[256]; fgets(line, sizeof(line), file);) {
        if (sscanf(line, "model name : %95[^\n]", processor_name) == 1 ||
            sscanf(line, "CPU part : %95[^\n]", processor_name) == 1)
            break;
    }
    fclose(file);
}

const char *machine_processor_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_processor_name);
    return processor_name;
}
