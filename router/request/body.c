#include "router/request/body.h"

#include <xxhash.h>

#include "router/request/skim.h"

/* Less than this is prefilled sooner than an uneven load is paid for. */
#define MIN_PREFIX_BYTES 256
/* A plain prompt may grow from turn to turn, and its key must soon stop changing. */
#define MAX_PROMPT_KEY_BYTES KIB
#define END_BYTES (4 * KIB)
#define MAX_NAME_BYTES (4 * KIB)

/* The values of the top-level members, as they were written. */
struct members {
    struct str model, stream, max_tokens, max_completion_tokens, cache_salt, include_reasoning;
    struct str messages, prompt, tools, instructions, n;
};

uint64_t router_model_hash(struct str name)
{
    return name.length > 0 ? XXH3_64bits(name.data, name.length) | 1 : 0;
}

static struct members find_members(struct str body)
{
    struct members found = {0};
    const struct {
        struct str name;
        struct str *value;
    } wanted[] = {
        {STR("model"), &found.model},
        {STR("stream"), &found.stream},
        {STR("n"), &found.n},
        {STR("max_tokens"), &found.max_tokens},
        {STR("max_completion_tokens"), &found.max_completion_tokens},
        {STR("max_output_tokens"), &found.max_completion_tokens},
        {STR("cache_salt"), &found.cache_salt},
        {STR("include_reasoning"), &found.include_reasoning},
        {STR("messages"), &found.messages},
        {STR("prompt"), &found.prompt},
        {STR("input"), &found.prompt},
        {STR("tools"), &found.tools},
        {STR("instructions"), &found.instructions},
        {STR("system"), &found.instructions},
    };
    struct str rest = router_skim_object(body);
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        bool has_escape = memchr(key.data, '\\', key.length) != NULL;
        for (size_t i = 0; i < COUNT_OF(wanted); i++) {
            if ((has_escape || key.length == wanted[i].name.length + 2) &&
                router_skim_is(key, wanted[i].name)) {
                *wanted[i].value = str_is(value, "null") ? STR("") : value;
                break;
            }
        }
    }
    return found;
}

static uint64_t read_model(struct str value)
{
    if (value.length > MAX_NAME_BYTES)
        return 0;
    struct buffer storage = {0};
    uint64_t hash = router_model_hash(router_skim_string(value, &storage));
    buffer_free(&storage);
    return hash;
}

/* A salt that is no string counts as it is written, since an engine might take it. */
static struct tenant read_salt(struct tenant tenant, struct str value)
{
    struct buffer storage = {0};
    struct str text = router_skim_string(value, &storage);
    tenant = tenant_narrow(tenant, TENANT_SALT, text.data ? text : value);
    buffer_free(&storage);
    return tenant;
}

static uint32_t read_count(struct str value)
{
    uint32_t count = 0;
    for (size_t i = 0; i < MIN_OF(value.length, 9); i++) {
        if (value.data[i] < '0' || value.data[i] > '9')
            break;
        count = count * 10 + (uint32_t)(value.data[i] - '0');
    }
    return count;
}

static uint64_t fold(uint64_t hash, struct str text)
{
    return text.length > 0 ? XXH3_64bits_withSeed(text.data, text.length, hash) : hash;
}

/* Long texts are told apart well enough by their length and their two ends. */
static uint64_t fold_ends(uint64_t hash, struct str text)
{
    if (text.length <= 2 * END_BYTES)
        return fold(hash, text);
    hash = fold(hash + text.length, str_take(text, END_BYTES));
    return fold(hash, str_skip(text, text.length - END_BYTES));
}

/*
 * A quarter to a half of a text. Questions about one document then share a key, and the length is a
 * power of two so that those of slightly different lengths do too.
 */
static struct str opening_of(struct str text)
{
    size_t length = MIN_PREFIX_BYTES;
    while (length * 4 <= text.length)
        length *= 2;
    return str_take(text, length);
}

struct message {
    bool instructs;
    struct str content;
};

static struct message read_message(struct str value)
{
    struct message message = {0};
    struct str rest = router_skim_inside(value, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str member = router_skim_value(&rest);
        if (str_is(key, "\"role\""))
            message.instructs = str_is(member, "\"system\"") || str_is(member, "\"developer\"");
        else if (str_is(key, "\"content\""))
            message.content = member;
    }
    return message;
}

/*
 * Tools and system messages are what many users share, and the rest is one conversation's own. The
 * key is that of the longer part. So a conversation starts where its system prompt is cached, and
 * moves, once, when it has more to lose by sharing a worker with all the others.
 */
static struct router_affinity find_affinity(const struct members *members, struct tenant tenant)
{
    uint64_t shared = fold(fold(tenant.low, members->tools), members->instructions);
    size_t shared_bytes = members->tools.length + members->instructions.length;
    struct str first = members->prompt;
    struct str opening = str_take(opening_of(first), MAX_PROMPT_KEY_BYTES);
    size_t own_bytes = first.length;

    struct str rest = router_skim_inside(members->messages, '[');
    for (struct str value; (value = router_skim_value(&rest)).length > 0;) {
        struct message message = read_message(value);
        if (!message.instructs) {
            first = message.content;
            opening = opening_of(first);
            own_bytes = first.length + rest.length;
            break;
        }
        shared = fold(shared, message.content);
        shared_bytes += message.content.length;
    }
    if (shared_bytes + own_bytes < MIN_PREFIX_BYTES)
        return (struct router_affinity){0};
    return (struct router_affinity){
        .prefix = (shared_bytes > own_bytes ? shared : fold(shared, opening)) | 1,
        .conversation = fold_ends(shared + 1, first) | 1,
    };
}

/* A list of numbers is one prompt. */
static bool has_several_prompts(struct str prompt)
{
    struct str rest = router_skim_inside(prompt, '[');
    struct str first = router_skim_value(&rest);
    return (str_starts_with(first, STR("\"")) || str_starts_with(first, STR("["))) &&
           router_skim_value(&rest).length > 0;
}

static uint64_t read_form_model(struct str body)
{
    size_t field = str_find(body, STR("; name=\"model\"\r\n"));
    struct str rest = str_skip(body, field);
    size_t head = str_find(rest, STR("\r\n\r\n"));
    if (head == STR_NOT_FOUND)
        return 0;
    rest = str_skip(rest, head + 4);
    return router_model_hash(str_split(&rest, '\r'));
}

struct router_body router_body_read(struct str content_type, struct str body,
                                    struct tenant key_tenant)
{
    if (str_starts_with(content_type, STR("multipart/form-data")))
        return (struct router_body){.model = read_form_model(body), .tenant = key_tenant};
    struct members members = find_members(body);
    struct tenant tenant = read_salt(key_tenant, members.cache_salt);
    struct str cap = members.max_completion_tokens;
    return (struct router_body){
        .model = read_model(members.model),
        .tenant = tenant,
        .affinity = find_affinity(&members, tenant),
        .has_salt = memcmp(&tenant, &key_tenant, sizeof(tenant)) != 0,
        .has_prompt = members.messages.length > 0 || members.prompt.length > 0,
        .streamed = str_is(members.stream, "true"),
        .may_go_quiet =
            members.tools.length > strlen("[]") || str_is(members.include_reasoning, "false"),
        .has_choices = read_count(members.n) > 1 || has_several_prompts(members.prompt),
        .max_tokens = read_count(cap.length > 0 ? cap : members.max_tokens),
    };
}
