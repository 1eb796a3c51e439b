#include "vllm_ids.h"

#include "common/base/json.h"
#include "common/base/random.h"

/* Five digits, like most of a real vocabulary's ids. */
#define FIRST_PROMPT_ID 10000
#define FIRST_ANSWER_ID 20000
#define BYTES_PER_TOKEN 4

/* What lies between `opening` and the next `closing`. Its data is NULL if there is no opening. */
static struct str find_between(struct str body, struct str opening, char closing)
{
    size_t start = str_find(body, opening);
    if (start == STR_NOT_FOUND)
        return (struct str){0};
    struct str rest = str_skip(body, start + opening.length);
    return str_split(&rest, closing);
}

static struct str find_given_ids(struct str body)
{
    struct str list = find_between(body, STR("\"prompt_token_ids\":["), ']');
    return list.data ? list : find_between(body, STR("\"prompt\":["), ']');
}

static uint32_t take_id(struct str *list)
{
    struct str digits = str_trim(str_split(list, ','));
    uint32_t id = 0;
    for (size_t i = 0; i < digits.length; i++)
        id = 10 * id + (uint32_t)(digits.data[i] - '0');
    return id;
}

static size_t count_prompt_tokens(const struct script *script)
{
    return script->prompt_bytes / BYTES_PER_TOKEN;
}

static uint32_t prompt_id(const struct script *script, size_t index)
{
    return FIRST_PROMPT_ID +
           (uint32_t)(random_at(script->hash, index) % (FIRST_ANSWER_ID - FIRST_PROMPT_ID));
}

bool vllm_ids_read_request(struct vllm_ids *ids, struct str body, const struct script *script)
{
    *ids = (struct vllm_ids){.are_wanted =
                                 str_find(body, STR("\"return_token_ids\":true")) != STR_NOT_FOUND};
    struct str list = ids->are_wanted ? find_given_ids(body) : STR("");
    if (list.length == 0 || script->prompt_bytes == 0)
        return true;
    for (size_t i = 0; i < count_prompt_tokens(script); i++)
        if (take_id(&list) != prompt_id(script, i))
            return false;
    while (list.length > 0)
        if (take_id(&list) != FIRST_ANSWER_ID + ids->position++)
            return false;
    return true;
}

static void reopen(struct buffer *out, struct str ending)
{
    assert(str_ends_with(buffer_str(out), ending));
    buffer_truncate(out, out->length - ending.length);
}

void vllm_ids_add_prompt(struct buffer *out, struct str body, const struct script *script)
{
    reopen(out, STR("}\n\n"));
    buffer_append(out, STR(",\"prompt_token_ids\":["));
    struct str given = find_given_ids(body);
    if (given.length > 0) {
        buffer_append(out, given);
    } else if (script->prompt_bytes > 0) {
        for (size_t i = 0; i < count_prompt_tokens(script); i++)
            buffer_format(out, "%s%u", i ? "," : "", prompt_id(script, i));
    } else {
        struct str text = find_between(body, STR("\"prompt\":\""), '"');
        for (size_t i = 0; i < text.length; i++)
            buffer_format(out, "%s%u", i ? "," : "", (unsigned char)text.data[i]);
    }
    buffer_append(out, STR("]}\n\n"));
}

void vllm_ids_add_token(struct buffer *out, uint32_t position)
{
    reopen(out, STR("}]}\n\n"));
    buffer_format(out, ",\"token_ids\":[%u]}]}\n\n", FIRST_ANSWER_ID + position);
}

void vllm_ids_write_text(struct buffer *out, struct str body)
{
    struct buffer text = {0};
    for (struct str list = find_between(body, STR("\"tokens\":["), ']'); list.length > 0;) {
        uint32_t id = take_id(&list);
        if (id >= FIRST_ANSWER_ID)
            buffer_format(&text, " %u", id - FIRST_ANSWER_ID);
        else
            buffer_append_byte(&text, (char)(id < FIRST_PROMPT_ID ? id : '?'));
    }
    buffer_append(out, STR("{\"prompt\":"));
    json_write_string(out, buffer_str(&text));
    buffer_append_byte(out, '}');
    buffer_free(&text);
}
