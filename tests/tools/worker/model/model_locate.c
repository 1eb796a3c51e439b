/*
 * model_locate MODEL [--revision REVISION] [--no-weights]
 *
 * Prints the location and the last progress report as JSON. SIGTERM cancels.
 */
#include <curl/curl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "worker/model/hub.h"

static _Atomic bool cancelled;

struct tally {
    uint64_t done_bytes;
    uint64_t total_bytes;
};

static void on_terminate(int signal_number)
{
    (void)signal_number;
    cancelled = true;
}

static void on_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    if (!file || done_bytes > total_bytes)
        abort();
    *(struct tally *)context = (struct tally){done_bytes, total_bytes};
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    struct tally tally = {0};
    struct model_request request = {argv[1], .weights = true, .progress = on_progress,
                                    .context = &tally, .cancel = &cancelled};
    for (int i = 2; i < argc; i++) {
        if (!strcmp(argv[i], "--no-weights"))
            request.weights = false;
        else if (!strcmp(argv[i], "--revision") && i + 1 < argc)
            request.revision = argv[++i];
        else
            return 2;
    }
    signal(SIGTERM, on_terminate);
    signal(SIGPIPE, SIG_IGN);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct model_location location;
    struct error error;
    bool ok = model_locate(&request, &location, &error);
    curl_global_cleanup();
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
        return 3; /* the sanitizers exit with 1 */
    }
    struct buffer folder = {0};
    json_write_string(&folder, str_from(location.folder));
    printf("{\"folder\": %s, \"commit\": \"%s\", \"done\": %" PRIu64 ", \"total\": %" PRIu64 "}\n",
           folder.data, location.commit, tally.done_bytes, tally.total_bytes);
    buffer_free(&folder);
    free(location.folder);
    return 0;
}
