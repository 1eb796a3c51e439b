#include "kernels/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/memory.h"

#define DRIVER_LIBRARY "libcuda.so.1"
#define MODULE_FILE "lockstep-cuda.so"

static bool exists_under(const char *root, const char *folder, const char *name)
{
    char *path = memory_format("%s%s/%s", root, folder, name);
    bool exists = access(path, F_OK) == 0;
    free(path);
    return exists;
}

enum gpu_problem gpu_explain_missing_driver(const char *root, struct error *error)
{
    /* Where GKE, the GPU Operator, WSL and NixOS put it. */
    static const char *const folders[] = {
        "/usr/local/nvidia/lib64",
        "/usr/local/nvidia/lib",
        "/run/nvidia/driver/usr/lib64",
        "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
        "/usr/lib/wsl/lib",
        "/run/opengl-driver/lib",
    };
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        if (exists_under(root, folders[i], DRIVER_LIBRARY)) {
            error_set(error,
                      "the NVIDIA driver's " DRIVER_LIBRARY " is in %s, which is not on the "
                      "library path; add that folder to LD_LIBRARY_PATH",
                      folders[i]);
            return GPU_DRIVER_OFF_PATH;
        }
    }
    if (exists_under(root, "/dev", "nvidiactl")) {
        error_set(error, "the NVIDIA driver is running, but its " DRIVER_LIBRARY " is not on the "
                         "library path; add its folder to LD_LIBRARY_PATH, or in a container "
                         "include `compute` in NVIDIA_DRIVER_CAPABILITIES");
        return GPU_DRIVER_OFF_PATH;
    }
    error_set(error, "there is no NVIDIA driver (" DRIVER_LIBRARY " was not found); install one, "
                     "or give the container a GPU");
    return GPU_NO_DRIVER;
}

static void read_driver_release(struct gpu_inventory *inventory)
{
    struct buffer text = {0};
    struct error unknown;
    if (file_read("/sys/module/nvidia/version", 4 * KIB, &text, &unknown)) {
        struct str release = str_trim(buffer_str(&text));
        snprintf(inventory->driver_release, sizeof(inventory->driver_release), "%.*s",
                 STR_ARG(release));
    }
    buffer_free(&text);
}

/* Beside the program, as in a build folder, or else where it is installed. The caller frees it. */
static char *find_module(struct error *error)
{
    char folder[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", folder, sizeof(folder) - 1);
    if (length <= 0) {
        error_set_errno(error, "cannot find this program's folder");
        return NULL;
    }
    folder[length] = '\0';
    *strrchr(folder, '/') = '\0';

    static const char *const places[] = {"", "/" LOCKSTEP_MODULE_FOLDER};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (exists_under(folder, places[i], MODULE_FILE))
            return memory_format("%s%s/" MODULE_FILE, folder, places[i]);
    }
    error_set(error,
              "this lockstep has no CUDA module (" MODULE_FILE " is in neither %s nor "
              "%s/" LOCKSTEP_MODULE_FOLDER "); use the CUDA image, or build where CMake finds the "
              "CUDA Toolkit and NCCL",
              folder, folder);
    return NULL;
}

static enum gpu_problem explain_load_failure(const char *reason, struct error *error)
{
    const char *library = strstr(reason, "libcublas")                                   ? "cuBLAS"
                          : strstr(reason, "libnccl") || strstr(reason, "symbol: nccl") ? "NCCL"
                                                                                        : NULL;
    if (!library) {
        error_set(error, "cannot load the CUDA module: %s", reason);
        return GPU_NO_MODULE;
    }
    error_set(error,
              "the CUDA module cannot load %s (%s); install it, or add its folder to "
              "LD_LIBRARY_PATH",
              library, reason);
    return GPU_NO_LIBRARY;
}

static enum gpu_problem open_module(const char *path, const struct gpu_module **module,
                                    struct gpu_inventory *inventory, struct error *error)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *module = handle ? dlsym(handle, "lockstep_gpu_module") : NULL;
    if (!*module)
        return explain_load_failure(dlerror(), error);
    if (strcmp((*module)->version, LOCKSTEP_VERSION) != 0) {
        error_set(error,
                  "%s belongs to lockstep %s, and this is " LOCKSTEP_VERSION "; install both from "
                  "one build",
                  path, (*module)->version);
        return GPU_NO_MODULE;
    }
    inventory->emulated = dlsym(handle, "lockstep_gpu_emulated") != NULL;
    return GPU_USABLE;
}

static enum gpu_problem open_own_module(const struct gpu_module **module,
                                        struct gpu_inventory *inventory, struct error *error)
{
    /* The driver comes first, so that a machine with none is spared loading cuBLAS. */
    if (!dlopen(DRIVER_LIBRARY, RTLD_LAZY | RTLD_LOCAL))
        return gpu_explain_missing_driver("", error);
    char *path = find_module(error);
    enum gpu_problem problem = path ? open_module(path, module, inventory, error) : GPU_NO_MODULE;
    free(path);
    return problem;
}

static enum gpu_problem open_any_module(const struct gpu_module **module,
                                        struct gpu_inventory *inventory, struct error *error)
{
    const char *chosen = getenv(GPU_MODULE_VARIABLE);
    return chosen && *chosen ? open_module(chosen, module, inventory, error)
                             : open_own_module(module, inventory, error);
}

enum gpu_problem gpu_load(const struct gpu_module **module, struct gpu_inventory *inventory,
                          struct error *error)
{
    *inventory = (struct gpu_inventory){0};
    read_driver_release(inventory);
    const struct gpu_module *loaded = NULL;
    enum gpu_problem problem = open_any_module(&loaded, inventory, error);
    if (problem == GPU_USABLE && loaded)
        problem = loaded->inventory(inventory, error);
    if (problem == GPU_USABLE)
        *module = loaded;
    return problem;
}

const struct gpu_module *gpu_load_module(struct error *error)
{
    const struct gpu_module *module = NULL;
    struct gpu_inventory unused;
    return open_any_module(&module, &unused, error) == GPU_USABLE ? module : NULL;
}

uint64_t gpu_overhead_bytes(const struct gpu_workload *workload)
{
    /* Kernels that load on first use, and the buffers of NCCL's sends. */
    const uint64_t libraries = 256 * MIB;
    /* Each layer's nodes in every graph, its tables of experts, and its cache's rounding. */
    const uint64_t each_layer = 16 * MIB;
    /* The partial results of decode attention, beyond one for each sequence. */
    const uint64_t spare_splits = 2048;
    /* Layers with a window and layers without each have their own. */
    const uint64_t attention_kinds = 2;

    const struct plan_limits *limits = &workload->limits;
    uint64_t sampled = limits->vector_width > 0 ? 0 : limits->outputs;
    uint64_t logits = sampled * workload->vocab_size * sizeof(float);
    uint64_t attention = attention_kinds * (limits->sequences + spare_splits) *
                         workload->query_heads * (workload->head_size + 2) * sizeof(float);
    /* An expert, a weight and a place for each choice, and at worst a tile for each too. */
    uint64_t routes = (uint64_t)limits->tokens * workload->chosen * 6 * sizeof(uint32_t);
    uint64_t widened = workload->is_quantised ? GPU_WIDENED_BYTES : 0;
    /* The logits count once for the gathered shards, and once for the sampler. */
    return libraries + workload->layer_count * each_layer + plan_size(limits) + attention +
           2 * logits + routes + widened;
}
