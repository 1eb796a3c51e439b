#include "tests/faults/witness.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/server/outlet.h"

static bool is_wanted(void)
{
    return getenv("LOCKSTEP_WITNESS") != NULL;
}

static void testify(const char *seen, struct str of, const void *job)
{
    if (!is_wanted())
        return;
    struct buffer line = {0};
    buffer_format(&line, "{\"at\":%.3f,\"pid\":%d,\"job\":%" PRIuPTR ",\"seen\":\"%s\",\"of\":",
                  (double)clock_wall_ms() / 1000, getpid(), (uintptr_t)job, seen);
    json_write_string(&line, of);
    buffer_append(&line, STR("}\n"));
    file_write_all(STDERR_FILENO, buffer_str(&line));
    buffer_free(&line);
}

void witness_rank(uint32_t rank)
{
    char *number = memory_format("%u", rank);
    testify("rank", str_from(number), NULL);
    free(number);
}

/* The names of the rules that have acted, and were there at the last reading. */
static _Thread_local char *acting[RULES_MAX];
static _Thread_local size_t acting_count;

void witness_fault(const struct rule *rule)
{
    struct str name = rule_text(rule, "name");
    if (!name.data)
        return;
    for (size_t i = 0; i < acting_count; i++) {
        if (str_is(name, acting[i]))
            return;
    }
    acting[acting_count++] = memory_format("%.*s", STR_ARG(name));
    testify("fault", name, NULL);
}

void witness_rules(const struct rules *rules)
{
    for (size_t i = acting_count; i-- > 0;) {
        bool is_there = false;
        for (size_t j = 0; j < rules->count; j++)
            is_there |= str_is(rule_text(&rules->all[j], "name"), acting[i]);
        if (is_there)
            continue;
        testify("lifted", str_from(acting[i]), NULL);
        free(acting[i]);
        acting[i] = acting[--acting_count];
    }
}

static bool is_watched(void)
{
    char *path = memory_format("%s/watched", getenv("LOCKSTEP_FAULTS"));
    bool exists = file_exists(path);
    free(path);
    return exists;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(outlet_send) __real_outlet_send, __wrap_outlet_send;
__typeof__(outlet_close) __real_outlet_close, __wrap_outlet_close;

void __wrap_outlet_send(struct outlet *outlet, const struct wire_frame *frame)
{
    if (frame->kind == WIRE_ACCEPT)
        testify("accepted", http_request_id(outlet->delivery.exchange), outlet);
    else if ((frame->kind == WIRE_DATA || frame->kind == WIRE_END) && is_wanted() && is_watched())
        testify("sent", http_request_id(outlet->delivery.exchange), outlet);
    __real_outlet_send(outlet, frame);
}

void __wrap_outlet_close(struct outlet *outlet)
{
    testify("closed", STR(""), outlet);
    __real_outlet_close(outlet);
}
/* NOLINTEND(bugprone-reserved-identifier) */
