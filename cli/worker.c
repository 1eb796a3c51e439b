#include <fcntl.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/http/listen.h"
#include "common/wire/wire.h"
#include "worker/server/supervisor.h"

struct settings {
    struct worker_settings worker;
    char *termination_log;
    char *log_name;
};

static const struct option_spec queue_specs[] = {
    {"queue-timeout", .kind = OPTION_DURATION,
     .offset = offsetof(struct worker_settings, queue_timeout_ms), .fallback = "60s", .minimum = 1,
     .maximum = 24 * 3600 * 1000,
     .help = "How long a direct client's request waits in a queue that does not move."},
    {0},
};

static const struct option_spec specs[] = {
    {"termination-log", .kind = OPTION_TEXT, .offset = offsetof(struct settings, termination_log),
     .fallback = "/dev/termination-log", .value_name = "FILE",
     .help = "If this file exists, a worker that fails writes the cause there, for Kubernetes."},
    {"log-name", .kind = OPTION_TEXT, .offset = offsetof(struct settings, log_name),
     .fallback = "worker"},
    {0},
};

static void write_termination_message(const char *path, const struct error *error)
{
    int fd = open(path, O_WRONLY | O_TRUNC | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    file_write_all(fd, str_from(error->message));
    close(fd);
}

static bool serve(struct settings *settings, struct error *error)
{
    struct http_settings *http = &settings->worker.http;
    http->large_body_path = WIRE_PATH;
    http->large_body_extra_bytes = WIRE_MAX_ENVELOPE_EXTRA_BYTES;
    if (!engine_settings_check(&settings->worker.engine, error) ||
        !http_settings_finish(http, error))
        return false;
    int signal_fd = process_stop_signals(error);
    if (signal_fd < 0)
        return false;

    log_start(settings->log_name);
    int listen_fd = http->listen_fd >= 0 ? (int)http->listen_fd
                                         : http_listen(http->host, (uint16_t)http->port, error);
    bool ok = listen_fd >= 0 && worker_run(&settings->worker, listen_fd, signal_fd, error);
    if (listen_fd >= 0)
        close(listen_fd);
    close(signal_fd);
    return ok;
}

static bool run(void *context, struct error *error)
{
    struct settings *settings = context;
    bool ok = serve(settings, error);
    if (!ok)
        write_termination_message(settings->termination_log, error);
    return ok;
}

int command_worker(int argument_count, char **arguments)
{
    struct settings settings = {0};
    const struct option_group groups[] = {
        {"Model", engine_settings_specs, &settings.worker.engine},
        {"HTTP", http_settings_specs, &settings.worker.http},
        {"Queue", queue_specs, &settings.worker},
        {"Kubernetes", specs, &settings},
    };
    const struct option_command command = {
        .usage = "lockstep worker --model MODEL [options]",
        .summary = "Runs one tensor-parallel group, and serves it to a router or to clients.",
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    return command_run(&command, argument_count, arguments, run, &settings);
}
