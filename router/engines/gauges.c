#include "router/engines/gauges.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/macros.h"
#include "common/base/random.h"
#include "router/request/skim.h"

#define MAX_REQUEST_COUNT 1e6
#define MAX_STEP_COUNT 1e15
#define MAX_REPLICAS 256

enum meaning {
    RUNNING,
    WAITING,
    KV_USAGE,
    STEPS, /* if it has a `mode`, that must be one of decoding */
    ACTIVITY,
    PREFILLED, /* activity too; but if it has a `source`, only local_compute is prefilled */
    LIVE_ACTIVITY,
    DECODING,       /* live too; but if it has a `mode`, that must be decode */
    DECODING_STEPS, /* both */
};

static const struct series {
    const char *name;
    const char *engine;
    enum meaning meaning;
} known[] = {
    {"vllm:num_requests_running", "vllm", RUNNING},
    {"vllm:num_requests_waiting", "vllm", WAITING},
    {"vllm:kv_cache_usage_perc", "vllm", KV_USAGE},
    {"vllm:gpu_cache_usage_perc", "vllm", KV_USAGE}, /* its older name */
    {"vllm:prompt_tokens_total", "vllm", ACTIVITY},
    {"vllm:prompt_tokens_by_source_total", "vllm", PREFILLED},
    {"vllm:generation_tokens_total", "vllm", DECODING},
    {"vllm:iteration_tokens_total_count", "vllm", STEPS},

    {"sglang:num_running_reqs", "sglang", RUNNING},
    {"sglang:num_queue_reqs", "sglang", WAITING},
    {"sglang:token_usage", "sglang", KV_USAGE},
    {"sglang:prompt_tokens_total", "sglang", ACTIVITY},
    {"sglang:generation_tokens_total", "sglang", ACTIVITY},
    {"sglang:realtime_tokens_total", "sglang", DECODING},
    {"sglang:num_used_tokens", "sglang", LIVE_ACTIVITY},
    {"sglang:cuda_graph_passes_total", "sglang", STEPS},

    {"llamacpp:requests_processing", "llama.cpp", RUNNING},
    {"llamacpp:requests_deferred", "llama.cpp", WAITING},
    {"llamacpp:kv_cache_usage_ratio", "llama.cpp", KV_USAGE},
    {"llamacpp:prompt_tokens_total", "llama.cpp", PREFILLED},
    {"llamacpp:tokens_predicted_total", "llama.cpp", ACTIVITY},
    {"llamacpp:n_decode_total", "llama.cpp", DECODING_STEPS},
};

/* Some exporters write an underscore for the colon. */
static const struct series *find_series(struct str name)
{
    for (const struct series *series = known; series < known + COUNT_OF(known); series++) {
        size_t at = 0;
        while (at < name.length && series->name[at] != '\0' &&
               (name.data[at] == series->name[at] ||
                (name.data[at] == '_' && series->name[at] == ':')))
            at++;
        if (at == name.length && series->name[at] == '\0')
            return series;
    }
    return NULL;
}

static bool read_value(struct str text, double *value)
{
    char digits[40] = "";
    text = str_take(str_trim(text), sizeof(digits) - 1);
    if (text.length == 0)
        return false;
    memcpy(digits, text.data, text.length);
    char *end;
    *value = strtod(digits, &end);
    return end > digits && isfinite(*value) && *value >= 0;
}

/* Requests, summed over the replicas of the model that one server holds. */
struct tally {
    double total;
    size_t replica_count;
    struct {
        uint64_t hash;
        double count;
    } replicas[MAX_REPLICAS];
};

/*
 * SGLang reports a replica's requests once for each of its ranks, and with priorities as a total
 * and then in parts. Only `dp_rank` tells of other requests.
 */
static bool repeats_requests(struct str label)
{
    return str_is(label, "priority") ||
           (str_ends_with(label, STR("_rank")) && !str_is(label, "dp_rank"));
}

/* `labels` follows the opening brace. Their values are quoted and escaped as in JSON. */
static uint64_t hash_replica(struct str labels, bool has_repeats)
{
    uint64_t hash = 0;
    while (labels.length > 0) {
        struct str name = str_trim(str_split(&labels, '='));
        struct str value = router_skim_value(&labels);
        str_split(&labels, ',');
        if (value.length > 0 && !(has_repeats && repeats_requests(name)))
            hash +=
                XXH3_64bits_withSeed(value.data, value.length, XXH3_64bits(name.data, name.length));
    }
    return hash;
}

/* A replica counts with the largest figure that is given for it. */
static void add_requests(struct tally *tally, uint64_t hash, double count)
{
    size_t at = 0;
    while (at < tally->replica_count && tally->replicas[at].hash != hash)
        at++;
    double counted = at < tally->replica_count ? tally->replicas[at].count : 0;
    count = fmin(fmax(count, counted), MAX_REQUEST_COUNT);
    tally->total = fmin(tally->total + count - counted, MAX_REQUEST_COUNT);
    if (at == MAX_REPLICAS)
        return;
    tally->replicas[at].hash = hash;
    tally->replicas[at].count = count;
    tally->replica_count = MAX_OF(tally->replica_count, at + 1);
}

/* Its value without the quotes, or nothing. */
static struct str find_label(struct str labels, const char *wanted)
{
    while (labels.length > 0) {
        struct str name = str_trim(str_split(&labels, '='));
        struct str value = router_skim_value(&labels);
        str_split(&labels, ',');
        if (value.length >= 2 && str_is(name, wanted))
            return str_skip(str_take(value, value.length - 1), 1);
    }
    return STR("");
}

static struct foreign_replica *find_replica(struct foreign_gauges *gauges, struct str labels,
                                            struct foreign_replica *fallback)
{
    double rank;
    bool is_vllm = strcmp(gauges->engine, "vllm") == 0;
    if (!read_value(find_label(labels, is_vllm ? "engine" : "dp_rank"), &rank) ||
        rank >= FOREIGN_MAX_REPLICAS)
        return fallback;
    gauges->replica_count = MAX_OF(gauges->replica_count, (size_t)rank + 1);
    return &gauges->replicas[(size_t)rank];
}

static void read_line(struct foreign_gauges *gauges, struct tally tallies[], struct str line)
{
    size_t name_length = 0;
    while (name_length < line.length && !strchr("{ \t", line.data[name_length]))
        name_length++;
    const struct series *series = find_series(str_take(line, name_length));
    if (!series)
        return;
    size_t value_at = line.length;
    while (value_at > name_length && line.data[value_at - 1] != '}')
        value_at--;
    double value;
    if (!read_value(str_skip(line, value_at), &value))
        return;

    gauges->engine = series->engine;
    struct str labels = str_skip(str_take(line, value_at), name_length + 1);
    struct foreign_replica unranked = {0};
    struct foreign_replica *replica = find_replica(gauges, labels, &unranked);
    if (series->meaning == RUNNING || series->meaning == WAITING) {
        struct tally *tally = &tallies[series->meaning];
        double before = tally->total;
        add_requests(tally, hash_replica(labels, strcmp(series->engine, "sglang") == 0), value);
        *(series->meaning == RUNNING ? &replica->running : &replica->waiting) +=
            tally->total - before;
        return;
    }
    struct str mode = find_label(labels, "mode");
    if ((series->meaning == STEPS || series->meaning == DECODING_STEPS) &&
        (mode.length == 0 || str_starts_with(mode, STR("decode")))) {
        gauges->steps += fmin(value, MAX_STEP_COUNT);
        replica->steps += fmin(value, MAX_STEP_COUNT);
    }
    if (series->meaning == STEPS)
        return;
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    uint64_t mark = value > 0 ? random_at(bits, (uint64_t)(series - known)) : 0;
    if (series->meaning == KV_USAGE) {
        gauges->kv_usage = fmax(gauges->kv_usage, fmin(value, 1));
        /* Nothing else shows vLLM's steps through a long prompt. */
        mark = strcmp(series->engine, "vllm") == 0 ? mark : 0;
    }
    gauges->activity += mark;
    replica->activity += mark;
    gauges->is_live |= series->meaning >= LIVE_ACTIVITY;
    if (series->meaning >= DECODING && (mode.length == 0 || str_is(mode, "decode")))
        gauges->decoding += mark;
    struct str source = find_label(labels, "source");
    /* The largest, as SGLang's ranks may each repeat it. */
    if (str_is(mode, "prefill_compute") ||
        (series->meaning == PREFILLED && (source.length == 0 || str_is(source, "local_compute")))) {
        gauges->prefilled_tokens = fmax(gauges->prefilled_tokens, value);
        replica->prefilled_tokens = fmax(replica->prefilled_tokens, value);
    }
}

struct foreign_gauges foreign_gauges_read(struct str text)
{
    struct foreign_gauges gauges = {.kv_usage = -1};
    struct tally tallies[WAITING + 1] = {0};
    while (text.length > 0)
        read_line(&gauges, tallies, str_split(&text, '\n'));
    gauges.running = tallies[RUNNING].total;
    gauges.waiting = tallies[WAITING].total;
    gauges.never_preempts = str_is(str_from(gauges.engine), "llama.cpp");
    return gauges;
}
