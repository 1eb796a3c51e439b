/* Versions of NCCL that are known to fail on some cards, in ways that look like a bad transport. */
#include "cli/doctor/checks.h"

#include <string.h>

/* RTX 50 and RTX PRO Blackwell. */
#define CAPABILITY_MAJOR 12
/* Earlier ones ask for more shared memory than these cards have, so no collective starts. */
#define FIRST_TO_RUN "2.26"
/* The build of 2.26.2 for CUDA 12.2 makes illegal accesses, from 512 KiB on. */
#define FIRST_SOUND "2.27"

bool doctor_check_nccl(struct doctor *doctor)
{
    const char *version = doctor->devices.inventory.nccl;
    struct rank_setup group = {0};
    devices_place(&doctor->devices, &doctor->engine, &group);
    if (!group.on_gpu || group.rank_count == 1 || strverscmp(version, FIRST_SOUND) >= 0)
        return true;
    for (const struct rank_gpu *gpu = group.gpus; gpu < group.gpus + group.rank_count; gpu++) {
        if (gpu->device.capability / 10 != CAPABILITY_MAJOR)
            continue;
        bool may_run = strverscmp(version, FIRST_TO_RUN) >= 0;
        doctor_note(&doctor->findings, may_run ? DOCTOR_WARNING : DOCTOR_PROBLEM, "nccl",
                    "Install NCCL " FIRST_SOUND " or later, built for CUDA 12.8 or later, and put "
                    "it first in LD_LIBRARY_PATH; or use Lockstep's image. --tp 1 is not affected.",
                    "NCCL %s is too old for cuda:%u (%s): %s", version, gpu->index,
                    gpu->device.name,
                    may_run ? "some builds of it crash on such cards in large collectives"
                            : "it fails on such cards, over every transport");
        return may_run;
    }
    return true;
}
