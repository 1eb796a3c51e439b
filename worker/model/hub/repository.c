#include "worker/model/hub/repository.h"

#include <ctype.h>
#include <stdio.h>

#include "worker/model/folder.h"

#define MAX_LISTING_BYTES (16 * MIB)
/* Small enough that the sizes of all shards add up within 64 bits. */
#define MAX_FILE_BYTES (INT64_C(1) << 52)

bool hub_is_hex(struct str text, size_t digits)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!isxdigit((unsigned char)text.data[i]) || isupper((unsigned char)text.data[i]))
            return false;
    }
    return text.length == digits;
}

static bool explain_refusal(const struct hub_repository *repository, const struct hub_reply *reply,
                            struct error *error)
{
    const struct hub_settings *settings = repository->http->settings;
    const char *id = repository->id;
    bool is_gated = !strcmp(reply->error_code, "GatedRepo");
    const char *token_advice =
        settings->token
            ? "check that the token (HF_TOKEN or the token file) is valid and may read it"
            : "set HF_TOKEN to a token that may read it";
    if (is_gated && reply->status == 403)
        error_set(error,
                  "the model is gated, and the token's account has not been granted access; "
                  "request it at %s/%s",
                  settings->origin, id);
    else if (is_gated)
        error_set(error, "the model is gated: accept its terms at %s/%s, and %s", settings->origin,
                  id, token_advice);
    else if (!strcmp(reply->error_code, "RevisionNotFound"))
        error_set(error, "it has no such branch, tag or commit; check --revision");
    else if (!repository->listing && (reply->status == 401 || reply->status == 404))
        error_set(error,
                  "there is no such folder, and %s shows no such model: check the spelling, "
                  "or if it is private, %s",
                  settings->origin, token_advice);
    else if (reply->status == 401 || reply->status == 403)
        error_set(error,
                  "%s refuses access: if the model is gated or private, accept its terms and "
                  "%s",
                  settings->origin, token_advice);
    else
        error_set(error, "%s refused the request", settings->origin);
    return error_set(error, "%s (HTTP %ld%s%s)", error->message, reply->status,
                     reply->error_text[0] ? ": " : "", reply->error_text);
}

/* Frees the URL. */
static bool send_call(const struct hub_repository *repository, struct buffer url,
                      struct hub_call call, struct hub_reply *reply, struct error *error)
{
    call.url = url.data;
    bool answered = hub_http_send(repository->http, &call, reply, error);
    buffer_free(&url);
    return answered && (reply->status == 200 || reply->status == 206 ||
                        explain_refusal(repository, reply, error));
}

static bool collect_listing(void *context, uint64_t offset, struct str bytes, struct error *error)
{
    struct buffer *body = context;
    if (offset + bytes.length > MAX_LISTING_BYTES)
        return error_set(error, "the list of its files is over %zu MiB", MAX_LISTING_BYTES / MIB);
    buffer_truncate(body, offset);
    buffer_append(body, bytes);
    return true;
}

static bool parse_listing(struct hub_repository *repository, struct str body, struct error *error)
{
    repository->listing = json_parse(body, error);
    struct str commit = json_to_str(json_member(repository->listing, "sha"));
    if (!hub_is_hex(commit, HUB_SHA1_DIGITS) ||
        json_count(json_member(repository->listing, "siblings")) == 0)
        return error_set(error,
                         "%s did not answer with a commit and a list of files; check "
                         "HF_ENDPOINT and any proxy",
                         repository->http->settings->origin);
    snprintf(repository->commit, sizeof(repository->commit), "%.*s", STR_ARG(commit));
    return true;
}

bool hub_repository_open(struct hub_repository *repository, struct hub_http *http, const char *id,
                         const char *revision, unsigned attempts, struct error *error)
{
    *repository = (struct hub_repository){.http = http, .id = id};
    struct buffer url = {0};
    buffer_format(&url, "%s/api/models/%s/revision/", http->settings->endpoint, id);
    buffer_append_escaped(&url, str_from(revision), "-._");
    struct buffer body = {0};
    struct hub_call call = {.sink = {collect_listing, &body}, .attempts = attempts};
    struct hub_reply reply;
    bool ok = send_call(repository, url, call, &reply, error) &&
              parse_listing(repository, buffer_str(&body), error);
    buffer_free(&body);
    return ok;
}

void hub_repository_close(struct hub_repository *repository)
{
    json_object_put(repository->listing);
}

/* NULL past the last. */
static const char *listed_name(const struct hub_repository *repository, size_t index)
{
    const json_object *files = json_member(repository->listing, "siblings");
    if (index >= json_count(files))
        return NULL;
    struct str name =
        json_to_str(json_member(json_object_array_get_idx(files, index), "rfilename"));
    return name.data ? name.data : "";
}

bool hub_repository_has(const struct hub_repository *repository, const char *name)
{
    const char *listed;
    for (size_t i = 0; (listed = listed_name(repository, i)); i++) {
        if (!strcmp(listed, name))
            return true;
    }
    return false;
}

const char *hub_repository_foreign_weights(const struct hub_repository *repository)
{
    const char *advice = NULL;
    const char *listed;
    for (size_t i = 0; !advice && (listed = listed_name(repository, i)); i++)
        advice = model_foreign_weights(listed);
    return advice;
}

/* By commit, so that a push in the middle of a download cannot mix two versions. */
static struct buffer file_url(const struct hub_repository *repository, const char *name)
{
    struct buffer url = {0};
    buffer_format(&url, "%s/%s/resolve/%s/", repository->http->settings->endpoint, repository->id,
                  repository->commit);
    buffer_append_escaped(&url, str_from(name), "-._/");
    return url;
}

bool hub_repository_describe(const struct hub_repository *repository, const char *name,
                             struct hub_file *file, struct error *error)
{
    struct hub_call call = {.attempts = HUB_ATTEMPTS};
    struct hub_reply reply;
    if (!send_call(repository, file_url(repository, name), call, &reply, error))
        return false;
    const char *origin = repository->http->settings->origin;
    struct str etag = str_from(reply.etag);
    if (!hub_is_hex(etag, HUB_SHA1_DIGITS) && !hub_is_hex(etag, HUB_SHA256_DIGITS))
        return error_set(error, "%s gives the ETag \"%s\", which is no checksum", origin,
                         reply.etag);
    if (reply.size < 0 || reply.size > MAX_FILE_BYTES)
        return error_set(error, "%s gives no usable size", origin);
    *file = (struct hub_file){.name = name, .size = (uint64_t)reply.size};
    memcpy(file->checksum, etag.data, etag.length);
    return true;
}

bool hub_repository_download(const struct hub_repository *repository, const struct hub_file *file,
                             uint64_t offset, struct hub_sink sink, struct error *error)
{
    struct hub_call call = {
        .sink = sink, .size = file->size, .offset = offset, .attempts = HUB_ATTEMPTS};
    struct hub_reply reply;
    return send_call(repository, file_url(repository, file->name), call, &reply, error);
}

bool hub_repository_read(const struct hub_repository *repository, const struct hub_file *file,
                         uint64_t offset, uint64_t end, struct hub_sink sink, struct error *error)
{
    struct hub_call call = {
        .sink = sink, .size = end, .offset = offset, .is_start = true, .attempts = HUB_ATTEMPTS};
    struct hub_reply reply;
    return send_call(repository, file_url(repository, file->name), call, &reply, error);
}
