#include "router/request/body.h"

#include <xxhash.h>

#include "common/base/random.h"
#include "router/request/skim.h"

/* Less than this is prefilled sooner than an uneven load is paid for. */
#define MIN_PREFIX_BYTES 256
/* A plain prompt may grow from turn to turn, and its key must soon stop changing. */
#define MAX_PROMPT_KEY_BYTES KIB
#define END_BYTES (4 * KIB)
#define MAX_NAME_BYTES (4 * KIB)
#define BYTES_PER_TOKEN 4
/* A request that claims more weighs no more, since no worker runs it all at once. */
#define MAX_COUNTED_CHOICES 256
#define MAX_COUNTED_TOKENS (256 * KIB)

/* The values of the top-level members, as they were written. */
struct members {
    struct str model, stream, max_tokens, max_completion_tokens, cache_salt, include_reasoning;
    struct str messages, prompt, tools, instructions, n, priority;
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
        {STR("priority"), &found.priority},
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

static int64_t read_priority(struct str value)
{
    return str_starts_with(value, STR("-")) ? -(int64_t)read_count(str_skip(value, 1))
                                            : read_count(value);
}

static uint32_t guess_tokens(size_t bytes)
{
    return (uint32_t)MIN_OF(bytes / BYTES_PER_TOKEN, MAX_COUNTED_TOKENS);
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

/*
 * What a message's content says. From turn to turn, clients move `cache_control` among its parts
 * and write a lone text as a list, so only the texts count.
 */
struct content {
    uint64_t hash;
    size_t bytes;
    struct str longest; /* of its parts */
};

static void add_part(struct content *content, struct str text)
{
    /* Claude Code's, which changes with every request. */
    if (str_starts_with(text, STR("\"x-anthropic-billing-header:")))
        return;
    content->hash = fold_ends(content->hash, text);
    content->bytes += text.length;
    if (text.length > content->longest.length)
        content->longest = text;
}

static struct content read_content(struct str value)
{
    struct content content = {0};
    struct str rest = router_skim_inside(value, '[');
    if (rest.length == 0)
        add_part(&content, value);
    for (struct str part; (part = router_skim_value(&rest)).length > 0;) {
        struct str text = router_skim_field(part, STR("text"));
        add_part(&content, text.length > 0 ? text : part);
    }
    return content;
}

struct message {
    bool instructs;
    struct str content;
};

static struct message read_message(struct str value)
{
    struct message message = {.content = value};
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

/* The `input` of Responses is a text, or a list of items that are mostly messages. */
static struct str find_messages(const struct members *members)
{
    if (members->messages.length > 0)
        return router_skim_inside(members->messages, '[');
    struct str items = router_skim_inside(members->prompt, '[');
    return str_starts_with(str_trim(items), STR("{")) ? items : STR("");
}

/*
 * Tools and system messages are what many users share, and the rest is one conversation's own. The
 * key is that of the longer part. So a conversation starts where its system prompt is cached, and
 * moves, once, when it has more to lose by sharing a worker with all the others.
 */
static struct router_affinity find_affinity(const struct members *members, struct tenant tenant)
{
    struct content instructions = read_content(members->instructions);
    uint64_t shared = random_at(fold(tenant.low, members->tools), instructions.hash);
    size_t shared_bytes = members->tools.length + instructions.bytes;
    struct str rest = find_messages(members);
    struct content first = {0};
    add_part(&first, rest.length > 0 ? STR("") : members->prompt);
    struct str opening = str_take(opening_of(first.longest), MAX_PROMPT_KEY_BYTES);
    size_t own_bytes = first.bytes;

    for (struct str value; (value = router_skim_value(&rest)).length > 0;) {
        struct message message = read_message(value);
        struct content content = read_content(message.content);
        if (!message.instructs) {
            first = content;
            opening = opening_of(first.longest);
            own_bytes = first.bytes + rest.length;
            break;
        }
        shared = random_at(shared, content.hash);
        shared_bytes += content.bytes;
    }
    if (shared_bytes + own_bytes < MIN_PREFIX_BYTES)
        return (struct router_affinity){0};
    return (struct router_affinity){
        .prefix = (shared_bytes > own_bytes ? shared : fold(shared, opening)) | 1,
        .conversation = random_at(shared + 1, first.hash) | 1,
        .prefix_tokens =
            guess_tokens(shared_bytes + (shared_bytes > own_bytes ? 0 : opening.length)),
    };
}

/* A list of numbers is one prompt. */
static size_t count_prompts(struct str prompt)
{
    struct str first = str_trim(router_skim_inside(prompt, '['));
    bool is_list = str_starts_with(first, STR("\"")) || str_starts_with(first, STR("["));
    return is_list ? router_skim_length(prompt) : 1;
}

static struct router_demand find_demand(const struct members *members)
{
    struct str cap = members->max_completion_tokens;
    uint32_t choices_each = read_count(members->n);
    size_t choices = MAX_OF(choices_each, 1) * count_prompts(members->prompt);
    return (struct router_demand){
        .prompt_tokens = guess_tokens(members->messages.length + members->prompt.length +
                                      members->tools.length + members->instructions.length),
        .choice_count = (uint32_t)MIN_OF(choices, MAX_COUNTED_CHOICES),
        .max_tokens = read_count(cap.length > 0 ? cap : members->max_tokens),
    };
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
    struct router_demand demand = find_demand(&members);
    return (struct router_body){
        .model = read_model(members.model),
        .tenant = tenant,
        .affinity = find_affinity(&members, tenant),
        .demand = demand,
        .priority = read_priority(members.priority),
        .has_salt = memcmp(&tenant, &key_tenant, sizeof(tenant)) != 0,
        .has_prompt = members.messages.length > 0 || members.prompt.length > 0,
        .streamed = str_is(members.stream, "true"),
        .may_go_quiet =
            members.tools.length > strlen("[]") || str_is(members.include_reasoning, "false"),
    };
}

static bool has_hosted_tool(struct str tools)
{
    struct str rest = router_skim_inside(tools, '[');
    for (struct str tool; (tool = router_skim_value(&rest)).length > 0;) {
        struct str type = router_skim_field(tool, STR("type"));
        if (!router_skim_is(type, STR("function")) && !router_skim_is(type, STR("custom")) &&
            !router_skim_is(type, STR("namespace")))
            return true;
    }
    return false;
}

bool router_body_needs_hosting(struct str body)
{
    bool needs = false;
    struct str rest = router_skim_object(body);
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (router_skim_is(key, STR("store")) || router_skim_is(key, STR("background")))
            needs |= str_is(value, "true");
        else if (router_skim_is(key, STR("previous_response_id")) ||
                 router_skim_is(key, STR("conversation")) || router_skim_is(key, STR("prompt")))
            needs |= !str_is(value, "null");
        else if (router_skim_is(key, STR("tools")))
            needs |= has_hosted_tool(value);
    }
    return needs;
}
