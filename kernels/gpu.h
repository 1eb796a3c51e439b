/*
 * The way to the CUDA back end, which is a module loaded at run time so that one program runs on
 * machines with and without a driver. Only ranks and other child processes load it: a call into a
 * driver can hang, and a supervisor must always be able to answer.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/gpu_weights.h"

#define GPU_MAX_DEVICES 32
#define GPU_TRIAL_SIZES 4
/* The most of a quantised matrix that is widened to 16 bits at a time, for cuBLAS. */
#define GPU_WIDENED_BYTES (64 * MIB)
/* The path of a module to load in place of the one that was installed with the program. */
#define GPU_MODULE_VARIABLE "LOCKSTEP_CUDA_MODULE"

/* Why CUDA cannot be used. The error that comes with each has the details and the remedy. */
enum gpu_problem {
    GPU_USABLE,
    GPU_NO_DRIVER,
    GPU_DRIVER_OFF_PATH, /* it is installed, but the loader does not find libcuda.so.1 */
    GPU_DRIVER_TOO_OLD,
    GPU_NO_MODULE,  /* built without CUDA, or the module is broken or of another version */
    GPU_NO_LIBRARY, /* cuBLAS or NCCL */
    GPU_NO_DEVICE,
    GPU_DRIVER_FAILED,
};

/* One that the driver counts and cannot describe has no UUID, and the cause as its name. */
struct gpu_device {
    char name[96];
    char uuid[48];        /* GPU-xxxxxxxx-xxxx-..., as nvidia-smi shows it */
    char pci_address[24]; /* 0000:3b:00.0 */
    uint32_t capability;  /* 90 for sm_90 */
    uint32_t multiprocessors;
    uint64_t memory_bytes;
    /* Bit d: the driver claims that this device can reach device d's memory. It can be wrong. */
    uint32_t claimed_peers;
};

/* Plain data, so it can cross a pipe or shared memory. Versions are text, and empty if unknown. */
struct gpu_inventory {
    char driver_release[32]; /* 550.54.15 */
    char driver_cuda[16];    /* the newest CUDA that the driver runs: 12.4 */
    char runtime[16];        /* the CUDA that the module was built with */
    char cublas[16];
    char nccl[16];
    bool emulated;         /* the module is a test's, and nothing that it times is a measurement */
    uint32_t device_count; /* those that CUDA_VISIBLE_DEVICES leaves */
    struct gpu_device devices[GPU_MAX_DEVICES];
};

enum gpu_trial_outcome {
    GPU_TRIAL_PASSED,
    GPU_TRIAL_TRANSPORT_ERROR, /* another transport may work */
    GPU_TRIAL_WRONG_VALUE,     /* likewise */
    GPU_TRIAL_OTHER_ERROR,     /* such as a lack of memory, which no transport mends */
};

struct gpu_trial {
    /* From the smallest to the largest. The bandwidth of a size is bytes / seconds. */
    struct {
        uint64_t bytes;
        double seconds; /* for one all-reduce, replayed from a graph */
    } sizes[GPU_TRIAL_SIZES];
    /* What is left for a model once CUDA, cuBLAS and NCCL have taken their share. */
    uint64_t free_bytes;
    uint64_t total_bytes;
};

/* What a rank's network needs of a device, beside the arrays that it asks for by size. */
struct gpu_workload {
    struct plan_limits limits;
    uint32_t query_heads; /* of one rank; these two are the most of any layer */
    uint32_t head_size;
    uint32_t vocab_size;
    uint32_t layer_count;
    uint32_t chosen;   /* the experts that a token goes to; 0 in a dense model */
    bool is_quantised; /* any matrix */
};

struct gpu_module {
    /* First, and never moved: the loader refuses a module of another version. */
    const char *version;
    const struct backend_ops *ops;
    /* Fills in as much as it can learn, also when it returns a problem. Makes no context. */
    enum gpu_problem (*inventory)(struct gpu_inventory *inventory, struct error *error);
    /* Corrects a GPU's last known index, whatever state the others are in. Makes no context. */
    bool (*find_device)(const char *uuid, uint32_t *index, struct error *error);
    /*
     * Opens the device, and tries a kernel, a product and a write to the progress record on it.
     * Then it checks every value of all-reduces of several sizes and of sends to rank 0, over
     * whichever transport the NCCL_* variables allow. All of it runs eagerly and, unless the config
     * is eager, from graphs. All ranks call it at once, in fresh processes that exit afterwards,
     * with a zeroed exchange. The config's limits and weight type are not used. It advances
     * progress->work as each part completes, and has no deadline of its own. Once the device has
     * passed it enters PHASE_CONNECT, and once connected PHASE_TRY_TRANSPORT. A group of one does
     * neither.
     */
    enum gpu_trial_outcome (*trial)(const struct backend_config *config, struct gpu_trial *trial,
                                    struct error *error);
    /* Times a kernel that only reads the device's memory. */
    bool (*measure_bandwidth)(uint32_t device, double *bytes_per_s, struct error *error);
    /* Times cuBLAS on a large product of random bfloat16 matrices. */
    bool (*measure_matrix_rate)(uint32_t device, double *flops_per_s, struct error *error);
};

/*
 * Loads the module, for the life of the process, and takes the inventory, which is filled in as
 * far as is known whatever the result. `*module` is set only with GPU_USABLE.
 */
enum gpu_problem gpu_load(const struct gpu_module **module, struct gpu_inventory *inventory,
                          struct error *error);

/* The same without an inventory, which would ask about other ranks' GPUs too. NULL on failure. */
const struct gpu_module *gpu_load_module(struct error *error);

/* Why libcuda.so.1 did not load, judging by the files under `root`, which is "" outside tests. */
enum gpu_problem gpu_explain_missing_driver(const char *root, struct error *error);

/*
 * A generous estimate of the device memory that the back end takes for itself after a trial has
 * measured what is free: the plan, scratch space, graphs, and kernels that load on first use.
 * It needs no module.
 */
uint64_t gpu_overhead_bytes(const struct gpu_workload *workload);
