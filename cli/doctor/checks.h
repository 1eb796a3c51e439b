/* The checks of `lockstep doctor`. They go through the same code as a worker's start. */
#pragma once

#include "cli/doctor/findings.h"
#include "worker/engine/devices.h"

struct doctor {
    struct engine_settings engine;
    bool tries_pairs;
    bool compares_logits;
    bool json;

    struct devices devices;
    enum element_type gpu_type; /* what the worker would compute in, as far as is known */
    bool answers_wrongly;
    struct doctor_findings findings;
};

/* Versions and GPUs. These three return whether the checks that follow them can be made. */
bool doctor_check_devices(struct doctor *doctor);
/* Whether this NCCL can serve the group's cards. */
bool doctor_check_nccl(struct doctor *doctor);
/* Every rung of the ladder, and peer access as claimed and as measured. */
bool doctor_check_transports(struct doctor *doctor);
void doctor_check_model(struct doctor *doctor);
/* A small model on each GPU, against the CPU. */
void doctor_check_logits(struct doctor *doctor);
/* Cores, memory, /dev/shm and resource limits. */
void doctor_check_machine(struct doctor *doctor);
