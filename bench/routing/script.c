#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/random.h"

#define OPENING STR("<<")
#define CLOSING STR(">>")
/* Three numbers of 10 digits, each after a space. */
#define TAIL_BYTES 33
#define BEGINNING_COUNT 16
#define WORDS STR("the quick brown fox jumps over a lazy dog and runs far from home ")

static void write_filler(struct buffer *out, uint64_t number, size_t length)
{
    size_t start = out->length;
    buffer_format(out, "%08x ", (unsigned)random_at(0, random_at(1, number) % BEGINNING_COUNT));
    while (out->length - start < length)
        buffer_append(out, WORDS);
    buffer_truncate(out, start + length);
}

void script_write_request(struct buffer *out, struct script *script, uint64_t number,
                          size_t body_bytes)
{
    assert(body_bytes >= SCRIPT_MIN_BODY_BYTES);
    struct str ending = STR(">>\"}]}");
    size_t end = out->length + body_bytes;
    buffer_format(out,
                  "{\"model\":\"" SCRIPT_MODEL "\",\"max_tokens\":%u,\"stream\":%s,"
                  "\"messages\":[{\"role\":\"user\",\"content\":\"<<",
                  script->token_count, script->streamed ? "true" : "false");
    size_t prompt = out->length;
    write_filler(out, number, end - out->length - TAIL_BYTES - ending.length);
    buffer_format(out, " %010u %010u %010u", script->token_count, script->interval_ms,
                  (unsigned)number);
    script->hash = XXH3_64bits(out->data + prompt, out->length - prompt);
    buffer_append(out, ending);
}

static bool mentions_stream(struct str text)
{
    return str_find(text, STR("\"stream\":true")) != STR_NOT_FOUND;
}

struct script script_read_request(struct str body)
{
    size_t start = str_find(body, OPENING);
    struct str rest = str_skip(body, start == STR_NOT_FOUND ? body.length : start + OPENING.length);
    const char *end = memchr(rest.data, CLOSING.data[0], rest.length);
    if (!end || end - rest.data < TAIL_BYTES)
        return (struct script){.token_count = 1, .streamed = mentions_stream(body)};

    size_t length = (size_t)(end - rest.data);
    char *next = NULL;
    struct script script = {
        .token_count = (uint32_t)strtoul(end - TAIL_BYTES, &next, 10),
        .streamed =
            mentions_stream(str_take(body, start)) || mentions_stream(str_skip(rest, length)),
        .hash = XXH3_64bits(rest.data, length),
        .prompt_bytes = length,
    };
    script.interval_ms = (uint32_t)strtoul(next, NULL, 10);
    return script;
}

static void start_event(struct buffer *out, const struct script *script)
{
    buffer_format(out, "data: {\"id\":\"chatcmpl-%032" PRIx64, script->hash);
    buffer_append(out, STR("\",\"object\":\"chat.completion.chunk\",\"created\":1700000000,"
                           "\"model\":\"" SCRIPT_MODEL "\",\"choices\":[{\"index\":0,\"delta\":{"));
}

void script_write_opening(struct buffer *out, const struct script *script)
{
    start_event(out, script);
    buffer_append(out, STR("\"role\":\"assistant\",\"content\":\"\"},\"logprobs\":null,"
                           "\"finish_reason\":null}]}\n\n"));
}

void script_write_event(struct buffer *out, const struct script *script, uint32_t position)
{
    start_event(out, script);
    buffer_format(out, "\"content\":\" %u\"},\"logprobs\":null,\"finish_reason\":%s}]}\n\n",
                  position, position + 1 < script->token_count ? "null" : "\"length\"");
}

void script_write_answer(struct buffer *out, const struct script *script)
{
    buffer_format(out, "{\"id\":\"chatcmpl-%032" PRIx64, script->hash);
    buffer_append(out, STR("\",\"object\":\"chat.completion\",\"created\":1700000000,"
                           "\"model\":\"" SCRIPT_MODEL "\",\"choices\":[{\"index\":0,"
                           "\"message\":{\"role\":\"assistant\",\"content\":\""));
    for (uint32_t position = 0; position < script->token_count; position++)
        buffer_format(out, " %u", position);
    buffer_format(out,
                  "\"},\"logprobs\":null,\"finish_reason\":\"length\"}],\"usage\":{"
                  "\"prompt_tokens\":1,\"completion_tokens\":%u,\"total_tokens\":%u}}",
                  script->token_count, script->token_count + 1);
}
