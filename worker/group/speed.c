#include "worker/group/speed.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/group/slowdown.h"
#include "worker/group/step_record.h"

#define SPELLS_PER_TIMEOUT 4
#define SPELLS 12
#define HALF (SPELLS / 2)
/* A crawl needs less proof: two runs of this many spells. */
#define CRAWL_SPELLS 4
#define CRAWL_END_FACTOR 10
/* A long spell takes the place of several, but of under HALF: one pause brings no verdict. */
#define MAX_PLACES 5
/* While a verdict stands, a spell ends on time if this part of it was work. */
#define LEAST_WORK 0.2
/* The part of its time that a GPU's host may wait for a core, if its cost is to be told. */
#define MAX_CROWDING 0.25

/* After the first rest a rank is asleep. After the second its caches are cold, its clocks low. */
#define SHORT_REST_NS 300000
#define LONG_REST_NS (10 * NS_PER_MS)
#define SHORT_WAKING_NS 250000
#define LONG_WAKING_NS NS_PER_MS
#define MAX_RAMP_NS (50 * NS_PER_MS)

struct speed_rank {
    double slowdown;
    /* Over the familiar steps of the open spell; and their ratio in the last spell that had any. */
    double familiar_own_ns;
    double familiar_usual_ns;
    double familiar_factor;
    double pace_ns; /* paced_ns of the last step that served requests */
};

struct speed {
    uint32_t rank_count;
    double spell_ns;
    struct slowdown_group group;
    struct step_scale scale;
    struct step_record *record;

    struct {
        struct step_size size;
        double usual_ns[BACKEND_MAX_RANKS];
        bool is_familiar;
        bool is_probe;
        bool counts;
        bool is_spoilt; /* since it was last noted */
        bool is_whole;
        struct step_time dropped[BACKEND_MAX_RANKS]; /* unless it is whole */
        int64_t rested_ns;
        double counted_ns; /* of its work */
    } step;

    struct tally open;
    int64_t opened_ms;
    struct speed_usage usage;    /* as it was then */
    bool has_usage;              /* otherwise the open spell is spoilt */
    struct tally spells[SPELLS]; /* number n is at n % SPELLS */
    uint64_t spell_count;
    struct tally sums[2]; /* room for sum_spells() */

    struct speed_rank ranks[BACKEND_MAX_RANKS];
    bool is_in_doubt; /* of late a rank has not looked well, so the record learns nothing */
    bool is_crawling;
    bool has_crawled; /* and the group has not been well since */
    bool has_served;  /* these ranks, and not only probes */
    double token_ms;

    struct tally_rank storage[]; /* for all the tallies */
};

/* Tallies */

static void clear_tally(const struct speed *speed, struct tally *tally)
{
    *tally = (struct tally){.ranks = tally->ranks};
    memset(tally->ranks, 0, speed->rank_count * sizeof(*tally->ranks));
}

static void add_tally(const struct speed *speed, struct tally *sum, const struct tally *tally,
                      double part)
{
    sum->work_ns += part * tally->work_ns;
    sum->steps += part * tally->steps;
    sum->sampling_ns += part * tally->sampling_ns;
    sum->shared_ns += part * tally->shared_ns;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        struct tally_rank *to = &sum->ranks[rank];
        const struct tally_rank *from = &tally->ranks[rank];
        to->own_ns += part * from->own_ns;
        to->usual_ns += part * from->usual_ns;
        to->paced_ns += part * from->paced_ns;
        to->waking_ns += part * from->waking_ns;
        to->ran_ns += part * from->ran_ns;
        to->led_ns += part * from->led_ns;
        to->crowded_ns += part * from->crowded_ns;
    }
}

/* Fills `sums` with the last `length` spells, and with as many before them. Some may be missing. */
static void sum_spells(struct speed *speed, uint64_t length)
{
    clear_tally(speed, &speed->sums[0]);
    clear_tally(speed, &speed->sums[1]);
    for (uint64_t age = 0; age < MIN_OF(2 * length, speed->spell_count); age++)
        add_tally(speed, &speed->sums[age / length],
                  &speed->spells[(speed->spell_count - 1 - age) % SPELLS], 1);
}

/* Life cycle */

struct speed *speed_create(const struct rank_setup *setup, int64_t stall_timeout_ms)
{
    size_t rank_count = setup->rank_count;
    struct speed *speed =
        memory_alloc(1, sizeof(*speed) + (SPELLS + 3) * rank_count * sizeof(struct tally_rank));
    speed->rank_count = setup->rank_count;
    speed->spell_ns = (double)stall_timeout_ms * NS_PER_MS / SPELLS_PER_TIMEOUT;
    slowdown_group_init(&speed->group, setup);
    speed->scale = step_scale_of(setup);
    speed->record = step_record_create(setup->rank_count);
    for (size_t i = 0; i < SPELLS; i++)
        speed->spells[i].ranks = speed->storage + i * rank_count;
    speed->open.ranks = speed->storage + SPELLS * rank_count;
    speed->sums[0].ranks = speed->open.ranks + rank_count;
    speed->sums[1].ranks = speed->sums[0].ranks + rank_count;
    speed_reset(speed);
    return speed;
}

void speed_destroy(struct speed *speed)
{
    step_record_destroy(speed->record);
    free(speed);
}

void speed_reset(struct speed *speed)
{
    speed->step.counts = speed->has_usage = false;
    speed->spell_count = 0;
    speed->is_in_doubt = speed->is_crawling = speed->has_served = false;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++)
        speed->ranks[rank] = (struct speed_rank){.slowdown = 1, .familiar_factor = 1};
}

void speed_note_warm_up(struct speed *speed, const double *own_ns)
{
    struct step_size size = step_size_of_one_token(&speed->scale);
    step_record_learn(speed->record, &size, own_ns);
}

/* Steps */

void speed_begin_step(struct speed *speed, const struct plan *plan, int64_t rested_ns)
{
    speed->step.size = step_size_of(&speed->scale, plan);
    speed->step.is_familiar =
        step_record_usual(speed->record, &speed->step.size, speed->step.usual_ns);
    speed->step.is_probe = plan->header->kind == PLAN_PROBE;
    speed->step.counts = speed->step.is_whole = true;
    speed->step.is_spoilt = false;
    speed->step.rested_ns = rested_ns;
    speed->step.counted_ns = 0;
}

/* Adds `part` of what the step has taken so far. */
static void count_rank(struct speed *speed, uint32_t index, struct step_time time, double part)
{
    struct speed_rank *rank = &speed->ranks[index];
    double own_ns = (double)time.own_ns;
    double paced_ns = (double)time.paced_ns;
    double usual_ns = speed->step.usual_ns[index] * time.part_done;
    double waking_ns = speed->step.rested_ns > SHORT_REST_NS ? SHORT_WAKING_NS : 0;
    if (speed->step.rested_ns > LONG_REST_NS) {
        usual_ns += fmin(2 * usual_ns, MAX_RAMP_NS);
        waking_ns = LONG_WAKING_NS;
    }

    /* A limit that is far too high must not make a slow rank look well again. */
    if (speed->step.is_familiar) {
        rank->familiar_own_ns += part * own_ns;
        rank->familiar_usual_ns += part * (usual_ns + paced_ns + waking_ns);
    } else if (rank->slowdown > 1 && rank->familiar_factor > SLOWDOWN_WELL) {
        usual_ns = fmin(usual_ns, own_ns / rank->familiar_factor);
    }

    if (!speed->step.is_probe && speed->step.is_whole) {
        rank->pace_ns = paced_ns;
        speed->has_served = true;
    }
    struct tally_rank *tally = &speed->open.ranks[index];
    tally->own_ns += part * own_ns;
    tally->usual_ns += part * usual_ns;
    tally->paced_ns += part * paced_ns;
    tally->waking_ns += part * waking_ns;
}

static void count_step(struct speed *speed, const struct step_times *times)
{
    double work_ns = 1;
    double real_ns[BACKEND_MAX_RANKS];
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        const struct step_time *time = &times->ranks[rank];
        work_ns = fmax(work_ns, (double)time->own_ns);
        real_ns[rank] = fmax(1, (double)(time->own_ns - time->paced_ns));
    }
    if (!times->finished && work_ns < SPELLS_PER_TIMEOUT * speed->spell_ns)
        return;

    double new_ns = fmax(0, work_ns - speed->step.counted_ns);
    double part = new_ns / work_ns;
    speed->step.counted_ns += new_ns;
    speed->open.work_ns += new_ns;
    speed->open.steps += part;
    speed->open.sampling_ns += part * (double)times->sampling_ns;
    for (uint32_t rank = 0; new_ns > 0 && rank < speed->rank_count; rank++)
        count_rank(speed, rank, times->ranks[rank], part);
    if (times->finished && speed->step.is_whole && !speed->is_in_doubt)
        step_record_learn(speed->record, &speed->step.size, real_ns);
}

/* A spoilt step is timed anew from here, since a crawling one may go on for minutes. */
static void drop_step_so_far(struct speed *speed, const struct step_times *times)
{
    memcpy(speed->step.dropped, times->ranks, speed->rank_count * sizeof(*times->ranks));
    speed->step.is_spoilt = speed->step.is_whole = false;
    speed->step.counted_ns = 0;
}

static void count_rest_of_step(struct speed *speed, const struct step_times *times)
{
    struct step_times rest = *times;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        const struct step_time *dropped = &speed->step.dropped[rank];
        rest.ranks[rank].own_ns = MAX_OF(times->ranks[rank].own_ns - dropped->own_ns, 0);
        rest.ranks[rank].paced_ns = MAX_OF(times->ranks[rank].paced_ns - dropped->paced_ns, 0);
    }
    count_step(speed, &rest);
}

void speed_note_step(struct speed *speed, const struct step_times *times)
{
    if (!speed->step.counts)
        return;
    speed->step.counts = !times->finished;
    if (speed->step.is_spoilt)
        drop_step_so_far(speed, times);
    else if (speed->step.is_whole)
        count_step(speed, times);
    else
        count_rest_of_step(speed, times);
}

void speed_discard(struct speed *speed)
{
    speed->step.is_spoilt = true;
    speed->has_usage = false;
}

void speed_note_stall(struct speed *speed)
{
    if (!speed->is_crawling)
        speed->spell_count = 0;
}

/* Spells */

static bool has_verdict(const struct speed *speed)
{
    bool is_slow = speed->is_crawling;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++)
        is_slow |= speed->ranks[rank].slowdown > 1;
    return is_slow;
}

bool speed_wants_work(const struct speed *speed)
{
    return speed->open.work_ns < LEAST_WORK * speed->spell_ns && has_verdict(speed);
}

bool speed_spell_is_over(const struct speed *speed, int64_t now_ms)
{
    bool is_due = (double)(now_ms - speed->opened_ms) * NS_PER_MS >= speed->spell_ns;
    return !speed->has_usage || speed->open.work_ns >= speed->spell_ns ||
           (is_due && has_verdict(speed) && !speed_wants_work(speed));
}

static double growth(uint64_t before, uint64_t after)
{
    return after > before ? (double)(after - before) : 0;
}

static void count_usage(struct speed *speed, const struct speed_usage *usage)
{
    const struct speed_usage *before = &speed->usage;
    double busy_ns = growth(before->busy_ns, usage->busy_ns);
    double stolen_ns = growth(before->stolen_ns, usage->stolen_ns);
    double others_ns = busy_ns + stolen_ns;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        const struct rank_usage *then = &before->ranks[rank];
        const struct rank_usage *now = &usage->ranks[rank];
        struct tally_rank *tally = &speed->open.ranks[rank];
        tally->ran_ns = growth(then->ran_ns, now->ran_ns);
        tally->led_ns = growth(then->led_ns, now->led_ns);
        tally->crowded_ns = now->is_apart ? 0 : growth(then->queued_ns, now->queued_ns);
        tally->crowded_ns += busy_ns > 0 ? tally->ran_ns * stolen_ns / busy_ns : 0;
        others_ns -= tally->ran_ns;
    }
    double machine_ns = growth(before->machine_ns, usage->machine_ns);
    if (machine_ns > 0 && others_ns > 0)
        speed->open.shared_ns = speed->open.work_ns * fmin(1, others_ns / machine_ns);
}

static void keep_spell(struct speed *speed)
{
    int count = (int)fmin(fmax(1, round(speed->open.work_ns / speed->spell_ns)), MAX_PLACES);
    for (int i = 0; i < count; i++) {
        struct tally *spell = &speed->spells[speed->spell_count++ % SPELLS];
        clear_tally(speed, spell);
        add_tally(speed, spell, &speed->open, 1.0 / count);
    }
}

/* By the better half of the spells, since an idle worker's figure stands, and with it any pause. */
static double token_cost_ms(struct speed *speed)
{
    double token_ns[BACKEND_MAX_RANKS];
    struct step_size token = step_size_of_one_token(&speed->scale);
    step_record_usual(speed->record, &token, token_ns);
    sum_spells(speed, HALF);
    double cost_ns = 0;
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        double factor = fmin(slowdown_alone(&speed->group, &speed->sums[0], rank),
                             slowdown_alone(&speed->group, &speed->sums[1], rank));
        /*
         * A young record has waits for a core in it. On a CPU, no step is less work than one token.
         * A GPU may or may not have worked during those waits, so there is no figure.
         */
        const struct tally_rank *recent = &speed->sums[0].ranks[rank];
        if (speed->group.setup->on_gpu && recent->crowded_ns > MAX_CROWDING * recent->own_ns)
            return 0;
        if (!speed->group.setup->on_gpu && recent->ran_ns > 0)
            token_ns[rank] = fmin(token_ns[rank], recent->ran_ns / speed->sums[0].steps);
        cost_ns = fmax(cost_ns, factor * (token_ns[rank] + speed->ranks[rank].pace_ns));
    }
    return cost_ns / NS_PER_MS;
}

static void take_stock(struct speed *speed)
{
    bool was_in_doubt = speed->is_in_doubt;
    speed->is_in_doubt = has_verdict(speed);
    speed->token_ms = token_cost_ms(speed);
    for (uint32_t rank = 0; rank < speed->rank_count; rank++)
        speed->is_in_doubt |= slowdown_of(&speed->group, &speed->open, rank) > SLOWDOWN_WELL ||
                              slowdown_alone(&speed->group, &speed->open, rank) >= CRAWL_END_FACTOR;
    if (speed->spell_count >= SPELLS && !was_in_doubt && !speed->is_in_doubt)
        speed->has_crawled = false;
}

void speed_end_spell(struct speed *speed, const struct speed_usage *usage, int64_t now_ms)
{
    bool counts = speed->has_usage && speed->open.work_ns > 0;
    if (counts) {
        count_usage(speed, usage);
        keep_spell(speed);
        take_stock(speed);
    }
    for (uint32_t index = 0; index < speed->rank_count; index++) {
        struct speed_rank *rank = &speed->ranks[index];
        if (counts && rank->familiar_usual_ns > 0)
            rank->familiar_factor = rank->familiar_own_ns / rank->familiar_usual_ns;
        rank->familiar_own_ns = rank->familiar_usual_ns = 0;
    }
    clear_tally(speed, &speed->open);
    speed->opened_ms = now_ms;
    speed->usage = *usage;
    speed->has_usage = true;
}

/* Verdicts */

static void judge_end_of_crawl(struct speed *speed)
{
    sum_spells(speed, CRAWL_SPELLS);
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        if (slowdown_at_most(&speed->group, &speed->sums[0], rank) >= CRAWL_END_FACTOR)
            return;
    }
    speed->is_crawling = false;
    speed->spell_count = 0;
}

/* Returns whether a rank crawls, or is about to be found to, and so need not be called slow. */
static bool judge_crawl(struct speed *speed, struct speed_finding *finding)
{
    sum_spells(speed, CRAWL_SPELLS);
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        double recent = slowdown_at_most(&speed->group, &speed->sums[0], rank);
        /* A rank with little to do can take far longer than usual, and hardly delay its group. */
        if (recent < SPEED_CRAWL_FACTOR ||
            !slowdown_dwarfs_a_peer(&speed->group, &speed->sums[0], rank, SPEED_CRAWL_FACTOR / 2.0))
            continue;
        if (speed->spell_count >= 2 * (uint64_t)CRAWL_SPELLS &&
            slowdown_at_most(&speed->group, &speed->sums[1], rank) >= SPEED_CRAWL_FACTOR) {
            speed->is_crawling = speed->has_crawled = true;
            *finding = (struct speed_finding){SPEED_CRAWLS, rank, recent};
        }
        return true;
    }
    return false;
}

static bool is_mostly_unwell(const struct speed *speed, uint32_t rank)
{
    int count = 0;
    for (size_t i = 0; i < SPELLS; i++)
        count += slowdown_of(&speed->group, &speed->spells[i], rank) >= SLOWDOWN_WELL;
    return count > HALF;
}

struct speed_finding speed_next_finding(struct speed *speed, bool may_stall)
{
    struct speed_finding finding = {.kind = SPEED_NOTHING};
    if (speed->is_crawling) {
        judge_end_of_crawl(speed);
        return finding;
    }
    if ((may_stall && !speed->has_crawled && judge_crawl(speed, &finding)) ||
        speed->spell_count < SPELLS)
        return finding;

    sum_spells(speed, HALF);
    for (uint32_t rank = 0; rank < speed->rank_count; rank++) {
        double recent = slowdown_of(&speed->group, &speed->sums[0], rank);
        double earlier = slowdown_of(&speed->group, &speed->sums[1], rank);
        double *slowdown = &speed->ranks[rank].slowdown;
        bool was_slow = *slowdown > 1;
        bool is_slow =
            was_slow ? recent >= SLOWDOWN_WELL || earlier >= SPEED_SLOW_FACTOR
                     : fmin(recent, earlier) >= SPEED_SLOW_FACTOR && is_mostly_unwell(speed, rank);
        *slowdown = is_slow ? fmax(recent, SLOWDOWN_WELL) : 1;
        if (is_slow != was_slow)
            return (struct speed_finding){is_slow ? SPEED_SLOW : SPEED_WELL, rank, *slowdown};
    }
    return finding;
}

double speed_slowdown(const struct speed *speed, uint32_t rank)
{
    return speed->ranks[rank].slowdown;
}

bool speed_is_crawling(const struct speed *speed)
{
    return speed->is_crawling;
}

double speed_token_ms(const struct speed *speed)
{
    bool is_known = speed->has_served && speed->spell_count >= SPELLS && !speed->is_crawling;
    return is_known ? speed->token_ms : 0;
}
