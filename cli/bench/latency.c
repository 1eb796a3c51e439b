/*
 * `lockstep bench latency`: batches of random prompts through the real engine and ranks, with no
 * server. Each round measures the machine's limits again, so that a ratio compares like with like
 * on a machine whose speed drifts. A GPU's are measured once, before the model fills it.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/batch.h"
#include "cli/bench/cost.h"
#include "cli/bench/gpu_limits.h"
#include "cli/commands.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/median.h"
#include "common/base/memory.h"
#include "kernels/cpu/limits.h"
#include "worker/model/hub.h"

/* Far more than a processor's caches hold. */
#define BANDWIDTH_BYTES GIB

struct latency_settings {
    struct engine_settings engine;
    int64_t batch_size;
    int64_t input;
    int64_t output;
    int64_t rounds;
    bool json;
    bool interactive;

    struct devices devices;
    struct bench_limits limits; /* as last measured */
};

#define AT(member) .offset = offsetof(struct latency_settings, member)

/* clang-format off */
static const struct option_spec specs[] = {
    {"batch-size", {"batch"}, OPTION_INTEGER, AT(batch_size), "1", 1, 4096,
     .help = "Sequences that run together."},
    {"input", {"input-len"}, OPTION_INTEGER, AT(input), "128", 1, 1 << 24,
     .help = "Tokens in each prompt."},
    {"output", {"output-len"}, OPTION_INTEGER, AT(output), "128", 2, 1 << 24,
     .help = "Tokens to generate for each."},
    {"rounds", {"num-iters"}, OPTION_INTEGER, AT(rounds), "5", 1, 1000,
     .help = "Timed rounds, after one to warm up."},
    {"json", {0}, OPTION_SWITCH, AT(json), .help = "Print the medians as JSON."},
    {"interactive", {0}, OPTION_SWITCH, AT(interactive),
     .help = "Take turns with another program: run a round for each line 'BATCH INPUT OUTPUT SEED' "
             "of standard input, and print it as JSON. The line 'limits' measures those."},
    {0},
};
/* clang-format on */

enum figure {
    FIRST_TOKEN,
    PREFILL_RATE,
    DECODE_STEP,
    DECODE_RATE,
    DECODE_READ,
    BANDWIDTH,
    FMA_RATE,
    PREFILL_OF_FMA,
    DECODE_OF_FMA,
    DECODE_OF_BANDWIDTH,
    FIGURE_COUNT,
};

static const struct {
    const char *key;
    const char *label;
    const char *gpu_label; /* where it differs: the FMA rate is that of a large matrix product */
} figures[FIGURE_COUNT] = {
    [FIRST_TOKEN] = {"prefill_ms", "prefill (ms)", NULL},
    [PREFILL_RATE] = {"prefill_tokens_per_s", "prefill (tokens/s)", NULL},
    [DECODE_STEP] = {"decode_step_ms", "decode step (ms)", NULL},
    [DECODE_RATE] = {"decode_tokens_per_s", "decode (tokens/s)", NULL},
    [DECODE_READ] = {"decode_step_mb", "a decode step must read (MB)", NULL},
    [BANDWIDTH] = {"bandwidth_gb_per_s", "measured bandwidth (GB/s)", NULL},
    [FMA_RATE] = {"fma_gflop_per_s", "measured FMA rate (GFLOP/s)",
                  "measured matrix rate (GFLOP/s)"},
    [PREFILL_OF_FMA] = {"prefill_percent_of_fma", "prefill, % of FMA rate",
                        "prefill, % of matrix rate"},
    [DECODE_OF_FMA] = {"decode_percent_of_fma", "decode, % of FMA rate",
                       "decode, % of matrix rate"},
    [DECODE_OF_BANDWIDTH] = {"decode_percent_of_bandwidth", "decode, % of bandwidth", NULL},
};

static bool measure_limits(struct latency_settings *settings, const struct rank_setup *rank,
                           struct error *error)
{
    uint32_t threads = MIN_OF(rank->thread_count * rank->rank_count, machine_cpu_count());
    struct bench_limits *limits = &settings->limits;
    return rank->on_gpu ||
           (cpu_measure_bandwidth(threads, BANDWIDTH_BYTES, &limits->bytes_per_s, error) &&
            cpu_measure_fma(threads, &limits->flops_per_s, error));
}

static bool run_round(const struct latency_settings *settings, const struct engine_setup *setup,
                      struct batch_runner *runner, struct batch_shape shape, uint64_t seed,
                      double *values, struct error *error)
{
    struct batch_times times;
    if (!batch_run(runner, shape, seed, &times, error))
        return false;

    struct batch_cost cost = batch_cost_of(setup, shape);
    double bytes_per_s = settings->limits.bytes_per_s;
    double flops = settings->limits.flops_per_s;
    double batch = shape.size;
    double step_s = times.decode_s / (shape.output - 1);

    values[FIRST_TOKEN] = times.prefill_s * 1e3;
    values[PREFILL_RATE] = batch * shape.input / times.prefill_s;
    values[DECODE_STEP] = step_s * 1e3;
    values[DECODE_RATE] = batch / step_s;
    values[DECODE_READ] = cost.step_bytes / 1e6;
    values[BANDWIDTH] = bytes_per_s / 1e9;
    values[FMA_RATE] = flops / 1e9;
    values[PREFILL_OF_FMA] = 100 * cost.prefill_flops / times.prefill_s / flops;
    values[DECODE_OF_FMA] = 100 * cost.step_flops / step_s / flops;
    values[DECODE_OF_BANDWIDTH] = 100 * cost.step_bytes / step_s / bytes_per_s;
    return true;
}

static void print_report(const struct latency_settings *settings, const char *device,
                         const double *values, size_t rounds)
{
    bool emulated = settings->devices.on_gpu && settings->devices.inventory.emulated;
    struct buffer out = {0};
    if (settings->json) {
        buffer_format(&out, "{\"device\":");
        json_write_string(&out, str_from(device));
        if (emulated)
            buffer_format(&out, ",\"emulated\":true");
    } else {
        buffer_format(&out, "%s, TP=%d on %s: batch %d, input %d, output %d, %zu rounds\n\n",
                      settings->engine.model, (int)settings->engine.rank_count, device,
                      (int)settings->batch_size, (int)settings->input, (int)settings->output,
                      rounds);
        buffer_format(&out, "%-30s %10s %10s %10s\n", "", "median", "lowest", "highest");
    }
    double *sorted = memory_alloc(rounds, sizeof(double));
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        for (size_t round = 0; round < rounds; round++)
            sorted[round] = values[round * FIGURE_COUNT + figure];
        double median = median_sort(sorted, rounds);
        const char *label = settings->devices.on_gpu && figures[figure].gpu_label
                                ? figures[figure].gpu_label
                                : figures[figure].label;
        if (settings->json && (emulated || !isfinite(median)))
            buffer_format(&out, ",\"%s\":null", figures[figure].key);
        else if (settings->json)
            buffer_format(&out, ",\"%s\":%.6g", figures[figure].key, median);
        else if (emulated)
            buffer_format(&out, "%-30s %10s\n", label, "emulated");
        else
            buffer_format(&out, "%-30s %10.2f %10.2f %10.2f\n", label, median, sorted[0],
                          sorted[rounds - 1]);
    }
    printf("%s%s", out.data, settings->json ? "}\n" : "");
    fflush(stdout);
    free(sorted);
    buffer_free(&out);
}

static struct batch_shape shape_of(const struct latency_settings *settings)
{
    return (struct batch_shape){(uint32_t)settings->batch_size, (uint32_t)settings->input,
                                (uint32_t)settings->output};
}

static bool check_shape(struct batch_shape shape, const struct rank_setup *rank,
                        struct error *error)
{
    if (rank->model.output.task != MODEL_GENERATES)
        return error_set(error, "this measures a model that generates text, and %s does not",
                         rank->model.architecture);
    int64_t length = (int64_t)shape.input + shape.output;
    if (length > rank->max_positions)
        return error_set(error, "--input and --output come to %lld tokens; the context holds %u",
                         (long long)length, rank->max_positions);
    if (shape.size > rank->limits.sequences)
        return error_set(error, "--batch-size is more than the %u sequences that can run at once",
                         rank->limits.sequences);
    int64_t pages = DIVIDE_UP(length, PLAN_PAGE_TOKENS);
    int64_t window_pages =
        cache_pages_behind(rank->model.attentions[MODEL_WINDOW_ATTENTION].window) + 2;
    int64_t probe_pages = probe_page_count(rank);
    if (shape.size * pages + probe_pages > rank->page_count ||
        (rank->window_page_count > 0 &&
         shape.size * MIN_OF(pages, window_pages) + probe_pages > rank->window_page_count))
        return error_set(error, "the batch does not fit in the KV cache; raise --kv-cache-size");
    return true;
}

static bool check(void *context, const struct model_location *location, struct error *error)
{
    const struct latency_settings *settings = context;
    struct engine_setup setup;
    bool ok = engine_setup_make(&settings->engine, &settings->devices, location->folder,
                                location->preview, &setup, error) &&
              check_shape(shape_of(settings), &setup.group.setup, error);
    engine_setup_free(&setup);
    return ok;
}

static bool make_setup(struct latency_settings *settings, struct engine_setup *setup,
                       struct error *error)
{
    struct engine_settings *engine = &settings->engine;
    if (engine->max_sequences == 0)
        engine->max_sequences = settings->batch_size;
    engine->prefix_caching = true; /* see batch.h */

    struct model_request request = {engine->model,
                                    engine->revision,
                                    .overrides = engine->overrides,
                                    .weights = engine->load_format != LOAD_DUMMY,
                                    .check = engine->load_format != LOAD_DUMMY ? check : NULL,
                                    .context = settings};
    struct model_location location;
    if (!engine_settings_check(engine, error) ||
        !devices_choose(engine, NULL, &settings->devices, error) ||
        !model_locate(&request, &location, error))
        return false;
    bool ok = devices_try(engine, NULL, &settings->devices, error) &&
              engine_setup_make(engine, &settings->devices, location.folder, NULL, setup, error);
    free(location.folder);
    if (!ok)
        return false;

    const struct rank_setup *rank = &setup->group.setup;
    return check_shape(shape_of(settings), rank, error) &&
           (!rank->on_gpu || bench_measure_gpus(engine, rank, &settings->limits, error));
}

static bool run_rounds(struct latency_settings *settings, const struct engine_setup *setup,
                       struct batch_runner *runner, struct error *error)
{
    size_t rounds = (size_t)settings->rounds;
    double *values = memory_alloc(rounds * FIGURE_COUNT, sizeof(double));
    bool ok = run_round(settings, setup, runner, shape_of(settings), rounds, values, error);
    for (size_t round = 0; ok && round < rounds; round++) {
        ok = measure_limits(settings, &setup->group.setup, error) &&
             run_round(settings, setup, runner, shape_of(settings), round,
                       values + round * FIGURE_COUNT, error);
    }
    if (ok)
        print_report(settings, batch_device(runner), values, rounds);
    free(values);
    return ok;
}

static bool parse_round(const char *line, struct batch_shape *shape, uint32_t *seed,
                        struct error *error)
{
    int used = 0;
    /* Nine digits cannot overflow. */
    if (!strpbrk(line, "+-") &&
        sscanf(line, "%9u %9u %9u %9u %n", &shape->size, &shape->input, &shape->output, seed,
               &used) == 4 &&
        line[used] == '\0' && shape->size >= 1 && shape->input >= 1 && shape->output >= 2)
        return true;
    return error_set(error, "each line must be 'limits' or 'BATCH INPUT OUTPUT SEED': whole "
                            "numbers from 1, 1, 2 and 0");
}

static bool answer_lines(struct latency_settings *settings, const struct engine_setup *setup,
                         struct batch_runner *runner, struct error *error)
{
    const struct rank_setup *rank = &setup->group.setup;
    settings->json = true;
    for (char line[64]; fgets(line, sizeof(line), stdin);) {
        double values[FIGURE_COUNT];
        struct batch_shape shape = {0};
        uint32_t seed = 0;
        line[strcspn(line, "\n")] = '\0';
        if (strcmp(line, "limits") == 0) {
            if (!measure_limits(settings, rank, error))
                return false;
            for (size_t i = 0; i < FIGURE_COUNT; i++)
                values[i] = NAN;
            values[BANDWIDTH] = settings->limits.bytes_per_s / 1e9;
            values[FMA_RATE] = settings->limits.flops_per_s / 1e9;
        } else if (!parse_round(line, &shape, &seed, error) || !check_shape(shape, rank, error) ||
                   !run_round(settings, setup, runner, shape, seed, values, error)) {
            return false;
        }
        print_report(settings, batch_device(runner), values, 1);
    }
    return true;
}

static bool run(void *context, struct error *error)
{
    struct latency_settings *settings = context;
    struct engine_setup setup = {0};
    struct batch_runner *runner =
        make_setup(settings, &setup, error) ? batch_start(&setup, error) : NULL;
    bool ok = runner && (settings->interactive ? answer_lines(settings, &setup, runner, error)
                                               : run_rounds(settings, &setup, runner, error));
    if (runner)
        batch_stop(runner);
    engine_setup_free(&setup);
    return ok;
}

int command_bench_latency(int argument_count, char **arguments)
{
    struct latency_settings settings = {0};
    const struct option_group groups[] = {
        {"Benchmark", specs, &settings},
        {"Model", engine_settings_specs, &settings.engine},
    };
    const struct option_command command = {
        "lockstep bench latency --model MODEL [options]",
        "Times prefill and decode with no server, beside this machine's measured limits.", groups,
        COUNT_OF(groups)};
    return command_run(&command, argument_count, arguments, run, &settings);
}
