/* The runtime's view of the driver and the devices. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/macros.h"
#include "common/base/str.h"
#include "tests/cuda/standins/standin.h"

/* The loader looks for this, so that no emulated time is shown as a measurement. */
const bool lockstep_gpu_emulated = true;

static int current_device;

const char *standin_text(const char *variable, const char *otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? text : otherwise;
}

long standin_number(const char *variable, long otherwise)
{
    const char *text = standin_text(variable, NULL);
    return text ? strtol(text, NULL, 10) : otherwise;
}

bool standin_is(const char *variable, const char *text)
{
    return str_is(str_from(getenv(variable)), text);
}

cudaError_t standin_code_error(const char *variable)
{
    static const struct {
        const char *name;
        cudaError_t result;
    } causes[] = {
        {"missing", cudaErrorNoKernelImageForDevice},
        {"no_function", cudaErrorInvalidDeviceFunction},
        {"no_symbol", cudaErrorSymbolNotFound},
        {"newer_ptx", cudaErrorUnsupportedPtxVersion},
        {"no_jit", cudaErrorJitCompilerNotFound},
        {"jit_off", cudaErrorJitCompilationDisabled},
    };
    struct str setting = str_from(getenv(variable));
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (str_is(setting, causes[i].name))
            return causes[i].result;
    }
    return cudaSuccess;
}

size_t standin_memory_bytes(void)
{
    return (size_t)standin_number("STANDIN_GPU_MIB", 2048) * MIB;
}

static int find_device(struct str name, int installed)
{
    for (int device = 0; device < installed; device++) {
        char index[16];
        char uuid[48];
        snprintf(index, sizeof(index), "%d", device);
        snprintf(uuid, sizeof(uuid), "GPU-00000000-0000-0000-0000-%012x", device);
        if (str_is(name, index) || str_is(name, uuid))
            return device;
    }
    return -1;
}

/* The physical device in the file that `variable` names, or -1. */
static int read_device(const char *variable)
{
    FILE *file = fopen(standin_text(variable, ""), "re");
    if (!file)
        return -1;
    char text[16];
    int device = fgets(text, sizeof(text), file) ? (int)strtol(text, NULL, 10) : -1;
    fclose(file);
    return device;
}

/* As in the real list, the first entry that names no device ends it. */
static int list_visible(int physical[STANDIN_MAX_GPUS])
{
    int installed = (int)MIN_OF(standin_number("STANDIN_GPUS", 8), STANDIN_MAX_GPUS);
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    struct str rest = str_from(chosen);
    /* A process keeps the numbers that it started with. */
    static bool has_counted;
    static int removed;
    if (!has_counted)
        removed = read_device("STANDIN_REMOVED");
    has_counted = true;
    int count = 0;
    for (int i = 0; i < installed; i++) {
        physical[count] = chosen ? find_device(str_split(&rest, ','), installed) : i;
        if (physical[count] < 0)
            break;
        count += physical[count] != removed;
    }
    return count;
}

/* Or -1. */
static int physical_of(int device)
{
    int physical[STANDIN_MAX_GPUS];
    return device >= 0 && device < list_visible(physical) ? physical[device] : -1;
}

int standin_physical_device(void)
{
    return physical_of(current_device);
}

bool standin_pair_is(const char *state, int physical, int other)
{
    char pair[48];
    snprintf(pair, sizeof(pair), "%s:%d-%d", state, MIN_OF(physical, other),
             MAX_OF(physical, other));
    return standin_is("STANDIN_PEER", state) || standin_is("STANDIN_PEER", pair);
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = (int)standin_number("STANDIN_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (standin_number("STANDIN_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    int physical[STANDIN_MAX_GPUS];
    *count = list_visible(physical);
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device)
{
    if (physical_of(device) < 0)
        return cudaErrorInvalidDevice;
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    int physical = physical_of(device);
    if (physical < 0)
        return cudaErrorInvalidDevice;
    if (physical == read_device("STANDIN_LOST"))
        return cudaErrorUnknown;
    int capability = (int)standin_number("STANDIN_CAPABILITY", 90);
    *prop = (struct cudaDeviceProp){
        .major = capability / 10,
        .minor = capability % 10,
        .multiProcessorCount = 2,
        .totalGlobalMem = standin_memory_bytes(),
        .pciBusID = physical + 1,
        .uuid.bytes[15] = (char)physical,
    };
    snprintf(prop->name, sizeof(prop->name), "%s",
             standin_text("STANDIN_GPU_NAME", "Emulated GPU"));
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    int physical = physical_of(device);
    int other = physical_of(peerDevice);
    if (physical < 0 || other < 0)
        return cudaErrorInvalidDevice;
    int lost = read_device("STANDIN_LOST");
    if (physical == lost || other == lost)
        return cudaErrorUnknown;
    *canAccessPeer = physical != other && !standin_pair_is("refused", physical, other) &&
                     !standin_pair_is("absent", physical, other);
    return cudaSuccess;
}

struct error_words {
    cudaError_t code;
    const char *name;
    const char *text;
};

static struct error_words words_of(cudaError_t code)
{
#define WORDS(code, text)                                                                          \
    {                                                                                              \
        code, #code, text                                                                          \
    }
    static const struct error_words known[] = {
        WORDS(cudaErrorInvalidValue, "invalid argument"),
        WORDS(cudaErrorMemoryAllocation, "out of memory"),
        WORDS(cudaErrorInsufficientDriver, "the driver is too old for this runtime"),
        WORDS(cudaErrorNoDevice, "no device"),
        WORDS(cudaErrorInvalidDevice, "invalid device ordinal"),
        WORDS(cudaErrorInvalidConfiguration, "invalid grid or block"),
        WORDS(cudaErrorInvalidResourceHandle, "invalid resource handle"),
        WORDS(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
        WORDS(cudaErrorNoKernelImageForDevice, "no kernel image is available"),
        WORDS(cudaErrorInvalidDeviceFunction, "invalid device function"),
        WORDS(cudaErrorSymbolNotFound, "named symbol not found"),
        WORDS(cudaErrorJitCompilerNotFound, "there is no PTX compiler"),
        WORDS(cudaErrorJitCompilationDisabled, "the PTX compiler is disabled"),
        WORDS(cudaErrorUnsupportedPtxVersion, "the PTX is from an unsupported toolchain"),
        WORDS(cudaErrorSharedObjectInitFailed, "a kernel could not be loaded"),
        WORDS(cudaErrorNotSupported, "operation not supported"),
        WORDS(cudaErrorIllegalState, "not possible in the present state"),
        WORDS(cudaErrorStreamCaptureUnsupported, "not permitted during a capture"),
        WORDS(cudaErrorStreamCaptureInvalidated, "an earlier error broke the capture"),
    };
#undef WORDS
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i].code == code)
            return known[i];
    }
    return (struct error_words){code, "cudaErrorUnknown", "unknown error"};
}

const char *cudaGetErrorName(cudaError_t error)
{
    return words_of(error).name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return words_of(error).text;
}
