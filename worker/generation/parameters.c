#include "worker/generation/parameters.h"

#include <float.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* Below this, dividing by the temperature overflows, and the best token wins anyway. */
#define GREEDY_TEMPERATURE 1e-5f

static bool read_seed(const struct fields *fields, uint64_t *seed)
{
    const json_object *member = json_member(fields->object, "seed");
    int64_t value = (int64_t)*seed;
    if (json_object_is_type(member, json_type_int) && json_object_get_uint64(member) > INT64_MAX)
        value = (int64_t)json_object_get_uint64(member);
    else if (!fields_integer(fields, "seed", INT64_MIN, INT64_MAX, &value))
        return false;
    *seed = (uint64_t)value;
    return true;
}

static bool read_filters(struct sampling *sampling, uint32_t vocab_size,
                         const struct fields *fields)
{
    int64_t top_k = sampling->top_k;
    if (!fields_float(fields, "temperature", 0, 100, &sampling->temperature) ||
        !fields_float(fields, "top_p", 0, 1, &sampling->top_p) ||
        !fields_float(fields, "min_p", 0, 1, &sampling->min_p) ||
        !fields_integer(fields, "top_k", -1, INT64_MAX, &top_k))
        return false;
    sampling->top_k = top_k > 0 && top_k < vocab_size ? (uint32_t)top_k : 0;
    if (sampling->temperature < GREEDY_TEMPERATURE || sampling->top_p < FLT_MIN) {
        sampling->temperature = 0;
        sampling->top_p = 1;
    }
    return true;
}

static bool read_penalties(struct sampling *sampling, const struct fields *fields)
{
    return fields_float(fields, "presence_penalty", -2, 2, &sampling->presence_penalty) &&
           fields_float(fields, "frequency_penalty", -2, 2, &sampling->frequency_penalty) &&
           fields_float(fields, "repetition_penalty", 0.01, 100, &sampling->repetition_penalty);
}

static bool read_biases(struct request *request, uint32_t vocab_size, const struct fields *fields)
{
    json_object *biases = NULL;
    if (!fields_typed(fields, "logit_bias", json_type_object, &biases))
        return false;
    if (!biases)
        return true;
    if (json_object_object_length(biases) > SAMPLING_MAX_BIASES)
        return fields_refuse(fields, "logit_bias", "may have %d entries at most",
                             SAMPLING_MAX_BIASES);

    request->biases =
        memory_alloc((size_t)json_object_object_length(biases), sizeof(*request->biases));
    json_object_object_foreach (biases, key, value) {
        char *end;
        unsigned long token = strtoul(key, &end, 10);
        double bias;
        if (key[0] < '0' || key[0] > '9' || *end != '\0' || token >= vocab_size)
            return fields_refuse(fields, "logit_bias", "must have token ids from 0 to %u as keys",
                                 vocab_size - 1);
        if (!json_to_number(value, &bias) || bias < -100 || bias > 100)
            return fields_refuse(fields, "logit_bias", "must have values from -100 to 100");
        request->biases[request->bias_count++] = (struct token_bias){(int32_t)token, (float)bias};
    }
    return true;
}

static bool read_stop_tokens(struct sampling *sampling, const struct served_model *model,
                             const struct fields *fields)
{
    _Static_assert(REQUEST_MAX_STOPS + COUNT_OF(model->eos_tokens) <= SAMPLING_MAX_STOP_TOKENS,
                   "there must be room for the request's stop tokens and the model's");
    bool ignore_eos = false;
    json_object *ids = NULL;
    if (!fields_bool(fields, "ignore_eos", &ignore_eos) ||
        !fields_typed(fields, "stop_token_ids", json_type_array, &ids))
        return false;
    if (json_count(ids) > REQUEST_MAX_STOPS)
        return fields_refuse(fields, "stop_token_ids", "may hold %d ids at most",
                             REQUEST_MAX_STOPS);
    sampling->stop_token_count = (uint32_t)json_count(ids);
    for (uint32_t i = 0; !ignore_eos && i < model->eos_count; i++)
        sampling->stop_tokens[sampling->stop_token_count++] = model->eos_tokens[i];
    return fields_token_ids(fields, "stop_token_ids", ids, model->config->vocab_size,
                            sampling->stop_tokens);
}

bool parameters_read_sampling(struct request *request, const struct fields *fields)
{
    struct sampling *sampling = &request->sampling;
    uint32_t vocab_size = request->model->config->vocab_size;
    return read_seed(fields, &sampling->seed) && read_filters(sampling, vocab_size, fields) &&
           read_penalties(sampling, fields) && read_biases(request, vocab_size, fields) &&
           read_stop_tokens(sampling, request->model, fields);
}

bool parameters_read_stops(struct request *request, const struct fields *fields, const char *name)
{
    const json_object *stop = json_member(fields->object, name);
    bool is_list = json_object_is_type(stop, json_type_array);
    size_t count = is_list ? json_count(stop) : stop != NULL;
    if (count > REQUEST_MAX_STOPS)
        return fields_refuse(fields, name, "may hold %d strings at most", REQUEST_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        struct str text = json_to_str(is_list ? json_object_array_get_idx(stop, i) : stop);
        if (!text.data || text.length > REQUEST_MAX_STOP_BYTES)
            return fields_refuse(fields, name,
                                 "must be a string, or an array of strings, of at most %d bytes",
                                 REQUEST_MAX_STOP_BYTES);
        if (text.length > 0)
            request->stops[request->stop_count++] =
                (struct str){memory_copy(text.data, text.length), text.length};
    }
    return true;
}

bool parameters_read_limit(struct request *request, const struct fields *fields, const char *name,
                           int64_t fewest)
{
    int64_t limit = request->max_tokens;
    if (!fields_integer(fields, name, fewest, INT64_MAX, &limit))
        return false;
    uint32_t ceiling = request->model->config->sampling.token_ceiling;
    request->max_tokens = (uint32_t)MIN_OF(limit, ceiling > 0 ? ceiling : MODEL_MAX_POSITIONS);
    return true;
}

/* Without a salt, the count of cached tokens would tell of the prompts of others with this key. */
bool parameters_read_salt(struct request *request, const struct fields *fields)
{
    struct str salt = {0};
    if (!fields_string(fields, "cache_salt", &salt))
        return false;
    request->tenant = tenant_narrow(request->tenant, TENANT_SALT, salt);
    request->reports_cached_tokens |= salt.length > 0;
    return true;
}

bool parameters_read_priority(struct request *request, const struct fields *fields)
{
    int64_t priority = 0;
    if (!fields_integer(fields, "priority", INT64_MIN, INT64_MAX, &priority))
        return false;
    request->origin.priority = (int32_t)MAX_OF(INT32_MIN, MIN_OF(priority, INT32_MAX));
    return true;
}
