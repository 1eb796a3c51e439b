#include "worker/server/query.h"

#include <stdlib.h>

#include "common/base/memory.h"

struct query {
    struct job_pool_task task;
    struct http_exchange *exchange;
    struct worker *worker;
    const struct served_model *model;
    dialect_query *answer;
    struct buffer body;
    struct buffer reply;
    bool ok;
    struct http_problem problem;
};

/* On a thread of the pool. */
static void work(void *context)
{
    struct query *query = context;
    struct fields fields;
    query->ok = fields_parse(&fields, buffer_str(&query->body), &query->problem) &&
                fields_check_served_model(&fields, query->model) &&
                query->answer(query->model, &fields, &query->reply);
    json_object_put(fields.object);
}

static void finish(void *context)
{
    struct query *query = context;
    bool client_waits = !atomic_load(&query->task.abandoned);
    if (job_pool_was_refused(&query->task, &query->problem))
        query->ok = false;
    if (client_waits && query->ok)
        http_reply_json(query->exchange, 200, buffer_str(&query->reply));
    else if (client_waits)
        http_reply_problem(query->exchange, &query->problem);
    query->worker->query_count--;
    buffer_free(&query->body);
    buffer_free(&query->reply);
    free(query);
}

static void on_client_gone(void *context)
{
    struct query *query = context;
    atomic_store(&query->task.abandoned, true);
}

void query_start(struct worker *worker, struct http_exchange *exchange, dialect_query *answer)
{
    struct query *query = memory_alloc(1, sizeof(*query));
    query->task = (struct job_pool_task){work, finish, query, http_body(exchange).length,
                                         .tenant = http_tenant(exchange).low};
    query->exchange = exchange;
    query->worker = worker;
    worker->query_count++;
    query->model = worker->model;
    query->answer = answer;
    buffer_append(&query->body, http_body(exchange));
    http_on_gone(exchange, on_client_gone, query);
    if (worker->model && job_pool_submit(worker->pool, &query->task))
        return;
    if (worker->model)
        http_problem_set(&query->problem, 429, "overloaded", NULL, "the worker's queue is full");
    else
        worker_unready_problem(worker, &query->problem);
    finish(query);
}
