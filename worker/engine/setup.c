#include "worker/engine/setup.h"

#include <stdlib.h>

#include "common/base/machine.h"
#include "common/base/random.h"
#include "worker/engine/gpu_memory.h"
#include "worker/engine/score_tokens.h"
#include "worker/engine/support.h"
#include "worker/model/config.h"
#include "worker/model/task.h"
#include "worker/rank/needs.h"

/* On a CPU, larger steps are no more efficient, and decodes wait longer behind a prompt. */
#define CPU_MAX_SEQUENCES 128
#define CPU_STEP_TOKENS 256
#define CPU_WHOLE_STEP_TOKENS 512
#define CPU_KV_CACHE_BYTES (4 * GIB)
/* What a worker's processes take besides weights and cache, roughly. */
#define CPU_PROCESS_BYTES (64 * MIB)
#define CPU_MIN_SPARE_BYTES (2 * MIB)
#define GPU_MAX_SEQUENCES 256
#define GPU_STEP_TOKENS 2048
/* Cards of this size are also fast enough that a larger step holds decodes up no longer. */
#define LARGE_GPU_BYTES (64 * GIB)
#define LARGE_GPU_STEP_TOKENS 8192
/* Scoring a prompt goes at this many rows a step, at least. */
#define MIN_OUTPUTS 64
/* Repeats, and as many adjustments. A sequence whose own do not fit waits for a later step. */
#define STEP_PENALTIES (1 << 20)
/* Distinct ones. A sequence whose mask does not fit waits for a later step. */
#define STEP_MASKS 1024

static double in_gib(uint64_t bytes)
{
    return (double)bytes / (double)GIB;
}

/* Leaves no sources for plain dummy weights. */
static bool open_sources(const struct engine_settings *settings,
                         const struct model_preview *preview, struct engine_setup *setup,
                         struct error *error)
{
    struct rank_setup *rank = &setup->group.setup;
    struct model_format *format = model_format_load(rank->folder, settings->quantization, error);
    if (!format)
        return false;
    setup->quantization = model_format_name(format);
    struct model_sources **sources = &setup->group.sources;
    if (!rank->dummy_weights)
        *sources = model_sources_preview(rank->folder, preview, &rank->model, format,
                                         &rank->weight_type, error);
    else if (setup->quantization)
        *sources = model_sources_dummy(&rank->model, format, error);
    model_format_free(format);
    rank->source_bytes = *sources ? (*sources)->bytes : 0;
    return *sources || (rank->dummy_weights && !setup->quantization);
}

static bool inspect_weights(const struct engine_settings *settings,
                            const struct model_preview *preview, struct engine_setup *setup,
                            struct error *error)
{
    struct rank_setup *rank = &setup->group.setup;
    rank->weight_type = rank->model.stored_type;
    if (!open_sources(settings, preview, setup, error))
        return false;
    setup->asked_type = rank->weight_type = engine_settings_dtype(settings, rank->weight_type);
    if (rank->on_gpu)
        rank->weight_type = support_gpu_type(&rank->model, rank->weight_type);
    for (uint32_t i = 0; i < rank->rank_count; i++)
        setup->weight_bytes += rank_needs_of(rank, setup->group.sources, i).weight_bytes;
    return true;
}

static uint32_t default_step_tokens(const struct rank_setup *rank)
{
    if (!rank->on_gpu)
        return model_takes_whole_inputs(&rank->model) ? CPU_WHOLE_STEP_TOKENS : CPU_STEP_TOKENS;
    for (uint32_t i = 0; i < rank->rank_count; i++) {
        if (rank->gpus[i].device.memory_bytes < LARGE_GPU_BYTES)
            return GPU_STEP_TOKENS;
    }
    return LARGE_GPU_STEP_TOKENS;
}

/* Turns the limits of a model that generates into those of one that gives vectors. */
static void limit_for_vectors(struct engine_setup *setup)
{
    struct rank_setup *rank = &setup->group.setup;
    const struct model_spec *model = &rank->model;
    struct plan_limits *limits = &rank->limits;
    setup->scheduler.pooling = (struct pooling){model->output.pooling, .encoder = model->encoder};
    limits->repeats = limits->adjustments = limits->mask_words = 0;
    limits->vector_width = model->output.width;
    if (model_takes_whole_inputs(model)) {
        setup->scheduler.pooling.whole_step_tokens = limits->tokens;
        limits->tokens = MAX_OF(limits->tokens, rank->max_positions);
    }
    if (model_is_encoder(model)) {
        limits->places = limits->tokens;
        limits->page_entries = 0;
    }
}

static bool choose_limits(const struct engine_settings *settings, struct engine_setup *setup,
                          struct error *error)
{
    struct rank_setup *rank = &setup->group.setup;
    uint32_t sequences = settings->max_sequences ? (uint32_t)settings->max_sequences
                         : rank->on_gpu          ? GPU_MAX_SEQUENCES
                                                 : CPU_MAX_SEQUENCES;
    uint32_t tokens = settings->max_step_tokens ? (uint32_t)settings->max_step_tokens
                                                : MAX_OF(default_step_tokens(rank), 2 * sequences);
    /* Every running sequence must be able to decode in every step. */
    sequences = MIN_OF(sequences, tokens);
    uint32_t pages = DIVIDE_UP(rank->max_positions, PLAN_PAGE_TOKENS);
    if (setup->demand.window > 0)
        pages += MIN_OF(pages, cache_window_limit(setup->demand.window, tokens));
    uint64_t page_entries = (uint64_t)sequences * pages;
    if (page_entries > INT32_MAX)
        return error_set(error, "--max-num-seqs times --max-model-len is too large; lower one");
    rank->limits = (struct plan_limits){
        .tokens = tokens,
        .sequences = sequences,
        .outputs = MIN_OF(tokens, MAX_OF(sequences, MIN_OUTPUTS)),
        .page_entries = (uint32_t)page_entries,
        .repeats = MAX_OF(rank->model.vocab_size, STEP_PENALTIES),
        .adjustments = MAX_OF(rank->model.vocab_size, STEP_PENALTIES),
        .mask_words = MIN_OF(sequences, STEP_MASKS) * DIVIDE_UP(rank->model.vocab_size, 32),
    };
    if (rank->model.output.task != MODEL_GENERATES)
        limit_for_vectors(setup);
    return true;
}

/*
 * A GPU's cache is taken whether or not it is used. On a CPU a page that stays makes another one
 * resident, so spare pages and the processes themselves get a tenth of the weights between them.
 */
static uint64_t spare_bytes(const struct engine_setup *setup)
{
    if (setup->group.setup.on_gpu)
        return UINT64_MAX;
    return MAX_OF(setup->weight_bytes / 10, CPU_PROCESS_BYTES + CPU_MIN_SPARE_BYTES) -
           CPU_PROCESS_BYTES;
}

static bool ends_in_window(const struct model_spec *model)
{
    uint32_t layer = model->layer_count - 1;
    while (model->layers[layer].borrows_cache)
        layer--;
    return model->layers[layer].mixer == MODEL_WINDOW_ATTENTION;
}

static struct cache_demand demand_of(const struct engine_settings *settings,
                                     const struct engine_setup *setup)
{
    const struct rank_setup *rank = &setup->group.setup;
    struct cache_demand demand = {
        .spare_bytes = spare_bytes(setup),
        .ends_in_window = ends_in_window(&rank->model),
        .prefix_caching = settings->prefix_caching && !model_takes_whole_inputs(&rank->model),
        .positions_were_given = settings->max_model_len > 0,
        .bytes_were_given = settings->kv_cache_bytes > 0,
    };
    for (uint32_t i = 0; i < rank->rank_count; i++) {
        struct model_shard shard = {&rank->model, i, rank->rank_count};
        for (size_t kind = 0; kind < CACHE_KINDS; kind++)
            demand.unit_bytes[kind] += model_shard_cache_bytes(shard, (enum model_mixer)kind);
    }
    if (demand.unit_bytes[CACHE_WINDOW_PAGES] > 0)
        demand.window = rank->model.attentions[MODEL_WINDOW_ATTENTION].window;
    return demand;
}

static bool check_cache_bytes(const struct cache_demand *demand, uint64_t bytes,
                              struct error *error)
{
    uint64_t least = cache_split_least_bytes(demand);
    return bytes >= least ||
           error_set(error, "a --kv-cache-size of %llu bytes is less than one page%s, of %llu",
                     (unsigned long long)bytes,
                     demand->unit_bytes[CACHE_SLOTS] ? " and one sequence's recurrent state" : "",
                     (unsigned long long)least);
}

static bool size_gpu_cache(const struct engine_settings *settings, const struct devices *devices,
                           struct engine_setup *setup, struct error *error)
{
    uint64_t bytes = (uint64_t)settings->kv_cache_bytes;
    return (bytes == 0 || check_cache_bytes(&setup->demand, bytes, error)) &&
           gpu_memory_split(&setup->group.setup, setup->group.sources, devices->ladder.memory,
                            settings->gpu_memory_share, &setup->demand, bytes,
                            &setup->scheduler.cache, error);
}

static bool size_cpu_cache(const struct engine_settings *settings, struct engine_setup *setup,
                           struct error *error)
{
    uint64_t memory = machine_memory_bytes() / (uint64_t)settings->local_workers;
    if (setup->weight_bytes >= memory)
        return error_set(error,
                         "the weights take %.1f GiB, and there are only %.1f GiB of memory for "
                         "each worker",
                         in_gib(setup->weight_bytes), in_gib(memory));

    uint64_t bytes = (uint64_t)settings->kv_cache_bytes;
    if (bytes == 0) {
        uint64_t one_context = cache_split_context_bytes(&setup->demand);
        bytes = MIN_OF((memory - setup->weight_bytes) / 2, MAX_OF(CPU_KV_CACHE_BYTES, one_context));
    }
    if (!check_cache_bytes(&setup->demand, bytes, error))
        return false;
    if (bytes > memory - setup->weight_bytes)
        return error_set(error,
                         "--kv-cache-size is %.1f GiB, and the weights leave only %.1f GiB of "
                         "memory for each worker",
                         in_gib(bytes), in_gib(memory - setup->weight_bytes));
    setup->scheduler.cache = cache_split(&setup->demand, bytes);
    return true;
}

static uint32_t with_probe(uint32_t scheduled_count, uint32_t probe_count)
{
    return scheduled_count > 0 ? scheduled_count + probe_count : 0;
}

/* Sets all that depends on the length of the context. */
static bool size_for_context(const struct engine_settings *settings, const struct devices *devices,
                             uint32_t positions, struct engine_setup *setup, struct error *error)
{
    struct rank_setup *rank = &setup->group.setup;
    setup->demand.positions = rank->max_positions = positions;
    if (!choose_limits(settings, setup, error))
        return false;
    setup->demand.sequences = rank->limits.sequences;
    setup->demand.step_tokens = rank->limits.tokens;
    if (!(rank->on_gpu ? size_gpu_cache(settings, devices, setup, error)
                       : size_cpu_cache(settings, setup, error)))
        return false;

    const struct cache_config *cache = &setup->scheduler.cache;
    rank->page_count = with_probe(cache->counts[CACHE_FULL_PAGES], probe_page_count(rank));
    rank->window_page_count = with_probe(cache->counts[CACHE_WINDOW_PAGES], probe_page_count(rank));
    rank->state_slots = with_probe(cache->counts[CACHE_SLOTS], 1);
    rank->limits.sequences = cache_split_sequences(&setup->demand, cache);
    return true;
}

uint32_t engine_setup_cache_tokens(const struct engine_setup *setup)
{
    const struct cache_config *cache = &setup->scheduler.cache;
    uint32_t longest = cache_longest_sequence(cache);
    if (!cache->lacks_full_layers)
        return longest;
    /* Its full pages stand for no memory, so their number would mislead. */
    uint32_t in_windows = cache->counts[CACHE_WINDOW_PAGES] * PLAN_PAGE_TOKENS;
    return MIN_OF(longest, MAX_OF(in_windows, setup->demand.positions));
}

/* A search, because a longer context also takes working memory from the cache. 1 if none fits. */
static uint32_t longest_context(const struct engine_settings *settings,
                                const struct devices *devices, struct engine_setup *setup)
{
    uint32_t low = 1;
    for (uint32_t high = setup->asked_positions; low < high;) {
        uint32_t middle = high - (high - low) / 2;
        struct error unused;
        if (size_for_context(settings, devices, middle, setup, &unused) &&
            middle <= engine_setup_cache_tokens(setup))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static bool choose_positions(const struct engine_settings *settings, struct engine_setup *setup,
                             struct error *error)
{
    const struct model_spec *model = &setup->group.setup.model;
    if (settings->max_model_len > model->max_positions)
        return error_set(error, "--max-model-len %lld is more than the model's %u positions",
                         (long long)settings->max_model_len, model->max_positions);
    uint32_t usual = model->output.task == MODEL_GENERATES ? model->max_positions
                                                           : model->output.usual_positions;
    setup->asked_positions =
        settings->max_model_len > 0 ? (uint32_t)settings->max_model_len : usual;
    /* The cache keeps room for a window, so a longer input may have to be split. */
    uint32_t window = model->attentions[MODEL_WINDOW_ATTENTION].window;
    if (model_takes_whole_inputs(model) && model_has_mixer(model, MODEL_WINDOW_ATTENTION) &&
        setup->asked_positions > window)
        return error_set(error,
                         "only last-token pooling is supported for inputs that are longer than the "
                         "model's sliding window; give --max-model-len %u",
                         window);
    return true;
}

static struct model_wish wish_of(const struct engine_settings *settings)
{
    static const unsigned tasks[] = {
        [TASK_GENERATE] = 1U << MODEL_GENERATES,
        [TASK_POOL] = 1U << MODEL_EMBEDS | 1U << MODEL_SCORES,
        [TASK_EMBED] = 1U << MODEL_EMBEDS,
        [TASK_SCORE] = 1U << MODEL_SCORES,
    };
    static const enum model_pooling poolings[] = {
        [POOLING_CLS] = MODEL_POOL_FIRST,
        [POOLING_LAST] = MODEL_POOL_LAST,
        [POOLING_MEAN] = MODEL_POOL_MEAN,
    };
    return (struct model_wish){
        .tasks = tasks[settings->task],
        .has_pooling = settings->pooling != POOLING_AUTO,
        .pooling = poolings[settings->pooling],
        .activation = settings->pooler_activation,
        .overrides = settings->overrides,
    };
}

static bool fit_model(const struct engine_settings *settings, const struct devices *devices,
                      const struct model_preview *preview, struct engine_setup *setup,
                      struct error *error)
{
    struct rank_setup *rank = &setup->group.setup;
    if (!choose_positions(settings, setup, error) ||
        !model_shard_check(&rank->model, rank->rank_count, error) ||
        (rank->on_gpu && !support_check_gpu(settings, &rank->model, error)) ||
        !inspect_weights(settings, preview, setup, error))
        return false;
    setup->demand = demand_of(settings, setup);
    uint32_t positions = settings->max_model_len == OPTION_AUTO
                             ? longest_context(settings, devices, setup)
                             : setup->asked_positions;
    return size_for_context(settings, devices, positions, setup, error);
}

bool engine_setup_make(const struct engine_settings *settings, const struct devices *devices,
                       const char *folder, const struct model_preview *preview,
                       struct engine_setup *setup, struct error *error)
{
    *setup = (struct engine_setup){0};
    setup->ladder = devices->ladder;
    setup->group.device = devices->on_gpu ? "cuda" : "cpu";
    setup->group.environment = devices->ladder.environment;
    setup->group.max_restarts = (uint32_t)settings->max_restarts;
    setup->group.admission_fd = (int)settings->admission_fd;
    setup->group.limits = (struct watchdog_limits){
        .stall_timeout_ms = settings->stall_timeout_ms,
        .restart_after_ms = settings->restart_after_ms,
        .startup_timeout_ms = settings->startup_timeout_ms,
    };

    struct rank_setup *rank = &setup->group.setup;
    uint32_t all_ranks = (uint32_t)(settings->rank_count * settings->local_workers);
    rank->dummy_weights = settings->load_format == LOAD_DUMMY;
    rank->probe_interval_ms = settings->probe_interval_ms;
    devices_place(devices, settings, rank);
    rank->thread_count = settings->thread_count ? (uint32_t)settings->thread_count
                                                : MAX_OF(1, machine_cpu_count() / all_ranks);
    /* Resolved once, so that all the files come from one folder even if a link moves. */
    if (!realpath(folder, rank->folder))
        return error_set_errno(error, "cannot open %s", folder);
    struct model_wish wish = wish_of(settings);
    if (!model_config_load(rank->folder, &settings->overrides, &rank->model, error) ||
        !model_task_settle(rank->folder, &wish, &rank->model, error) ||
        !score_tokens_find(rank->folder, &settings->overrides, &rank->model, error) ||
        !fit_model(settings, devices, preview, setup, error)) {
        engine_setup_free(setup);
        return false;
    }

    setup->scheduler.limits = rank->limits;
    setup->scheduler.cost =
        step_cost_of(&rank->model, rank->on_gpu, scheduler_step_tokens(&setup->scheduler));
    setup->scheduler.cache.hash_seed = random_entropy();
    return true;
}

void engine_setup_free(struct engine_setup *setup)
{
    model_sources_close(setup->group.sources);
    setup->group.sources = NULL;
}
