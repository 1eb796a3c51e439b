#include "worker/server/speed_report.h"

#include <stdio.h>

#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/metrics/metrics.h"

/* All that decides how fast this model runs, and nothing that tells one such worker from another.
 */
static void write_hardware(struct buffer *out, const struct worker *worker)
{
    const struct engine_setup *setup = &worker->model->setup;
    const struct rank_setup *ranks = &setup->group.setup;
    struct buffer text = {0};
    buffer_format(&text, "%s, tp%u", machine_processor_name(), ranks->rank_count);
    if (!ranks->on_gpu)
        buffer_format(&text, ", %s", worker->group.description);
    for (uint32_t rank = 0; ranks->on_gpu && rank < ranks->rank_count; rank++)
        buffer_format(&text, ", %s (%u SMs)", ranks->gpus[rank].device.name,
                      ranks->gpus[rank].device.multiprocessors);
    if (setup->ladder.has_transport)
        buffer_format(&text, ", %s", ladder_rung_name(&setup->ladder, setup->ladder.transport));
    if (ranks->on_gpu && ranks->eager)
        buffer_format(&text, ", eager");
    json_write_string(out, buffer_str(&text));
    buffer_free(&text);
}

void speed_report_status(struct buffer *out, const struct worker *worker)
{
    const struct group_status *group = &worker->group;
    double slowdown = 1;
    for (uint32_t rank = 0; rank < group->rank_count; rank++)
        slowdown = MAX_OF(slowdown, group->speed.slowdowns[rank]);
    buffer_format(out, ",\"slowdown\":" SPEED_FACTOR_FORMAT, slowdown);
    if (!group->has_been_ready)
        return;
    buffer_append(out, STR(",\"speed\":{\"hardware\":"));
    write_hardware(out, worker);
    if (group->speed.token_ms > 0)
        buffer_format(out, ",\"relative_cost\":%.4g}", group->speed.token_ms);
    else
        buffer_append(out, STR(",\"relative_cost\":null}"));
}

void speed_report_metrics(struct buffer *out, const struct group_status *group)
{
    metrics_family(out, "lockstep_rank_slowdown", "gauge",
                   "How many times as long as usual a slow rank's work takes; otherwise 1.");
    for (uint32_t i = 0; i < group->rank_count; i++) {
        char rank[16];
        snprintf(rank, sizeof(rank), "%u", i);
        metrics_sample(out, "lockstep_rank_slowdown", LABELS("rank", rank),
                       group->speed.slowdowns[i]);
    }
}
