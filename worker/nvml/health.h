/* What NVML knows of one GPU, as plain data that can cross a socket, and how it is shown. */
#pragma once

#include "common/base/buffer.h"

#define HEALTH_UNKNOWN (-1)
#define HEALTH_KEPT_XIDS 8
/* An older Xid is not shown with a verdict. */
#define HEALTH_XID_AGE_MS (10 * 60 * 1000)

enum health_figure {
    HEALTH_THROTTLE_REASONS, /* NVML's bits */
    HEALTH_SM_CLOCK_MHZ,
    HEALTH_MAX_SM_CLOCK_MHZ,
    HEALTH_MEMORY_CLOCK_MHZ,
    HEALTH_TEMPERATURE_C,
    HEALTH_ECC_CORRECTED, /* these two since the driver was loaded */
    HEALTH_ECC_UNCORRECTED,
    HEALTH_REMAPPED_ROWS,
    HEALTH_REMAP_PENDING,
    HEALTH_REMAP_FAILED,
    HEALTH_FIGURE_COUNT,
};

struct health_reading {
    int64_t figures[HEALTH_FIGURE_COUNT]; /* HEALTH_UNKNOWN where the card or driver has none */
    char problem[192];                    /* why NVML failed, or empty */
};

/* The latest time of each of the latest Xids, oldest first. One that repeats hides no other. */
struct health_xids {
    bool is_heard; /* whether a listener has been registered */
    uint32_t count;
    struct health_xid {
        uint64_t number;
        int64_t at_ms; /* on the monotonic clock */
        int64_t wall_ms;
    } all[HEALTH_KEPT_XIDS];
};

/* Knows no figure. */
struct health_reading health_unknown(const char *problem);
void health_note_xid(struct health_xids *xids, struct health_xid xid);
/* Forgets those that are too old at `now_ms`. */
void health_expire_xids(struct health_xids *xids, int64_t now_ms);

/* One line, for people. */
void health_write_summary(struct buffer *out, const struct health_reading *reading,
                          const struct health_xids *xids);
/* JSON members, each after a comma. */
void health_write_members(struct buffer *out, const struct health_reading *reading,
                          const struct health_xids *xids);
