#include "worker/group/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALL_PAIRS "NCCL_P2P_LEVEL=SYS"

static const struct {
    enum transport first;
    enum transport last;
    const char *setting;
} settings[] = {
    /* By default, NCCL does without peer access across a host bridge, and does not say so. */
    {TRANSPORT_PEER, TRANSPORT_PEER, ALL_PAIRS},
    {TRANSPORT_SHARED_MEMORY, TRANSPORT_SOCKET, "NCCL_P2P_DISABLE=1"},
    /* From 2.24 on, NCCL shares host memory through cuMem, which can itself need peer access. */
    {TRANSPORT_SHARED_MEMORY, TRANSPORT_SOCKET, "NCCL_CUMEM_HOST_ENABLE=0"},
    {TRANSPORT_SOCKET, TRANSPORT_SOCKET, "NCCL_SHM_DISABLE=1"},
};
_Static_assert(COUNT_OF(settings) <= TRANSPORT_MAX_SETTINGS, "an environment has room for all");

static const char *const defaults[] = {
    /* All ranks are on this host, so nothing need listen beyond it. */
    "NCCL_SOCKET_IFNAME=lo",
    "NCCL_NET=Socket",
    "NCCL_RAS_ENABLE=0",
    /* Otherwise the first message of a new size stops a step to connect its algorithm. */
    "NCCL_RUNTIME_CONNECT=0",
    /* Sums inside an NVSwitch often fail or hang, and leaving that rung would cost NVLink. */
    "NCCL_NVLS_ENABLE=0",
    /* It adds an event to each collective in a graph, for an overlap that ranks never have. */
    "NCCL_GRAPH_MIXING_SUPPORT=0",
};
_Static_assert(COUNT_OF(defaults) < TRANSPORT_MAX_DEFAULTS, "there is room for these and a host");

const char *transport_name(enum transport transport)
{
    static const char *const names[TRANSPORT_COUNT] = {
        [TRANSPORT_PEER] = "peer",
        [TRANSPORT_SHARED_MEMORY] = "shared_memory",
        [TRANSPORT_SOCKET] = "socket",
    };
    return names[transport];
}

/* The user's NAME=value for the name that `setting` starts with. To NCCL, empty is unset. */
static const char *find(const char *const *variables, const char *setting)
{
    size_t through_equals = strcspn(setting, "=") + 1;
    for (; *variables; variables++) {
        if (strncmp(*variables, setting, through_equals) == 0)
            return (*variables)[through_equals] != '\0' ? *variables : NULL;
    }
    return NULL;
}

static bool is_on(const char *variable)
{
    return variable && strtol(strchr(variable, '=') + 1, NULL, 0) == 1;
}

/* The user's variable that rules the transport out, or NULL. */
static const char *find_veto(enum transport transport, const char *const *variables)
{
    const char *no_peer = find(variables, "NCCL_P2P_DISABLE=");
    const char *no_memory = find(variables, "NCCL_SHM_DISABLE=");
    const char *level = find(variables, "NCCL_P2P_LEVEL=");
    bool no_level = level && (strcmp(level, "NCCL_P2P_LEVEL=LOC") == 0 ||
                              strcmp(level, "NCCL_P2P_LEVEL=0") == 0);
    if (transport == TRANSPORT_PEER)
        return is_on(no_peer) ? no_peer : no_level ? level : NULL;
    if (no_peer && !is_on(no_peer) && !no_level)
        return no_peer;
    return is_on(no_memory) == (transport == TRANSPORT_SOCKET) ? NULL : no_memory;
}

const char *transport_find_peer_limit(const char *const *variables)
{
    /* In NCCL's older numbering, SYS is 4 and above. */
    const long sys_number = 4;
    const char *level = find(variables, ALL_PAIRS);
    bool is_limit = level && strcmp(level, ALL_PAIRS) != 0 &&
                    strtol(strchr(level, '=') + 1, NULL, 0) < sys_number;
    return is_limit ? level : NULL;
}

bool transport_select(enum transport transport, const char *const *variables,
                      struct transport_environment *environment, struct error *error)
{
    *environment = (struct transport_environment){0};
    const char *veto = find_veto(transport, variables);
    if (veto)
        return error_set(error, "the environment has %s", veto);
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (transport >= settings[i].first && transport <= settings[i].last &&
            !find(variables, settings[i].setting))
            environment->settings[count++] = settings[i].setting;
    }
    return true;
}

void transport_complete(const char *const *chosen, const char *const *variables, uint32_t rank,
                        bool shares_gpu, struct transport_rank_environment *environment)
{
    *environment = (struct transport_rank_environment){0};
    const char **next = environment->settings;
    while (chosen && *chosen)
        *next++ = *chosen++;
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        if (!find(variables, defaults[i]))
            *next++ = defaults[i];
    }
    /* NCCL refuses two ranks on one device, unless it takes them to be on different hosts. */
    snprintf(environment->host, sizeof(environment->host), "NCCL_HOSTID=lockstep-rank-%u", rank);
    if (shares_gpu)
        *next = environment->host;
}
