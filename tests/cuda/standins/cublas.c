/* cuBLAS: column-major products of 16-bit matrices, summed in float32. */
#include <cublas_v2.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/str.h"
#include "kernels/element.h"
#include "tests/cuda/standins/standin.h"

#define LANES 16

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
    cublasMath_t mode;
};

/* A matrix as stored: element (i, j) is at i + j * leading. */
struct matrix {
    char *values;
    enum element_type type;
    int rows;
    int columns;
    int leading;
};

struct product {
    struct matrix a;
    struct matrix b;
    struct matrix c;
    bool transposes_a;
    bool transposes_b;
    int depth;
    float alpha;
    float beta;
    /* Unless that is disallowed, the halves of a sum may each be rounded to the output's type. */
    bool rounds_halves;
    bool is_captured;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    while (standin_number("STANDIN_STUCK", -1) == standin_physical_device())
        pause();
    *handle = memory_alloc(1, sizeof(**handle));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    handle->has_workspace = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes)
{
    if ((uintptr_t)workspace % 256 != 0 || !standin_is_on_device(workspace, workspaceSizeInBytes))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->has_workspace = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
             : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                     : CUBLAS_VER_PATCH;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_INVALID_VALUE   ? "CUBLAS_STATUS_INVALID_VALUE"
           : status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED"
           : status == CUBLAS_STATUS_ALLOC_FAILED  ? "CUBLAS_STATUS_ALLOC_FAILED"
                                                   : "CUBLAS_STATUS_EXECUTION_FAILED";
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    (void)status;
    return "the stand-in refused the call";
}

static char *element_at(const struct matrix *matrix, int row, int column)
{
    return matrix->values + ((size_t)column * matrix->leading + row) * element_size(matrix->type);
}

/* Widens one column or one row. */
static void read_line(const struct matrix *matrix, bool is_column, int index, float *line)
{
    if (is_column) {
        element_convert(line, ELEMENT_F32, element_at(matrix, 0, index), matrix->type,
                        matrix->rows);
        return;
    }
    for (int column = 0; column < matrix->columns; column++)
        element_convert(line + column, ELEMENT_F32, element_at(matrix, index, column), matrix->type,
                        1);
}

/* `count` is a multiple of LANES. The caller's arrays need no watching, and this is the hot loop.
 */
__attribute__((no_sanitize("address", "undefined"))) static float dot(const float *a,
                                                                      const float *b, size_t count)
{
    float sums[LANES] = {0};
    for (size_t i = 0; i < count; i += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    }
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

static float rounded(float value, enum element_type type)
{
    float stored;
    element_convert(&stored, type, &value, ELEMENT_F32, 1);
    element_convert(&value, ELEMENT_F32, &stored, type, 1);
    return value;
}

static bool goes_wrong(const char *when)
{
    char here[32];
    snprintf(here, sizeof(here), "%s:%d", when, standin_physical_device());
    return standin_is("STANDIN_WRONG", when) || standin_is("STANDIN_WRONG", here);
}

/* Changes a row of the first matrix as STANDIN_WRONG_AS says. */
static void spoil(float *line, int depth)
{
    struct str how = str_from(standin_text("STANDIN_WRONG_AS", "short"));
    for (int i = str_is(how, "short") ? depth - depth / 8 : 0; i < depth; i++)
        line[i] = str_is(how, "nan") ? NAN : 0;
}

static bool run_product(void *arguments)
{
    const struct product *product = arguments;
    const struct matrix *c = &product->c;
    size_t depth = ROUND_UP((size_t)product->depth, LANES);
    size_t half = depth / LANES / 2 * LANES;
    float *a = memory_alloc(depth, sizeof(float));
    float *b = memory_alloc(depth * c->columns, sizeof(float));
    float *sums = memory_alloc((size_t)c->rows * c->columns, sizeof(float));
    bool is_wrong = standin_progress() && standin_progress()->phase > PHASE_IDLE &&
                    (goes_wrong("always") || goes_wrong(product->is_captured ? "graph" : "eager"));
    is_wrong |= standin_is("STANDIN_CUBLAS", "wrong");
    standin_open_memory();
    for (int j = 0; j < c->columns; j++) {
        read_line(&product->b, !product->transposes_b, j, b + j * depth);
        /* With a beta of zero, the output is not read and may hold anything. */
        if (product->beta != 0)
            read_line(c, true, j, sums + (size_t)j * c->rows);
    }
    for (int i = 0; i < c->rows; i++) {
        read_line(&product->a, product->transposes_a, i, a);
        if (is_wrong)
            spoil(a, product->depth);
        for (int j = 0; j < c->columns; j++) {
            const float *column = b + j * depth;
            float sum = product->rounds_halves
                            ? rounded(dot(a, column, half), c->type) +
                                  rounded(dot(a + half, column + half, depth - half), c->type)
                            : dot(a, column, depth);
            float *out = &sums[(size_t)j * c->rows + i];
            *out = product->alpha * sum + product->beta * *out;
        }
    }
    for (int j = 0; j < c->columns; j++)
        element_convert(element_at(c, 0, j), c->type, sums + (size_t)j * c->rows, ELEMENT_F32,
                        c->rows);
    free(a);
    free(b);
    free(sums);
    return true;
}

/* `rows` and `columns` are those of the matrix once it is transposed. */
static struct matrix matrix_of(const void *values, cudaDataType type, bool is_transposed, int rows,
                               int columns, int leading)
{
    return (struct matrix){
        .values = (char *)values,
        .type = type == CUDA_R_16BF  ? ELEMENT_BF16
                : type == CUDA_R_16F ? ELEMENT_F16
                                     : ELEMENT_F32,
        .rows = is_transposed ? columns : rows,
        .columns = is_transposed ? rows : columns,
        .leading = leading,
    };
}

static bool is_valid(const struct matrix *matrix)
{
    if (matrix->rows < 0 || matrix->columns < 0 || matrix->leading < MAX_OF(1, matrix->rows))
        return false;
    return matrix->rows == 0 || matrix->columns == 0 ||
           standin_is_on_device(matrix->values,
                                element_at(matrix, matrix->rows, matrix->columns - 1) -
                                    matrix->values);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    if (computeType != CUBLAS_COMPUTE_32F || algo != CUBLAS_GEMM_DEFAULT || Atype != Btype ||
        (Atype != CUDA_R_16BF && Atype != CUDA_R_16F) || (Ctype != Atype && Ctype != CUDA_R_32F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    struct product product = {
        .a = matrix_of(A, Atype, transa != CUBLAS_OP_N, m, k, lda),
        .b = matrix_of(B, Btype, transb != CUBLAS_OP_N, k, n, ldb),
        .c = matrix_of(C, Ctype, false, m, n, ldc),
        .transposes_a = transa != CUBLAS_OP_N,
        .transposes_b = transb != CUBLAS_OP_N,
        .depth = k,
        .alpha = *(const float *)alpha,
        .beta = *(const float *)beta,
        .rounds_halves = !(handle->mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        .is_captured = standin_is_capturing(handle->stream),
    };
    if (!is_valid(&product.a) || !is_valid(&product.b) || !is_valid(&product.c))
        return CUBLAS_STATUS_INVALID_VALUE;
    /* Stricter than the real one, which would put an allocation into the graph. */
    if (standin_is_capturing(handle->stream) && !handle->has_workspace)
        return CUBLAS_STATUS_ALLOC_FAILED;
    if (standin_is("STANDIN_CUBLAS", "fails") ||
        !standin_load("a product of %d by %d by %d, types %d and %d", m, n, k, Atype, Ctype))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    standin_usage.product_rows += (uint64_t)n;
    return standin_enqueue(handle->stream, run_product, &product, sizeof(product)) == cudaSuccess
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
}
