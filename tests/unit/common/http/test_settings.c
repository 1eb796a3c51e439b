#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/http/settings.h"

static struct error error;

/* Returns the key in force, which the caller frees, or NULL with `error` set. */
static char *key_from(const char *flag, struct str file)
{
    struct http_settings settings = {
        .api_key_file = file.data ? unit_write_file("key", file) : NULL,
    };
    if (flag)
        option_list_append(&settings.api_keys, strdup(flag));
    char *key = http_settings_finish(&settings, &error) ? strdup(settings.api_key) : NULL;
    option_list_free(&settings.api_keys);
    free(settings.api_key_file);
    return key;
}

TEST(a_key_file_may_end_in_a_line_break)
{
    const char *const files[] = {"sk-secret", "sk-secret\n", "sk-secret\r\n"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char *key = key_from(i == 0 ? "sk-secret" : NULL, str_from(files[i]));
        assert_str_equal(str_from(key), "sk-secret");
        free(key);
    }
}

TEST(a_bad_key_is_explained_and_not_quoted)
{
    const struct {
        const char *flag;
        struct str file;
        const char *message;
    } cases[] = {
        {"", {0}, "is empty"},
        {"secret key", {0}, "byte 7"},
        {"secret\xC3\xA9", {0}, "printable ASCII"},
        {NULL, STR("\n"), "is empty"},
        {NULL, STR("secret\nsecond\n"), "byte 7"},
        {NULL, STR("secret\0rest"), "byte 7"},
        {"secret-a", STR("secret-b"), "different keys"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *key = key_from(cases[i].flag, cases[i].file);
        assert_null(key);
        free(key);
        assert_contains(error.message, cases[i].message);
        assert_null(strstr(error.message, "secret"));
    }
}

TEST(a_missing_key_file_is_named)
{
    struct http_settings settings = {.api_key_file = "/no/such/key"};
    assert_false(http_settings_finish(&settings, &error));
    assert_contains(error.message, "--api-key-file: cannot open /no/such/key");
}

TEST(the_defaults_are_the_documented_ones)
{
    unsetenv("LOCKSTEP_API_KEY");
    struct http_settings settings = {0};
    struct option_group group = {"HTTP", http_settings_specs, &settings};
    struct option_command command = {"test", "Test.", &group, 1};
    assert_int_equal(options_parse(&command, 0, (char *[]){NULL}, &(struct buffer){0}), OPTIONS_OK);
    assert_true(http_settings_finish(&settings, &error));
    assert_string_equal(settings.host, "127.0.0.1");
    assert_int_equal(settings.port, 8000);
    assert_null(settings.api_key);
    assert_int_equal(settings.max_body_bytes, 16 * MIB);
    assert_int_equal(settings.max_connections, 16384);
    assert_int_equal(settings.drain_timeout_ms, 30000);
    assert_int_equal(settings.listen_fd, -1);
    options_free(&command);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_file_may_end_in_a_line_break),
        cmocka_unit_test(a_bad_key_is_explained_and_not_quoted),
        cmocka_unit_test(a_missing_key_file_is_named),
        cmocka_unit_test(the_defaults_are_the_documented_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
