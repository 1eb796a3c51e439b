#include "worker/model/sampling.h"

static void read_float(struct model_fields *fields, const char *key, double low, double high,
                       float *value)
{
    *value = (float)model_field_number(fields, key, (double)*value, low, high);
}

void model_sampling_read(struct model_fields *fields, struct model_sampling *sampling)
{
    read_float(fields, "temperature", 0, 100, &sampling->temperature);
    read_float(fields, "top_p", 0, 1, &sampling->top_p);
    read_float(fields, "min_p", 0, 1, &sampling->min_p);
    read_float(fields, "repetition_penalty", 0.01, 100, &sampling->repetition_penalty);
    /* Both 0 and -1 are in use for "no limit". */
    double top_k = model_field_number(fields, "top_k", sampling->top_k, -1, INT32_MAX);
    sampling->top_k = (uint32_t)fmax(top_k, 0);
    double length = model_field_number(fields, "max_new_tokens", sampling->max_tokens, -1, 1e19);
    sampling->max_tokens = (uint32_t)fmin(fmax(length, 0), MODEL_MAX_POSITIONS);
}
