#include "operator/settings.h"

#include "common/kube/object.h"

#define AT(member) .offset = offsetof(struct operator_settings, member)
#define DAY_MS (24.0 * 3600 * 1000)

const char *const operator_pull_policies[] = {"IfNotPresent", "Always", "Never", NULL};

/* clang-format off */
const struct option_spec operator_settings_specs[] = {
    {"instance", {0}, OPTION_TEXT, AT(instance), "lockstep", .value_name = "NAME",
     .help = "This operator owns the ModelServers whose lockstep.dev/operator label says NAME, and "
             "unlabelled ones that no other owns. Operators of one name elect a leader."},
    {"namespace", {0}, OPTION_TEXT, AT(namespace), .value_name = "NAME",
     .help = "The one namespace to work in. By default, the service account's or the context's."},
    {"image", {0}, OPTION_TEXT, AT(image), .value_name = "IMAGE",
     .help = "The image for routers and CPU workers. Required."},
    {"cuda-image", {0}, OPTION_TEXT, AT(cuda_image), .value_name = "IMAGE",
     .help = "The image for workers whose device is cuda."},
    {"image-pull-policy", {0}, OPTION_CHOICE, AT(pull_policy), "IfNotPresent",
     .choices = operator_pull_policies, .help = "When nodes pull those images."},
    {"image-pull-secret", {0}, OPTION_LIST, AT(pull_secrets), .value_name = "NAME",
     .help = "A Secret with which to pull them."},
    {"lease-duration", {0}, OPTION_DURATION, AT(lease_duration_ms), "15s", 1000, DAY_MS,
     .help = "How long a leader that has vanished holds up its successor."},
    {"adopt-after", {0}, OPTION_DURATION, AT(adopt_after_ms), "5m", 1000, DAY_MS,
     .help = "How long another instance must be gone before its unlabelled ModelServers are taken."},
    {"replace-interval", {0}, OPTION_DURATION, AT(replace_interval_ms), "5m", 1000, DAY_MS,
     .help = "The least time between two replacements of a ModelServer's failing workers."},
    {"replace-after", {0}, OPTION_DURATION, AT(replace_after_ms), "1m", 1000, DAY_MS,
     .help = "How long a worker that is set aside must have been unready before it is replaced."},
    {"avoid-node-for", {0}, OPTION_DURATION, AT(avoid_node_ms), "30m", 1000, DAY_MS,
     .help = "How long new workers keep off the node of such a worker, if another has room."},
    {"stuck-after", {0}, OPTION_DURATION, AT(stuck_after_ms), "20m", 1000, DAY_MS,
     .help = "How long a pod that cannot start may hold up the eviction of the others."},
    {"poll-interval", {0}, OPTION_DURATION, AT(poll_interval_ms), "2s", 100, DAY_MS,
     .help = "How often each worker is asked for its state and incidents."},
    {"host", {0}, OPTION_TEXT, AT(host), "127.0.0.1", .value_name = "ADDRESS",
     .help = "Where to serve /livez, /readyz and /metrics; 0.0.0.0 means every address."},
    {"port", {0}, OPTION_INTEGER, AT(port), "8000", 0, UINT16_MAX, .value_name = "PORT",
     .help = "Their port; 0 takes any free one."},
    {"log-format", {0}, OPTION_CHOICE, AT(log_format), "text", .choices = log_format_names,
     .help = "Form of the lines on standard error."},
    {0},
};
/* clang-format on */

bool operator_settings_check(const struct operator_settings *settings, struct error *error)
{
    if (!settings->image || !settings->image[0])
        return error_set(error, "--image is required: the image for routers and CPU workers");
    if (!kube_is_dns_label(str_from(settings->instance)))
        return error_set(error,
                         "--instance \"%s\" must be 1 to 63 lower-case letters, digits and inner "
                         "dashes",
                         settings->instance);
    return true;
}
