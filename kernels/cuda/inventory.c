#include "kernels/cuda/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "kernels/cuda/check.h"

bool cuda_describe_device(uint32_t index, struct gpu_device *device, struct error *error)
{
    struct cudaDeviceProp properties;
    if (!CUDA_OK(cudaGetDeviceProperties(&properties, (int)index), error))
        return false;
    *device = (struct gpu_device){
        .capability = (uint32_t)(properties.major * 10 + properties.minor),
        .multiprocessors = (uint32_t)properties.multiProcessorCount,
        .memory_bytes = properties.totalGlobalMem,
    };
    snprintf(device->name, sizeof(device->name), "%.*s", (int)sizeof(device->name) - 1,
             properties.name);
    snprintf(device->pci_address, sizeof(device->pci_address), "%04x:%02x:%02x.0",
             properties.pciDomainID, properties.pciBusID & 0xFF, properties.pciDeviceID & 0xFF);

    struct buffer uuid = {0};
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        buffer_format(&uuid, "%s%02x", starts_group ? "-" : "", (uint8_t)properties.uuid.bytes[i]);
    }
    snprintf(device->uuid, sizeof(device->uuid), "GPU%s", uuid.data);
    buffer_free(&uuid);
    return true;
}

static bool take_library_versions(struct gpu_inventory *inventory, struct error *error)
{
    snprintf(inventory->runtime, sizeof(inventory->runtime), "%d.%d", CUDA_MAJOR(CUDART_VERSION),
             CUDA_MINOR(CUDART_VERSION));
    int major;
    int minor;
    int patch;
    int nccl;
    if (!CUBLAS_OK(cublasGetProperty(MAJOR_VERSION, &major), error) ||
        !CUBLAS_OK(cublasGetProperty(MINOR_VERSION, &minor), error) ||
        !CUBLAS_OK(cublasGetProperty(PATCH_LEVEL, &patch), error) ||
        !NCCL_OK(ncclGetVersion(&nccl), error))
        return false;
    snprintf(inventory->cublas, sizeof(inventory->cublas), "%d.%d.%d", major, minor, patch);
    snprintf(inventory->nccl, sizeof(inventory->nccl), "%d.%d.%d", nccl / 10000, nccl / 100 % 100,
             nccl % 100);
    return true;
}

/*
 * A driver runs the machine code of every CUDA of its own major version, and of all earlier ones.
 * Whether a GPU needs PTX, and so a newer driver, shows in its trial.
 */
static enum gpu_problem check_driver(struct gpu_inventory *inventory, struct error *error)
{
    int version;
    if (!CUDA_OK(cudaDriverGetVersion(&version), error))
        return GPU_DRIVER_FAILED;
    if (version == 0) {
        error_set(error, "there is no NVIDIA driver; install one, or give the container a GPU");
        return GPU_NO_DRIVER;
    }
    snprintf(inventory->driver_cuda, sizeof(inventory->driver_cuda), "%d.%d", CUDA_MAJOR(version),
             CUDA_MINOR(version));
    if (CUDA_MAJOR(version) >= CUDA_MAJOR(CUDART_VERSION))
        return GPU_USABLE;
    error_set(error,
              "the NVIDIA driver is too old: it runs CUDA up to %s, and this lockstep was built "
              "with CUDA %s; install driver %d or later%s",
              inventory->driver_cuda, inventory->runtime,
              CUDA_MAJOR(CUDART_VERSION) == 12 ? 525 : 580,
              CUDA_MAJOR(version) == 12 ? ", or use a build for CUDA 12" : "");
    return GPU_DRIVER_TOO_OLD;
}

static const char *remedy_for(cudaError_t result)
{
    switch (result) {
    case cudaErrorInsufficientDriver:
        return "install a newer one";
    case cudaErrorSystemNotReady:
        return "on a machine with NVSwitch, start nvidia-fabricmanager";
    case cudaErrorSystemDriverMismatch:
        return "its library and its kernel module differ in version, so reboot after an upgrade";
    case cudaErrorCompatNotSupportedOnDevice:
        return "take CUDA's compat folder off the library path";
    default:
        return "see what nvidia-smi and dmesg say";
    }
}

static enum gpu_problem count_devices(struct gpu_inventory *inventory, struct error *error)
{
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorNoDevice || (result == cudaSuccess && count == 0)) {
        const char *visible = getenv("CUDA_VISIBLE_DEVICES");
        if (visible)
            error_set(error, "the NVIDIA driver finds no GPU with CUDA_VISIBLE_DEVICES=\"%s\"",
                      visible);
        else
            error_set(error, "the NVIDIA driver finds no GPU; check that nvidia-smi lists one, "
                             "and that the container was given one");
        return GPU_NO_DEVICE;
    }
    if (result == cudaErrorStubLibrary) {
        error_set(error, "the libcuda.so.1 on the library path is the CUDA Toolkit's stub, not the "
                         "driver's; take its folder out of LD_LIBRARY_PATH");
        return GPU_DRIVER_OFF_PATH;
    }
    if (result != cudaSuccess) {
        error_set(error, "the NVIDIA driver does not start: %s (%s); %s",
                  cudaGetErrorString(result), cudaGetErrorName(result), remedy_for(result));
        return result == cudaErrorInsufficientDriver ? GPU_DRIVER_TOO_OLD : GPU_DRIVER_FAILED;
    }
    inventory->device_count = MIN_OF((uint32_t)count, GPU_MAX_DEVICES);
    return GPU_USABLE;
}

/* A GPU that has fallen off the bus is a problem only for the worker that needs it. */
static void take_device(struct gpu_inventory *inventory, uint32_t index)
{
    struct gpu_device *device = &inventory->devices[index];
    struct error error;
    if (!cuda_describe_device(index, device, &error)) {
        snprintf(device->name, sizeof(device->name), "%.*s", (int)sizeof(device->name) - 1,
                 error.message);
        return;
    }
    for (uint32_t peer = 0; peer < inventory->device_count; peer++) {
        int claimed = 0;
        if (peer != index &&
            cudaDeviceCanAccessPeer(&claimed, (int)index, (int)peer) == cudaSuccess)
            device->claimed_peers |= (uint32_t)(claimed != 0) << peer;
    }
}

enum gpu_problem cuda_take_inventory(struct gpu_inventory *inventory, struct error *error)
{
    if (!take_library_versions(inventory, error))
        return GPU_NO_LIBRARY;
    enum gpu_problem problem = check_driver(inventory, error);
    if (problem == GPU_USABLE)
        problem = count_devices(inventory, error);
    for (uint32_t index = 0; index < inventory->device_count; index++)
        take_device(inventory, index);
    return problem;
}

bool cuda_find_device(const char *uuid, uint32_t *index, struct error *error)
{
    struct gpu_inventory inventory = {0};
    if (count_devices(&inventory, error) != GPU_USABLE)
        return false;
    /* From where it was, so that no other GPU is asked anything unless the numbers have moved. */
    for (uint32_t step = 0; step < inventory.device_count; step++) {
        uint32_t candidate = (*index + step) % inventory.device_count;
        struct gpu_device device;
        struct error unrelated;
        if (cuda_describe_device(candidate, &device, &unrelated) &&
            strcmp(device.uuid, uuid) == 0) {
            *index = candidate;
            return true;
        }
    }
    return error_set(error, "%s is gone or does not answer; see nvidia-smi and the kernel's log",
                     uuid);
}
