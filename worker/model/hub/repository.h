/* One model on the hub, at one commit. All that the server says is checked before it is used. */
#pragma once

#include "common/base/json.h"
#include "worker/model/hub.h"
#include "worker/model/hub/http.h"

#define HUB_SHA1_DIGITS 40
#define HUB_SHA256_DIGITS 64

struct hub_repository {
    struct hub_http *http;
    const char *id;
    char commit[MODEL_COMMIT_SIZE];
    json_object *listing;
};

struct hub_file {
    const char *name;
    uint64_t size;
    /* The SHA-256 of a Git LFS file, or else git's SHA-1 of the blob, in lower-case hex. */
    char checksum[HUB_SHA256_DIGITS + 1];
};

/* Whether the text is exactly that many lower-case hexadecimal digits. */
bool hub_is_hex(struct str text, size_t digits);

/* Resolves a revision and lists its files. Call hub_repository_close() whatever the result. */
bool hub_repository_open(struct hub_repository *repository, struct hub_http *http, const char *id,
                         const char *revision, unsigned attempts, struct error *error);
void hub_repository_close(struct hub_repository *repository);

bool hub_repository_has(const struct hub_repository *repository, const char *name);
/* As model_folder_foreign_weights(). */
const char *hub_repository_foreign_weights(const struct hub_repository *repository);

/* Fills in `file`, which borrows the name. */
bool hub_repository_describe(const struct hub_repository *repository, const char *name,
                             struct hub_file *file, struct error *error);
/* Sends the file to the sink, from `offset` on if the server can. */
bool hub_repository_download(const struct hub_repository *repository, const struct hub_file *file,
                             uint64_t offset, struct hub_sink sink, struct error *error);
/* The same, but only as far as `end`, even if the server sends more. offset < end <= its size. */
bool hub_repository_read(const struct hub_repository *repository, const struct hub_file *file,
                         uint64_t offset, uint64_t end, struct hub_sink sink, struct error *error);
