#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/base/process.h"
#include "worker/nvml/listener.h"

int command_nvml(int argument_count, char **arguments)
{
    if (!listener_run(PROCESS_PASSED_FD, argument_count, arguments))
        return command_fail(EXIT_USAGE, "this command can only be started by `lockstep worker`");
    /* Without exit handlers, since a thread may be inside the library. */
    _exit(EXIT_SUCCESS);
}
