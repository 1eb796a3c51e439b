#include "router/fleet/discovery/slices.h"

#include "common/kube/object.h"
#include "tests/support/unit.h"

/* Takes the slices. */
static void assert_urls_on(const char *port, json_object *slices, const char *expected)
{
    struct option_list urls = {0};
    router_slices_read(slices, port, &urls);
    struct buffer text = {0};
    for (size_t i = 0; i < urls.count; i++)
        buffer_format(&text, "%s ", urls.items[i]);
    assert_str_equal(str_trim(buffer_str(&text)), expected);
    buffer_free(&text);
    option_list_free(&urls);
    json_object_put(slices);
}

static void assert_urls(json_object *slices, const char *expected)
{
    assert_urls_on("", slices, expected);
}

TEST(a_port_may_be_named_or_numbered)
{
    static const char *const cases[][2] = {
        {"api", "http://10.0.0.1:7"}, {"30000", "http://10.0.0.1:30000"}, {"absent", ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_urls_on(
            cases[i][0],
            kube_json("{'a':{'addressType':'IPv4','endpoints':[{'addresses':['10.0.0.1']}],"
                      "'ports':[{'name':'http','port':2},{'name':'api','port':7}]}}"),
            cases[i][1]);
}

TEST(unready_pods_count_and_terminating_ones_do_not)
{
    assert_urls(
        kube_json("{'a':{'addressType':'IPv4',"
                  "'ports':[{'name':'metrics','port':1},{'name':'http','port':2}],'endpoints':["
                  "{'addresses':['10.0.0.1'],'conditions':{'ready':false}},"
                  "{'addresses':['10.0.0.2'],'conditions':{'serving':true,'terminating':true}},"
                  "{'addresses':['10.0.0.3'],'conditions':{'terminating':false}}]}}"),
        "http://10.0.0.1:2 http://10.0.0.3:2");
}

TEST(a_dual_stack_pod_is_one_worker)
{
    assert_urls(kube_json("{'a':{'addressType':'IPv6','ports':[{'port':1}],'endpoints':["
                          "{'addresses':['fd00::1'],'targetRef':{'uid':'x'}},"
                          "{'addresses':['fd00::2'],'targetRef':{'uid':'y'}}]},"
                          "'b':{'addressType':'IPv4','ports':[{'port':1}],'endpoints':["
                          "{'addresses':['10.0.0.1'],'targetRef':{'uid':'x'}}]}}"),
                "http://10.0.0.1:1 http://[fd00::2]:1");
}

TEST(what_is_not_an_address_and_port_is_skipped)
{
    assert_urls(kube_json("{'a':{'addressType':'IPv4','endpoints':[{'addresses':['10.0.0.1']}]},"
                          "'b':{'addressType':'IPv4','ports':[{'port':1}],'endpoints':["
                          "{'addresses':[]},{'addresses':[7]},{'addresses':['name/path']},3]},"
                          "'c':{'addressType':'IPv4'}}"),
                "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_port_may_be_named_or_numbered),
        cmocka_unit_test(unready_pods_count_and_terminating_ones_do_not),
        cmocka_unit_test(a_dual_stack_pod_is_one_worker),
        cmocka_unit_test(what_is_not_an_address_and_port_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
