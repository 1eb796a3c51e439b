/*
 * A step with a plan, for tests of the kernels. It reaches the device only through the CUDA
 * runtime, so the same tests run on the emulator and on a GPU. rig_close() frees all that the rig
 * handed out.
 */
#pragma once

#include <math.h>
#include <string.h>

#include "common/base/macros.h"
#include "common/base/random.h"
#include "kernels/cuda/device/launch.h"
#include "tests/support/unit.h"

#define RIG_MAX_ARRAYS 256

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")
/* NaN is near nothing. */
#define assert_near(actual, expected, tolerance)                                                   \
    rig_assert_near(actual, expected, tolerance, __FILE__, __LINE__)

static const enum element_type rig_types[] = {ELEMENT_BF16, ELEMENT_F16};

struct rig {
    struct cuda_step step;
    struct plan plan; /* the host's copy */
    struct random random;
    double roundoff; /* the most relative error of rounding to step.type */
    size_t host_count;
    size_t device_count;
    void *host_arrays[RIG_MAX_ARRAYS];
    void *device_arrays[RIG_MAX_ARRAYS];
};

void rig_assert_near(double actual, double expected, double tolerance, const char *file, int line);

void rig_open(struct rig *rig, enum element_type type, struct plan_limits limits);
void rig_close(struct rig *rig);

/* Adds a sequence whose pages are the next page entries; the caller fills those. */
void rig_add_sequence(struct rig *rig, uint32_t first_position, uint32_t row_count);
/* Uploads the plan and prepares a step of `rows` rows. */
void rig_begin(struct rig *rig, uint32_t rows);

/* Zeroed host memory. */
void *rig_host(struct rig *rig, size_t bytes);
/* Uniform in [-size, size], and exact in step.type. */
float *rig_random(struct rig *rig, size_t count, double size);

/* Device memory with every byte set. 0xFF is NaN in all the types. */
void *rig_filled(struct rig *rig, int byte, size_t bytes);
void *rig_upload(struct rig *rig, const void *values, size_t bytes);
void *rig_download(struct rig *rig, const void *device, size_t bytes);
/* The same, converting to and from step.type. */
void *rig_upload_elements(struct rig *rig, const float *values, size_t count);
float *rig_download_elements(struct rig *rig, const void *device, size_t count);
