/*
 * A fleet in virtual time. The routers, and each worker's supervision, are the product's own code.
 * These files stand in for what lies under that code, by defining the same functions, so that the
 * linker leaves the real ones out:
 *
 *   time.c      the clock and the event loop
 *   log.c       the log
 *   network.c   the routers' HTTP client
 *   clients.c   their HTTP server, and the requests
 *   ranks.c     rank processes, their shared memory, and the time that steps take
 *
 * server.c, routes.c and engine.c are a small worker around the real group. faults.c breaks things,
 * and judge_*.c, which know what really happened, hold the product to its promises.
 */
#pragma once

#include "common/base/clock.h"
#include "common/base/random.h"
#include "router/fleet/monitor.h"
#include "worker/engine/prober.h"
#include "worker/group/shared.h"
#include "worker/server/suspects.h"

#define MAX_RANKS 4
#define MAX_ROUTERS 3
#define BATCH_SEQUENCES 8
#define BATCH_ROWS 128
#define LATENCY_MS 1
#define FINGERPRINT 0x5c1d0e7a9b3f2468
#define SECONDS(count) ((int64_t)((count)*1000))

/* The product's defaults. */
#define STALL_TIMEOUT_MS 2000
#define QUEUE_TIMEOUT_MS 60000
#define MAX_RESTARTS 5

enum fault_kind {
    /* These end with the ranks that they struck, if not before. */
    FAULT_KILL,
    FAULT_CRASH,
    FAULT_STOP,
    FAULT_HANG,
    FAULT_SKIP, /* of a collective */
    FAULT_FLAP,
    FAULT_FLIP, /* of a bit in the weights */
    /* These are the machine's. */
    FAULT_THROTTLE,
    FAULT_CRAWL,
    FAULT_CROWD, /* every process waits for a core */
    FAULT_MISCOMPUTE,
    FAULT_CRASH_ALWAYS,
    /* These strike the whole process. */
    FAULT_FREEZE,
    FAULT_FREEZE_OFTEN,
    FAULT_LOSS,
    FAULT_DRAIN,
    FAULT_START_WRONG,
    FAULT_START_SLOW,
    FAULT_KIND_COUNT,
};

#define FAULT_BIT(kind) (1U << (kind))
#define ALL_FAULTS (FAULT_BIT(FAULT_KIND_COUNT) - 1)

enum poison_kind {
    INNOCENT,
    POISON_CRASHES,
    POISON_HANGS,
    POISON_KILLS,
    POISON_KIND_COUNT,
};

/* What has occurred, so that a test can show that it was not idle. */
enum event {
    EVENT_ANSWER,
    EVENT_RESUME,
    EVENT_FULL,
    EVENT_REFUSAL,
    EVENT_DEPARTURE,
    EVENT_QUEUED_MOVE,
    EVENT_SLOW_MOVE,
    EVENT_STALL,
    EVENT_RECOVERY,
    EVENT_FLAP_RESTART,
    EVENT_DEATH,
    EVENT_MISMATCH,
    EVENT_SLOW,
    EVENT_CRAWL,
    EVENT_WRONG_VALUES,
    EVENT_SET_ASIDE,
    EVENT_EXIT,
    EVENT_SLOW_AMONG_PEERS,
    EVENT_OUTVOTED,
    EVENT_FLAPPING_WORKER,
    EVENT_ROUTER_LOSS,
    EVENT_CONTROL_CRASH,
    EVENT_INNOCENT_ISOLATED,
    EVENT_CRASHING_POISON,
    EVENT_HANGING_POISON,
    EVENT_KILLING_POISON,
    EVENT_COUNT,
};

struct scenario {
    uint32_t worker_count;
    uint32_t router_count;
    int64_t trouble_ms;    /* for how long requests and faults come */
    double requests_per_s; /* for each worker */
    uint32_t fault_kinds;  /* of FAULT_BIT() */
    double faults_per_s;   /* for each worker */
    int64_t fault_ms;      /* the most that one lasts */
    bool strikes_all;      /* a fault strikes every worker at once */
    bool spares_one;       /* but for one */
    bool loses_routers;
    bool kills_on_arrival; /* all poison does */
    bool ends_soon;        /* after its trouble: it has no long answers, and no poison that hangs */
    int64_t poison_every_ms; /* or 0 */
};

struct hardware {
    const char *name;
    bool on_gpu;
    uint32_t rank_count;
    double token_ms;
};

struct fault {
    struct worker *worker;
    enum fault_kind kind;
    bool is_on;
    uint32_t rank;
    double factor;
    int64_t until_ms;
    int64_t was_on_ms[MAX_RANKS]; /* the last time, for each rank */
    struct loop_timer timer;
};

#define ON_ARRIVAL UINT32_MAX       /* as the engine takes it, and so in its control */
#define ON_RECEIPT (ON_ARRIVAL - 1) /* before the engine has seen it */

struct request {
    uint32_t number;
    enum poison_kind poison;
    uint32_t poison_at; /* the token that cannot be made, or ON_ARRIVAL */
    uint32_t prompt_tokens;
    uint32_t choice_count;
    uint32_t max_tokens;
    bool is_streamed;
    struct http_exchange *exchange; /* NULL once it has ended */

    /* The judge's. */
    int64_t sent_ms;
    int64_t spare_ms; /* the world's, when it last got anywhere */
    uint32_t move_count;
    uint32_t failure_count;   /* that it has caused, since it was last sent */
    bool is_tainted;          /* its last worker was found wrong */
    uint32_t suspected_count; /* failures that it has been in */
    int64_t moved_ms;
    bool has_left_slow; /* it is moving because its worker is slow */
};

/* A request at a worker. */
struct job {
    struct list link;
    struct worker *worker;
    struct request *request;
    struct http_call *call;
    uint64_t hash;
    enum suspicion suspicion;
    uint32_t tokens_due; /* of its prompt, and of the answer that it resumes */
    uint32_t rows;       /* in its last step */
    uint32_t made;
    uint32_t made_here;
    bool is_new; /* the engine has not seen it yet */
    bool is_running;
    uint64_t last_step;
    int64_t arrived_ms, spoke_ms;
};

#define JOB_AT(node) CONTAINER_OF(node, struct job, link)

struct ranks {
    bool exist;
    struct channel_header *header;
    int64_t advanced_ms;
    double load_left_ms;
    int wait_statuses[MAX_RANKS]; /* 0 while alive */
    struct rank_usage usage[MAX_RANKS];
    struct loop_timer timer;

    /* The step that they run. */
    bool has_step;
    struct plan_header step;
    double need_ms;
    double done_ms;
};

struct engine {
    struct prober prober;
    struct loop_timer timer;
    uint32_t generation;
    uint64_t step;
    bool has_step;
    bool was_isolated;   /* the last step for requests */
    struct job *suspect; /* whose control the probe is; or NULL */
    uint32_t probe_step; /* of the probe that runs, from 1; or 0 */
};

/* What the judge keeps of one process. */
struct dossier {
    enum group_state state;
    uint64_t incident_count;
    uint32_t own_failure_count;
    int64_t started_ms;
    bool has_served;
    bool started_slow;
    bool started_wrong;
    int64_t worked_ms;
    int64_t hindered_ms[MAX_RANKS]; /* `worked_ms`, when the rank was last slow or halted */
    int64_t crawled_ms[MAX_RANKS];  /* the same */
    int64_t crawl_until_ms;         /* of the last fault that it was taken out for */
    int64_t serving_ms;
    int64_t had_room_ms;   /* when it last had no queue */
    int64_t named_slow_ms; /* for how long its verdict has stood */

    /* Of the present ranks. */
    int64_t loaded_ms;
    bool is_poisoned; /* a request has struck them */
    bool was_held_up;
    uint32_t stall_count;
    int64_t steady_ms; /* since the last stall ended */
    /* For how long a verdict has been owed. */
    int64_t stuck_ms, dead_ms, slow_ms, wrong_ms, outnumbered_ms;
};

struct worker {
    uint32_t number;
    const struct hardware *hardware;
    struct fault faults[FAULT_KIND_COUNT];
    int64_t troubled_ms;    /* when a fault last began or ended */
    uint32_t absence_count; /* freezes, and ends of its process */
    struct list calls;

    /* Its process. */
    struct group *group; /* NULL while there is none */
    struct suspects *suspects;
    struct list jobs;
    uint64_t incidents_handled;
    struct loop_timer start, supervise, news, heartbeat;
    struct ranks ranks;
    struct engine engine;
    struct dossier dossier;
};

struct router {
    struct router_shared shared;
    struct router_thread thread;
    struct router_monitor *monitor;
    struct loop_timer settle;
    int64_t outage_ms; /* for how long it has had no worker, though one serves */
};

struct world {
    struct scenario scenario;
    struct random random;
    int64_t now_ms;
    struct worker *workers;
    struct router *routers[MAX_ROUTERS];
    struct request **requests;
    size_t request_count, request_capacity, open_count;
    uint64_t poison_count;

    int64_t spare_ms; /* for how long, in all, some sound worker has had room */
    int64_t sound_ms; /* for how long one that has never had a fault has been serving */
    uint64_t events[EVENT_COUNT];
    uint64_t digest;             /* of all those, and their times */
    struct error broken_promise; /* the first; or empty */
};

/* The functions that are replaced take no context, so there is one world at a time. */
extern struct world world;

/* world.c */
void world_run(const struct scenario *scenario, uint64_t seed);
void world_note(enum event event);
uint32_t world_below(uint32_t bound);
double world_between(double low, double high);

/* time.c */
void time_after(struct loop_timer *timer, int64_t delay_ms, void (*run)(void *), void *context);
void time_cancel(struct loop_timer *timer);
void time_pass(int64_t duration_ms);
/* Every timer must have been stopped. */
void time_free(void);

/* network.c */
void network_send(struct http_call *call, const struct wire_frame *frame);
/* After either of these, the worker must not use the call again. */
void network_send_last(struct http_call *call, struct wire_frame frame);
void network_answer(struct http_call *call, int status, struct str body);
void network_cut(struct worker *worker);
void network_thaw(struct worker *worker);

/* clients.c */
void clients_send_new(enum poison_kind poison);
/* Its clients lose their connections. */
void clients_leave(const struct router *router);
/* Those clients send their requests again. */
void clients_return(void);
struct request *clients_find(struct str body);
void clients_free(void);

/* routers.c */
struct router *routers_start(void);
void routers_stop(struct router *router);

/* server.c */
void server_start(struct worker *worker);
/* Ends the process, if there is one. Another starts after `delay_ms`. */
void server_replace(struct worker *worker, int64_t delay_ms);
void server_drain(struct worker *worker);
void server_wake(struct worker *worker);
struct job *server_accept(struct worker *worker, struct http_call *call,
                          const struct wire_envelope *envelope, struct request *request);
void server_send_token(struct job *job);
void server_cancel(struct job *job);

/* routes.c */
/* Returns a job, if the call has become one. */
struct job *routes_handle(struct worker *worker, struct http_call *call, const char *path,
                          struct str body, struct str suspicion);

/* engine.c */
void engine_turn(struct worker *worker);

/* ranks.c */
/* Brings them up to the present. Call it before a fault changes, and ranks_plan() after. */
void ranks_advance(struct worker *worker);
void ranks_plan(struct worker *worker);
void ranks_take_step(struct worker *worker, const struct plan_header *step);
void ranks_signal(struct worker *worker, uint32_t rank, int signal);

/* faults.c */
void faults_strike(void);
void faults_strike_by_poison(struct worker *worker, struct request *request);
void faults_end_with_ranks(struct worker *worker);
/* Those that would outlast its ranks. */
void faults_mend(struct worker *worker);
bool faults_has_any(const struct worker *worker);

static inline bool has_fault(const struct worker *worker, enum fault_kind kind)
{
    return worker->faults[kind].is_on;
}

static inline bool has_fault_at(const struct worker *worker, enum fault_kind kind, uint32_t rank)
{
    return worker->faults[kind].is_on && worker->faults[kind].rank == rank;
}

static inline bool is_ready(const struct worker *worker)
{
    return worker->group && worker->group->status.state == GROUP_READY;
}

static inline uint32_t count_sequences(const struct worker *worker)
{
    uint32_t count = 0;
    LIST_FOR_EACH (node, &worker->jobs)
        count += JOB_AT(node)->request->choice_count;
    return count;
}

static inline double slowdown_claimed(const struct worker *worker)
{
    double most = 1;
    for (uint32_t rank = 0; worker->group && rank < worker->hardware->rank_count; rank++)
        most = MAX_OF(most, worker->group->status.speed.slowdowns[rank]);
    return most;
}

/* judge_workers.c */
void judge_time(struct worker *worker, int64_t passed_ms, bool is_stuck);
void judge_news(struct worker *worker);
void judge_new_ranks(struct worker *worker);

/* judge_requests.c */
void judge_attempt(struct request *request, struct worker *worker,
                   const struct wire_envelope *envelope);
void judge_progress(struct request *request);
void judge_testimony(const struct job *job, const struct verdict *verdict, uint8_t flags);
void judge_move(struct job *job);
void judge_end(struct request *request, int status, struct str error);

/* judge_fleet.c */
#define JUDGE_INTERVAL_MS 500
/* For a router to hear of a change. In a large fleet it asks each worker every 2 s. */
#define NEWS_MS 3000
void judge_fleet(void);
/* Whether all is as it was before the trouble. If `must`, it is a broken promise if not. */
bool judge_rest(bool must);
void judge_fail(const char *format, ...) PRINTF_LIKE(1, 2);
