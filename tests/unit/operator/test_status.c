#include "operator/status.h"

#include "operator/avoid.h"
#include "operator/events.h"
#include "operator/replace.h"
#include "operator/report.h"
#include "scene.h"

#define CRASHED(code)                                                                              \
    "{'restartCount':%d,'state':{'waiting':{'reason':'CrashLoopBackOff'}},"                        \
    "'lastState':{'terminated':{'exitCode':" #code ",'message':'a log line\\nno such model\\n'}}}"

static void begin_serving(int existing, int updated, int ready)
{
    begin_scene(kube_json("{}"));
    apply_all();
    set_counts(OPERATOR_ROUTER_DEPLOYMENT, 2, 2, 2);
    set_counts(OPERATOR_WORKER_DEPLOYMENT, existing, updated, ready);
}

static json_object *status(void)
{
    return keep(operator_status(&view));
}

static json_object *condition(const char *type)
{
    return kube_find(kube_at(status(), "conditions"), "type", type);
}

static void assert_condition(const char *type, const char *holds, const char *reason,
                             const char *part)
{
    assert_string_equal(kube_text(condition(type), "status"), holds);
    assert_string_equal(kube_text(condition(type), "reason"), reason);
    assert_contains(kube_text(condition(type), "message"), part);
}

static struct operator_replacement replacement;

static json_object *doomed(void)
{
    replacement = operator_choose_replacement(&view);
    return replacement.pod;
}

TEST(time_alone_changes_nothing_and_tells_nothing)
{
    begin_serving(1, 1, 1);
    add_ready_pod("a", COMMIT_A);
    assert_condition("Ready", "True", "Ready", "");
    assert_string_equal(kube_text(status(), "url"), "http://chat.team.svc:8000");
    assert_int_equal(json_count(keep(operator_events_for_status(&view, status()))), 2);
    set(view.server, "status", operator_status(&view));
    view.wall_ms += 100 * MINUTE_MS;
    assert_true(json_object_equal(status(), kube_at(view.server, "status")));
    assert_int_equal(json_count(keep(operator_events_for_status(&view, status()))), 0);
}

TEST(a_deployment_that_its_controller_has_not_seen_is_not_ready)
{
    begin_serving(1, 1, 1);
    set(kube_at(view.live[OPERATOR_WORKER_DEPLOYMENT], "metadata"), "generation",
        json_object_new_int(1));
    assert_string_equal(kube_text(condition("Ready"), "status"), "False");
    assert_condition("Available", "True", "Serving", "");
}

TEST(zero_workers_is_ready_but_not_available)
{
    begin_serving(0, 0, 0);
    change_spec(kube_json("{'replicas':0}"));
    assert_condition("Ready", "True", "ScaledToZero", "wait");
    assert_condition("Available", "False", "ScaledToZero", "wait");
}

TEST(a_download_shows_its_progress)
{
    begin_serving(1, 1, 0);
    add_pod("a", false, kube_json("{'state':{'waiting':{'reason':'ContainerCreating'}}}"));
    assert_condition("Progressing", "True", "Starting", "pod a: ContainerCreating");
    set(view.reports, "a", kube_json("{'state':'loading','message':'3 of 9 MiB'}"));
    assert_condition("Progressing", "True", "Loading", "pod a: 3 of 9 MiB");
    assert_condition("Degraded", "False", "AsExpected", "");
}

TEST(a_pod_that_cannot_start_says_why)
{
    static const char *const cases[][3] = {
        {"{\"state\":{\"terminated\":{\"exitCode\":1,\"message\":\"log\\nbad model\\n\"}}}",
         "WorkerFailed", "node n1, pod a: it exited with code 1: bad model"},
        {"{\"state\":{\"running\":{}},\"lastState\":{\"terminated\":{\"reason\":\"OOMKilled\"}}}",
         "OutOfMemory", "memory limit"},
        {"{\"state\":{\"waiting\":{\"reason\":\"ErrImageNeverPull\",\"message\":\"no image\"}}}",
         "ImagePullFailed", "no image"},
        {"{\"state\":{\"waiting\":{\"reason\":\"CreateContainerConfigError\",\"message\":\"no "
         "secret\"}}}",
         "ContainerConfigError", "no secret"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin_serving(1, 1, 0);
        add_pod("a", false, json_tokener_parse(cases[i][0]));
        assert_condition("Degraded", "True", cases[i][1], cases[i][2]);
        assert_condition("Ready", "False", cases[i][1], cases[i][2]);
    }
}

TEST(a_bad_update_is_degraded_but_available_until_the_spec_moves_on)
{
    begin_serving(2, 1, 1);
    add_unschedulable_pod("extra");
    assert_condition("Degraded", "True", "Unschedulable", "Insufficient nvidia.com/gpu.");
    assert_condition("Degraded", "True", "Unschedulable", "maxSurge");
    assert_condition("Available", "True", "Serving", "");
    change_spec(kube_json("{'model':'org/other'}"));
    apply_all();
    assert_condition("Degraded", "False", "AsExpected", "");
}

TEST(an_old_exit_is_not_blamed_for_a_frozen_worker)
{
    begin_serving(1, 1, 0);
    json_object *pod = add_pod(
        "a", false,
        kube_json(
            "{'state':{'running':{'startedAt':%p}},'lastState':{'terminated':{'exitCode':1}}}",
            kube_new_time(NOW_MS - MINUTE_MS)));
    set(kube_condition(pod, "Ready"), "lastTransitionTime", kube_new_time(NOW_MS));
    set(view.reports, "a", operator_report_read(NULL, NULL));
    assert_condition("Degraded", "True", "WorkerStalled", "stopped answering");
}

TEST(a_pod_that_its_node_refused_counts_while_it_is_recent)
{
    begin_serving(0, 0, 0);
    set(add_pod("a", false, kube_json("{}")), "status",
        kube_json("{'phase':'Failed','message':'no healthy devices'}"));
    assert_condition("Degraded", "True", "WorkerFailed", "no healthy devices");
    view.wall_ms += 3 * MINUTE_MS;
    assert_condition("Degraded", "False", "AsExpected", "");
}

TEST(a_stuck_rank_is_named_and_remembered_after_its_pod)
{
    begin_serving(1, 1, 1);
    json_object *pod = add_ready_pod("a", COMMIT_A);
    json_object *report = operator_report_read(
        keep(kube_json("{'state':'stalled','message':'stuck','ranks':[{'device':'cuda:0'},{'device'"
                       ":'cuda:1'}],"
                       "'incidents':[{'time':'2026-01-02T03:04:05.678Z','reason':'rank_stalled',"
                       "'rank':1,'message':'stuck'}]}")),
        NULL);
    set(view.reports, "a", report);
    assert_condition("Degraded", "True", "WorkerStalled", "node n1, pod a: stuck");
    json_object *event = keep(operator_event_for_incident(
        &view, pod, json_object_array_get_idx(kube_at(report, "incidents"), 0)));
    assert_string_equal(kube_text(event, "reason"), "RankStalled");
    assert_string_equal(kube_text(event, "message"),
                        "node n1, pod a, rank 1, device cuda:1: stuck");

    set(view.server, "status", operator_status(&view));
    json_object_array_del_idx(view.pods, 0, 1);
    assert_json(kube_at(status(), "lastIncident"),
                kube_json("{'node':'n1','pod':'a','time':'2026-01-02T03:04:05.678Z',"
                          "'reason':'rank_stalled','rank':1,'device':'cuda:1','message':'stuck'}"));
}

TEST(a_report_is_bounded_and_fits_the_schema)
{
    begin_scene(kube_json("{}"));
    char long_text[5000] = "";
    memset(long_text, 'x', sizeof(long_text) - 1);
    json_object *incidents = kube_json("[3,{'time':'soon'}]");
    for (int i = 0; i < 100; i++)
        json_object_array_add(incidents, kube_json("{'time':'2026-01-02T03:04:05Z','rank':%lld,"
                                                   "'reason':7,'message':%s}",
                                                   1LL << 40, long_text));
    json_object *report =
        keep(operator_report_read(keep(kube_json("{'incidents':%p}", incidents)), NULL));
    assert_int_equal(json_count(kube_at(report, "incidents")), 32);
    json_object *incident = json_object_array_get_idx(kube_at(report, "incidents"), 0);
    assert_int_equal(json_object_object_length(incident), 2);
    assert_in_range(strlen(kube_text(incident, "message")), 100, 1000);
}

TEST(only_a_pod_that_keeps_failing_is_replaced_and_not_too_often)
{
    begin_serving(3, 3, 0);
    add_pod("young", false, kube_json(CRASHED(1), 2));
    add_pod("bad-flags", false, kube_json(CRASHED(2), 9));
    add_pod("loading-again", false, kube_json("{'restartCount':9,'state':{'running':{}}}"));
    assert_null(doomed());

    json_object *failing = add_pod("failing", false, kube_json(CRASHED(1), 3));
    assert_ptr_equal(doomed(), failing);
    assert_contains(replacement.why.message, "no such model");
    set(view.server, "status", kube_json("{'lastReplacementTime':%p}", kube_new_time(NOW_MS)));
    view.wall_ms += 5 * MINUTE_MS - 1;
    assert_null(doomed());
    view.wall_ms++;
    assert_ptr_equal(doomed(), failing);
}

TEST(a_pod_of_another_commit_is_replaced)
{
    begin_serving(2, 2, 2);
    add_ready_pod("first", COMMIT_A);
    json_object *second = add_ready_pod("second", COMMIT_B);
    assert_condition("Degraded", "True", "CommitMismatch", "pod second");
    assert_ptr_equal(doomed(), second);
}

TEST(a_volume_that_does_not_mount_is_told_from_a_slow_pull)
{
    begin_serving(1, 1, 0);
    json_object *pod =
        add_pod("a", false, kube_json("{'state':{'waiting':{'reason':'ContainerCreating'}}}"));
    view.wall_ms += 4 * MINUTE_MS;
    assert_condition("Degraded", "False", "AsExpected", "");
    view.wall_ms += 2 * MINUTE_MS;
    assert_condition("Degraded", "True", "ContainerNotCreated", "kubectl describe pod a");
    assert_condition("Degraded", "True", "ContainerNotCreated", "access mode");
    json_object_array_add(kube_at(pod, "status.conditions"),
                          kube_json("{'type':'PodReadyToStartContainers','status':'True'}"));
    assert_condition("Degraded", "False", "AsExpected", "");
}

TEST(a_pod_with_many_incidents_is_replaced_while_another_serves)
{
    begin_serving(2, 2, 2);
    json_object *flaky = add_ready_pod("flaky", COMMIT_A);
    json_object *incidents = json_object_new_array();
    set(operator_view_report(&view, flaky), "incidents", incidents);
    for (int age = 55; age > 0; age -= 10)
        json_object_array_add(incidents,
                              kube_json("{'time':%p}", kube_new_time(NOW_MS - age * MINUTE_MS)));
    add_pod("loading", false, kube_json("{}"));
    assert_null(doomed());

    add_ready_pod("healthy", COMMIT_A);
    assert_ptr_equal(doomed(), flaky);
    assert_contains(replacement.why.message, "6 incidents in an hour: node n1, pod flaky");
    view.wall_ms += 6 * MINUTE_MS;
    assert_null(doomed());
    view.wall_ms = NOW_MS;
    json_object *first = json_object_array_get_idx(incidents, 0);
    set(first, "by_suspect", json_object_new_boolean(true));
    assert_null(doomed());
    json_object_object_del(first, "by_suspect");
    set(view.server, "status", kube_json("{'lastReplacementTime':%p}", kube_new_time(NOW_MS)));
    assert_null(doomed());
}

static int count_replacements(int minutes)
{
    int count = 0;
    for (int i = 0; i < minutes; i++, view.wall_ms += MINUTE_MS) {
        json_object *next = operator_status(&view);
        if (doomed()) {
            set(next, "lastReplacementTime", kube_new_time(view.wall_ms));
            count++;
        }
        set(view.server, "status", next);
    }
    return count;
}

TEST(replacements_back_off_while_no_pod_of_the_spec_serves)
{
    begin_serving(2, 1, 1);
    add_ready_pod("old", COMMIT_A);
    change_spec(kube_json("{'tensorParallelSize':2}"));
    apply_all();
    add_pod("failing", false, kube_json(CRASHED(1), 3));
    /* At minutes 0, 5, 10, 20, 40, 80, 160, 320 and 640; then every six hours. */
    assert_int_equal(count_replacements(641), 9);
    assert_int_equal(count_replacements(24 * 60), 4);
    add_ready_pod("new", COMMIT_A);
    assert_int_equal(count_replacements(60), 12);
}

static json_object *incident_of(const char *message)
{
    return keep(operator_incident_of_exit(
        keep(kube_json("{'finishedAt':%p,'message':%s}", kube_new_time(NOW_MS), message))));
}

TEST(only_a_verdict_on_a_starting_rank_makes_an_exit_an_incident)
{
    begin_scene(kube_json("{}"));
    json_object *died = incident_of(
        "rank 7 (cuda) failed in start-up phase load; its last error: made no progress");
    assert_string_equal(kube_text(died, "reason"), "rank_died");
    assert_string_equal(kube_text(died, "device"), "cuda");
    assert_int_equal(kube_integer(died, "rank"), 7);
    json_object *changed = incident_of("weights_changed: model.safetensors was changed");
    assert_string_equal(kube_text(changed, "reason"), "weights_changed");
    assert_null(kube_at(changed, "rank"));
    assert_null(incident_of("rank 1 (pid 9) has not exited"));
    assert_null(incident_of("rank 99999999999999999999 (cpu) failed in start-up phase load"));
    assert_null(incident_of("rank x (cpu) failed in start-up phase load"));
    assert_null(
        incident_of("giving up after 3 restarts: rank 1 (cpu) failed in start-up phase load"));
    assert_null(operator_incident_of_exit(NULL));
}

/* Takes `incidents`. */
static void report(const char *pod, const char *state, int slowdown, json_object *incidents)
{
    json_object *given = keep(kube_json("{'state':%s,'message':'why','slowdown':%d,'incidents':%p}",
                                        state, slowdown, incidents));
    set(view.reports, pod, operator_report_read(given, NULL));
}

static json_object *incident(const char *reason, int rank, int age_minutes)
{
    return kube_json("{'time':%p,'reason':%s,'rank':%d,'message':'3.0 times'}",
                     kube_new_time(NOW_MS - age_minutes * MINUTE_MS), reason, rank);
}

static json_object *add_set_aside_pod(const char *name)
{
    report(name, "set_aside", 1, kube_json("[%p]", incident("wrong_values", 1, 0)));
    return add_pod(name, false, kube_json("{}"));
}

TEST(a_slow_worker_is_degraded_but_ready_and_is_not_replaced)
{
    begin_serving(2, 2, 2);
    change_spec(kube_json("{'replicas':2}"));
    add_ready_pod("slow", COMMIT_A);
    add_ready_pod("sound", COMMIT_A);
    json_object *incidents = keep(json_object_new_array());
    for (int age = 9; age > 0; age--)
        json_object_array_add(incidents, incident("rank_slow", 1, age));
    report("slow", "ready", 3, json_object_get(incidents));
    assert_condition("Degraded", "True", "RankSlow", "node n1, pod slow: 3.0 times");
    assert_condition("Ready", "True", "Ready", "");
    assert_null(doomed());

    set(view.server, "status", operator_status(&view));
    report("slow", "ready", 4, json_object_get(incidents));
    assert_true(json_object_equal(status(), kube_at(view.server, "status")));
    report("slow", "ready", 1, json_object_get(incidents));
    assert_condition("Degraded", "False", "AsExpected", "");
}

TEST(a_reload_for_wrong_values_is_not_called_a_stall)
{
    begin_serving(1, 1, 0);
    add_pod("a", false, kube_json("{}"));
    report("a", "restarting", 1, kube_json("[%p]", incident("wrong_values", 1, 0)));
    assert_condition("Degraded", "True", "WrongValues", "pod a: why");
    view.wall_ms += 60 * MINUTE_MS;
    assert_null(doomed());
}

TEST(only_slow_and_wrong_verdicts_of_one_rank_are_repeats)
{
    json_object *all =
        keep(kube_json("[%p,%p,%p,%p,%p,%p,%p]", incident("rank_slow", 0, 50),
                       incident("rank_slow", 1, 49), incident("rank_stalled", 0, 48),
                       incident("rank_stalled", 0, 47), incident("wrong_values", 0, 46),
                       incident("rank_slow", 0, 45), incident("rank_slow", 0, 5)));
    for (size_t i = 0; i < json_count(all); i++)
        assert_int_equal(operator_incident_is_repeat(all, i), i == 5);
}

TEST(pods_that_stay_set_aside_are_replaced_one_at_a_time)
{
    begin_serving(3, 3, 1);
    add_ready_pod("sound", COMMIT_A);
    json_object *first = add_set_aside_pod("first");
    json_object *second = add_set_aside_pod("second");
    assert_condition("Degraded", "True", "WorkerSetAside", "node n1, pod first: why");
    view.wall_ms += MINUTE_MS - 1;
    assert_null(doomed());
    view.wall_ms++;
    assert_ptr_equal(doomed(), first);
    assert_true(replacement.avoids_node);

    set(view.server, "status",
        kube_json("{'lastReplacementTime':%p}", kube_new_time(view.wall_ms)));
    set(kube_at(first, "metadata"), "deletionTimestamp", kube_new_time(view.wall_ms));
    json_object *next = add_pod("next", false, kube_json("{}"));
    view.wall_ms += 20 * MINUTE_MS - 1;
    assert_null(doomed());
    view.wall_ms++;
    assert_ptr_equal(doomed(), second);
    view.wall_ms -= 15 * MINUTE_MS;
    set(next, "status", kube_json("{'conditions':[{'type':'Ready','status':'True'}]}"));
    assert_ptr_equal(doomed(), second);
}

TEST(a_model_that_is_wrong_everywhere_is_replaced_ever_less_often)
{
    begin_serving(1, 1, 0);
    add_set_aside_pod("a");
    assert_in_range(count_replacements(12 * 60), 5, 10);
}

TEST(a_marker_stays_until_it_expires_or_a_worker_has_no_node)
{
    begin_serving(1, 1, 0);
    json_object *marker = keep(operator_avoid_marker(&view, add_set_aside_pod("a")));
    assert_string_equal(kube_text(marker, "spec.nodeName"), "n1");
    assert_int_equal(kube_integer(marker, "spec.activeDeadlineSeconds"), 1800);
    set(kube_at(marker, "metadata"), "creationTimestamp", kube_new_time(NOW_MS));
    view.wall_ms += 30 * MINUTE_MS;
    assert_int_equal(operator_avoid_judge(&view, marker), OPERATOR_MARKER_EXPIRED);
    view.wall_ms--;
    assert_int_equal(operator_avoid_judge(&view, marker), OPERATOR_MARKER_STAYS);
    add_unschedulable_pod("b");
    assert_int_equal(operator_avoid_judge(&view, marker), OPERATOR_MARKER_IN_THE_WAY);
}

TEST(a_marker_gives_an_autoscaler_time_while_another_worker_serves)
{
    begin_serving(3, 3, 1);
    add_ready_pod("healthy", COMMIT_A);
    add_unschedulable_pod("always-pending");
    view.wall_ms += 10 * MINUTE_MS;
    json_object *marker = keep(operator_avoid_marker(&view, add_set_aside_pod("a")));
    set(kube_at(marker, "metadata"), "creationTimestamp", kube_new_time(view.wall_ms));
    add_unschedulable_pod("successor");
    view.wall_ms += 5 * MINUTE_MS - 1;
    assert_int_equal(operator_avoid_judge(&view, marker), OPERATOR_MARKER_STAYS);
    view.wall_ms++;
    assert_int_equal(operator_avoid_judge(&view, marker), OPERATOR_MARKER_IN_THE_WAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_alone_changes_nothing_and_tells_nothing),
        cmocka_unit_test(a_deployment_that_its_controller_has_not_seen_is_not_ready),
        cmocka_unit_test(zero_workers_is_ready_but_not_available),
        cmocka_unit_test(a_download_shows_its_progress),
        cmocka_unit_test(a_pod_that_cannot_start_says_why),
        cmocka_unit_test(a_bad_update_is_degraded_but_available_until_the_spec_moves_on),
        cmocka_unit_test(an_old_exit_is_not_blamed_for_a_frozen_worker),
        cmocka_unit_test(a_pod_that_its_node_refused_counts_while_it_is_recent),
        cmocka_unit_test(a_stuck_rank_is_named_and_remembered_after_its_pod),
        cmocka_unit_test(a_report_is_bounded_and_fits_the_schema),
        cmocka_unit_test(only_a_pod_that_keeps_failing_is_replaced_and_not_too_often),
        cmocka_unit_test(a_pod_of_another_commit_is_replaced),
        cmocka_unit_test(a_volume_that_does_not_mount_is_told_from_a_slow_pull),
        cmocka_unit_test(a_pod_with_many_incidents_is_replaced_while_another_serves),
        cmocka_unit_test(replacements_back_off_while_no_pod_of_the_spec_serves),
        cmocka_unit_test(only_a_verdict_on_a_starting_rank_makes_an_exit_an_incident),
        cmocka_unit_test(a_slow_worker_is_degraded_but_ready_and_is_not_replaced),
        cmocka_unit_test(a_reload_for_wrong_values_is_not_called_a_stall),
        cmocka_unit_test(only_slow_and_wrong_verdicts_of_one_rank_are_repeats),
        cmocka_unit_test(pods_that_stay_set_aside_are_replaced_one_at_a_time),
        cmocka_unit_test(a_model_that_is_wrong_everywhere_is_replaced_ever_less_often),
        cmocka_unit_test(a_marker_gives_an_autoscaler_time_while_another_worker_serves),
        cmocka_unit_test(a_marker_stays_until_it_expires_or_a_worker_has_no_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
