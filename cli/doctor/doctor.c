/* lockstep doctor: would a worker with these options run here, and if not, what has to change. */
#include "cli/commands.h"
#include "cli/doctor/checks.h"

static const struct option_spec specs[] = {
    {"try-pairs", .kind = OPTION_SWITCH, .offset = offsetof(struct doctor, tries_pairs),
     .fallback = "true", .help = "Try peer access between each pair of the group's GPUs as well."},
    {"compare-logits", .kind = OPTION_SWITCH, .offset = offsetof(struct doctor, compares_logits),
     .fallback = "true",
     .help = "Run a small model on each visible GPU, and compare its logits with the CPU's."},
    {"json", .kind = OPTION_SWITCH, .offset = offsetof(struct doctor, json),
     .help = "Print the findings as JSON."},
    {0},
};

static bool run(void *context, struct error *error)
{
    struct doctor *doctor = context;
    const struct devices *devices = &doctor->devices;
    bool half = engine_settings_dtype(&doctor->engine, ELEMENT_BF16) == ELEMENT_F16;
    doctor->gpu_type = half ? ELEMENT_F16 : ELEMENT_BF16;
    bool can_start = doctor_check_devices(doctor) && doctor_check_nccl(doctor) &&
                     doctor_check_transports(doctor);
    doctor_check_machine(doctor);
    if (can_start && doctor->engine.model)
        doctor_check_model(doctor);
    if (can_start && devices->on_gpu && doctor->compares_logits)
        doctor_check_logits(doctor);

    int ranks = (int)doctor->engine.rank_count;
    bool ok = !doctor->findings.has_problem;
    bool has_transport = ok && devices->ladder.has_transport;
    const char *fate = ok ? "run" : doctor->answers_wrongly ? "give wrong answers" : "not run";
    struct error conclusion;
    error_set(&conclusion, "TP=%d would %s on %s%s%s.", ranks, fate,
              devices->on_gpu ? "cuda" : "cpu", has_transport ? ", over transport " : "",
              has_transport ? ladder_rung_name(&devices->ladder, devices->ladder.transport) : "");
    return doctor_print(&doctor->findings, conclusion.message, doctor->json, error) &&
           (ok || error_set(error, "the problems that were found have to be solved first"));
}

int command_doctor(int argument_count, char **arguments)
{
    struct doctor doctor = {0};
    const struct option_group groups[] = {
        {"Doctor", specs, &doctor},
        {"The worker to judge", engine_settings_specs, &doctor.engine},
    };
    const struct option_command command = {
        .usage = "lockstep doctor [--tp N] [--model MODEL] [options]",
        .summary = "Says whether this machine would run such a worker and compute rightly, over "
                   "which transport, and what to change if not. Exits with 1 if it would not.",
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    return command_run(&command, argument_count, arguments, run, &doctor);
}
