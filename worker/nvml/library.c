/* The values and layouts here are those of nvml.h, which a build does not need. */
#include "worker/nvml/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "common/base/clock.h"

#define LIBRARY "libnvidia-ml.so.1"
#define EVENT_WAIT_MS 60000
/* A wait that fails does so at once, as when a GPU is lost. The other GPUs may still have Xids. */
#define EVENT_RETRY_MS 100

enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_TIMEOUT = 10,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,

    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEM = 2,
    NVML_TEMPERATURE_GPU = 0,
    NVML_MEMORY_ERROR_TYPE_CORRECTED = 0,
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1,
    NVML_VOLATILE_ECC = 0,
    NVML_EVENT_TYPE_XID = 8,
};

struct nvml_event {
    struct nvml_device *device;
    unsigned long long type;
    unsigned long long xid;
    unsigned gpu_instance;
    unsigned compute_instance;
};

struct nvml_temperature {
    unsigned version;
    int sensor;
    int celsius;
};

#define TEMPERATURE_VERSION (sizeof(struct nvml_temperature) | 1U << 24)

typedef int nvml_lookup(const char *name, struct nvml_device **device);
typedef int nvml_gauge(struct nvml_device *device, int which, unsigned *value);

/* All but the first three may be NULL, in a library that is older or newer. */
struct nvml {
    int (*init)(void);
    const char *(*error_text)(int result);
    nvml_lookup *by_uuid;
    nvml_lookup *by_pci_address;
    int (*clock_reasons)(struct nvml_device *device, unsigned long long *reasons);
    nvml_gauge *clock;
    nvml_gauge *max_clock;
    int (*temperature)(struct nvml_device *device, struct nvml_temperature *temperature);
    nvml_gauge *older_temperature;
    int (*ecc_errors)(struct nvml_device *device, int type, int counter, unsigned long long *count);
    int (*remapped_rows)(struct nvml_device *device, unsigned *corrected, unsigned *uncorrected,
                         unsigned *is_pending, unsigned *has_failed);
    int (*events_create)(struct nvml_events **events);
    int (*events_add)(struct nvml_device *device, unsigned long long types,
                      struct nvml_events *events);
    int (*events_wait)(struct nvml_events *events, struct nvml_event *event, unsigned timeout_ms);
};

#define CALL(function, ...) ((function) ? (function)(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

const struct nvml *nvml_open(struct error *error)
{
    static struct nvml nvml;
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library) {
        error_format(error, "cannot load NVML: %s", dlerror());
        return NULL;
    }
    nvml = (struct nvml){
        .init = dlsym(library, "nvmlInit_v2"),
        .error_text = dlsym(library, "nvmlErrorString"),
        .by_uuid = dlsym(library, "nvmlDeviceGetHandleByUUID"),
        .by_pci_address = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"),
        .clock_reasons = dlsym(library, "nvmlDeviceGetCurrentClocksEventReasons"),
        .clock = dlsym(library, "nvmlDeviceGetClockInfo"),
        .max_clock = dlsym(library, "nvmlDeviceGetMaxClockInfo"),
        .temperature = dlsym(library, "nvmlDeviceGetTemperatureV"),
        .older_temperature = dlsym(library, "nvmlDeviceGetTemperature"),
        .ecc_errors = dlsym(library, "nvmlDeviceGetTotalEccErrors"),
        .remapped_rows = dlsym(library, "nvmlDeviceGetRemappedRows"),
        .events_create = dlsym(library, "nvmlEventSetCreate"),
        .events_add = dlsym(library, "nvmlDeviceRegisterEvents"),
        .events_wait = dlsym(library, "nvmlEventSetWait_v2"),
    };
    if (!nvml.clock_reasons)
        nvml.clock_reasons = dlsym(library, "nvmlDeviceGetCurrentClocksThrottleReasons");
    if (!nvml.init || !nvml.error_text || !nvml.by_uuid) {
        error_format(error, LIBRARY " lacks NVML's basic functions");
        return NULL;
    }
    int result = nvml.init();
    if (result == NVML_SUCCESS)
        return &nvml;
    error_format(error, "cannot start NVML: %s", nvml.error_text(result));
    return NULL;
}

struct nvml_device *nvml_find(const struct nvml *nvml, const char *uuid, const char *pci_address,
                              struct error *error)
{
    struct nvml_device *device;
    int result = nvml->by_uuid(uuid, &device);
    if (result == NVML_ERROR_NOT_FOUND && nvml->by_pci_address)
        result = nvml->by_pci_address(pci_address, &device);
    if (result == NVML_SUCCESS)
        return device;
    error_format(error, "NVML cannot find the GPU: %s", nvml->error_text(result));
    return NULL;
}

struct inquiry {
    const struct nvml *nvml;
    struct nvml_device *device;
    struct health_reading reading;
};

/* A card that lacks a feature has no problem. Of other failures, the first is kept. */
static bool succeeded(struct inquiry *inquiry, int result)
{
    char *problem = inquiry->reading.problem;
    if (result != NVML_SUCCESS && result != NVML_ERROR_NOT_SUPPORTED &&
        result != NVML_ERROR_FUNCTION_NOT_FOUND && problem[0] == '\0')
        snprintf(problem, sizeof(inquiry->reading.problem), "NVML says: %s",
                 inquiry->nvml->error_text(result));
    return result == NVML_SUCCESS;
}

static int64_t read_gauge(struct inquiry *inquiry, nvml_gauge *gauge, int which)
{
    unsigned value = 0;
    return succeeded(inquiry, CALL(gauge, inquiry->device, which, &value)) ? (int64_t)value
                                                                           : HEALTH_UNKNOWN;
}

static int64_t read_temperature(struct inquiry *inquiry)
{
    struct nvml_temperature temperature = {TEMPERATURE_VERSION, NVML_TEMPERATURE_GPU, 0};
    if (succeeded(inquiry, CALL(inquiry->nvml->temperature, inquiry->device, &temperature)))
        return temperature.celsius;
    return read_gauge(inquiry, inquiry->nvml->older_temperature, NVML_TEMPERATURE_GPU);
}

static int64_t read_ecc_errors(struct inquiry *inquiry, int type)
{
    unsigned long long count = 0;
    int result = CALL(inquiry->nvml->ecc_errors, inquiry->device, type, NVML_VOLATILE_ECC, &count);
    return succeeded(inquiry, result) ? (int64_t)MIN_OF(count, INT64_MAX) : HEALTH_UNKNOWN;
}

static void read_remapped_rows(struct inquiry *inquiry)
{
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned is_pending = 0;
    unsigned has_failed = 0;
    if (!succeeded(inquiry, CALL(inquiry->nvml->remapped_rows, inquiry->device, &corrected,
                                 &uncorrected, &is_pending, &has_failed)))
        return;
    inquiry->reading.figures[HEALTH_REMAPPED_ROWS] = (int64_t)corrected + uncorrected;
    inquiry->reading.figures[HEALTH_REMAP_PENDING] = is_pending;
    inquiry->reading.figures[HEALTH_REMAP_FAILED] = has_failed;
}

/* What changes fastest comes first: the ranks may be about to die, and the card to recover. */
struct health_reading nvml_read(const struct nvml *nvml, struct nvml_device *device)
{
    struct inquiry inquiry = {nvml, device, health_unknown("")};
    int64_t *figures = inquiry.reading.figures;
    unsigned long long reasons = 0;
    if (succeeded(&inquiry, CALL(nvml->clock_reasons, device, &reasons)))
        figures[HEALTH_THROTTLE_REASONS] = (int64_t)(reasons & INT64_MAX);
    figures[HEALTH_SM_CLOCK_MHZ] = read_gauge(&inquiry, nvml->clock, NVML_CLOCK_SM);
    figures[HEALTH_MEMORY_CLOCK_MHZ] = read_gauge(&inquiry, nvml->clock, NVML_CLOCK_MEM);
    figures[HEALTH_MAX_SM_CLOCK_MHZ] = read_gauge(&inquiry, nvml->max_clock, NVML_CLOCK_SM);
    figures[HEALTH_TEMPERATURE_C] = read_temperature(&inquiry);
    figures[HEALTH_ECC_CORRECTED] = read_ecc_errors(&inquiry, NVML_MEMORY_ERROR_TYPE_CORRECTED);
    figures[HEALTH_ECC_UNCORRECTED] = read_ecc_errors(&inquiry, NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
    read_remapped_rows(&inquiry);
    return inquiry.reading;
}

struct nvml_events *nvml_events_create(const struct nvml *nvml)
{
    struct nvml_events *events = NULL;
    return nvml->events_wait && CALL(nvml->events_create, &events) == NVML_SUCCESS ? events : NULL;
}

bool nvml_events_add(const struct nvml *nvml, struct nvml_events *events,
                     struct nvml_device *device)
{
    return CALL(nvml->events_add, device, NVML_EVENT_TYPE_XID, events) == NVML_SUCCESS;
}

struct nvml_device *nvml_events_wait(const struct nvml *nvml, struct nvml_events *events,
                                     uint64_t *xid)
{
    for (;;) {
        struct nvml_event event = {0};
        int result = nvml->events_wait(events, &event, EVENT_WAIT_MS);
        if (result == NVML_SUCCESS && event.type == NVML_EVENT_TYPE_XID) {
            *xid = event.xid;
            return event.device;
        }
        if (result != NVML_SUCCESS && result != NVML_ERROR_TIMEOUT)
            clock_sleep_ms(EVENT_RETRY_MS);
    }
}
