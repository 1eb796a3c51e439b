/*
 * A stand-in for libnvidia-ml.so.1, on the machine that tests/cuda/standins plays. Built with OLD,
 * it has only the functions of an early driver. The files in the folder $STANDIN_NVML steer it:
 *
 *   sick        GPU 1 is hot, throttled, and has errors in its memory
 *   lost        questions about any GPU fail
 *   hang        those never return
 *   crash       those end the process
 *   no_driver   it does not start
 *   mig         it knows no GPU by the UUID that CUDA gives
 *   xid         "GPU NUMBER": an event, which is lost unless that GPU has a listener
 *
 * It makes the file listening-GPU when one has.
 */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC visibility push(default)

enum result {
    SUCCESS = 0,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
};

static struct gpu {
    bool has_listener;
} gpus[32];

static const char *path_of(const char *name)
{
    static _Thread_local char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", getenv("STANDIN_NVML"), name);
    return path;
}

static bool is(const char *state)
{
    return access(path_of(state), F_OK) == 0;
}

static bool is_sick(const struct gpu *gpu)
{
    return gpu == &gpus[1] && is("sick");
}

static enum result outcome(void)
{
    while (is("hang"))
        pause();
    if (is("crash"))
        raise(SIGKILL);
    return is("lost") ? GPU_IS_LOST : SUCCESS;
}

enum result nvmlInit_v2(void)
{
    return is("no_driver") ? DRIVER_NOT_LOADED : SUCCESS;
}

const char *nvmlErrorString(enum result result)
{
    return result == GPU_IS_LOST         ? "GPU is lost"
           : result == DRIVER_NOT_LOADED ? "Driver Not Loaded"
                                         : "Unknown Error";
}

enum result nvmlDeviceGetHandleByUUID(const char *uuid, struct gpu **gpu)
{
    *gpu = is("mig") ? NULL : &gpus[strtoul(strrchr(uuid, '-') + 1, NULL, 16)];
    return *gpu ? SUCCESS : NOT_FOUND;
}

enum result nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct gpu **gpu)
{
    *gpu = &gpus[strtoul(strchr(address, ':') + 1, NULL, 16) - 1];
    return SUCCESS;
}

enum result nvmlDeviceGetClockInfo(struct gpu *gpu, int clock, unsigned *mhz)
{
    *mhz = clock == 2 ? 2619 : is_sick(gpu) ? 420 : 1755;
    return clock == 1 || clock == 2 ? outcome() : INVALID_ARGUMENT;
}

enum result nvmlDeviceGetMaxClockInfo(struct gpu *gpu, int clock, unsigned *mhz)
{
    (void)gpu;
    *mhz = 1980;
    return clock == 1 ? outcome() : INVALID_ARGUMENT;
}

#ifdef OLD

enum result nvmlDeviceGetCurrentClocksThrottleReasons(struct gpu *gpu, unsigned long long *reasons)
{
    *reasons = is_sick(gpu) ? 0x4 : 0x1;
    return outcome();
}

enum result nvmlDeviceGetTemperature(struct gpu *gpu, int sensor, unsigned *celsius)
{
    *celsius = is_sick(gpu) ? 88 : 35;
    return sensor == 0 ? outcome() : INVALID_ARGUMENT;
}

/* As on a card without ECC. */
enum result nvmlDeviceGetTotalEccErrors(struct gpu *gpu, int type, int counter,
                                        const unsigned long long *count)
{
    (void)gpu, (void)type, (void)counter, (void)count;
    return NOT_SUPPORTED;
}

#else

struct temperature {
    unsigned version;
    int sensor;
    int celsius;
};

struct event {
    struct gpu *gpu;
    unsigned long long type;
    unsigned long long data;
    unsigned instances[2];
};

enum result nvmlDeviceGetCurrentClocksEventReasons(struct gpu *gpu, unsigned long long *reasons)
{
    *reasons = is_sick(gpu) ? 0x48 : 0x1;
    return outcome();
}

enum result nvmlDeviceGetTemperatureV(struct gpu *gpu, struct temperature *temperature)
{
    temperature->celsius = is_sick(gpu) ? 91 : 35;
    return temperature->version == 0x100000C && temperature->sensor == 0 ? outcome()
                                                                         : INVALID_ARGUMENT;
}

enum result nvmlDeviceGetTotalEccErrors(struct gpu *gpu, int type, int counter,
                                        unsigned long long *count)
{
    *count = !is_sick(gpu) ? 0 : type == 0 ? 17 : 2;
    return counter == 0 ? outcome() : INVALID_ARGUMENT;
}

enum result nvmlDeviceGetRemappedRows(struct gpu *gpu, unsigned *corrected, unsigned *uncorrected,
                                      unsigned *is_pending, unsigned *has_failed)
{
    *corrected = is_sick(gpu) ? 3 : 0;
    *uncorrected = *is_pending = is_sick(gpu);
    *has_failed = 0;
    return outcome();
}

enum result nvmlEventSetCreate(void **set)
{
    *set = gpus;
    return SUCCESS;
}

enum result nvmlDeviceRegisterEvents(struct gpu *gpu, unsigned long long types, void *set)
{
    if (types != 0x8 || set != gpus || gpu->has_listener)
        return INVALID_ARGUMENT;
    unlink(path_of("xid"));
    gpu->has_listener = true;
    char name[32];
    snprintf(name, sizeof(name), "listening-%td", gpu - gpus);
    close(creat(path_of(name), 0644));
    return SUCCESS;
}

/* It may return early, as the real one may. */
enum result nvmlEventSetWait_v2(void *set, struct event *event, unsigned timeout_ms)
{
    (void)set, (void)timeout_ms;
    usleep(10000);
    char text[32] = "";
    int fd = open(path_of("xid"), O_RDONLY);
    if (fd < 0)
        return is("lost") ? GPU_IS_LOST : TIMEOUT;
    bool is_written = read(fd, text, sizeof(text) - 1) > 0;
    close(fd);
    if (!is_written)
        return TIMEOUT;
    unlink(path_of("xid"));
    char *number;
    struct gpu *gpu = &gpus[strtoul(text, &number, 10)];
    *event = (struct event){gpu, 0x8, strtoull(number, NULL, 10), {UINT_MAX, UINT_MAX}};
    return gpu->has_listener ? SUCCESS : TIMEOUT;
}

#endif
