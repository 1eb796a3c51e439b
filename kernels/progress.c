#include "kernels/progress.h"

int64_t progress_waited_ns(const struct progress_record *progress)
{
    int64_t present_ns = PROGRESS_LOAD(progress->inside_ns) - PROGRESS_LOAD(progress->absent_ns);
    return PROGRESS_LOAD(progress->waited_ns) + (present_ns > 0 ? present_ns : 0);
}

void progress_reset_times(struct progress_record *progress)
{
    PROGRESS_STORE(progress->waited_ns, 0);
    PROGRESS_STORE(progress->inside_ns, 0);
    PROGRESS_STORE(progress->absent_ns, 0);
    PROGRESS_STORE(progress->paced_ns, 0);
}

const char *progress_phase_name(uint32_t phase)
{
    static const char *const names[PHASE_COUNT] = {
        [PHASE_SPAWN] = "spawn",
        [PHASE_OPEN_DEVICE] = "open_device",
        [PHASE_CONNECT] = "connect",
        [PHASE_TRY_TRANSPORT] = "try_transport",
        [PHASE_LOAD_WEIGHTS] = "load_weights",
        [PHASE_ALLOCATE_CACHE] = "allocate_cache",
        [PHASE_WARM_UP] = "warm_up",
        [PHASE_IDLE] = "idle",
        [PHASE_EMBED] = "embed",
        [PHASE_ATTENTION] = "attention",
        [PHASE_MLP] = "mlp",
        [PHASE_ALL_REDUCE] = "all_reduce",
        [PHASE_LOGITS] = "logits",
        [PHASE_GATHER] = "gather",
        [PHASE_SAMPLE] = "sample",
    };
    return phase < PHASE_COUNT ? names[phase] : "unknown";
}
