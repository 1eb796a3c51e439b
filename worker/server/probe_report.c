#include "worker/server/probe_report.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/json.h"

#define ANSWER_DIGITS 16
#define MAX_DISPUTE_BYTES KIB

/* All that an answer depends on, on a CPU. GPUs differ by card and library, and have no class. */
static void write_class(struct buffer *out, const struct served_model *model)
{
    const struct rank_setup *setup = model ? &model->setup.group.setup : NULL;
    if (!setup || setup->on_gpu || model->fingerprint == 0) {
        buffer_append(out, STR("null"));
        return;
    }
    buffer_format(out, "\"%016" PRIx64 "/%s/%s/%ux%u\"", model->fingerprint, model->numerics,
                  element_name(setup->weight_type), probe_prompt_tokens(setup),
                  probe_step_count(setup));
}

void probe_report_status(struct buffer *out, const struct worker *worker)
{
    const struct trust_status *trust = &worker->group.trust;
    if (trust->answer != 0)
        buffer_format(out, ",\"probe\":{\"answer\":\"%016" PRIx64 "\",\"class\":", trust->answer);
    else
        buffer_append(out, STR(",\"probe\":{\"answer\":null,\"class\":"));
    write_class(out, worker->model);
    buffer_format(out, ",\"passed\":%" PRIu64 ",\"age_s\":", trust->passed);
    if (trust->passed > 0)
        buffer_format(out, "%.2f}", (double)(clock_now_ms() - trust->passed_ms) / 1000);
    else
        buffer_append(out, STR("null}"));
}

void probe_report_metrics(struct buffer *out, const struct group_status *group)
{
    metrics_counter(out, "lockstep_probes_passed_total", "Probes that gave the known answer.", NULL,
                    (double)group->trust.passed);
    metrics_family(out, "lockstep_probe_age_seconds", "gauge", "Time since a probe last passed.");
    if (group->trust.passed > 0)
        metrics_sample(out, "lockstep_probe_age_seconds", NULL,
                       (double)(clock_now_ms() - group->trust.passed_ms) / 1000);
    metrics_family(out, "lockstep_check_seconds_total", "counter",
                   "Time spent on checking the worker's values.");
    metrics_sample(out, "lockstep_check_seconds_total", LABELS("check", "probe"),
                   (double)group->trust.spent_ns / NS_PER_S);
    int64_t weights_ns = 0;
    for (uint32_t rank = 0; rank < group->rank_count; rank++)
        weights_ns = MAX_OF(weights_ns, group->ranks[rank].coverage.spent_ns);
    metrics_sample(out, "lockstep_check_seconds_total", LABELS("check", "weights"),
                   (double)weights_ns / NS_PER_S);
}

static bool dispute(struct worker *worker, struct str text, struct http_problem *problem)
{
    json_object *body = text.length <= MAX_DISPUTE_BYTES ? json_parse(text, &problem->error) : NULL;
    uint64_t answer = json_to_hash(json_member(body, "answer"));
    uint64_t expected = json_to_hash(json_member(body, "expected"));
    json_object_put(body);
    if (answer == 0 || expected == 0 || answer == expected)
        return http_problem_set(problem, 400, NULL, NULL,
                                "a dispute is a JSON object with `answer` and `expected`: two "
                                "different answers of %d hexadecimal digits",
                                ANSWER_DIGITS);
    enum dispute_outcome outcome =
        worker->engine ? trust_dispute(engine_group(worker->engine), answer, expected)
                       : DISPUTE_STALE;
    if (outcome == DISPUTE_STALE)
        return http_problem_set(problem, 409, "other_answer", "answer",
                                "that is not this worker's answer");
    return outcome == DISPUTE_TAKEN ||
           http_problem_set(problem, 409, "dispute_refused", NULL,
                            "disputes have made this worker load again and again, and its answer "
                            "has not changed");
}

/* Any web page can post text to a port on loopback, and a public model's answer is no secret. */
static bool is_from_no_page(const struct http_exchange *exchange, struct http_problem *problem)
{
    return http_header(exchange, "origin").length == 0 ||
           http_problem_set(problem, 403, "origin_not_allowed", NULL,
                            "a dispute comes from a router, never from a web page");
}

void probe_report_handle_dispute(void *worker, struct http_exchange *exchange)
{
    struct http_problem problem;
    if (is_from_no_page(exchange, &problem) && dispute(worker, http_body(exchange), &problem))
        http_reply_json(exchange, 200, STR("{}\n"));
    else
        http_reply_problem(exchange, &problem);
}
