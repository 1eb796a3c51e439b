#include "worker/nvml/listener.h"

#include <sys/socket.h>

#include "common/base/thread.h"
#include "kernels/gpu.h"
#include "worker/nvml/library.h"

/* Constant once the thread for Xids runs. */
struct listener {
    int fd;
    char **arguments;
    uint32_t rank_count;
    const struct nvml *nvml;
    struct nvml_events *events;
    struct nvml_device *devices[GPU_MAX_DEVICES]; /* NULL if it was not found at the start */
};

static void tell(const struct listener *listener, struct listener_message message)
{
    /* If the worker has gone, the next receive says so. */
    (void)send(listener->fd, &message, sizeof(message), MSG_NOSIGNAL);
}

static struct nvml_device *find(const struct listener *listener, size_t rank, struct error *error)
{
    return nvml_find(listener->nvml, listener->arguments[2 * rank],
                     listener->arguments[2 * rank + 1], error);
}

/* Ranks may share a card. */
static void tell_of_card(const struct listener *listener, const struct nvml_device *device,
                         struct listener_message message)
{
    for (message.rank = 0; message.rank < listener->rank_count; message.rank++) {
        if (listener->devices[message.rank] == device)
            tell(listener, message);
    }
}

static void *pass_on_xids(void *context)
{
    const struct listener *listener = context;
    for (;;) {
        struct listener_message message = {.news = LISTENER_XID};
        struct nvml_device *device =
            nvml_events_wait(listener->nvml, listener->events, &message.xid);
        tell_of_card(listener, device, message);
    }
    return NULL;
}

static bool is_first_on_card(const struct listener *listener, uint32_t rank)
{
    for (uint32_t earlier = 0; earlier < rank; earlier++) {
        if (listener->devices[earlier] == listener->devices[rank])
            return false;
    }
    return listener->devices[rank] != NULL;
}

static bool listen_for_xids(struct listener *listener, struct error *error)
{
    listener->events = nvml_events_create(listener->nvml);
    bool hears_any = false;
    for (uint32_t rank = 0; listener->events && rank < listener->rank_count; rank++) {
        struct nvml_device *device = listener->devices[rank];
        if (!is_first_on_card(listener, rank) ||
            !nvml_events_add(listener->nvml, listener->events, device))
            continue;
        tell_of_card(listener, device, (struct listener_message){.news = LISTENER_HEARS_XIDS});
        hears_any = true;
    }
    pthread_t thread;
    return !hears_any || thread_start(&thread, "xids", pass_on_xids, listener, error);
}

static bool start(struct listener *listener, struct error *error)
{
    listener->nvml = nvml_open(error);
    if (!listener->nvml)
        return false;
    for (uint32_t rank = 0; rank < listener->rank_count; rank++)
        listener->devices[rank] = find(listener, rank, error);
    return listen_for_xids(listener, error);
}

static struct health_reading read_rank(const struct listener *listener, uint32_t rank)
{
    struct error error;
    struct nvml_device *device = listener->devices[rank];
    if (!device)
        device = find(listener, rank, &error);
    return device ? nvml_read(listener->nvml, device) : health_unknown(error.message);
}

bool listener_run(int fd, int argument_count, char **arguments)
{
    if (argument_count < 2 || argument_count > 2 * GPU_MAX_DEVICES || argument_count % 2 != 0)
        return false;
    /* The thread for Xids is never joined, and so outlives this call. */
    static struct listener listener;
    listener = (struct listener){fd, arguments, .rank_count = (uint32_t)argument_count / 2};
    struct error error;
    if (!start(&listener, &error)) {
        tell(&listener, (struct listener_message){LISTENER_GIVES_UP,
                                                  .reading = health_unknown(error.message)});
        return true;
    }
    uint32_t rank;
    while (recv(fd, &rank, sizeof(rank), 0) == sizeof(rank) && rank < listener.rank_count)
        tell(&listener, (struct listener_message){LISTENER_READING, rank,
                                                  .reading = read_rank(&listener, rank)});
    return true;
}
