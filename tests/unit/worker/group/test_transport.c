#include "worker/group/transport.h"

#include "common/base/buffer.h"
#include "tests/support/unit.h"

/* For each rung, its settings or the reason that it is ruled out; with " | " between the rungs. */
static void assert_ladder(const char *first, const char *second, const char *expected)
{
    const char *const variables[] = {"NCCL_P2P_DISABLED=1", first, second, NULL};
    struct buffer text = {0};
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++) {
        struct transport_environment environment;
        struct error error;
        buffer_append(&text, transport > 0 ? STR(" |") : STR(""));
        if (!transport_select(transport, variables, &environment, &error))
            buffer_format(&text, " no:%s", strrchr(error.message, ' ') + 1);
        for (const char *const *setting = environment.settings; *setting; setting++)
            buffer_format(&text, " %.5s", *setting + strlen("NCCL_"));
    }
    assert_str_equal(buffer_str(&text), expected);
    buffer_free(&text);
}

TEST(each_rung_turns_off_those_above_it)
{
    assert_ladder(NULL, NULL, " P2P_L | P2P_D CUMEM | P2P_D CUMEM SHM_D");
    assert_ladder("NCCL_P2P_DISABLE=", NULL, " P2P_L | P2P_D CUMEM | P2P_D CUMEM SHM_D");
    assert_ladder("NCCL_P2P_LEVEL=NVL", NULL, " | P2P_D CUMEM | P2P_D CUMEM SHM_D");
}

TEST(what_the_user_turned_off_is_skipped)
{
    assert_ladder("NCCL_P2P_DISABLE=1", NULL, " no:NCCL_P2P_DISABLE=1 | CUMEM | CUMEM SHM_D");
    assert_ladder("NCCL_P2P_LEVEL=LOC", NULL,
                  " no:NCCL_P2P_LEVEL=LOC | P2P_D CUMEM | P2P_D CUMEM SHM_D");
    assert_ladder("NCCL_SHM_DISABLE=1", NULL, " P2P_L | no:NCCL_SHM_DISABLE=1 | P2P_D CUMEM");
    assert_ladder("NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1",
                  " no:NCCL_P2P_DISABLE=1 | no:NCCL_SHM_DISABLE=1 | CUMEM");
}

TEST(what_the_user_turned_on_stays_on)
{
    assert_ladder("NCCL_P2P_DISABLE=0", NULL,
                  " P2P_L | no:NCCL_P2P_DISABLE=0 | no:NCCL_P2P_DISABLE=0");
    assert_ladder("NCCL_SHM_DISABLE=0", NULL, " P2P_L | P2P_D CUMEM | no:NCCL_SHM_DISABLE=0");
    assert_ladder("NCCL_CUMEM_HOST_ENABLE=1", NULL, " P2P_L | P2P_D | P2P_D SHM_D");
}

TEST(only_a_level_below_sys_limits_peer_access)
{
    static const struct {
        const char *variable;
        bool is_limit;
    } cases[] = {
        {NULL, false},
        {"NCCL_P2P_LEVEL=", false},
        {"NCCL_P2P_LEVEL=SYS", false},
        {"NCCL_P2P_LEVEL=4", false},
        {"NCCL_P2P_LEVEL=3", true},
        {"NCCL_P2P_LEVEL=NVL", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *const variables[] = {cases[i].variable, NULL};
        assert_ptr_equal(transport_find_peer_limit(variables),
                         cases[i].is_limit ? variables[0] : NULL);
    }
}

static void assert_completed(const char *const *variables, bool shares_gpu, const char *expected)
{
    struct transport_rank_environment environment;
    transport_complete((const char *const[]){"NCCL_P2P_DISABLE=1", NULL}, variables, 3, shares_gpu,
                       &environment);
    struct buffer text = {0};
    for (const char *const *setting = environment.settings; *setting; setting++)
        buffer_format(&text, " %s", *setting + strlen("NCCL_"));
    assert_str_equal(buffer_str(&text), expected);
    buffer_free(&text);
}

TEST(a_rank_gets_the_defaults_that_the_user_has_not_set)
{
    assert_completed((const char *const[]){"NCCL_NET=", "NCCL_NET_PLUGIN=none", NULL}, true,
                     " P2P_DISABLE=1 SOCKET_IFNAME=lo NET=Socket RAS_ENABLE=0 RUNTIME_CONNECT=0"
                     " NVLS_ENABLE=0 GRAPH_MIXING_SUPPORT=0 HOSTID=lockstep-rank-3");
    assert_completed(
        (const char *const[]){"NCCL_GRAPH_MIXING_SUPPORT=1", "NCCL_NET=IB", NULL}, false,
        " P2P_DISABLE=1 SOCKET_IFNAME=lo RAS_ENABLE=0 RUNTIME_CONNECT=0 NVLS_ENABLE=0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rung_turns_off_those_above_it),
        cmocka_unit_test(what_the_user_turned_off_is_skipped),
        cmocka_unit_test(what_the_user_turned_on_stays_on),
        cmocka_unit_test(only_a_level_below_sys_limits_peer_access),
        cmocka_unit_test(a_rank_gets_the_defaults_that_the_user_has_not_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
