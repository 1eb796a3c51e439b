#include "worker/server/gpu_report.h"

#include <stdio.h>

#include "common/base/json.h"
#include "common/metrics/metrics.h"

void report_rank_device(struct buffer *out, const struct group_config *group, uint32_t rank)
{
    if (!group->setup.on_gpu) {
        buffer_format(out, ",\"device\":\"%s\"", group->device);
        return;
    }
    const struct rank_gpu *gpu = &group->setup.gpus[rank];
    buffer_format(out, ",\"device\":\"cuda:%u\",\"gpu\":{\"name\":", gpu->index);
    json_write_string(out, str_from(gpu->device.name));
    buffer_format(out, ",\"uuid\":\"%s\",\"pci_address\":\"%s\"}", gpu->device.uuid,
                  gpu->device.pci_address);
}

void report_transport(struct buffer *out, const struct ladder *ladder)
{
    if (!ladder->has_transport)
        return;
    buffer_format(out, ",\"transport\":\"%s\",\"transport_trials\":[",
                  ladder_rung_name(ladder, ladder->transport));
    for (enum transport transport = 0; transport <= ladder->transport; transport++) {
        ladder_write_rung(out, ladder, transport);
        buffer_append(out, transport < ladder->transport ? STR("},") : STR("}]"));
    }
}

void report_gpu_metrics(struct buffer *out, const struct engine_setup *setup)
{
    const struct rank_setup *ranks = &setup->group.setup;
    if (!ranks->on_gpu)
        return;
    metrics_family(out, "lockstep_rank_gpu_info", "gauge", "1, with each rank's GPU as labels.");
    for (uint32_t i = 0; i < ranks->rank_count; i++) {
        const struct gpu_device *gpu = &ranks->gpus[i].device;
        char rank[16];
        snprintf(rank, sizeof(rank), "%u", i);
        metrics_sample(out, "lockstep_rank_gpu_info",
                       LABELS("rank", rank, "name", gpu->name, "uuid", gpu->uuid, "pci_address",
                              gpu->pci_address),
                       1);
    }
    if (!setup->ladder.has_transport)
        return;
    metrics_family(
        out, "lockstep_transport_in_use", "gauge",
        "1 for the transport between the GPUs, 0 for the others; with each one's trial.");
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++)
        metrics_sample(out, "lockstep_transport_in_use",
                       LABELS("transport", ladder_rung_name(&setup->ladder, transport), "result",
                              ladder_result_name(setup->ladder.rungs[transport].result)),
                       transport == setup->ladder.transport);
}
