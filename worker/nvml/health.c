#include "worker/nvml/health.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/json.h"

/* NVML's first reason for low clocks is that the GPU has no work, which is no fault. */
#define FIRST_THROTTLE_BIT 1
#define THROTTLE_BITS 63

struct health_reading health_unknown(const char *problem)
{
    struct health_reading reading = {0};
    for (size_t i = 0; i < HEALTH_FIGURE_COUNT; i++)
        reading.figures[i] = HEALTH_UNKNOWN;
    snprintf(reading.problem, sizeof(reading.problem), "%s", problem);
    return reading;
}

static void forget_xid(struct health_xids *xids, uint32_t index)
{
    xids->count--;
    memmove(&xids->all[index], &xids->all[index + 1], (xids->count - index) * sizeof(*xids->all));
}

void health_note_xid(struct health_xids *xids, struct health_xid xid)
{
    for (uint32_t i = 0; i < xids->count; i++) {
        if (xids->all[i].number == xid.number)
            forget_xid(xids, i);
    }
    if (xids->count == HEALTH_KEPT_XIDS)
        forget_xid(xids, 0);
    xids->all[xids->count++] = xid;
}

void health_expire_xids(struct health_xids *xids, int64_t now_ms)
{
    while (xids->count > 0 && now_ms - xids->all[0].at_ms > HEALTH_XID_AGE_MS)
        forget_xid(xids, 0);
}

static void write_reasons(struct buffer *out, int64_t reasons, const char *quote)
{
    static const char *const names[] = {
        "idle",           "application_clocks", "sw_power_cap", "hw_slowdown",
        "sync_boost",     "sw_thermal",         "hw_thermal",   "hw_power_brake",
        "display_clocks", "board_limit",        "reliability",
    };
    const char *before = "";
    for (uint32_t bit = FIRST_THROTTLE_BIT; bit < THROTTLE_BITS; bit++) {
        if (!(reasons >> bit & 1))
            continue;
        if (bit < COUNT_OF(names))
            buffer_format(out, "%s%s%s%s", before, quote, names[bit], quote);
        else
            buffer_format(out, "%s%sbit_%u%s", before, quote, bit, quote);
        before = ", ";
    }
}

/* Each clause ends in "; ". */
static void write_clauses(struct buffer *out, const int64_t *figures)
{
    int64_t reasons = figures[HEALTH_THROTTLE_REASONS];
    if (reasons >= 1 << FIRST_THROTTLE_BIT) {
        buffer_append(out, STR("throttled ("));
        write_reasons(out, reasons, "");
        buffer_append(out, STR("); "));
    } else if (reasons != HEALTH_UNKNOWN) {
        buffer_append(out, STR("not throttled; "));
    }
    if (figures[HEALTH_SM_CLOCK_MHZ] >= 0 && figures[HEALTH_MAX_SM_CLOCK_MHZ] >= 0)
        buffer_format(out, "%" PRId64 " of %" PRId64 " MHz; ", figures[HEALTH_SM_CLOCK_MHZ],
                      figures[HEALTH_MAX_SM_CLOCK_MHZ]);
    if (figures[HEALTH_TEMPERATURE_C] >= 0)
        buffer_format(out, "%" PRId64 " C; ", figures[HEALTH_TEMPERATURE_C]);
    if (figures[HEALTH_ECC_UNCORRECTED] > 0)
        buffer_format(out, "uncorrected ECC errors: %" PRId64 "; ",
                      figures[HEALTH_ECC_UNCORRECTED]);
    if (figures[HEALTH_ECC_CORRECTED] > 0)
        buffer_format(out, "corrected ECC errors: %" PRId64 "; ", figures[HEALTH_ECC_CORRECTED]);
    if (figures[HEALTH_REMAPPED_ROWS] > 0)
        buffer_format(out, "remapped rows: %" PRId64 "; ", figures[HEALTH_REMAPPED_ROWS]);
    if (figures[HEALTH_REMAP_PENDING] > 0)
        buffer_append(out, STR("a remapping waits for a reset; "));
    if (figures[HEALTH_REMAP_FAILED] > 0)
        buffer_append(out, STR("a remapping has failed; "));
}

void health_write_summary(struct buffer *out, const struct health_reading *reading,
                          const struct health_xids *xids)
{
    struct buffer clauses = {0};
    write_clauses(&clauses, reading->figures);
    for (uint32_t i = 0; i < xids->count; i++)
        buffer_format(&clauses, "Xid %" PRIu64 "; ", xids->all[i].number);
    if (reading->problem[0] != '\0')
        buffer_format(&clauses, "%s; ", reading->problem);
    buffer_append(out, clauses.length > 0
                           ? (struct str){clauses.data, clauses.length - strlen("; ")}
                           : STR("nothing is known"));
    buffer_free(&clauses);
}

static void write_figures(struct buffer *out, const int64_t *figures)
{
    static const char *const keys[HEALTH_FIGURE_COUNT] = {
        [HEALTH_THROTTLE_REASONS] = "throttle_reasons",
        [HEALTH_SM_CLOCK_MHZ] = "sm_clock_mhz",
        [HEALTH_MAX_SM_CLOCK_MHZ] = "max_sm_clock_mhz",
        [HEALTH_MEMORY_CLOCK_MHZ] = "memory_clock_mhz",
        [HEALTH_TEMPERATURE_C] = "temperature_c",
        [HEALTH_ECC_CORRECTED] = "ecc_corrected",
        [HEALTH_ECC_UNCORRECTED] = "ecc_uncorrected",
        [HEALTH_REMAPPED_ROWS] = "remapped_rows",
        [HEALTH_REMAP_PENDING] = "remap_pending",
        [HEALTH_REMAP_FAILED] = "remap_failed",
    };
    for (enum health_figure i = 0; i < HEALTH_FIGURE_COUNT; i++) {
        buffer_format(out, ",\"%s\":", keys[i]);
        if (figures[i] < 0) {
            buffer_append(out, STR("null"));
        } else if (i == HEALTH_THROTTLE_REASONS) {
            buffer_append_byte(out, '[');
            write_reasons(out, figures[i], "\"");
            buffer_append_byte(out, ']');
        } else if (i == HEALTH_REMAP_PENDING || i == HEALTH_REMAP_FAILED) {
            buffer_append(out, figures[i] ? STR("true") : STR("false"));
        } else {
            buffer_format(out, "%" PRId64, figures[i]);
        }
    }
}

void health_write_members(struct buffer *out, const struct health_reading *reading,
                          const struct health_xids *xids)
{
    json_write_text_member(out, "problem", reading->problem[0] != '\0' ? reading->problem : NULL);
    write_figures(out, reading->figures);
    if (!xids->is_heard) {
        buffer_append(out, STR(",\"xids\":null"));
        return;
    }
    buffer_append(out, STR(",\"xids\":["));
    for (uint32_t i = 0; i < xids->count; i++) {
        char time[CLOCK_TEXT_SIZE];
        buffer_format(out, "%s{\"xid\":%" PRIu64 ",\"time\":\"%s\"}", i > 0 ? "," : "",
                      xids->all[i].number, clock_format(xids->all[i].wall_ms, time));
    }
    buffer_append_byte(out, ']');
}
