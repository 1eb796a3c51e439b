#include "router/engines/request.h"
#include "tests/support/unit.h"

static struct foreign_request read_as(enum foreign_route route, const char *body)
{
    struct foreign_request request;
    assert_true(foreign_request_read(&request, route, str_from(body)));
    return request;
}

static struct foreign_request read_chat(const char *body)
{
    return read_as(FOREIGN_CHAT, body);
}

TEST(defaults_that_are_spelled_out_change_nothing)
{
    struct foreign_request request =
        read_chat("{\"echo\":false,\"presence_penalty\":0.0,\"bad_words\":[ ],\"seed\":null,"
                  "\"response_format\":{\"type\":\"text\"},\"structured_outputs\":{},\"n\":null,"
                  "\"tools\":[{}],\"tool_choice\":\"none\",\"logprobs\":false,"
                  "\"messages\":[{\"content\":[{\"type\":\"text\",\"text\":\"image_url\"}]}]}");
    assert_null(request.obstacle);
    assert_false(request.counts_output || request.has_schema || request.has_seed ||
                 request.has_tools || request.wants_logprobs || request.has_media ||
                 request.is_greedy);
    assert_int_equal(request.choices_per_prompt, 1);
}

TEST(a_limit_is_read_as_engines_read_it_or_not_at_all)
{
    assert_int_equal(read_chat("{\"max_completion_tokens\":\"7\",\"max_tokens\":9}").max_tokens, 7);
    assert_int_equal(read_chat("{\"max_tokens\":9.0}").max_tokens, 9);
    assert_string_equal(read_chat("{\"max_tokens\":1e2}").obstacle, "max_tokens");
    assert_string_equal(read_chat("{\"max_tokens\":4294967297}").obstacle, "max_tokens");
    assert_string_equal(read_chat("{\"seed\":99999999999999999999}").obstacle, "seed");
}

TEST(a_list_of_ids_is_one_prompt)
{
    assert_int_equal(read_as(FOREIGN_COMPLETIONS, "{\"prompt\":[1,2,3]}").prompt_count, 1);
    struct foreign_request request = read_as(FOREIGN_COMPLETIONS, "{\"prompt\":[[1],[2, 3]]}");
    assert_int_equal(request.prompt_count, 2);
    assert_true(str_is(foreign_request_prompt(&request, 1), "[2, 3]"));
}

TEST(what_cannot_be_followed_is_refused)
{
    static const char *const bodies[] = {"", "[]", "{\"a\":1", "{\"n\":0}", "{\"n\":1025}"};
    struct foreign_request request;
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        assert_false(foreign_request_read(&request, FOREIGN_CHAT, str_from(bodies[i])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_that_are_spelled_out_change_nothing),
        cmocka_unit_test(a_limit_is_read_as_engines_read_it_or_not_at_all),
        cmocka_unit_test(a_list_of_ids_is_one_prompt),
        cmocka_unit_test(what_cannot_be_followed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
