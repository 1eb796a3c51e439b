#include "worker/group/usage.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"

#define MAX_FILE_BYTES MIB

/* The first numbers of a file, after `skipped` bytes. They stay 0 if it cannot be read. */
static void read_numbers(const char *path, size_t skipped, uint64_t *numbers, size_t count)
{
    struct buffer text = {0};
    struct error unused;
    if (file_read(path, MAX_FILE_BYTES, &text, &unused) && text.length > skipped) {
        char *next = text.data + skipped;
        for (size_t i = 0; i < count; i++)
            numbers[i] = strtoull(next, &next, 10);
    }
    buffer_free(&text);
}

static void read_machine(struct speed_usage *usage)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IO_WAIT,
        IRQ,
        SOFT_IRQ,
        STEAL,
        COUNT
    };
    uint64_t ticks[COUNT] = {0};
    read_numbers("/proc/stat", sizeof("cpu"), ticks, COUNT);
    uint64_t tick_ns = (uint64_t)(NS_PER_S / sysconf(_SC_CLK_TCK));
    usage->busy_ns =
        (ticks[USER] + ticks[NICE] + ticks[SYSTEM] + ticks[IRQ] + ticks[SOFT_IRQ]) * tick_ns;
    usage->stolen_ns = ticks[STEAL] * tick_ns;
    usage->machine_ns =
        usage->busy_ns + usage->stolen_ns + (ticks[IDLE] + ticks[IO_WAIT]) * tick_ns;
}

static bool shares_our_cgroup(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
    struct buffer ours = {0};
    struct buffer its = {0};
    struct error unused;
    bool is_same = !file_read("/proc/self/cgroup", MAX_FILE_BYTES, &ours, &unused) ||
                   !file_read(path, MAX_FILE_BYTES, &its, &unused) ||
                   str_equal(buffer_str(&ours), buffer_str(&its));
    buffer_free(&ours);
    buffer_free(&its);
    return is_same;
}

/* The kernel is fair among equals. So a rank that is starved alone has been treated differently. */
static bool is_apart(pid_t pid)
{
    cpu_set_t ours;
    cpu_set_t its;
    bool has_other_cores = sched_getaffinity(getpid(), sizeof(ours), &ours) == 0 &&
                           sched_getaffinity(pid, sizeof(its), &its) == 0 &&
                           !CPU_EQUAL(&ours, &its);
    return has_other_cores || sched_getscheduler(pid) != sched_getscheduler(0) ||
           getpriority(PRIO_PROCESS, (id_t)pid) > getpriority(PRIO_PROCESS, 0) ||
           !shares_our_cgroup(pid);
}

static struct rank_usage read_rank(pid_t pid)
{
    struct rank_usage usage = {.is_apart = is_apart(pid)};
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    if (!threads)
        return usage;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        long thread = strtol(entry->d_name, NULL, 10);
        if (thread == 0)
            continue;
        uint64_t times_ns[2] = {0};
        snprintf(path, sizeof(path), "/proc/%d/task/%ld/schedstat", pid, thread);
        read_numbers(path, 0, times_ns, COUNT_OF(times_ns));
        usage.ran_ns += times_ns[0];
        usage.queued_ns += times_ns[1];
        if (thread == pid)
            usage.led_ns = times_ns[0];
    }
    closedir(threads);
    return usage;
}

void usage_read(const struct rank_processes *processes, struct speed_usage *usage)
{
    *usage = (struct speed_usage){0};
    read_machine(usage);
    for (uint32_t rank = 0; rank < processes->count; rank++)
        usage->ranks[rank] = read_rank(processes->ranks[rank].pid);
}
