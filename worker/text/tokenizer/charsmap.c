#include "worker/text/tokenizer/charsmap.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

#define IS_LEAF (UINT32_C(1) << 31)
#define HAS_LEAF (UINT32_C(1) << 8)
#define HAS_WIDE_OFFSET (UINT32_C(1) << 9)
/* `tokenizers` looks a longer cluster up one character at a time. */
#define MAX_CLUSTER_BYTES 5
/* This bounds how much a text can grow. NFKC's longest, for U+FDFA, has 33. */
#define MAX_REPLACEMENT_BYTES 256

static bool decode_base64(struct str text, struct buffer *out)
{
    if (text.length % 4 != 0)
        return false;
    int length = EVP_DecodeBlock((unsigned char *)buffer_extend(out, text.length),
                                 (const unsigned char *)text.data, (int)text.length);
    /* It counts the padding as zeros. */
    length -= str_ends_with(text, STR("=")) + str_ends_with(text, STR("=="));
    buffer_truncate(out, (size_t)MAX_OF(length, 0));
    return length >= 0;
}

static uint32_t little_endian(const char *data)
{
    const uint8_t *bytes = (const uint8_t *)data;
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* The size of the trie in bytes, the trie, and the replacements. */
static bool read_bytes(struct tokenizer_charsmap *map, struct str bytes, struct error *error)
{
    size_t count = bytes.length >= 4 ? little_endian(bytes.data) / 4 : 0;
    if (count == 0 || count >= bytes.length / 4)
        return error_set(error, "\"precompiled_charsmap\" is cut short");
    map->unit_count = count;
    map->units = memory_alloc(count, sizeof(*map->units));
    for (size_t i = 0; i < count; i++)
        map->units[i] = little_endian(bytes.data + 4 * (i + 1));

    struct str rest = str_skip(bytes, 4 * (count + 1));
    buffer_append(&map->replacements, rest);
    if (utf8_valid_length(rest) < rest.length)
        return error_set(error, "\"precompiled_charsmap\" has text that is not valid UTF-8");
    while (rest.length > 0) {
        if (str_split(&rest, '\0').length > MAX_REPLACEMENT_BYTES)
            return error_set(error, "\"precompiled_charsmap\" has a replacement of over %d bytes",
                             MAX_REPLACEMENT_BYTES);
    }
    return true;
}

bool tokenizer_charsmap_read(struct tokenizer_charsmap *map, struct str base64, struct error *error)
{
    struct buffer bytes = {0};
    bool ok = decode_base64(base64, &bytes)
                  ? read_bytes(map, buffer_str(&bytes), error)
                  : error_set(error, "\"precompiled_charsmap\" is not base64");
    buffer_free(&bytes);
    return ok;
}

void tokenizer_charsmap_free(struct tokenizer_charsmap *map)
{
    free(map->units);
    buffer_free(&map->replacements);
}

/* A unit that a faulty file lacks matches no byte, and points at no replacement. */
static uint32_t unit_at(const struct tokenizer_charsmap *map, size_t index)
{
    return index < map->unit_count ? map->units[index] : UINT32_MAX;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << (unit & HAS_WIDE_OFFSET ? 8 : 0);
}

/* The replacement for the shortest beginning of `text` that has one. Its data is NULL if none has.
 */
static struct str look_up(const struct tokenizer_charsmap *map, struct str text)
{
    size_t index = offset_of(map->units[0]);
    for (size_t i = 0; i < text.length && text.data[i]; i++) {
        index ^= (uint8_t)text.data[i];
        uint32_t unit = unit_at(map, index);
        if ((unit & (IS_LEAF | 0xFF)) != (uint8_t)text.data[i])
            break;
        index ^= offset_of(unit);
        if (!(unit & HAS_LEAF))
            continue;
        size_t start = unit_at(map, index) & ~IS_LEAF;
        struct str all = buffer_str(&map->replacements);
        bool starts_character = start <= all.length && ((uint8_t)all.data[start] & 0xC0) != 0x80;
        return str_from(starts_character ? all.data + start : NULL);
    }
    return (struct str){0};
}

/* Takes one grapheme cluster, such as a letter with its marks, off a text that is not empty. */
static struct str take_cluster(struct str *text)
{
    int32_t previous;
    int32_t next;
    int32_t state = 0;
    size_t length = utf8_decode(*text, &previous);
    for (; length < text->length; previous = next) {
        size_t more = utf8_decode(str_skip(*text, length), &next);
        if (utf8proc_grapheme_break_stateful(previous, next, &state))
            break;
        length += more;
    }
    struct str cluster = str_take(*text, length);
    *text = str_skip(*text, length);
    return cluster;
}

/* Unlike SentencePiece, `tokenizers` lets a rule for a cluster's beginning replace all of it. */
void tokenizer_charsmap_apply(const struct tokenizer_charsmap *map, struct str text,
                              struct buffer *out)
{
    while (text.length > 0) {
        struct str cluster = take_cluster(&text);
        struct str whole =
            cluster.length <= MAX_CLUSTER_BYTES ? look_up(map, cluster) : (struct str){0};
        if (whole.data) {
            buffer_append(out, whole);
            continue;
        }
        while (cluster.length > 0) {
            struct str character = str_take(cluster, utf8_decode(cluster, &(int32_t){0}));
            struct str replacement = look_up(map, character);
            buffer_append(out, replacement.data ? replacement : character);
            cluster = str_skip(cluster, character.length);
        }
    }
}
