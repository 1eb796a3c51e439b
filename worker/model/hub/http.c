#include "worker/model/hub/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define MAX_REDIRECTS 10
#define FIRST_BACKOFF_MS 250
#define MAX_RETRY_AFTER_S 60
#define CANCEL_POLL_MS 20
#define RANGE_SIZE 48
#define RECEIVE_BUFFER_BYTES (512L * 1024)

enum outcome {
    ANSWERED,
    REDIRECTED,
    TRY_AGAIN,
    FAILED,
};

struct transfer {
    struct hub_http *http;
    const struct hub_call *call;
    struct hub_reply *reply;
    struct error *error;
    uint64_t offset; /* of the next byte for the sink */
    int64_t stall_ms;
    int64_t retry_after_ms;
    bool ranges_fail; /* so even a file's start is asked for as the whole file */
    /* These describe the current exchange. */
    int64_t deadline_ms;
    bool body_started;
    enum outcome stopped; /* why a callback ended it, with the error set; ANSWERED if none did */
    char detail[CURL_ERROR_SIZE];
};

bool hub_pause(const _Atomic bool *cancel, int64_t duration_ms, struct error *error)
{
    for (int64_t end_ms = clock_now_ms() + duration_ms;;) {
        if (cancel && *cancel)
            return error_set(error, "the download was cancelled");
        int64_t left_ms = end_ms - clock_now_ms();
        if (left_ms <= 0)
            return true;
        clock_sleep_ms(MIN_OF(left_ms, CANCEL_POLL_MS));
    }
}

/* Empty if the response has no such header. */
static struct str header(CURL *curl, const char *name)
{
    struct curl_header *found;
    bool exists = curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK;
    return exists ? str_from(found->value) : STR("");
}

static void copy_printable(char *text, size_t capacity, struct str source)
{
    source = str_take(source, capacity - 1);
    for (size_t i = 0; i < source.length; i++)
        text[i] = (char)(source.data[i] >= ' ' && source.data[i] <= '~' ? source.data[i] : '?');
    text[source.length] = '\0';
}

/* The number that a header's value starts with, or -1. */
static int64_t leading_number(struct str value)
{
    bool has_digit = value.length > 0 && value.data[0] >= '0' && value.data[0] <= '9';
    return has_digit ? strtoll(value.data, NULL, 10) : -1;
}

/* A server may answer a range request with the whole file. */
static bool start_body(struct transfer *transfer, long status)
{
    transfer->body_started = true;
    struct str range = header(transfer->http->curl, "Content-Range");
    if (status == 206 &&
        leading_number(str_skip(range, strlen("bytes "))) == (int64_t)transfer->offset)
        return true;
    transfer->offset = 0;
    transfer->ranges_fail = true;
    return status == 200;
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    const struct hub_sink *sink = &transfer->call->sink;
    struct str bytes = {data, size * count};
    long status = 0;
    curl_easy_getinfo(transfer->http->curl, CURLINFO_RESPONSE_CODE, &status);
    /* Other bodies are dropped, and do not move the deadline. */
    if (!sink->write || (status != 200 && status != 206))
        return bytes.length;
    if (!transfer->body_started && !start_body(transfer, status)) {
        error_set(transfer->error, "it sent another range than the one asked for");
        transfer->stopped = TRY_AGAIN;
        return CURL_WRITEFUNC_ERROR;
    }
    if (transfer->call->is_start)
        bytes = str_take(bytes, transfer->call->size - transfer->offset);
    if (!sink->write(sink->context, transfer->offset, bytes, transfer->error)) {
        transfer->stopped = FAILED;
        return CURL_WRITEFUNC_ERROR;
    }
    transfer->offset += bytes.length;
    transfer->deadline_ms = clock_now_ms() + transfer->stall_ms;
    /* This hangs up on a server that sends more than the start that was asked for. */
    return bytes.length == size * count ? bytes.length : CURL_WRITEFUNC_ERROR;
}

/* libcurl calls this about once a second at least, in every phase of a request. */
static int on_tick(void *context, curl_off_t receive_total, curl_off_t received,
                   curl_off_t send_total, curl_off_t sent)
{
    (void)receive_total, (void)received, (void)send_total, (void)sent;
    struct transfer *transfer = context;
    if (transfer->stopped != ANSWERED)
        return 1;
    if (!hub_pause(transfer->http->cancel, 0, transfer->error)) {
        transfer->stopped = FAILED;
    } else if (clock_now_ms() > transfer->deadline_ms) {
        error_set(transfer->error, "nothing arrived for %" PRId64 " s", transfer->stall_ms / 1000);
        transfer->stopped = TRY_AGAIN;
    }
    return transfer->stopped != ANSWERED;
}

/* NULL for the whole file. */
static const char *write_range(const struct transfer *transfer, char range[RANGE_SIZE])
{
    const struct hub_call *call = transfer->call;
    if (call->is_start && !transfer->ranges_fail)
        snprintf(range, RANGE_SIZE, "%" PRIu64 "-%" PRIu64, transfer->offset, call->size - 1);
    else if (transfer->offset > 0)
        snprintf(range, RANGE_SIZE, "%" PRIu64 "-", transfer->offset);
    else
        return NULL;
    return range;
}

static CURLcode perform(struct transfer *transfer, const char *url)
{
    CURL *curl = transfer->http->curl;
    const struct hub_settings *settings = transfer->http->settings;
    struct curl_slist *headers = curl_slist_append(NULL, "Accept-Encoding: identity");
    if (settings->token && transfer->reply->from_hub) {
        char *line = memory_format("Authorization: Bearer %s", settings->token);
        headers = curl_slist_append(headers, line);
        free(line);
    }
    char range[RANGE_SIZE];

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_NOBODY, transfer->call->sink.write ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, write_range(transfer, range));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
    if (settings->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Or giving up would wait for a name lookup to end. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);

    transfer->deadline_ms = clock_now_ms() + transfer->stall_ms;
    transfer->body_started = false;
    transfer->stopped = ANSWERED;
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    return code;
}

/*
 * The hub describes a large file in X-Linked-* headers on its redirect to the CDN, whose own ETag
 * is no checksum. A mirror may serve the file itself, with plain headers.
 */
static void read_headers(CURL *curl, struct hub_reply *reply)
{
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    struct str etag = header(curl, "X-Linked-ETag");
    if (etag.length == 0 && reply->status == 200 && !reply->etag[0])
        etag = header(curl, "ETag");
    if (str_starts_with(etag, STR("W/")))
        etag = str_skip(etag, 2);
    if (etag.length >= 2 && etag.data[0] == '"')
        etag = str_skip(str_take(etag, etag.length - 1), 1);
    if (etag.length > 0)
        copy_printable(reply->etag, sizeof(reply->etag), etag);

    reply->size = leading_number(header(curl, "X-Linked-Size"));
    if (reply->size < 0 && reply->status == 200)
        reply->size = leading_number(header(curl, "Content-Length"));
    copy_printable(reply->error_code, sizeof(reply->error_code), header(curl, "X-Error-Code"));
    copy_printable(reply->error_text, sizeof(reply->error_text), header(curl, "X-Error-Message"));
}

static enum outcome judge_failure(struct transfer *transfer, CURLcode code)
{
    const char *cause = transfer->detail[0] ? transfer->detail : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        error_set(transfer->error, "%s; SSL_CERT_FILE can name the certificates to trust", cause);
        return FAILED;
    }
    error_set(transfer->error, "%s", cause);
    return TRY_AGAIN;
}

static enum outcome judge_answer(struct transfer *transfer)
{
    struct hub_reply *reply = transfer->reply;
    long status = reply->status;
    if (status >= 300 && status < 400) {
        if (transfer->call->sink.write || !reply->etag[0] || reply->size < 0)
            return REDIRECTED;
        reply->status = 200;
        return ANSWERED;
    }
    if (status == 416) {
        transfer->offset = 0;
        transfer->ranges_fail = true;
    }
    /* A CDN refuses a signed URL that has expired; the next attempt gets a new one. */
    if (status == 408 || status == 416 || status == 429 || status >= 500 ||
        (status == 403 && transfer->call->size > 0 && !reply->from_hub)) {
        int64_t wait_s = leading_number(header(transfer->http->curl, "Retry-After"));
        transfer->retry_after_ms = 1000 * MIN_OF(wait_s, MAX_RETRY_AFTER_S);
        error_set(transfer->error, "HTTP %ld%s%s", status, reply->error_text[0] ? ", " : "",
                  reply->error_text);
        return TRY_AGAIN;
    }
    if (status < 300 && transfer->offset < transfer->call->size) {
        error_set(transfer->error, "the file ended after %" PRIu64 " of %" PRIu64 " bytes",
                  transfer->offset, transfer->call->size);
        return TRY_AGAIN;
    }
    return ANSWERED;
}

static enum outcome exchange(struct transfer *transfer, const char *url)
{
    char *origin = hub_origin_of(url);
    const char *hub = transfer->http->settings->origin;
    if (!origin || (str_starts_with(str_from(hub), STR("https:")) &&
                    !str_starts_with(str_from(origin), STR("https:")))) {
        free(origin);
        error_set(transfer->error, "%s redirected to a URL that is not https", hub);
        return FAILED;
    }
    transfer->reply->from_hub = !strcmp(origin, hub);
    CURLcode code = perform(transfer, url);
    enum outcome outcome = transfer->stopped;
    bool is_local = outcome == FAILED;
    bool has_all = transfer->call->size > 0 && transfer->offset == transfer->call->size;
    if (!is_local && (code == CURLE_OK || has_all)) {
        read_headers(transfer->http->curl, transfer->reply);
        outcome = judge_answer(transfer);
    } else if (outcome == ANSWERED) {
        outcome = judge_failure(transfer, code);
    }
    if (!is_local && (outcome == TRY_AGAIN || outcome == FAILED))
        error_prefix(transfer->error, "%s", origin);
    free(origin);
    return outcome;
}

/* Redirects are followed here and not by libcurl, to decide about the token at every step. */
static enum outcome attempt(struct transfer *transfer)
{
    *transfer->reply = (struct hub_reply){0};
    transfer->retry_after_ms = 0;
    if (transfer->call->size == 0)
        transfer->offset = 0;
    const char *url = transfer->call->url;
    for (int hop = 0; url && hop <= MAX_REDIRECTS; hop++) {
        char *own_url = memory_format("%s", url);
        enum outcome outcome = exchange(transfer, own_url);
        free(own_url);
        if (outcome != REDIRECTED)
            return outcome;
        curl_easy_getinfo(transfer->http->curl, CURLINFO_REDIRECT_URL, &url);
    }
    error_set(transfer->error, "the redirects of %s lead nowhere",
              transfer->http->settings->origin);
    return FAILED;
}

bool hub_http_send(struct hub_http *http, const struct hub_call *call, struct hub_reply *reply,
                   struct error *error)
{
    const struct hub_settings *settings = http->settings;
    struct transfer transfer = {
        .http = http,
        .call = call,
        .reply = reply,
        .error = error,
        .offset = call->offset,
        .stall_ms = call->size > 0 ? settings->download_stall_ms : settings->metadata_stall_ms,
    };
    uint64_t furthest = call->offset;
    for (unsigned failures = 1;; failures++) {
        enum outcome outcome = attempt(&transfer);
        if (outcome != TRY_AGAIN)
            return outcome == ANSWERED;
        if (call->size > 0 && transfer.offset > furthest) {
            furthest = transfer.offset;
            failures = 1;
        }
        if (failures >= call->attempts)
            return false;
        /* Jitter keeps the pods of one rollout from coming back together. */
        int64_t backoff_ms = (int64_t)FIRST_BACKOFF_MS << (failures - 1);
        backoff_ms += (int64_t)(random_entropy() % (uint64_t)backoff_ms);
        backoff_ms = MAX_OF(backoff_ms, transfer.retry_after_ms);
        log_warning("%s; trying again in %.1f s", error->message, (double)backoff_ms / 1000);
        if (!hub_pause(http->cancel, backoff_ms, error))
            return false;
    }
}

bool hub_http_open(struct hub_http *http, const struct hub_settings *settings,
                   const _Atomic bool *cancel, struct error *error)
{
    *http = (struct hub_http){settings, cancel, curl_easy_init()};
    return http->curl || error_set(error, "cannot start libcurl");
}

void hub_http_close(struct hub_http *http)
{
    if (!http->curl)
        return;
    /* The handle still points at the last transfer, which is gone. */
    curl_easy_reset(http->curl);
    curl_easy_cleanup(http->curl);
}
