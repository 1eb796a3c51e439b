#include <unistd.h>

#include "cli/commands.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "operator/operator.h"

static bool run(void *context, struct error *error)
{
    const struct operator_settings *settings = context;
    if (!operator_settings_check(settings, error))
        return false;
    int signal_fd = process_stop_signals(error);
    if (signal_fd < 0)
        return false;
    log_start("operator");
    bool ok = operator_run(settings, signal_fd, error);
    close(signal_fd);
    return ok;
}

int command_operator(int argument_count, char **arguments)
{
    struct operator_settings settings = {0};
    const struct option_group groups[] = {
        {"Operator", operator_settings_specs, &settings},
        {"Kubernetes", kube_settings_specs, &settings.kube},
    };
    const struct option_command command = {
        .usage = "lockstep operator --image IMAGE [options]",
        .summary =
            "Turns the ModelServers of one namespace into workers, routers and Services, and "
            "reports on them in their status and Events.",
        .groups = groups,
        .group_count = COUNT_OF(groups),
    };
    return command_run(&command, argument_count, arguments, run, &settings);
}
