/* The options that every command with an HTTP port shares. */
#pragma once

#include "common/base/log.h"
#include "common/options/options.h"

#define HTTP_MAX_KEY_BYTES (4 * KIB)

struct http_settings {
    char *host;                         /* --host, 127.0.0.1 */
    int64_t port;                       /* --port, 8000; 0 takes any free one */
    struct option_list api_keys;        /* --api-key, or LOCKSTEP_API_KEY; any one admits */
    char *api_key_file;                 /* --api-key-file */
    char *tls_certificate_file;         /* --ssl-certfile; NULL for plain HTTP */
    char *tls_key_file;                 /* --ssl-keyfile; NULL if the key is with the certificate */
    struct option_list allowed_origins; /* --allowed-origins; once finished, one origin an item */
    int64_t max_buffered_bytes;         /* --max-buffered-bodies, 1GiB */
    int64_t client_timeout_ms;          /* --client-timeout, 75s; 0 means that too */
    int64_t max_body_bytes;             /* --max-body-size, 16MiB */
    int64_t max_connections;    /* --max-connections, 16384, or what the open-file limit allows */
    int64_t drain_timeout_ms;   /* --drain-timeout, 30s */
    enum log_format log_format; /* --log-format, text */
    enum log_level log_level;   /* --log-level, info */
    bool access_log;            /* --access-log */
    bool hides_openapi;         /* --disable-openapi */
    int64_t listen_fd; /* --listen-fd, internal: a socket that is already listening, or -1 */

    /* Borrowed, once finished: the first key, which is the one that workers are sent; or NULL. */
    const char *api_key;

    /* Not options: bodies for this path, if set, may exceed max_body_bytes by so much. */
    const char *large_body_path;
    size_t large_body_extra_bytes;
};

extern const struct option_spec http_settings_specs[];

/* After parsing: reads --api-key-file into api_keys, and checks the rest. */
bool http_settings_finish(struct http_settings *settings, struct error *error);
