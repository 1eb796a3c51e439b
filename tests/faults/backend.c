/*
 * A wrapper round the back-end table that misbehaves on request. The linker puts it in front of
 * rank_run() in tests/lockstep-faulty; the program that is installed has none of it.
 *
 * At a phase (and layer):
 *   spin, block   for ever, or for `ms`, with no progress
 *   hold          while the file exists, showing progress: a healthy, endless step.
 *                 It makes the file PID.held, to say that the rank has got there
 *   slow          takes `ms` longer, showing progress every `nap_ms` (1): a healthy step of a
 *                 larger model
 *   kill          dies of SIGKILL, as when the kernel runs out of memory
 *   crash, exit   dies of SIGSEGV, or with code 3
 *   fail          the operation in hand fails, as when memory runs out
 * At an all-reduce (in a layer):
 *   skip, repeat, resize
 * In every step:
 *   throttle      the rank's own work, `slow` included, takes `factor` times as long
 *   nan, flip_weight, stuck_bit   see weights.h
 *   bad_rope      positions turn 1% too fast
 *   bad_heads     query heads are mapped to KV heads as if shards were even
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "tests/faults/miscompute.h"
#include "tests/faults/rules.h"
#include "tests/faults/throttle.h"
#include "tests/faults/weights.h"
#include "tests/faults/witness.h"
#include "worker/model/layout.h"
#include "worker/model/rope.h"
#include "worker/rank/rank.h"

static struct {
    const struct backend_ops *real;
    const struct rank_setup *setup;
    uint32_t rank;
    struct progress_record *progress;
    struct rules rules;
    bool failed;
    const struct backend_matrix *embedding;
    struct backend_rotations *bad_rotations;
    struct backend_constant *bad_head_map;
} state;

static void announce_hold(void)
{
    char *path = memory_format("%s/%d.held", getenv("LOCKSTEP_FAULTS"), getpid());
    int fd = creat(path, 0644);
    if (fd >= 0)
        close(fd);
    free(path);
}

static void pass_time(const struct rule *rule, struct str action)
{
    int64_t end_ms = clock_now_ms() + rule_number(rule, "ms", INT32_MAX);
    bool is_healthy = str_is(action, "hold") || str_is(action, "slow");
    if (str_is(action, "hold"))
        announce_hold();
    int64_t nap_ms = rule_number(rule, "nap_ms", 1);
    int64_t counted_to_ns = clock_now_ns();
    while (clock_now_ms() < end_ms && (!str_is(action, "hold") || file_exists(rule->path))) {
        if (is_healthy)
            PROGRESS_ADVANCE(state.progress->work);
        if (!str_is(action, "spin"))
            clock_sleep_ms(nap_ms);
        /* Neither makes the rank look slow. A signal that stops it during `slow` still does. */
        int64_t passed_ns = clock_now_ns() - counted_to_ns;
        counted_to_ns += passed_ns;
        if (str_is(action, "hold"))
            PROGRESS_ADD(state.progress->waited_ns, passed_ns);
        else if (is_healthy)
            PROGRESS_ADD(state.progress->paced_ns, MIN_OF(passed_ns, (nap_ms + 1) * NS_PER_MS));
    }
}

static void act_at(uint32_t phase, int32_t layer)
{
    for (size_t i = 0; i < state.rules.count; i++) {
        const struct rule *rule = &state.rules.all[i];
        if (!str_is(rule_text(rule, "phase"), progress_phase_name(phase)) ||
            rule_number(rule, "layer", layer) != layer || !rule_claim(rule))
            continue;
        struct str action = rule_text(rule, "action");
        if (str_is(action, "crash"))
            raise(signal(SIGSEGV, SIG_DFL) != SIG_ERR ? SIGSEGV : SIGABRT);
        else if (str_is(action, "kill"))
            raise(SIGKILL);
        else if (str_is(action, "exit"))
            _exit(3);
        else if (str_is(action, "fail"))
            state.failed = true;
        else
            pass_time(rule, action);
    }
}

static bool survive(const struct plan *plan, struct error *error)
{
    rules_read(&state.rules, getppid(), state.rank, plan);
    act_at(PROGRESS_LOAD(state.progress->phase), -1);
    return !state.failed || error_set(error, "out of memory (injected)");
}

static struct backend *faulty_open(const struct backend_config *config, struct error *error)
{
    return survive(NULL, error) ? state.real->open(config, error) : NULL;
}

static struct backend_matrix *faulty_matrix_create(struct backend *backend, uint32_t rows,
                                                   uint32_t columns, struct error *error)
{
    return survive(NULL, error) ? state.real->matrix_create(backend, rows, columns, error) : NULL;
}

static bool faulty_hash_slice(struct backend *backend, struct slice slice, uint64_t *hash,
                              struct error *error)
{
    weights_stick(slice, &state.rules);
    return state.real->hash_slice(backend, slice, hash, error);
}

static struct backend_cache *faulty_cache_create(struct backend *backend, bool windowed,
                                                 uint32_t page_count, uint32_t kv_heads,
                                                 uint32_t head_size, struct error *error)
{
    if (!survive(NULL, error))
        return NULL;
    return state.real->cache_create(backend, windowed, page_count, kv_heads, head_size, error);
}

static uint32_t own_count(enum model_axis axis)
{
    struct model_shard shard = {&state.setup->model, state.rank, state.setup->rank_count};
    return model_shard_range(shard, axis, 0).count;
}

static struct backend_rotations *make_bad_rotations(struct backend *backend, struct error *error)
{
    const struct model_spec *model = &state.setup->model;
    struct model_rope rope = model->attentions[MODEL_FULL_ATTENTION].rope;
    for (size_t i = 0; i < COUNT_OF(rope.frequencies); i++)
        rope.frequencies[i] *= 1.01f;
    return state.real->rotations_create(backend, model_rope_rotation(&rope),
                                        state.setup->max_positions, error);
}

static struct backend_constant *make_bad_head_map(struct backend *backend, struct error *error)
{
    const struct model_attention *model = &state.setup->model.attentions[MODEL_FULL_ATTENTION];
    uint32_t heads = own_count(AXIS_QUERY_HEADS);
    uint32_t map[MODEL_MAX_HEADS];
    for (uint32_t head = 0; head < heads; head++)
        map[head] = head / (model->query_heads / model->kv_heads);
    return state.real->constant_create(backend, map, heads * sizeof(*map), error);
}

static bool faulty_run(struct backend *backend, const struct plan *plan, backend_forward *forward,
                       void *context, struct plan_result *results, struct error *error)
{
    if (!survive(plan, error))
        return false;
    weights_flip(state.real, backend, &state.rules);
    if (!state.bad_rotations && rules_claim(&state.rules, "bad_rope"))
        state.bad_rotations = make_bad_rotations(backend, error);
    if (!state.bad_head_map && rules_claim(&state.rules, "bad_heads"))
        state.bad_head_map = make_bad_head_map(backend, error);
    throttle_begin_step(&state.rules);
    bool ok = state.real->run(backend, plan, forward, context, results, error);
    throttle_end_step(state.progress);
    return ok && (!state.failed || error_set(error, "the device is lost (injected)"));
}

static void faulty_mark(struct backend *backend, int32_t layer, enum progress_phase phase)
{
    if (state.failed)
        return;
    state.real->mark(backend, layer, phase);
    act_at(phase, layer);
    /* A GPU's host runs ahead of its device, so what it owes is known only at the step's end. */
    if (!state.setup->on_gpu)
        throttle_catch_up(state.progress);
}

static void faulty_embed(struct backend *backend, struct backend_buffer *out,
                         const struct backend_matrix *table, uint32_t first_token, uint32_t rows)
{
    state.real->embed(backend, out, table, first_token, rows);
    /* A model may look its tokens up in a second table, of another width. */
    state.embedding = state.embedding ? state.embedding : table;
    for (size_t i = 0; table == state.embedding && i < state.rules.count; i++) {
        const struct rule *rule = &state.rules.all[i];
        int64_t token = rule_number(rule, "nan_token", 0);
        if (str_is(rule_text(rule, "action"), "nan") && token >= first_token &&
            token - first_token < own_count(AXIS_VOCAB) && rule_claim(rule))
            weights_spoil_embedding(state.real, backend, state.setup, out, (uint32_t)token, rows);
    }
}

static void faulty_rope_store(struct backend *backend, struct backend_buffer *qkv,
                              const struct attention_layer *layer, uint32_t rows)
{
    struct attention_layer changed = *layer;
    changed.rotations = state.bad_rotations ? state.bad_rotations : layer->rotations;
    state.real->rope_store(backend, qkv, &changed, rows);
}

static void faulty_attend(struct backend *backend, struct backend_buffer *out,
                          const struct backend_buffer *qkv, const struct attention_layer *layer,
                          uint32_t rows)
{
    struct attention_layer changed = *layer;
    changed.kv_head_of = state.bad_head_map ? state.bad_head_map : layer->kv_head_of;
    state.real->attend(backend, out, qkv, &changed, rows);
}

static bool happens(const char *action, struct collective_tag tag)
{
    for (size_t i = 0; i < state.rules.count; i++) {
        const struct rule *rule = &state.rules.all[i];
        if (str_is(rule_text(rule, "action"), action) && PROGRESS_LOAD(state.progress->step) > 0 &&
            rule_number(rule, "layer", tag.layer) == tag.layer &&
            rule_number(rule, "site", tag.site) == tag.site && rule_claim(rule))
            return true;
    }
    return false;
}

static void faulty_all_reduce(struct backend *backend, struct backend_buffer *buffer, uint32_t rows,
                              struct collective_tag tag)
{
    if (state.failed || happens("skip", tag))
        return;
    if (happens("repeat", tag))
        state.real->all_reduce(backend, buffer, rows, tag);
    if (happens("resize", tag))
        rows = rows > 1 ? rows - 1 : 2;
    state.real->all_reduce(backend, buffer, rows, tag);
}

static void faulty_gather(struct backend *backend, struct backend_buffer *whole,
                          const struct backend_buffer *part, const uint32_t *widths, uint32_t rows,
                          struct collective_tag tag)
{
    if (!state.failed)
        state.real->gather(backend, whole, part, widths, rows, tag);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(rank_run) __real_rank_run, __wrap_rank_run;

void __wrap_rank_run(const struct backend_ops *ops, struct channel *channel, uint32_t rank)
{
    witness_rank(rank);
    state.real = ops;
    state.setup = &channel->header->setup;
    state.rank = rank;
    state.progress = &channel->header->records[rank].progress;
    struct error unused;
    survive(NULL, &unused);

    struct backend_ops faulty = *ops;
    faulty.open = faulty_open;
    faulty.matrix_create = faulty_matrix_create;
    faulty.cache_create = faulty_cache_create;
    faulty.hash_slice = faulty_hash_slice;
    faulty.run = faulty_run;
    faulty.mark = faulty_mark;
    faulty.embed = faulty_embed;
    faulty.rope_store = faulty_rope_store;
    faulty.attend = faulty_attend;
    faulty.all_reduce = faulty_all_reduce;
    faulty.gather = faulty_gather;
    miscompute_install(&faulty, &state.rules);
    __real_rank_run(&faulty, channel, rank);
}
/* NOLINTEND(bugprone-reserved-identifier) */
