/*
 * bench-scheduler [CONTEXT]
 *
 * The scheduler's processor time for a step of 256 decoding sequences, with no model: planning it,
 * and taking its results. Prints one JSON object of medians, in microseconds.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/median.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "worker/engine/scheduler.h"

#define SEQUENCES 256
#define VOCAB_SIZE 128256
#define STEPS 512
#define STEP_TOKENS 8192

struct bench {
    struct scheduler scheduler;
    struct plan plan;
    struct plan_result results[SEQUENCES];
    struct sequence *sequences[SEQUENCES];
    struct random random;
};

/* Small ids are common, as in text. */
static int32_t draw_token(struct bench *bench)
{
    uint32_t bound = VOCAB_SIZE >> random_below(&bench->random, 14);
    return (int32_t)random_below(&bench->random, bound) + 1;
}

static void ignore_result(void *context, struct sequence *sequence, uint32_t position,
                          const struct plan_result *result)
{
    (void)context, (void)sequence, (void)position, (void)result;
}

static double run_step(struct bench *bench)
{
    for (size_t i = 0; i < SEQUENCES; i++)
        bench->results[i].token = draw_token(bench);
    int64_t start_ns = clock_thread_ns();
    if (!scheduler_plan(&bench->scheduler, &bench->plan))
        abort();
    scheduler_commit(&bench->scheduler, bench->results, ignore_result, NULL);
    return (double)(clock_thread_ns() - start_ns) / 1e3;
}

static void add_sequences(struct bench *bench, const struct sampling *sampling, uint32_t context,
                          uint32_t token_limit)
{
    int32_t *prompt = memory_alloc(context + PLAN_PAGE_TOKENS, sizeof(*prompt));
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        uint32_t count = context + i % PLAN_PAGE_TOKENS;
        for (uint32_t j = 0; j < count; j++)
            prompt[j] = draw_token(bench);
        bench->sequences[i] = sequence_create(&(struct sequence_spec){
            .sampling = sampling,
            .tokens = prompt,
            .token_count = count,
            .prompt_count = count,
            .token_limit = token_limit,
            .first_reported = count,
        });
        scheduler_add(&bench->scheduler, bench->sequences[i]);
    }
    free(prompt);
}

static double measure(const struct sampling *sampling, uint32_t context)
{
    uint32_t token_limit = 2 * context + 2 * STEPS;
    uint32_t pages = SEQUENCES * DIVIDE_UP(token_limit, PLAN_PAGE_TOKENS);
    struct scheduler_config config = {
        .limits = {STEP_TOKENS, SEQUENCES, SEQUENCES, pages, .repeats = 1 << 20},
        .cache = {.counts = {pages}, .prefix_caching = true},
    };
    struct bench *bench = memory_alloc(1, sizeof(*bench));
    void *memory = memory_alloc(1, plan_size(&config.limits));
    bench->plan = plan_view(memory, &config.limits);
    scheduler_init(&bench->scheduler, &config);
    add_sequences(bench, sampling, context, token_limit);
    do
        run_step(bench);
    while (bench->plan.header->token_count > SEQUENCES);

    double times_us[STEPS];
    for (size_t i = 0; i < STEPS; i++)
        times_us[i] = run_step(bench);
    for (size_t i = 0; i < SEQUENCES; i++)
        sequence_destroy(bench->sequences[i]);
    scheduler_free(&bench->scheduler);
    free(memory);
    free(bench);
    return median_sort(times_us, STEPS);
}

int main(int argc, char **argv)
{
    long context = argc > 1 ? strtol(argv[1], NULL, 10) : 1024;
    if (argc > 2 || context < 1 || context > 32768) {
        fprintf(stderr, "usage: bench-scheduler [CONTEXT], of 1 to 32768 tokens\n");
        return 2;
    }
    struct sampling sampling = {
        .temperature = 0.7f,
        .top_p = 0.9f,
        .repetition_penalty = 1,
        .top_count = PLAN_NONE,
        .stop_token_count = 3,
    };
    double plain_us = measure(&sampling, (uint32_t)context);
    sampling.repetition_penalty = 1.1f;
    printf(
        "{\"sequences\": %d, \"context\": %ld, \"step_us\": %.1f, \"penalized_step_us\": %.1f}\n",
        SEQUENCES, context, plain_us, measure(&sampling, (uint32_t)context));
    return 0;
}
