/* Two ranks in processes of their own: how a trial classes each failure, and what a wait shows. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "kernels/gpu.h"
#include "tests/cuda/standins/standin.h"
#include "tests/support/unit.h"

#define DEADLINE_MS 120000

extern const struct gpu_module lockstep_gpu_module;
#define OPS lockstep_gpu_module.ops

struct rank {
    struct progress_record progress;
    pid_t pid;
    _Atomic bool has_ended;
    enum gpu_trial_outcome outcome;
    struct gpu_trial trial;
    struct error error;
    bool is_prepared;
    struct standin_usage usage; /* in its step */
};

static struct shared {
    char exchange[4096];
    struct rank ranks[2];
} * shared;

/* `settings` are NAME=value, up to a NULL. */
static void start_ranks(void (*act)(struct backend_config *, struct rank *), char **settings)
{
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint32_t index = 0; index < 2; index++) {
        struct rank *rank = &shared->ranks[index];
        pid_t pid = fork();
        assert_true(pid >= 0);
        if (pid > 0) {
            rank->pid = pid;
            continue;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
        for (char **setting = settings; *setting; setting++)
            putenv(*setting);
        struct backend_config config = {index,
                                        2,
                                        .limits = {4, 4, 4, .page_entries = 4},
                                        .device = index,
                                        .eager = getenv("RANKS_ARE_EAGER") != NULL,
                                        .progress = &rank->progress,
                                        .exchange = shared->exchange};
        act(&config, rank);
        rank->has_ended = true;
        for (;;)
            pause();
    }
}

#define WAIT_UNTIL(condition)                                                                      \
    for (int64_t end_ms = clock_now_ms() + DEADLINE_MS; !(condition); clock_sleep_ms(2))           \
    assert_true(clock_now_ms() < end_ms)

static struct rank end_ranks(void)
{
    for (size_t i = 0; i < 2; i++) {
        kill(shared->ranks[i].pid, SIGKILL);
        waitpid(shared->ranks[i].pid, NULL, 0);
    }
    struct rank first = shared->ranks[0];
    munmap(shared, sizeof(*shared));
    return first;
}

static void run_trial(struct backend_config *config, struct rank *rank)
{
    rank->outcome = lockstep_gpu_module.trial(config, &rank->trial, &rank->error);
}

static struct rank try_machine(char **settings)
{
    start_ranks(run_trial, settings);
    WAIT_UNTIL(shared->ranks[0].has_ended);
    return end_ranks();
}

TEST(a_trial_that_passes_has_timed_every_size)
{
    struct rank rank = try_machine((char *[]){"STANDIN_PEER=hangs", "NCCL_P2P_DISABLE=1", NULL});
    assert_int_equal(rank.outcome, GPU_TRIAL_PASSED);
    for (size_t i = 0; i < GPU_TRIAL_SIZES; i++) {
        assert_true(rank.trial.sizes[i].seconds > 0);
        assert_true(rank.trial.sizes[i].bytes > (i > 0 ? rank.trial.sizes[i - 1].bytes : 0));
    }
    /* Less cuBLAS's workspace, and not less the trial's own buffers. */
    assert_int_equal(rank.trial.total_bytes, 2048 * MIB);
    assert_int_equal(rank.trial.free_bytes, 2016 * MIB);
}

TEST(only_a_transports_failure_is_blamed_on_it)
{
    static struct {
        char *settings[3];
        enum gpu_trial_outcome outcome;
        const char *words;
    } cases[] = {
        {{"STANDIN_PEER=refused"}, GPU_TRIAL_TRANSPORT_ERROR, "peer access is not supported"},
        {{"STANDIN_SHM=fails", "NCCL_P2P_DISABLE=1"}, GPU_TRIAL_TRANSPORT_ERROR, "/dev/shm"},
        {{"STANDIN_PEER=corrupts"}, GPU_TRIAL_WRONG_VALUE, "64 KiB gave a wrong value"},
        {{"STANDIN_GPU_MIB=40"}, GPU_TRIAL_OTHER_ERROR, "out of memory"},
        {{"CUDA_VISIBLE_DEVICES=3,3"}, GPU_TRIAL_OTHER_ERROR, "Duplicate GPU"},
        {{"STANDIN_PEER=corrupts", "STANDIN_ONLY=in_place"},
         GPU_TRIAL_WRONG_VALUE,
         "an all-reduce"},
        {{"STANDIN_PEER=corrupts", "STANDIN_ONLY=replayed_in_place"},
         GPU_TRIAL_WRONG_VALUE,
         "a replayed all-reduce"},
        {{"STANDIN_PEER=corrupts", "STANDIN_ONLY=replayed_send"},
         GPU_TRIAL_WRONG_VALUE,
         "from rank 1: a replayed send"},
        {{"STANDIN_BAD_GRAPH=2"}, GPU_TRIAL_TRANSPORT_ERROR, "illegal"},
        {{"STANDIN_BAD_GRAPH=1"}, GPU_TRIAL_OTHER_ERROR, "graphs do not work (--enforce-eager"},
        {{"STANDIN_CODE=missing", "STANDIN_CAPABILITY=80"},
         GPU_TRIAL_OTHER_ERROR,
         "build with -DCMAKE_CUDA_ARCHITECTURES=80"},
        {{"STANDIN_CODE=newer_ptx"}, GPU_TRIAL_OTHER_ERROR, "newer than the driver; install a"},
        {{"STANDIN_CODE=no_symbol"}, GPU_TRIAL_OTHER_ERROR, "nor PTX that it can run"},
        {{"STANDIN_CODE=no_jit"}, GPU_TRIAL_OTHER_ERROR, "put libnvidia-ptxjitcompiler.so.1 on"},
        {{"STANDIN_CODE=jit_off"}, GPU_TRIAL_OTHER_ERROR, "unset CUDA_DISABLE_PTX_JIT"},
        {{"STANDIN_NCCL_CODE=missing"}, GPU_TRIAL_OTHER_ERROR, "an NCCL built for this GPU"},
        {{"STANDIN_NCCL_CODE=no_function"}, GPU_TRIAL_OTHER_ERROR, "an NCCL built for this GPU"},
        {{"STANDIN_NCCL_CODE=no_symbol"}, GPU_TRIAL_OTHER_ERROR, "an NCCL built for this GPU"},
        {{"STANDIN_NCCL_CODE=jit_off"}, GPU_TRIAL_OTHER_ERROR, "an NCCL built for this GPU"},
        {{"STANDIN_MAPPING=refused"}, GPU_TRIAL_OTHER_ERROR, "cudaHostRegister failed"},
        {{"STANDIN_MAPPING=lost"}, GPU_TRIAL_OTHER_ERROR, "does not arrive"},
        {{"STANDIN_CUBLAS=fails"}, GPU_TRIAL_OTHER_ERROR, "cuBLAS cannot multiply"},
        {{"STANDIN_CUBLAS=wrong"}, GPU_TRIAL_OTHER_ERROR, "a product gave"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rank rank = try_machine(cases[i].settings);
        assert_contains(rank.error.message, cases[i].words);
        assert_int_equal(rank.outcome, cases[i].outcome);
    }
}

TEST(an_eager_trial_replays_nothing)
{
    struct rank rank = try_machine((char *[]){"RANKS_ARE_EAGER=1", "STANDIN_BAD_GRAPH=1", NULL});
    assert_int_equal(rank.outcome, GPU_TRIAL_PASSED);
    assert_true(rank.trial.sizes[0].seconds > 0);
}

#define SHARD_WIDTH 4096
#define WIDE_WIDTH 512

/* The sums of a model whose layer has experts beside its MLP. The first is of the wide buffer. */
static const struct collective_tag mixture_sums[] = {
    {-1, SITE_EMBEDDING}, {-1, SITE_EMBEDDING}, {0, SITE_ATTENTION}, {0, SITE_EXPERTS}};

struct summer {
    struct backend *backend;
    struct backend_buffer *buffer;
    struct backend_buffer *wide;  /* to sum first, as for a model with layer inputs; or NULL */
    struct backend_buffer *shard; /* to gather after the sum, or NULL */
    struct backend_buffer *whole;
};

static void sum(void *context, struct step_shape shape)
{
    const struct summer *summer = context;
    for (size_t i = 0; summer->wide && i < COUNT_OF(mixture_sums); i++)
        OPS->all_reduce(summer->backend, i == 0 ? summer->wide : summer->buffer, shape.token_rows,
                        mixture_sums[i]);
    OPS->all_reduce(summer->backend, summer->buffer, shape.token_rows,
                    (struct collective_tag){0, SITE_MLP});
    if (summer->shard)
        OPS->gather(summer->backend, summer->whole, summer->shard,
                    (uint32_t[]){SHARD_WIDTH, SHARD_WIDTH}, shape.output_rows,
                    (struct collective_tag){-1, SITE_LOGITS});
}

static void run_one_step(struct backend_config *config, struct rank *rank)
{
    struct error *error = &rank->error;
    config->eager |= config->rank == 1 && getenv("RANK_1_IS_EAGER");
    struct summer summer = {.backend = OPS->open(config, error)};
    summer.buffer = OPS->buffer_create(summer.backend, BUFFER_ACTIVATIONS, 4, 8, error);
    if (getenv("RANKS_MIX"))
        summer.wide = OPS->buffer_create(summer.backend, BUFFER_ACTIVATIONS, 4, WIDE_WIDTH, error);
    if (getenv("RANKS_GATHER")) {
        summer.shard = OPS->buffer_create(summer.backend, BUFFER_LOGITS, 4, SHARD_WIDTH, error);
        summer.whole = OPS->buffer_create(summer.backend, BUFFER_LOGITS, 4, 2 * SHARD_WIDTH, error);
    }
    uint32_t rows = summer.wide ? 2 : 1;
    struct plan plan = {
        .header = &(struct plan_header){1, rows, rows, 1, .page_entry_count = 1},
        .tokens = (int32_t[2]){0},
        .sequences = (struct plan_sequence[]){{.row_count = 1}, {.first_row = 1, .row_count = 1}},
        .outputs = &(struct plan_output){0},
        .page_entries = &(uint32_t){0},
    };
    struct plan_result result;
    rank->is_prepared = OPS->prepare(summer.backend, sum, &summer, error);
    rank->progress.phase = PHASE_IDLE;
    standin_usage = (struct standin_usage){0};
    if (rank->is_prepared && !(config->rank == 1 && getenv("RANK_1_IS_ABSENT")))
        OPS->run(summer.backend, &plan, sum, &summer, &result, error);
    rank->usage = standin_usage;
}

TEST(each_graph_is_replayed_before_a_rank_is_ready)
{
    static struct {
        char *settings[2];
        const char *words;
    } cases[] = {{{"STANDIN_BAD_GRAPH=1"}, "the graph for 1 rows does not work"},
                 {{"STANDIN_BAD_GRAPH=3"}, "the graph for 4 rows does not work"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_ranks(run_one_step, cases[i].settings);
        WAIT_UNTIL(shared->ranks[0].has_ended);
        struct rank rank = end_ranks();
        assert_false(rank.is_prepared);
        assert_contains(rank.error.message, cases[i].words);
    }
}

TEST(logits_cross_in_about_16_bits_and_the_last_collective_is_timed_too)
{
    start_ranks(run_one_step, (char *[]){"RANKS_GATHER=1", "RANKS_ARE_EAGER=1", NULL});
    WAIT_UNTIL(shared->ranks[0].has_ended && shared->ranks[1].has_ended);
    struct rank sender = shared->ranks[1];
    assert_string_equal(end_ranks().error.message, "");
    assert_in_range(sender.usage.sent_bytes, 2 * SHARD_WIDTH, 2.1 * SHARD_WIDTH);
    /* The step's first kernel, the packing, a signal before each collective and one after. */
    assert_int_equal(sender.usage.launches, 5);
    assert_int_equal(sender.progress.collectives_left, 2);
}

TEST(sums_of_every_width_are_rehearsed_and_show_in_the_trail)
{
    uint64_t trail = 0;
    for (size_t i = 0; i < COUNT_OF(mixture_sums); i++)
        trail = progress_trail_add(trail, mixture_sums[i], i == 0 ? 2 * WIDE_WIDTH : 2 * 8);
    trail = progress_trail_add(trail, (struct collective_tag){0, SITE_MLP}, 2UL * 8);
    static char *settings[][3] = {{"RANKS_MIX=1"}, {"RANKS_MIX=1", "RANKS_ARE_EAGER=1"}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        start_ranks(run_one_step, settings[i]);
        WAIT_UNTIL(shared->ranks[0].has_ended);
        struct rank rank = end_ranks();
        assert_string_equal(rank.error.message, "");
        assert_int_equal(rank.progress.trail, trail);
        assert_int_equal(rank.progress.collectives_left, COUNT_OF(mixture_sums) + 1);
    }
}

TEST(a_rank_that_waits_shows_its_collective_and_a_heartbeat_but_no_work)
{
    start_ranks(run_one_step, (char *[]){"RANK_1_IS_ABSENT=1", NULL});
    struct progress_record *progress = &shared->ranks[0].progress;
    uint64_t trail = progress_trail_add(0, (struct collective_tag){0, SITE_MLP}, 8);
    WAIT_UNTIL(PROGRESS_LOAD(progress->step) == 1 && PROGRESS_LOAD(progress->trail) == trail);
    uint64_t heartbeat = PROGRESS_LOAD(progress->heartbeat);
    WAIT_UNTIL(PROGRESS_LOAD(progress->heartbeat) > heartbeat);
    uint64_t work = PROGRESS_LOAD(progress->work);
    WAIT_UNTIL(PROGRESS_LOAD(progress->heartbeat) > heartbeat + 100);
    struct rank rank = end_ranks();
    assert_int_equal(rank.progress.work, work);
    assert_int_equal(rank.progress.collectives_left, 0);
}

TEST(an_asynchronous_error_ends_the_wait)
{
    start_ranks(run_one_step, (char *[]){"RANK_1_IS_EAGER=1", NULL});
    WAIT_UNTIL(shared->ranks[0].has_ended);
    struct rank rank = end_ranks();
    assert_contains(rank.error.message, "a collective failed");
    assert_contains(rank.error.message, "captured on some ranks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trial_that_passes_has_timed_every_size),
        cmocka_unit_test(only_a_transports_failure_is_blamed_on_it),
        cmocka_unit_test(an_eager_trial_replays_nothing),
        cmocka_unit_test(each_graph_is_replayed_before_a_rank_is_ready),
        cmocka_unit_test(logits_cross_in_about_16_bits_and_the_last_collective_is_timed_too),
        cmocka_unit_test(sums_of_every_width_are_rehearsed_and_show_in_the_trail),
        cmocka_unit_test(a_rank_that_waits_shows_its_collective_and_a_heartbeat_but_no_work),
        cmocka_unit_test(an_asynchronous_error_ends_the_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
