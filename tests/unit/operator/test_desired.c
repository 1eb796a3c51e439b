#include "operator/revision.h"
#include "operator/template.h"
#include "scene.h"

static json_object *worker_pod(void)
{
    return kube_at(desired(OPERATOR_WORKER_DEPLOYMENT), "spec.template.spec");
}

static json_object *worker(void)
{
    return json_object_array_get_idx(kube_at(worker_pod(), "containers"), 0);
}

TEST(gpus_and_their_toleration_follow_from_the_tp_size)
{
    begin_scene(kube_json("{'device':'cuda','tensorParallelSize':8,'tolerations':[{'key':'a'}],"
                          "'resources':{'limits':{'memory':'1Ti'}}}"));
    assert_string_equal(kube_text(worker(), "image"), "cuda-image");
    assert_json(kube_at(worker(), "resources.limits"),
                kube_json("{'nvidia.com/gpu':8,'memory':'1Ti'}"));
    assert_json(
        kube_at(worker_pod(), "tolerations"),
        kube_json(
            "[{'key':'nvidia.com/gpu','operator':'Exists','effect':'NoSchedule'},{'key':'a'}]"));
    settings.cuda_image = "";
    assert_null(operator_worker_image(&view));

    change_spec(kube_json("{'device':'cpu'}"));
    assert_json(kube_at(worker(), "resources.limits"), kube_json("{'memory':'1Ti'}"));
    assert_json(kube_at(worker_pod(), "tolerations"), kube_json("[{'key':'a'}]"));
}

TEST(the_specs_text_is_neither_split_nor_expanded)
{
    begin_scene(kube_json("{'model':'/models/a $(HF_TOKEN)','servedModelName':%s,"
                          "'extraArgs':['--threads=$(N)']}",
                          "\" --tp=9 $$"));
    assert_json(kube_at(worker(), "args"),
                kube_json("['worker','--host=0.0.0.0','--port=8000','--drain-timeout=300s',"
                          "'--model=/models/a $$(HF_TOKEN)',%s,'--device=cpu',"
                          "'--tensor-parallel-size=1','--threads=$(N)']",
                          "--served-model-name=\" --tp=9 $$$$"));
}

static bool lets_the_last_flag_win(enum operator_part part)
{
    json_object *containers = kube_at(desired(part), "spec.template.spec.containers");
    json_object *variables = kube_at(json_object_array_get_idx(containers, 0), "env");
    return *kube_text(kube_find(variables, "name", OPTIONS_LAST_WINS_VARIABLE), "value") == '1';
}

TEST(a_flag_in_extra_args_replaces_an_earlier_one)
{
    begin_scene(kube_json("{'extraArgs':['--threads=1','--threads=2']}"));
    assert_true(lets_the_last_flag_win(OPERATOR_WORKER_DEPLOYMENT));
    assert_false(lets_the_last_flag_win(OPERATOR_ROUTER_DEPLOYMENT));
    begin_scene(kube_json("{'router':{'extraArgs':['--no-ready-without-workers']}}"));
    assert_false(lets_the_last_flag_win(OPERATOR_WORKER_DEPLOYMENT));
    assert_true(lets_the_last_flag_win(OPERATOR_ROUTER_DEPLOYMENT));
}

TEST(the_users_variables_win_and_the_operators_labels_win)
{
    begin_scene(kube_json("{'model':'/m','env':[{'name':'HF_HOME','value':'/x'}],"
                          "'hubTokenSecret':{'name':'hub','key':'token'},"
                          "'podLabels':{'app.kubernetes.io/component':'router','a':'b'}}"));
    assert_json(
        kube_at(worker(), "env"),
        kube_json(
            "[{'name':'HOME','value':'/tmp'},{'name':'HF_TOKEN','valueFrom':"
            "{'secretKeyRef':{'name':'hub','key':'token'}}},{'name':'HF_HOME','value':'/x'}]"));
    const json_object *template = kube_at(desired(OPERATOR_WORKER_DEPLOYMENT), "spec.template");
    assert_string_equal(kube_label(template, OPERATOR_COMPONENT_LABEL), "worker");
    assert_string_equal(kube_label(template, "a"), "b");
}

TEST(read_only_storage_is_mounted_so)
{
    begin_scene(kube_json("{}"));
    assert_null(
        kube_at(kube_find(kube_at(worker(), "volumeMounts"), "name", "models"), "readOnly"));
    change_spec(kube_json("{'storage':{'nfs':{'readOnly':true}}}"));
    assert_non_null(
        kube_at(kube_find(kube_at(worker(), "volumeMounts"), "name", "models"), "readOnly"));
    assert_json(kube_find(kube_at(worker_pod(), "volumes"), "name", "models"),
                kube_json("{'name':'models','nfs':{'readOnly':true}}"));
}

TEST(the_grace_period_covers_the_delay_and_the_drain)
{
    begin_scene(kube_json("{'drainTimeoutSeconds':1000}"));
    int64_t delay_s = kube_integer(worker(), "lifecycle.preStop.sleep.seconds");
    assert_true(delay_s > 0);
    assert_true(kube_integer(worker_pod(), "terminationGracePeriodSeconds") > 1000 + delay_s);
}

TEST(scaling_replaces_no_worker_and_a_new_model_no_router)
{
    begin_scene(kube_json("{}"));
    json_object *workers = kube_at(desired(OPERATOR_WORKER_DEPLOYMENT), "spec.template");
    json_object *routers = desired(OPERATOR_ROUTER_DEPLOYMENT);
    change_spec(kube_json("{'replicas':0}"));
    assert_true(
        json_object_equal(workers, kube_at(desired(OPERATOR_WORKER_DEPLOYMENT), "spec.template")));
    change_spec(kube_json("{'model':'org/other','device':'cuda'}"));
    assert_true(json_object_equal(routers, desired(OPERATOR_ROUTER_DEPLOYMENT)));
}

static int64_t max_unavailable(json_object *surge)
{
    begin_scene(kube_json("{'rollout':{'maxSurge':%p}}", surge));
    return kube_integer(desired(OPERATOR_WORKER_DEPLOYMENT),
                        "spec.strategy.rollingUpdate.maxUnavailable");
}

TEST(a_pod_goes_first_only_where_there_is_no_surge)
{
    assert_int_equal(max_unavailable(kube_new_text("25%")), 0);
    assert_int_equal(max_unavailable(kube_new_text("0%")), 1);
    assert_int_equal(max_unavailable(json_object_new_int(0)), 1);
}

TEST(names_of_every_length_stay_valid_and_apart)
{
    char name[64] = "";
    for (size_t length = 1; length < sizeof(name); length++) {
        memset(name, '-', length);
        name[0] = name[length - 1] = 'a';
        json_object *first = kube_json("{'metadata':{'name':%s}}", name);
        name[length - 1] = 'b';
        json_object *second = kube_json("{'metadata':{'name':%s}}", name);
        assert_string_equal(operator_part_name(second, OPERATOR_ROUTER_SERVICE).text, name);
        for (enum operator_part part = 0; part < OPERATOR_PART_COUNT; part++) {
            struct operator_name own = operator_part_name(first, part);
            assert_true(kube_is_dns_label(str_from(own.text)));
            assert_true(str_ends_with(str_from(own.text), str_from(operator_parts[part].suffix)));
            assert_string_not_equal(own.text, operator_part_name(second, part).text);
        }
        json_object_put(first);
        json_object_put(second);
    }
}

TEST(only_its_own_objects_and_its_orphans_may_be_written)
{
    begin_scene(kube_json("{}"));
    json_object *live = desired(OPERATOR_ROUTER_SERVICE);
    json_object *metadata = kube_at(live, "metadata");
    assert_true(operator_may_write(view.server, live));
    set(metadata, "ownerReferences", kube_json("[{'uid':'other'}]"));
    assert_false(operator_may_write(view.server, live));
    json_object_object_del(metadata, "ownerReferences");
    assert_true(operator_may_write(view.server, live));
    json_object_object_del(metadata, "annotations");
    assert_false(operator_may_write(view.server, live));
}

static int64_t evictable(void)
{
    return kube_integer(desired(OPERATOR_WORKER_BUDGET), "spec.maxUnavailable");
}

TEST(a_stuck_pod_stops_using_up_the_budget)
{
    begin_scene(kube_json("{'replicas':3}"));
    add_ready_pod("serving", COMMIT_A);
    add_unschedulable_pod("stuck");
    add_pod("loading", false, kube_json("{}"));
    assert_int_equal(evictable(), 1);
    view.wall_ms += 19 * MINUTE_MS;
    assert_int_equal(evictable(), 1);
    view.wall_ms += 2 * MINUTE_MS;
    assert_int_equal(evictable(), 2);
    view.wall_ms += 60 * MINUTE_MS;
    assert_int_equal(evictable(), 3);
    change_spec(kube_json("{'replicas':1}"));
    assert_int_equal(evictable(), 1);
}

static const char *revision_at(struct operator_name key)
{
    return kube_text(kube_at(desired(OPERATOR_REVISIONS), "data"), key.text);
}

TEST(the_first_ready_workers_commit_is_pinned_with_no_rollout)
{
    begin_scene(kube_json("{'revision':'stable'}"));
    apply_all();
    struct operator_name key = operator_revision_key(view.server);
    json_object *slow = add_pod("slow", false, kube_json("{}"));
    set(view.reports, "slow", kube_json("{'state':'loading','commit':%s}", COMMIT_B));
    assert_string_equal(revision_at(key), "stable");

    json_object *first = add_ready_pod("first", COMMIT_A);
    assert_string_equal(revision_at(key), COMMIT_A);
    assert_true(json_object_equal(desired(OPERATOR_WORKER_DEPLOYMENT),
                                  view.live[OPERATOR_WORKER_DEPLOYMENT]));
    apply_all();
    set(view.reports, "slow", kube_json("{'state':'ready','commit':%s}", COMMIT_B));
    assert_string_equal(revision_at(key), COMMIT_A);
    assert_true(operator_revision_differs(&view, slow));
    assert_false(operator_revision_differs(&view, first));
}

TEST(old_pods_keep_their_commit_until_the_update_is_over)
{
    begin_scene(kube_json("{}"));
    struct operator_name old_key = operator_revision_key(view.server);
    json_object *old = add_ready_pod("old", COMMIT_A);
    apply_all();
    set(view.server, "status", kube_json("{'observedGeneration':1,'commit':%s}", COMMIT_A));

    change_spec(kube_json("{'model':'org/other'}"));
    struct operator_name new_key = operator_revision_key(view.server);
    assert_string_equal(revision_at(new_key), "main");
    apply_all();
    set_counts(OPERATOR_WORKER_DEPLOYMENT, 2, 1, 2);
    add_ready_pod("new", COMMIT_B);
    assert_string_equal(revision_at(old_key), COMMIT_A);
    assert_string_equal(revision_at(new_key), COMMIT_B);
    assert_false(operator_revision_differs(&view, old));

    set_counts(OPERATOR_WORKER_DEPLOYMENT, 1, 1, 1);
    assert_string_equal(revision_at(old_key), "");
}

TEST(a_pin_outlasts_its_config_map_at_zero_workers)
{
    begin_scene(kube_json("{'replicas':0}"));
    set(view.server, "status", kube_json("{'observedGeneration':1,'commit':%s}", COMMIT_A));
    assert_string_equal(revision_at(operator_revision_key(view.server)), COMMIT_A);
}

TEST(a_running_pod_holds_the_budget_until_the_progress_deadline)
{
    begin_scene(kube_json("{'replicas':3}"));
    add_ready_pod("serving", COMMIT_A);
    add_pod("loading", false,
            kube_json("{'state':{'running':{}},'lastState':{'terminated':{'exitCode':1}}}"));
    set(view.reports, "loading", kube_json("{'state':'loading'}"));
    add_pod("restarting", false, kube_json("{'state':{'running':{}}}"));
    set(view.reports, "restarting", kube_json("{'state':'restarting'}"));
    view.wall_ms += 59 * MINUTE_MS;
    assert_int_equal(evictable(), 1);
    view.wall_ms += 2 * MINUTE_MS;
    assert_int_equal(evictable(), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpus_and_their_toleration_follow_from_the_tp_size),
        cmocka_unit_test(the_specs_text_is_neither_split_nor_expanded),
        cmocka_unit_test(a_flag_in_extra_args_replaces_an_earlier_one),
        cmocka_unit_test(the_users_variables_win_and_the_operators_labels_win),
        cmocka_unit_test(read_only_storage_is_mounted_so),
        cmocka_unit_test(the_grace_period_covers_the_delay_and_the_drain),
        cmocka_unit_test(scaling_replaces_no_worker_and_a_new_model_no_router),
        cmocka_unit_test(a_pod_goes_first_only_where_there_is_no_surge),
        cmocka_unit_test(names_of_every_length_stay_valid_and_apart),
        cmocka_unit_test(only_its_own_objects_and_its_orphans_may_be_written),
        cmocka_unit_test(a_stuck_pod_stops_using_up_the_budget),
        cmocka_unit_test(the_first_ready_workers_commit_is_pinned_with_no_rollout),
        cmocka_unit_test(old_pods_keep_their_commit_until_the_update_is_over),
        cmocka_unit_test(a_pin_outlasts_its_config_map_at_zero_workers),
        cmocka_unit_test(a_running_pod_holds_the_budget_until_the_progress_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
