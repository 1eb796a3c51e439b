/* The stand-ins must punish the mistakes that the real libraries would. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/cuda/libraries.h"
#include "tests/support/unit.h"

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

static struct progress_record progress;
static struct cuda_context context;
static struct error error;
static char *device;
static char *host;

static int open_context(void **fixture)
{
    (void)fixture;
    struct backend_config config = {.rank_count = 1, .progress = &progress};
    assert_true(cuda_context_open(&context, &config, &error));
    device = cuda_context_allocate(&context, KIB, "a test", &error);
    host = cuda_context_pin(&context, KIB, &error);
    return 0;
}

static int close_context(void **fixture)
{
    (void)fixture;
    cuda_context_close(&context);
    return 0;
}

static void upload(size_t bytes)
{
    assert_cuda(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, context.stream));
}

static void download(void)
{
    assert_cuda(cudaMemcpyAsync(host, device, KIB, cudaMemcpyDeviceToHost, context.stream));
    assert_true(cuda_context_wait(&context, &error));
}

TEST(the_host_cannot_touch_device_memory)
{
    download();
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], device, 1), -1);
    assert_int_equal(errno, EFAULT);
    close(ends[0]);
    close(ends[1]);
}

TEST(a_copy_reads_its_source_after_the_call_returns)
{
    host[0] = 1;
    upload(1);
    host[0] = 2;
    download();
    assert_int_equal(host[0], 2);
}

TEST(copies_are_checked)
{
    char pageable[8] = {0};
    cudaStream_t stream = context.stream;
    assert_int_equal(cudaMemcpyAsync(device, pageable, 8, cudaMemcpyHostToDevice, stream),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpyAsync(host, device, 8, cudaMemcpyHostToDevice, stream),
                     cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpyAsync(device + 1, host, KIB, cudaMemcpyHostToDevice, stream),
                     cudaErrorInvalidValue);
}

static bool fill(void *value, struct error *failure)
{
    return CUDA_OK(cudaMemsetAsync(device, *(int *)value, KIB, context.stream), failure);
}

TEST(a_capture_runs_nothing_and_freezes_arguments)
{
    int value = 5;
    cudaGraphExec_t graph;
    assert_true(cuda_context_capture(&context, fill, &value, &graph, &error));
    for (value = 6; value < 8; value++) {
        assert_true(fill(&value, &error));
        download();
        assert_int_equal(host[0], value);
        assert_cuda(cudaGraphLaunch(graph, context.stream));
        download();
        assert_int_equal(host[0], 5);
    }
    assert_cuda(cudaGraphExecDestroy(graph));
}

static bool allocate_and_carry_on(void *unused, struct error *failure)
{
    return !cuda_context_allocate(&context, 1, "a test", failure) && !unused;
}

static bool wait_for_stream(void *argument, struct error *failure)
{
    return cuda_context_wait(argument, failure);
}

TEST(allocating_or_waiting_breaks_a_capture)
{
    cudaGraphExec_t graph;
    assert_false(cuda_context_capture(&context, allocate_and_carry_on, NULL, &graph, &error));
    assert_contains(error.message, "cudaErrorStreamCaptureInvalidated");
    assert_false(cuda_context_capture(&context, wait_for_stream, &context, &graph, &error));
    assert_contains(error.message, "cudaErrorStreamCaptureUnsupported");
}

/* C (2 by 2, at byte 512) = op(A) (2 by 3, at element 0) * B (3 by 2, at element 6). */
static cublasStatus_t multiply(cublasOperation_t operation, int leading, cudaDataType result_type)
{
    const float one = 1;
    const float zero = 0;
    return cublasGemmEx(context.cublas, operation, CUBLAS_OP_N, 2, 2, 3, &one, device, CUDA_R_16BF,
                        leading, device + 12, CUDA_R_16BF, 3, &zero, device + 512, result_type, 2,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

TEST(products_are_column_major)
{
    const float values[] = {1, 2, 3, 4, 5, 6, 1, 0, 10, 0, 1, 100};
    element_convert(host, ELEMENT_BF16, values, ELEMENT_F32, COUNT_OF(values));
    upload(2 * COUNT_OF(values));
    assert_int_equal(multiply(CUBLAS_OP_N, 2, CUDA_R_32F), CUBLAS_STATUS_SUCCESS);
    download();
    assert_memory_equal(host + 512, ((float[]){51, 62, 503, 604}), 16);
    assert_int_equal(multiply(CUBLAS_OP_T, 3, CUDA_R_32F), CUBLAS_STATUS_SUCCESS);
    download();
    assert_memory_equal(host + 512, ((float[]){31, 64, 302, 605}), 16);

    assert_int_equal(multiply(CUBLAS_OP_T, 2, CUDA_R_32F), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(multiply(CUBLAS_OP_N, 512, CUDA_R_32F), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(multiply(CUBLAS_OP_N, 2, CUDA_R_16F), CUBLAS_STATUS_NOT_SUPPORTED);
}

static bool sum(void *unused, struct error *failure)
{
    (void)unused;
    return cuda_sum(&context, device, device, 8, ELEMENT_BF16, failure);
}

TEST(without_mixing_an_eager_collective_must_wait_for_a_graph)
{
    ncclUniqueId id;
    cudaGraphExec_t graph;
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
    assert_int_equal(ncclGetUniqueId(&id), ncclSuccess);
    assert_int_equal(ncclCommInitRank(&context.communicator, 1, id, 0), ncclSuccess);
    assert_true(cuda_context_capture(&context, sum, NULL, &graph, &error));
    assert_cuda(cudaGraphLaunch(graph, context.stream));
    assert_false(sum(NULL, &error));
    assert_contains(error.message, "while a graph is in flight");
    assert_true(cuda_context_wait(&context, &error) && sum(NULL, &error));
    assert_true(cuda_context_wait(&context, &error));
    assert_cuda(cudaGraphExecDestroy(graph));
}

TEST(a_shape_cannot_be_new_once_the_rank_serves)
{
    struct progress_record *mapped;
    assert_true(cuda_context_map_progress(&context, &mapped, &error));
    const struct cuda_array array = {device, 8, 8, ELEMENT_BF16};
    assert_true(cuda_multiply(&context, &array, &array, &array, 2, &error));
    progress.phase = PHASE_IDLE;
    assert_true(cuda_multiply(&context, &array, &array, &array, 2, &error));
    assert_false(cuda_multiply(&context, &array, &array, &array, 3, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_cannot_touch_device_memory),
        cmocka_unit_test(a_copy_reads_its_source_after_the_call_returns),
        cmocka_unit_test(copies_are_checked),
        cmocka_unit_test(a_capture_runs_nothing_and_freezes_arguments),
        cmocka_unit_test(allocating_or_waiting_breaks_a_capture),
        cmocka_unit_test(products_are_column_major),
        cmocka_unit_test(without_mixing_an_eager_collective_must_wait_for_a_graph),
        cmocka_unit_test(a_shape_cannot_be_new_once_the_rank_serves),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
