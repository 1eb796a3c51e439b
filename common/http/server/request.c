#include "common/http/server/private.h"

#include "common/http/api.h"

#define MAX_ID_BYTES 128
#define OWN_ID_BYTES 32
#define TRACEPARENT_BYTES 55
#define MAX_TRACEPARENT_BYTES 512

static struct str str_of(h2o_iovec_t bytes)
{
    return (struct str){bytes.base ? bytes.base : "", bytes.len};
}

struct str http_method(const struct http_exchange *exchange)
{
    return str_of(exchange->request->method);
}

struct str http_path(const struct http_exchange *exchange)
{
    return str_of(exchange->request->path_normalized);
}

struct str http_target(const struct http_exchange *exchange)
{
    return str_of(exchange->request->input.path);
}

struct str http_header(const struct http_exchange *exchange, const char *name)
{
    const h2o_req_t *request = exchange->request;
    if (strcmp(name, "host") == 0)
        return str_of(request->authority);
    ssize_t index = h2o_find_header_by_str(&request->headers, name, strlen(name), -1);
    return index < 0 ? (struct str){0} : str_trim(str_of(request->headers.entries[index].value));
}

struct str http_body(const struct http_exchange *exchange)
{
    return str_of(exchange->request->entity);
}

bool http_request_is_probe(const struct http_exchange *exchange)
{
    struct str path = http_path(exchange);
    return str_equal(path, STR("/livez")) || str_equal(path, STR("/readyz")) ||
           str_equal(path, STR("/health")) || str_equal(path, STR("/metrics"));
}

/* These need no quoting in a header, a log line or JSON. Base64 and AWS's trace ids fit. */
static bool is_safe_id(struct str id)
{
    for (size_t i = 0; i < id.length; i++) {
        char byte = id.data[i];
        bool is_alphanumeric = (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') ||
                               (byte >= 'A' && byte <= 'Z');
        if (!is_alphanumeric && (byte == '\0' || !strchr("-_.:/+=@", byte)))
            return false;
    }
    return id.length > 0 && id.length <= MAX_ID_BYTES;
}

static struct str make_id(struct http_exchange *exchange)
{
    char *id = h2o_mem_alloc_pool(&exchange->request->pool, OWN_ID_BYTES);
    struct random *ids = &exchange->connection->server->ids;
    uint64_t high = random_next(ids);
    str_write_hex(id, high, random_next(ids));
    return (struct str){id, OWN_ID_BYTES};
}

void http_request_identify(struct http_exchange *exchange)
{
    h2o_req_t *request = exchange->request;
    struct str given = http_header(exchange, "x-request-id");
    exchange->id = is_safe_id(given) ? given : make_id(exchange);
    h2o_add_header_by_str(&request->pool, &request->res.headers, H2O_STRLIT("x-request-id"), 0,
                          NULL, exchange->id.data, exchange->id.length);
    if (http_api_of_path(http_path(exchange)) == HTTP_API_ANTHROPIC)
        h2o_add_header_by_str(&request->pool, &request->res.headers, H2O_STRLIT("request-id"), 0,
                              NULL, exchange->id.data, exchange->id.length);
}

struct str http_request_id(const struct http_exchange *exchange)
{
    return exchange->id;
}

/* Takes `length` lower-case hex digits, which must not be all of one `forbidden` digit. */
static bool take_hex_field(struct str *rest, size_t length, char forbidden)
{
    struct str field = str_split(rest, '-');
    bool is_forbidden = true;
    for (size_t i = 0; i < field.length; i++) {
        char digit = field.data[i];
        if ((digit < '0' || digit > '9') && (digit < 'a' || digit > 'f'))
            return false;
        is_forbidden = is_forbidden && digit == forbidden;
    }
    return field.length == length && !is_forbidden;
}

static bool is_traceparent(struct str value)
{
    struct str rest = value;
    if (!take_hex_field(&rest, 2, 'f') || !take_hex_field(&rest, 32, '0') ||
        !take_hex_field(&rest, 16, '0') || !take_hex_field(&rest, 2, '\0'))
        return false;
    /* Later versions may add fields. */
    for (size_t i = 0; i < rest.length; i++) {
        if (rest.data[i] <= ' ' || rest.data[i] > '~')
            return false;
    }
    return value.length <=
           (str_starts_with(value, STR("00")) ? TRACEPARENT_BYTES : MAX_TRACEPARENT_BYTES);
}

struct str http_traceparent(const struct http_exchange *exchange)
{
    const h2o_headers_t *headers = &exchange->request->headers;
    ssize_t index = h2o_find_header_by_str(headers, H2O_STRLIT("traceparent"), -1);
    /* Of two, neither can be trusted. */
    if (index < 0 || h2o_find_header_by_str(headers, H2O_STRLIT("traceparent"), index) >= 0)
        return STR("");
    struct str value = str_trim(str_of(headers->entries[index].value));
    return is_traceparent(value) ? value : STR("");
}
