/* This program's own getaddrinfo() stands in for the C library's, so no name server is asked. */
#include "router/fleet/discovery/discovery.h"

#include <arpa/inet.h>
#include <netdb.h>

#include "common/base/clock.h"
#include "tests/support/unit.h"

#define PATIENCE_MS 60000

static struct sockaddr_in four = {.sin_family = AF_INET};
static struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
static struct addrinfo only_six = {
    .ai_family = AF_INET6, .ai_addr = (struct sockaddr *)&six, .ai_addrlen = sizeof(six)};
static struct addrinfo both = {.ai_family = AF_INET,
                               .ai_addr = (struct sockaddr *)&four,
                               .ai_addrlen = sizeof(four),
                               .ai_next = &only_six};
static struct addrinfo *_Atomic answer;
static _Atomic int failure_count;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **result)
{
    (void)service, (void)hints;
    *result = strcmp(name, "workers") == 0 ? answer : NULL;
    failure_count += !*result;
    return *result ? 0 : EAI_AGAIN;
}

void freeaddrinfo(struct addrinfo *addresses)
{
    (void)addresses;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void pause_before(int64_t deadline_ms)
{
    assert_true(clock_now_ms() < deadline_ms);
    clock_sleep_ms(10);
}

TEST(the_set_follows_a_name_and_outlasts_failed_lookups)
{
    four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    answer = &both;
    struct router_settings settings = {
        .workers = {(char *[]){"fixed:1/", "http://fixed:1/v1", "http://[::1]:80"}, 3},
        .worker_names = {(char *[]){"workers:80"}, 1},
    };
    struct router_fleet *fleet = router_fleet_create();
    struct error error;
    static struct router_shared shared;
    shared.fleet = fleet;
    struct router_discovery *discovery = router_discovery_create(&shared);
    assert_true(router_discovery_follow(discovery, &settings, &error));

    struct router_snapshot *set = NULL;
    int64_t deadline_ms = clock_now_ms() + PATIENCE_MS;
    while (router_fleet_view(fleet, &set)->count != 3)
        pause_before(deadline_ms);
    assert_string_equal(set->workers[0]->url, "http://127.0.0.1:80");
    assert_string_equal(set->workers[1]->url, "http://[::1]:80");
    assert_string_equal(set->workers[2]->url, "http://fixed:1");
    uint64_t staying_id = set->workers[1]->id;

    answer = NULL;
    while (failure_count < 2)
        pause_before(deadline_ms);
    assert_int_equal(router_fleet_view(fleet, &set)->count, 3);

    answer = &only_six;
    while (router_fleet_view(fleet, &set)->count != 2)
        pause_before(deadline_ms);
    assert_int_equal(set->workers[0]->id, staying_id);

    struct router_settings fewer = {.workers = {(char *[]){"other:1", "ftp://other"}, 2}};
    assert_false(router_discovery_follow(discovery, &fewer, &error));
    assert_int_equal(router_fleet_view(fleet, &set)->count, 2);
    fewer.workers.count = 1;
    assert_true(router_discovery_follow(discovery, &fewer, &error));
    assert_int_equal(router_fleet_view(fleet, &set)->count, 1);

    router_discovery_destroy(discovery);
    router_snapshot_release(set);
    router_fleet_destroy(fleet);
}

TEST(a_name_is_unresolved_until_its_server_answers_or_it_is_dropped)
{
    answer = &only_six;
    struct router_settings settings = {.worker_names = {(char *[]){"workers:80", "other:80"}, 2}};
    static struct router_shared shared;
    shared.fleet = router_fleet_create();
    struct router_discovery *discovery = router_discovery_create(&shared);
    struct error error;
    int failures_before = failure_count;
    assert_true(router_discovery_follow(discovery, &settings, &error));
    int64_t deadline_ms = clock_now_ms() + PATIENCE_MS;
    while (shared.unresolved_names == 2 || failure_count == failures_before)
        pause_before(deadline_ms);
    assert_int_equal(shared.unresolved_names, 1);
    router_discovery_destroy(discovery);
    assert_int_equal(shared.unresolved_names, 0);
    router_fleet_destroy(shared.fleet);
}

TEST(a_name_needs_a_valid_port)
{
    static char *const bad[] = {"w", "w:", ":80", "w:0", "w:65536", "w:80x", "http://w:80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct router_settings settings = {.worker_names = {(char *[]){bad[i]}, 1}};
        struct error error;
        assert_ptr_equal(router_discovery_find_fault(&settings, &error), bad[i]);
        assert_contains(error.message, "NAME:PORT");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_set_follows_a_name_and_outlasts_failed_lookups),
        cmocka_unit_test(a_name_is_unresolved_until_its_server_answers_or_it_is_dropped),
        cmocka_unit_test(a_name_needs_a_valid_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
