#include "tests/cuda/kernels/rig.h"

#include <stdlib.h>

#include "common/base/memory.h"

void rig_assert_near(double actual, double expected, double tolerance, const char *file, int line)
{
    if (fabs(actual - expected) <= tolerance)
        return;
    print_error("%.9g is not within %.3g of %.9g\n", actual, tolerance, expected);
    _fail(file, line);
}

void rig_open(struct rig *rig, enum element_type type, struct plan_limits limits)
{
    int device;
    int multiprocessors;
    assert_cuda(cudaGetDevice(&device));
    assert_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    *rig = (struct rig){.step = {.type = type, .multiprocessors = (uint32_t)multiprocessors},
                        .random = {.seed = 5},
                        .roundoff = type == ELEMENT_BF16 ? 0x1p-8 : 0x1p-11};
    /* What a plan does not use is stale, and here out of every range. */
    void *memory = memset(rig_host(rig, plan_size(&limits)), 0x7F, plan_size(&limits));
    rig->plan = plan_view(memory, &limits);
    *rig->plan.header = (struct plan_header){0};
    rig->step.plan = plan_view(rig_filled(rig, 0, plan_size(&limits)), &limits);
    rig->step.tables = rig_filled(rig, 0, cuda_tables_bytes(&limits));
    rig->step.progress = rig_filled(rig, 0, sizeof(struct progress_record));
}

void rig_close(struct rig *rig)
{
    for (size_t i = 0; i < rig->host_count; i++)
        free(rig->host_arrays[i]);
    for (size_t i = 0; i < rig->device_count; i++)
        assert_cuda(cudaFree(rig->device_arrays[i]));
}

void rig_add_sequence(struct rig *rig, uint32_t first_position, uint32_t row_count)
{
    struct plan_header *header = rig->plan.header;
    rig->plan.sequences[header->sequence_count++] = (struct plan_sequence){
        .first_row = header->token_count,
        .row_count = row_count,
        .first_position = first_position,
        .first_page_entry = header->page_entry_count,
        .first_window_entry = (int32_t)header->page_entry_count,
    };
    header->token_count += row_count;
    header->page_entry_count += DIVIDE_UP(first_position + row_count, PLAN_PAGE_TOKENS);
    assert_true(header->page_entry_count <= rig->plan.limits.page_entries);
}

void rig_begin(struct rig *rig, uint32_t rows)
{
    assert_cuda(cudaMemcpy(rig->step.plan.header, rig->plan.header, plan_size(&rig->plan.limits),
                           cudaMemcpyHostToDevice));
    rig->step.signal.actions = CUDA_SIGNAL_BEGIN;
    assert_cuda(cuda_launch_prepare(&rig->step, rows));
    rig->step.signal.actions = 0;
}

void *rig_host(struct rig *rig, size_t bytes)
{
    assert_true(rig->host_count < RIG_MAX_ARRAYS);
    return rig->host_arrays[rig->host_count++] = memory_alloc(bytes, 1);
}

float *rig_random(struct rig *rig, size_t count, double size)
{
    float *values = rig_host(rig, count * sizeof(*values));
    uint16_t *narrow = rig_host(rig, count * sizeof(*narrow));
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((2 * random_unit(random_next(&rig->random)) - 1) * size);
    element_convert(narrow, rig->step.type, values, ELEMENT_F32, count);
    element_convert(values, ELEMENT_F32, narrow, rig->step.type, count);
    return values;
}

void *rig_filled(struct rig *rig, int byte, size_t bytes)
{
    void *device = NULL;
    assert_true(rig->device_count < RIG_MAX_ARRAYS);
    assert_cuda(cudaMalloc(&device, bytes));
    assert_cuda(cudaMemset(device, byte, bytes));
    return rig->device_arrays[rig->device_count++] = device;
}

void *rig_upload(struct rig *rig, const void *values, size_t bytes)
{
    void *device = rig_filled(rig, 0, bytes);
    assert_cuda(cudaMemcpy(device, values, bytes, cudaMemcpyHostToDevice));
    return device;
}

void *rig_download(struct rig *rig, const void *device, size_t bytes)
{
    void *values = rig_host(rig, bytes);
    assert_cuda(cudaMemcpy(values, device, bytes, cudaMemcpyDeviceToHost));
    return values;
}

void *rig_upload_elements(struct rig *rig, const float *values, size_t count)
{
    uint16_t *narrow = rig_host(rig, count * sizeof(*narrow));
    element_convert(narrow, rig->step.type, values, ELEMENT_F32, count);
    return rig_upload(rig, narrow, count * sizeof(*narrow));
}

float *rig_download_elements(struct rig *rig, const void *device, size_t count)
{
    float *values = rig_host(rig, count * sizeof(*values));
    element_convert(values, ELEMENT_F32, rig_download(rig, device, count * sizeof(uint16_t)),
                    rig->step.type, count);
    return values;
}
