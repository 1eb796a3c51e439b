/* What the files behind group.h and trust.h share. */
#pragma once

#include <pthread.h>

#include "worker/group/group.h"
#include "worker/group/processes.h"
#include "worker/group/reloads.h"
#include "worker/group/restarts.h"

struct trust {
    struct known_answer known;
    uint32_t known_from; /* the generation that gave it */
    int64_t known_since_ms;
    struct reloads reloads;
    uint64_t needs;     /* counts the times that a probe has been called for */
    uint64_t needs_met; /* that count, when the last probe that passed began */
    _Atomic uint32_t convicted_generation;
    struct verdict conviction;
};

struct group {
    struct group_config config;
    struct channel channel;
    struct stopwatch *stopwatch;
    pthread_t thread;
    int wake_fd; /* of the group's thread */
    _Atomic bool stopping;
    _Atomic int64_t work;
    _Atomic uint64_t scheduler_progress;
    _Atomic uint32_t generation;
    _Atomic bool has_finished_step;
    uint64_t trail; /* that the present step must leave; the engine thread's own */

    pthread_mutex_t lock; /* guards all up to the blank line */
    struct group_status status;
    uint64_t newcomer;         /* a suspect that has yet to have a step; 0 if there are several */
    int64_t newcomer_until_ms; /* when that ceases to hold */
    uint64_t step;
    struct step_shape shape;
    enum step_company company;
    bool step_is_probe;
    struct trust trust;

    /* The group thread's own. */
    struct observation *seen;
    struct rank_processes processes;
    struct watchdog watchdog;
    struct restarts restarts;
    struct coverage_baseline baseline;
    uint32_t generations_started;
    bool has_ranks;
    int64_t restart_ms; /* while it has none: when new ones may start */
    bool has_loaded;    /* the present ranks */
    bool is_admitted;
    bool has_served;                /* any ranks */
    int64_t ready_since_ms;         /* 0 until the present ranks have been ready */
    struct group_incident incident; /* the latest */
};
