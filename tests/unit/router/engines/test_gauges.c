#include "router/engines/gauges.h"

#include "common/base/buffer.h"
#include "common/base/macros.h"
#include "tests/support/unit.h"

static void assert_gauges(const char *text, const char *engine, int running, int waiting, double kv)
{
    struct foreign_gauges gauges = foreign_gauges_read(str_from(text));
    assert_string_equal(gauges.engine ? gauges.engine : "none", engine);
    assert_int_equal(gauges.running, running);
    assert_int_equal(gauges.waiting, waiting);
    assert_true(gauges.kv_usage == kv);
}

TEST(each_engines_load_is_read)
{
    assert_gauges("# HELP vllm:num_requests_running 9\n"
                  "vllm:num_requests_running{engine=\"0\",model_name=\"a} b\"} 2.0\n"
                  "vllm:num_requests_running{engine=\"1\"} 3.0\n"
                  "vllm:num_requests_waiting{engine=\"0\"} 1e1 1700000000\r\n"
                  "vllm:num_requests_waiting_by_reason{reason=\"x\"} 10\n"
                  "vllm:kv_cache_usage_perc{engine=\"0\"} 0.25\n"
                  "vllm:gpu_cache_usage_perc{engine=\"1\"} 0.5",
                  "vllm", 5, 10, 0.5);
    assert_gauges(
        "sglang:num_running_reqs{tp_rank=\"0\"} 4\nsglang:num_running_reqs{tp_rank=\"1\"} 4\n"
        "sglang_num_queue_reqs{} 6\nsglang:token_usage{} 0.75\n",
        "sglang", 4, 6, 0.75);
    assert_gauges("llamacpp:requests_processing 1\nllamacpp:requests_deferred 2\n", "llama.cpp", 1,
                  2, -1);
}

TEST(each_engines_steps_are_read)
{
    struct foreign_gauges gauges =
        foreign_gauges_read(STR("vllm:iteration_tokens_total_count{engine=\"0\"} 5\n"
                                "vllm:iteration_tokens_total_sum{engine=\"0\"} 500\n"
                                "vllm:iteration_tokens_total_count{engine=\"1\"} 7\n"));
    assert_true(gauges.steps == 12 && gauges.replicas[1].steps == 7 && !gauges.is_live);
    gauges =
        foreign_gauges_read(STR("sglang:cuda_graph_passes_total{mode=\"decode_none\"} 2\n"
                                "sglang:cuda_graph_passes_total{mode=\"decode_cuda_graph\"} 3\n"
                                "sglang:cuda_graph_passes_total{mode=\"prefill_none\"} 9\n"));
    assert_true(gauges.steps == 5);
    gauges = foreign_gauges_read(STR("llamacpp:n_decode_total 4\n"));
    assert_true(gauges.steps == 4 && gauges.decoding != 0 && gauges.is_live);
}

TEST(sglangs_requests_count_once_however_many_series_repeat_them)
{
    struct buffer text = {0};
    for (int priority = 0; priority < 16; priority++)
        for (int stage = 0; stage < 2; stage++)
            buffer_format(&text,
                          "sglang:num_running_reqs{dp_rank=\"%d\",moe_ep_rank=\"%d\","
                          "pp_rank=\"%d\",tp_rank=\"%d\"} 50.0\n",
                          priority / 2, priority, stage, priority);
    assert_gauges(text.data, "sglang", 400, 0, -1);
    buffer_free(&text);

    assert_gauges("sglang:num_queue_reqs{priority=\"1\",tp_rank=\"0\"} 30\n"
                  "sglang:num_queue_reqs{priority=\"\",tp_rank=\"0\"} 70\n"
                  "sglang:num_queue_reqs{priority=\"5\",tp_rank=\"0\"} 40\n",
                  "sglang", 0, 70, -1);
    assert_gauges("sglang:num_running_reqs{model_name=\"a\\\",tp_rank=\\\"1\"} 1\n"
                  "sglang:num_running_reqs{model_name=\"a\\\",tp_rank=\\\"2\"} 2\n",
                  "sglang", 3, 0, -1);
}

TEST(nonsense_is_passed_over)
{
    assert_gauges("<html>\nvllm:num_requests_running NaN\nvllm:num_requests_waiting -1\n"
                  "vllm:num_requests_running\nvllm:num_requests_running{",
                  "none", 0, 0, -1);
    assert_gauges("vllm:num_requests_running 1e300\n", "vllm", 1000000, 0, -1);
}

TEST(tokens_are_activity_and_a_growing_queue_is_not)
{
    struct foreign_gauges before =
        foreign_gauges_read(STR("vllm:generation_tokens_total 5\nvllm:num_requests_waiting 1"));
    struct foreign_gauges queued =
        foreign_gauges_read(STR("vllm:generation_tokens_total 5\nvllm:num_requests_waiting 2"));
    assert_int_equal(before.activity, queued.activity);
    assert_int_not_equal(before.activity,
                         foreign_gauges_read(STR("vllm:generation_tokens_total 6")).activity);
    assert_true(before.is_live);
    assert_false(foreign_gauges_read(STR("sglang:generation_tokens_total 5")).is_live);
}

TEST(a_prefill_is_activity_but_no_decoding)
{
    const char *const texts[][2] = {
        {"vllm:kv_cache_usage_perc 0.25", "vllm:kv_cache_usage_perc 0.5"},
        {"vllm:prompt_tokens_total 1", "vllm:prompt_tokens_total 2"},
        {"sglang:realtime_tokens_total{a=\"\",mode=\"prefill_compute\"} 1",
         "sglang:realtime_tokens_total{a=\"\",mode=\"prefill_compute\"} 2"},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct foreign_gauges before = foreign_gauges_read(str_from(texts[i][0]));
        struct foreign_gauges after = foreign_gauges_read(str_from(texts[i][1]));
        assert_int_not_equal(before.activity, after.activity);
        assert_int_equal(before.decoding, after.decoding);
    }
    assert_true(foreign_gauges_read(STR("vllm:generation_tokens_total 5")).decoding);
    assert_true(foreign_gauges_read(STR("llamacpp:n_decode_total 5")).decoding);
    assert_true(
        foreign_gauges_read(STR("sglang:realtime_tokens_total{mode=\"decode\"} 5")).decoding);
}

TEST(cache_hits_are_not_prefilled)
{
    const char *const texts[] = {
        "vllm:prompt_tokens_total 97\n"
        "vllm:prompt_tokens_by_source_total{source=\"local_compute\"} 7\n"
        "vllm:prompt_tokens_by_source_total{source=\"local_cache_hit\"} 90\n",
        "sglang:prompt_tokens_total 97\n"
        "sglang:realtime_tokens_total{mode=\"prefill_compute\",tp_rank=\"0\"} 7\n"
        "sglang:realtime_tokens_total{mode=\"prefill_compute\",tp_rank=\"1\"} 7\n"
        "sglang:realtime_tokens_total{mode=\"prefill_cache\"} 90\n",
        "llamacpp:prompt_tokens_total 7\nllamacpp:n_decode_total 90\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct foreign_gauges gauges = foreign_gauges_read(str_from(texts[i]));
        assert_true(gauges.prefilled_tokens == 7);
        assert_int_equal(gauges.never_preempts, i == 2);
    }
}

TEST(each_replica_has_its_own_figures)
{
    struct foreign_gauges gauges =
        foreign_gauges_read(STR("vllm:num_requests_running{engine=\"0\"} 2\n"
                                "vllm:num_requests_waiting{m=\"x\",engine=\"2\"} 3\n"
                                "vllm:num_requests_waiting{engine=\"64\"} 4\n"
                                "vllm:generation_tokens_total{engine=\"2\"} 9\n"));
    assert_int_equal(gauges.replica_count, 3);
    assert_true(gauges.replicas[0].running == 2 && gauges.replicas[0].activity == 0);
    assert_true(gauges.replicas[2].waiting == 3 && gauges.replicas[2].activity != 0);
    assert_true(gauges.waiting == 7);

    gauges = foreign_gauges_read(STR("sglang:num_running_reqs{dp_rank=\"1\",tp_rank=\"2\"} 4\n"
                                     "sglang:num_running_reqs{dp_rank=\"1\",tp_rank=\"3\"} 4\n"));
    assert_true(gauges.replica_count == 2 && gauges.replicas[1].running == 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_engines_load_is_read),
        cmocka_unit_test(each_engines_steps_are_read),
        cmocka_unit_test(sglangs_requests_count_once_however_many_series_repeat_them),
        cmocka_unit_test(nonsense_is_passed_over),
        cmocka_unit_test(tokens_are_activity_and_a_growing_queue_is_not),
        cmocka_unit_test(a_prefill_is_activity_but_no_decoding),
        cmocka_unit_test(cache_hits_are_not_prefilled),
        cmocka_unit_test(each_replica_has_its_own_figures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
