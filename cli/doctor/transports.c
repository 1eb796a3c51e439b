#include "cli/doctor/checks.h"

#include "common/base/log.h"

#define FAULTY_PEER_REMEDY                                                                         \
    "The driver advertises peer access that does not work. On bare metal, turn off PCIe ACS and "  \
    "the IOMMU (or boot with iommu=pt); in a virtual machine, ask for ATS on the GPUs."

static const char *remedy_for(enum transport transport, enum rung_result result)
{
    if (result == RUNG_SKIPPED)
        return NULL;
    if (transport == TRANSPORT_PEER)
        return result == RUNG_ERROR
                   ? "Choose GPUs that `nvidia-smi topo -p2p r` marks OK, with "
                     "CUDA_VISIBLE_DEVICES. GeForce cards and many virtual machines have none."
                   : FAULTY_PEER_REMEDY;
    if (transport == TRANSPORT_SHARED_MEMORY)
        return "Give /dev/shm 1 GiB: `docker run --shm-size=1g`, or a memory-backed emptyDir. "
               "NCCL_DEBUG=INFO shows more.";
    return "Bring the loopback interface up, and check NCCL_SOCKET_IFNAME and NCCL_NET. "
           "NCCL_DEBUG=INFO shows more.";
}

/* An emulator's times say nothing of any GPU, so they are left out. */
static void write_times(struct buffer *text, struct buffer *json, const struct gpu_trial *trial,
                        bool emulated)
{
    if (emulated) {
        buffer_append(text, STR(" (emulated, so not timed)"));
        return;
    }
    buffer_append(json, STR(",\"all_reduce\":["));
    for (size_t i = 0; i < GPU_TRIAL_SIZES; i++) {
        unsigned long long bytes = trial->sizes[i].bytes;
        double seconds = trial->sizes[i].seconds;
        buffer_format(text, "%s%.0f KiB in %.0f us (%.3g GB/s)", i > 0 ? ", " : ": ",
                      (double)bytes / KIB, seconds * 1e6, (double)bytes / seconds / 1e9);
        buffer_format(json, "%s{\"bytes\":%llu,\"seconds\":%.6g}", i > 0 ? "," : "", bytes,
                      seconds);
    }
    buffer_append_byte(json, ']');
}

static void note_rung(struct doctor *doctor, enum transport transport)
{
    const struct ladder *ladder = &doctor->devices.ladder;
    const struct ladder_rung *rung = &ladder->rungs[transport];
    struct buffer *json = &doctor->findings.members;
    struct buffer text = {0};
    buffer_format(&text, "%s: %s", ladder_rung_name(ladder, transport),
                  ladder_result_name(rung->result));
    ladder_write_rung(json, ladder, transport);
    if (rung->result == RUNG_PASSED)
        write_times(&text, json, &rung->trial, doctor->devices.inventory.emulated);
    buffer_append_byte(json, '}');
    if (rung->message.message[0] != '\0')
        buffer_format(&text, "; %s", rung->message.message);

    bool failed = rung->result >= RUNG_ERROR;
    enum doctor_status status = !failed                 ? DOCTOR_OK
                                : ladder->has_transport ? DOCTOR_WARNING
                                                        : DOCTOR_PROBLEM;
    doctor_note(&doctor->findings, status, "transport", remedy_for(transport, rung->result), "%s",
                text.data);
    buffer_free(&text);
}

static void note_pair(struct doctor *doctor, const struct rank_gpu pair[2],
                      const struct ladder_rung *rung)
{
    bool claimed = ladder_pair_is_claimed(&pair[0], &pair[1]);
    bool deceives = claimed && rung->result >= RUNG_ERROR;
    const char *measured = ladder_result_name(rung->result);
    doctor_note(&doctor->findings, deceives ? DOCTOR_WARNING : DOCTOR_OK, "peer_access",
                FAULTY_PEER_REMEDY, "cuda:%u and cuda:%u: %s by the driver; trial: %s%s",
                pair[0].index, pair[1].index, claimed ? "claimed" : "not claimed", measured,
                !rung->may_use_host ? ""
                : claimed           ? ", perhaps through the host"
                                    : ", through the host");
    buffer_format(&doctor->findings.members,
                  "{\"devices\":[\"cuda:%u\",\"cuda:%u\"],\"claimed\":%s,\"trial\":\"%s\","
                  "\"may_use_host\":%s}",
                  pair[0].index, pair[1].index, claimed ? "true" : "false", measured,
                  rung->may_use_host ? "true" : "false");
}

static struct ladder_rung try_pair(struct doctor *doctor, const struct rank_setup *pair)
{
    if (doctor->engine.rank_count == 2)
        return doctor->devices.ladder.rungs[TRANSPORT_PEER];
    if (!doctor->tries_pairs)
        return (struct ladder_rung){.result = RUNG_NOT_TRIED};
    log_info("trying peer access between cuda:%u and cuda:%u", pair->gpus[0].index,
             pair->gpus[1].index);
    struct errand_limits limits = devices_limits(&doctor->engine, NULL);
    struct ladder ladder = {0};
    struct error error;
    if (!ladder_try(&ladder, TRANSPORT_PEER, pair, &limits, &error))
        doctor_note(&doctor->findings, DOCTOR_WARNING, "peer_access", NULL, "%s", error.message);
    return ladder.rungs[TRANSPORT_PEER];
}

static void check_pairs(struct doctor *doctor, const struct rank_setup *group)
{
    struct rank_setup pair = *group;
    pair.rank_count = 2;
    buffer_append(&doctor->findings.members, STR(",\"peer_access\":["));
    for (uint32_t first = 0; !group->shares_gpu && first < group->rank_count; first++) {
        for (uint32_t second = first + 1; second < group->rank_count; second++) {
            pair.gpus[0] = group->gpus[first];
            pair.gpus[1] = group->gpus[second];
            if (second > 1)
                buffer_append_byte(&doctor->findings.members, ',');
            struct ladder_rung rung = try_pair(doctor, &pair);
            note_pair(doctor, pair.gpus, &rung);
        }
    }
    buffer_append_byte(&doctor->findings.members, ']');
}

/* Unlike a worker, this goes on below the rung that passes, to show what each would give. */
static bool try_every_rung(struct doctor *doctor, const struct rank_setup *group,
                           struct error *error)
{
    struct ladder *ladder = &doctor->devices.ladder;
    struct errand_limits limits = devices_limits(&doctor->engine, NULL);
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++) {
        log_info("trying transport %s", transport_name(transport));
        if (!ladder_try(ladder, transport, group, &limits, error) && !ladder->has_transport)
            return false;
    }
    ladder_compare_levels(ladder, group, &limits);
    return true;
}

bool doctor_check_transports(struct doctor *doctor)
{
    struct doctor_findings *findings = &doctor->findings;
    const struct ladder *ladder = &doctor->devices.ladder;
    struct rank_setup group = {0};
    devices_place(&doctor->devices, &doctor->engine, &group);
    bool has_ladder = group.on_gpu && group.rank_count > 1;
    struct error error;
    if (has_ladder ? !try_every_rung(doctor, &group, &error)
                   : !devices_try(&doctor->engine, NULL, &doctor->devices, &error)) {
        doctor_note(findings, DOCTOR_PROBLEM, "gpu",
                    "If the error names no remedy, see in nvidia-smi that the GPU is healthy and "
                    "has free memory.",
                    "%s", error.message);
        return false;
    }
    if (!has_ladder) {
        doctor_note(findings, DOCTOR_OK, "transport", NULL,
                    group.rank_count == 1 ? "one rank needs none"
                                          : "CPU ranks sum through memory that they share");
        return true;
    }

    buffer_append(&findings->members, STR(",\"transport_trials\":["));
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++) {
        note_rung(doctor, transport);
        buffer_append_byte(&findings->members, transport + 1 < TRANSPORT_COUNT ? ',' : ']');
    }
    if (ladder->has_transport)
        buffer_format(&findings->members, ",\"transport\":\"%s\"",
                      ladder_rung_name(ladder, ladder->transport));
    else if (!findings->has_problem)
        doctor_note(findings, DOCTOR_PROBLEM, "transport", "Unset the variables named above.",
                    "every transport is ruled out");
    check_pairs(doctor, &group);
    return ladder->has_transport;
}
