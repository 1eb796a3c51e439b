/* The measurements of struct gpu_module, where their contracts are. */
#pragma once

#include "kernels/cuda/context.h"

#define CUDA_DEVICE_TRIAL_BYTES (32 * KIB)

enum gpu_trial_outcome cuda_run_trial(const struct backend_config *config, struct gpu_trial *result,
                                      struct error *error);
bool cuda_measure_bandwidth(uint32_t device, double *bytes_per_s, struct error *error);
bool cuda_measure_matrix_rate(uint32_t device, double *flops_per_s, struct error *error);

/* The first part of a trial, which needs no peers. It takes CUDA_DEVICE_TRIAL_BYTES of the device.
 */
bool cuda_try_device(struct cuda_context *context, struct error *error);
