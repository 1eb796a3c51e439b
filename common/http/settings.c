#include "common/http/settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/memory.h"
#include "common/http/server/tls.h"

#define FIELD(name) offsetof(struct http_settings, name)

const struct option_spec http_settings_specs[] = {
    {.name = "host",
     .kind = OPTION_TEXT,
     .offset = FIELD(host),
     .fallback = "127.0.0.1",
     .value_name = "ADDRESS",
     .help = "Address or name to listen on; 0.0.0.0 and :: both mean every address"},
    {.name = "port",
     .kind = OPTION_INTEGER,
     .offset = FIELD(port),
     .fallback = "8000",
     .maximum = UINT16_MAX,
     .value_name = "PORT",
     .help = "Port to listen on; 0 takes any free one"},
    {.name = "api-key",
     .kind = OPTION_LIST,
     .offset = FIELD(api_keys),
     .takes_several = true,
     .variable = "LOCKSTEP_API_KEY",
     .value_name = "KEY",
     .help = "Require one of these bearer tokens, except for the probes and /metrics"},
    {.name = "api-key-file",
     .kind = OPTION_TEXT,
     .offset = FIELD(api_key_file),
     .value_name = "FILE",
     .help = "Read the API key from a file, which keeps it out of the process list"},
    {.name = "ssl-certfile",
     .aliases = {"tls-cert-file"},
     .kind = OPTION_TEXT,
     .offset = FIELD(tls_certificate_file),
     .value_name = "FILE",
     .help = "Serve HTTPS with this PEM certificate chain; a renewed one is picked up"},
    {.name = "ssl-keyfile",
     .aliases = {"tls-key-file"},
     .kind = OPTION_TEXT,
     .offset = FIELD(tls_key_file),
     .value_name = "FILE",
     .help = "The certificate's private key, if it is not in the same file"},
    {.name = "allowed-origins",
     .kind = OPTION_LIST,
     .offset = FIELD(allowed_origins),
     .value_name = "ORIGINS",
     .help = "Web pages that may call the API, such as https://chat.example.com, or *"},
    {.name = "max-body-size",
     .kind = OPTION_SIZE,
     .offset = FIELD(max_body_bytes),
     .fallback = "16MiB",
     .minimum = KIB,
     .maximum = GIB,
     .value_name = "SIZE",
     .help = "Largest request body"},
    {.name = "max-buffered-bodies",
     .kind = OPTION_SIZE,
     .offset = FIELD(max_buffered_bytes),
     .fallback = "1GiB",
     .minimum = KIB,
     .maximum = 1024 * GIB,
     .value_name = "SIZE",
     .help = "Most bytes of requests in memory at once, not counting those up to 16 KiB"},
    {.name = "max-connections",
     .kind = OPTION_INTEGER,
     .offset = FIELD(max_connections),
     .fallback = "16384",
     .minimum = 1,
     .maximum = 1 << 20,
     .value_name = "COUNT",
     .help = "Most client connections at once; lowered to fit the open-file limit"},
    /* Longer than clients and load balancers pool a connection, so that they close it first. */
    {.name = "client-timeout",
     .kind = OPTION_DURATION,
     .offset = FIELD(client_timeout_ms),
     .fallback = "75s",
     .minimum = 1000,
     .maximum = 24 * 3600 * 1000,
     .value_name = "DURATION",
     .help = "How long a connection may be idle, and a request may take to arrive"},
    {.name = "drain-timeout",
     .kind = OPTION_DURATION,
     .offset = FIELD(drain_timeout_ms),
     .fallback = "30s",
     .maximum = 24 * 3600 * 1000,
     .value_name = "DURATION",
     .help = "How long requests may take to finish after SIGTERM"},
    {.name = "log-format",
     .kind = OPTION_CHOICE,
     .offset = FIELD(log_format),
     .fallback = "text",
     .choices = log_format_names,
     .help = "Form of the lines on standard error"},
    {.name = "log-level",
     .kind = OPTION_CHOICE,
     .offset = FIELD(log_level),
     .fallback = "info",
     .choices = log_level_names,
     .help = "With warning or error, leave out the lines below that; errors and the access log "
             "are always written"},
    {.name = "access-log",
     .kind = OPTION_SWITCH,
     .offset = FIELD(access_log),
     .help = "Log a line for each request but the probes; it never holds a prompt or a key"},
    {.name = "disable-openapi",
     .kind = OPTION_SWITCH,
     .offset = FIELD(hides_openapi),
     .help = "Do not serve /openapi.json, the description of the API"},
    {.name = "listen-fd",
     .kind = OPTION_INTEGER,
     .offset = FIELD(listen_fd),
     .fallback = "-1",
     .minimum = -1,
     .maximum = INT_MAX},
    {0},
};

/* The messages never quote the key, since they are logged. */
static bool check_key(struct str key, const char *source, struct error *error)
{
    if (key.length == 0)
        return error_set(error, "the API key in %s is empty", source);
    if (key.length > HTTP_MAX_KEY_BYTES)
        return error_set(error, "the API key in %s is longer than %zu bytes", source,
                         HTTP_MAX_KEY_BYTES);
    for (size_t i = 0; i < key.length; i++) {
        unsigned char byte = (unsigned char)key.data[i];
        if (byte <= ' ' || byte > '~')
            return error_set(error,
                             "the API key in %s must be printable ASCII with no spaces, "
                             "and byte %zu is not",
                             source, i + 1);
    }
    return true;
}

static bool take_key(struct http_settings *settings, struct str key, struct error *error)
{
    if (!check_key(key, settings->api_key_file, error))
        return false;
    if (settings->api_keys.count == 0)
        option_list_append(&settings->api_keys, memory_copy(key.data, key.length));
    return option_list_has(&settings->api_keys, key) ||
           error_set(error, "--api-key-file and --api-key (or LOCKSTEP_API_KEY) give different "
                            "keys; set only one");
}

static bool read_key_file(struct http_settings *settings, struct error *error)
{
    struct buffer content = {0};
    bool ok = file_read_text(settings->api_key_file, 2 * HTTP_MAX_KEY_BYTES, &content, error)
                  ? take_key(settings, str_trim(buffer_str(&content)), error)
                  : error_prefix(error, "--api-key-file");
    buffer_free(&content);
    return ok;
}

static bool finish_keys(struct http_settings *settings, struct error *error)
{
    const struct option_list *keys = &settings->api_keys;
    for (size_t i = 0; i < keys->count; i++) {
        if (!check_key(str_from(keys->items[i]), "--api-key or LOCKSTEP_API_KEY", error))
            return keys->count > 1 && error_prefix(error, "key %zu of %zu", i + 1, keys->count);
    }
    if (settings->api_key_file && !read_key_file(settings, error))
        return false;
    settings->api_key = keys->count > 0 ? keys->items[0] : NULL;
    return true;
}

/* Writes it as a browser sends it: in lower case, with no final slash and no default port. */
static bool add_origin(struct option_list *origins, struct str given, struct error *error)
{
    char *origin = memory_copy(given.data, given.length);
    option_list_append(origins, origin);
    if (str_is(given, "*"))
        return true;
    for (char *letter = origin; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    size_t scheme = strspn(origin, "abcdefghijklmnopqrstuvwxyz0123456789+-.");
    bool has_scheme = scheme > 0 && strncmp(origin + scheme, "://", 3) == 0;
    size_t host =
        has_scheme ? strspn(origin + scheme + 3, "abcdefghijklmnopqrstuvwxyz0123456789-._:[]") : 0;
    struct str bare = {origin, scheme + 3 + host}, rest = str_skip(given, bare.length);
    if (host == 0 || (rest.length > 0 && !str_is(rest, "/")))
        return error_set(error,
                         "--allowed-origins: \"%.*s\" is neither * nor SCHEME://HOST[:PORT], such "
                         "as https://chat.example.com",
                         STR_ARG(given));
    if (str_starts_with(bare, STR("http:")) && str_ends_with(bare, STR(":80")))
        bare.length -= strlen(":80");
    else if (str_starts_with(bare, STR("https:")) && str_ends_with(bare, STR(":443")))
        bare.length -= strlen(":443");
    origin[bare.length] = '\0';
    return true;
}

/* A value is origins with commas between them, or a JSON array as in vLLM. */
static bool add_origins(struct option_list *origins, struct str value, struct error *error)
{
    bool ok = true;
    if (!str_starts_with(value, STR("["))) {
        while (ok && value.length > 0)
            ok = add_origin(origins, str_trim(str_split(&value, ',')), error);
        return ok;
    }
    json_object *array = json_parse(value, error);
    if (!array)
        return error_prefix(error, "--allowed-origins");
    for (size_t i = 0; ok && i < json_count(array); i++) {
        struct str origin = json_to_str(json_object_array_get_idx(array, i));
        ok = origin.data ? add_origin(origins, origin, error)
                         : error_set(error, "--allowed-origins: item %zu is not a string", i + 1);
    }
    json_object_put(array);
    return ok;
}

static bool finish_origins(struct http_settings *settings, struct error *error)
{
    struct option_list given = settings->allowed_origins;
    settings->allowed_origins = (struct option_list){0};
    bool ok = true;
    for (size_t i = 0; ok && i < given.count; i++)
        ok = add_origins(&settings->allowed_origins, str_trim(str_from(given.items[i])), error);
    option_list_free(&given);
    return ok;
}

static bool check_tls(const struct http_settings *settings, struct error *error)
{
    if (settings->tls_certificate_file)
        return http_tls_check(settings, error);
    return !settings->tls_key_file || error_set(error, "--ssl-keyfile needs --ssl-certfile");
}

bool http_settings_finish(struct http_settings *settings, struct error *error)
{
    return finish_keys(settings, error) && finish_origins(settings, error) &&
           check_tls(settings, error);
}
