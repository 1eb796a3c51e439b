#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/wire/wire.h"

/* These bytes are the format: a change to them needs a new WIRE_VERSION. */
#define ENVELOPE                                                                                   \
    STR("LKST\1\0\0\0\1\1"                                                                         \
        "0123456789abcdef0123456789abcdef"                                                         \
        "\1\2\3\4\5\6\7\xFF"                                                                       \
        "\0\1\0\0\0\0\0\0"                                                                         \
        "\7\0\0\0\0\0\0\0"                                                                         \
        "\2\0\0\0"                                                                                 \
        "\3\0\0\0\0\0\0\0"                                                                         \
        "\0\0\0\0\5\0\0\0\1\0\0\0\0\0\1\0"                                                         \
        "{\0}")
#define FRAME STR("\x12\0\0\0\2\0\3\1\2\0\0\0\5\0\0\0\0\0\1\0hi")

static struct error error;

TEST(an_envelope_has_the_fixed_layout)
{
    struct wire_envelope envelope;
    assert_true(wire_envelope_read(ENVELOPE, &envelope, &error));
    assert_int_equal(envelope.endpoint, WIRE_COMPLETION);
    assert_int_equal(envelope.suspicion, SUSPICION_ISOLATED);
    assert_string_equal(envelope.id, "0123456789abcdef0123456789abcdef");
    assert_int_equal(envelope.seed, UINT64_C(0xFF07060504030201));
    assert_int_equal(envelope.created_s, 256);
    assert_int_equal(envelope.fingerprint, 7);
    assert_int_equal(envelope.token_count, 2);
    const struct wire_token tokens[] = {{0, 5}, {1, 65536}};
    assert_memory_equal(envelope.tokens, tokens, sizeof(tokens));
    assert_true(str_equal(envelope.body, STR("{\0}")));

    struct buffer out = {0};
    wire_envelope_write(&out, &envelope);
    assert_true(str_equal(buffer_str(&out), ENVELOPE));
    buffer_free(&out);
    wire_envelope_free(&envelope);
}

TEST(new_envelopes_are_valid_and_differ)
{
    struct wire_envelope first = wire_envelope_new(WIRE_CHAT, STR("{}")), read;
    struct wire_envelope second = wire_envelope_new(WIRE_CHAT, STR("{}"));
    assert_string_not_equal(first.id, second.id);
    assert_int_not_equal(first.seed, second.seed);
    struct buffer out = {0};
    wire_envelope_write(&out, &first);
    assert_true(wire_envelope_read(buffer_str(&out), &read, &error));
    assert_string_equal(read.id, first.id);
    wire_envelope_free(&read);
    buffer_free(&out);
}

TEST(each_bad_field_of_an_envelope_is_named)
{
    static const struct {
        size_t offset;
        char byte;
        const char *message;
    } cases[] = {
        {0, '{', "not an envelope"},
        {4, 2, "wire version 2 and this worker version 1"},
        {8, 7, "unknown endpoint 7"},
        {9, 2, "\"alone\" is 2"},
        {10, '"', "id is not"},
        {41, 0, "id is not"},
        {57, '\x80', "time"},
        {56, 1, "time"},
        {69, '\xFF', "declares 4278190082 tokens"},
        {70, 2, "a body of 2 bytes"},
        {77, '\xFF', "19 bytes follow"},
        {80, 1, "token 0 is out of range"},
        {93, '\x80', "token 1 is out of range"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *bytes = memory_copy(ENVELOPE.data, ENVELOPE.length);
        bytes[cases[i].offset] = cases[i].byte;
        struct wire_envelope envelope;
        assert_false(wire_envelope_read((struct str){bytes, ENVELOPE.length}, &envelope, &error));
        assert_contains(error.message, cases[i].message);
        free(bytes);
    }
}

TEST(an_envelope_cut_anywhere_is_refused)
{
    struct wire_envelope envelope;
    for (size_t length = 0; length < ENVELOPE.length; length++)
        assert_false(wire_envelope_read(str_take(ENVELOPE, length), &envelope, &error));
}

TEST(a_frame_has_the_fixed_layout)
{
    struct str input = FRAME;
    struct wire_frame frame;
    assert_int_equal(wire_frame_read(&input, &frame), WIRE_READ_FRAME);
    assert_int_equal(input.length, 0);
    assert_int_equal(frame.kind, WIRE_DATA);
    assert_int_equal(frame.number, 259);
    assert_int_equal(frame.token_count, 2);
    assert_int_equal(wire_frame_token(&frame, 1), 65536);
    assert_str_equal(frame.bytes, "hi");

    struct buffer out = {0};
    wire_frame_write(&out, &frame);
    assert_true(str_equal(buffer_str(&out), FRAME));
    buffer_free(&out);
}

TEST(a_room_travels_in_an_accept_and_in_a_header)
{
    char bytes[WIRE_ACCEPT_BYTES];
    struct wire_frame frame = wire_frame_accept(WIRE_KEPT, 7, 4096, bytes);
    assert_int_equal(wire_frame_fingerprint(&frame), 7);
    assert_int_equal(wire_frame_room(&frame), 4096);
    frame.bytes.length--;
    assert_int_equal(wire_frame_room(&frame), 0);

    struct wire_envelope envelope = {0};
    char text[WIRE_ROOM_TEXT_SIZE];
    assert_int_equal(wire_room_header_format(&envelope, text).length, 0);
    assert_true(wire_room_header_read(STR("00001000"), &envelope, &error));
    assert_true(str_is(wire_room_header_format(&envelope, text), "00001000"));
    assert_int_equal(envelope.room, 4096);
    assert_false(wire_room_header_read(STR("1000"), &envelope, &error));
    assert_false(wire_room_header_read(STR("-0000001"), &envelope, &error));
}

TEST(unknown_kinds_are_skipped_and_a_cut_frame_takes_nothing)
{
    struct buffer out = {0};
    wire_frame_write(&out, &(struct wire_frame){.kind = 200, .bytes = STR("later")});
    wire_frame_write(&out, &(struct wire_frame){.kind = WIRE_ACCEPT,
                                                .flags = WIRE_STREAMED,
                                                .bytes = STR("\1\0\0\0\0\0\0\2")});
    struct wire_frame frame;
    for (size_t length = 0; length < out.length; length++) {
        struct str input = {out.data, length};
        assert_int_equal(wire_frame_read(&input, &frame), WIRE_READ_INCOMPLETE);
        assert_true(input.data == out.data && input.length == length);
    }
    struct str input = buffer_str(&out);
    assert_int_equal(wire_frame_read(&input, &frame), WIRE_READ_FRAME);
    assert_int_equal(input.length, 0);
    assert_int_equal(frame.flags, WIRE_STREAMED);
    assert_int_equal(wire_frame_fingerprint(&frame), UINT64_C(0x0200000000000001));
    frame.bytes.length--;
    assert_int_equal(wire_frame_fingerprint(&frame), 0);
    buffer_free(&out);
}

TEST(impossible_lengths_are_malformed)
{
    struct str inputs[] = {
        STR("\7\0\0\0"),
        STR("\1\0\0\x10"),
        STR("<html>"),
        STR("\x0B\0\0\0\2\0\0\0\1\0\0\0xyz"),
        STR("\x08\0\0\0\2\0\0\0\0\0\0\x40"),
    };
    struct wire_frame frame;
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        assert_int_equal(wire_frame_read(&inputs[i], &frame), WIRE_READ_MALFORMED);
}

/* In a block of its exact size, so that a sanitizer sees any read past the end. */
static struct str damaged(struct str original, struct random *random)
{
    size_t length = original.length - random_below(random, 2) * random_below(random, 12);
    char *bytes = memcpy(memory_alloc(length, 1), original.data, length);
    for (uint32_t i = random_below(random, 3); i > 0; i--)
        bytes[random_below(random, (uint32_t)length)] = (char)random_below(random, 256);
    return (struct str){bytes, length};
}

TEST(whatever_is_read_from_damaged_bytes_writes_the_same_bytes)
{
    struct random random = {.seed = 1};
    int accepted = 0;
    for (int i = 0; i < 50000; i++) {
        struct str bytes = damaged(i % 2 ? ENVELOPE : FRAME, &random), rest = bytes;
        struct buffer out = {0};
        struct wire_envelope envelope;
        struct wire_frame frame;
        if (wire_envelope_read(bytes, &envelope, &error)) {
            wire_envelope_write(&out, &envelope);
            wire_envelope_free(&envelope);
        } else if (wire_frame_read(&rest, &frame) == WIRE_READ_FRAME) {
            wire_frame_write(&out, &frame);
        }
        accepted += out.length > 0;
        assert_true(str_starts_with(bytes, buffer_str(&out)));
        buffer_free(&out);
        free((void *)bytes.data);
    }
    assert_in_range(accepted, 10000, 40000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_envelope_has_the_fixed_layout),
        cmocka_unit_test(new_envelopes_are_valid_and_differ),
        cmocka_unit_test(each_bad_field_of_an_envelope_is_named),
        cmocka_unit_test(an_envelope_cut_anywhere_is_refused),
        cmocka_unit_test(a_frame_has_the_fixed_layout),
        cmocka_unit_test(a_room_travels_in_an_accept_and_in_a_header),
        cmocka_unit_test(unknown_kinds_are_skipped_and_a_cut_frame_takes_nothing),
        cmocka_unit_test(impossible_lengths_are_malformed),
        cmocka_unit_test(whatever_is_read_from_damaged_bytes_writes_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
