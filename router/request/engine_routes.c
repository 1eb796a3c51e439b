#include "router/request/engine_routes.h"

#include <ctype.h>
#include <strings.h>

#include "common/base/macros.h"
#include "common/wire/endpoint.h"

/* From the sources of vLLM, SGLang and llama.cpp. Outside /v1/, no other route is passed on. */
static const struct {
    const char *path;
    enum router_task task;
    bool ignores_salt;
} inference[] = {
    {"/v1/chat/completions/batch", ROUTER_TASK_GENERATE, false},
    {"/v1/systemone", ROUTER_TASK_GENERATE, false},
    {"/v1/decisions", ROUTER_TASK_GENERATE, false},
    {"/generate", ROUTER_TASK_GENERATE, false},
    {"/inference/v1/generate", ROUTER_TASK_GENERATE, false},
    {"/generative_scoring", ROUTER_TASK_GENERATE, false},
    {"/cohere/v2/chat", ROUTER_TASK_GENERATE, true},
    {"/completion", ROUTER_TASK_GENERATE, false},
    {"/infill", ROUTER_TASK_GENERATE, false},
    {"/v2/embed", ROUTER_TASK_EMBED, true},
    {"/embeddings", ROUTER_TASK_EMBED, false},
    {"/embedding", ROUTER_TASK_EMBED, false},
    {"/encode", ROUTER_TASK_EMBED, false},
    {"/pooling", ROUTER_TASK_EMBED, false},
    {"/v1/classify", ROUTER_TASK_OTHER, false},
    {"/classify", ROUTER_TASK_OTHER, false},
    {"/v1/audio/speech", ROUTER_TASK_OTHER, false},
    {"/v1/audio/transcriptions", ROUTER_TASK_OTHER, false},
    {"/v1/audio/translations", ROUTER_TASK_OTHER, false},
};

static bool is_among(struct str word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (word.length == strlen(words[i]) && strncasecmp(word.data, words[i], word.length) == 0)
            return true;
    return false;
}

/* By words, since engines keep adding such routes: load_lora_adapter, set_lora, model/unload. */
static bool has_administering_word(struct str segment)
{
    static const char *const words[] = {"admin",  "internal", "load",  "unload",
                                        "reload", "lora",     "loras", "weights"};
    size_t start = 0;
    for (size_t end = 0; end <= segment.length; end++) {
        if (end < segment.length && isalnum((unsigned char)segment.data[end]))
            continue;
        if (is_among(str_skip(str_take(segment, end), start), words, COUNT_OF(words)))
            return true;
        start = end + 1;
    }
    return false;
}

/* A proxy in front of the engine might decode the path again, drop bytes, or split it elsewhere. */
static bool may_escape(struct str path)
{
    size_t dot_count = 0;
    bool has_name = false; /* the segment so far holds more than dots and spaces */
    for (size_t i = 0; i <= path.length; i++) {
        unsigned char byte = i < path.length ? (unsigned char)path.data[i] : '/';
        if (iscntrl(byte) ||
            (byte == '%' && i + 2 < path.length && isxdigit((unsigned char)path.data[i + 1]) &&
             isxdigit((unsigned char)path.data[i + 2])))
            return true;
        if (strchr("/\\;", byte)) {
            if (dot_count >= 2 && !has_name)
                return true;
            dot_count = 0;
            has_name = false;
        } else {
            dot_count += byte == '.';
            has_name |= byte != '.' && byte != ' ';
        }
    }
    return false;
}

/* A proxy might read it as another route under /v1/. */
static bool is_ambiguous(struct str path)
{
    for (struct str rest = path; rest.length > 0;)
        if (str_is(str_trim(str_split(&rest, '/')), "."))
            return true;
    return memchr(path.data, '%', path.length) || memchr(path.data, '\\', path.length) ||
           memchr(path.data, ';', path.length);
}

static struct str next_segment(struct str *rest)
{
    struct str segment = {0};
    while (segment.length == 0 && rest->length > 0)
        segment = str_split(rest, '/');
    return segment;
}

/* Later segments are mostly ids and names, which may hold any word. */
static bool administers(struct str path)
{
    static const char *const parents[] = {"model", "models", "engine"};
    struct str rest = str_skip(path, strlen("/v1/"));
    struct str first = next_segment(&rest);
    return is_ambiguous(path) || has_administering_word(first) ||
           (is_among(first, parents, COUNT_OF(parents)) &&
            has_administering_word(next_segment(&rest)));
}

/* Another method on one of the newer paths may mean something to another engine. */
static bool is_own(struct str method, struct str path)
{
    enum wire_endpoint endpoint;
    if (wire_endpoint_find(path, &endpoint))
        return str_is(method, "POST") || endpoint == WIRE_CHAT || endpoint == WIRE_COMPLETION;
    if (str_is(path, "/v1/messages/count_tokens") || str_is(path, "/v1/responses/input_tokens"))
        return str_is(method, "POST");
    return str_is(path, "/v1/models") || str_starts_with(path, STR("/v1/models/"));
}

struct router_engine_route router_engine_route_find(struct str method, struct str path)
{
    static const char *const methods[] = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"};
    if (is_own(method, path) || !is_among(method, methods, COUNT_OF(methods)))
        return (struct router_engine_route){.passage = ROUTER_PASSAGE_NONE};
    for (size_t i = 0; str_is(method, "POST") && i < COUNT_OF(inference); i++)
        if (str_is(path, inference[i].path))
            return (struct router_engine_route){ROUTER_PASSAGE_INFERENCE, inference[i].task,
                                                inference[i].ignores_salt};
    if (!str_starts_with(path, STR("/v1/")))
        return (struct router_engine_route){.passage = ROUTER_PASSAGE_NONE};
    if (may_escape(path))
        return (struct router_engine_route){.passage = ROUTER_PASSAGE_ESCAPE};
    return (struct router_engine_route){.passage = administers(path) ? ROUTER_PASSAGE_ADMINISTRATION
                                                                     : ROUTER_PASSAGE_UNKNOWN};
}
