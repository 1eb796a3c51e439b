#include "worker/text/jinja/interpreter.h"

/* The items of a for statement that pass its condition. */
struct sieve {
    struct jinja_iterator iterator;
    struct jinja_iterator *source;
    const struct jinja_node *statement;
    struct jinja_scope *scope;
};

static bool next_passing(struct jinja_run *run, struct jinja_iterator *iterator,
                         struct jinja_value *item)
{
    struct sieve *sieve = CONTAINER_OF(iterator, struct sieve, iterator);
    bool passes = false;
    while (!passes && jinja_next(run, sieve->source, item)) {
        struct jinja_region region = jinja_region_open(run);
        struct jinja_scope *scope = jinja_scope_new(run, sieve->scope);
        jinja_assign(run, scope, sieve->statement->target, *item);
        passes = jinja_truth(jinja_evaluate(run, scope, sieve->statement->condition));
        jinja_region_close(run, region);
    }
    return passes;
}

static enum jinja_flow execute_turn(struct jinja_run *run, struct jinja_loop *loop)
{
    struct jinja_region region = jinja_region_open(run);
    struct jinja_scope *scope = jinja_scope_new(run, loop->scope);
    run->line = loop->statement->line;
    jinja_scope_set(run, scope, JINJA_SYMBOL_LOOP, JINJA_VALUE(JINJA_LOOP, .loop = loop));
    jinja_assign(run, scope, loop->statement->target, jinja_element(loop->items, loop->index));
    enum jinja_flow flow = jinja_execute(run, scope, loop->statement->body);
    jinja_region_close(run, region);
    return flow;
}

/*
 * Templates that do without `break` put a loop's whole body under `if not ns.found`. Once such a
 * condition fails, nothing can change it, so the remaining turns need not be taken.
 */
static bool is_idle(struct jinja_run *run, const struct jinja_loop *loop)
{
    const struct jinja_node *target = loop->statement->target;
    const struct jinja_node *body = loop->statement->body;
    if (loop->source || target->kind != JINJA_NODE_NAME || !body || body->next ||
        body->kind != JINJA_NODE_IF)
        return false;
    const struct jinja_node *branch = body->list;
    bool is_negated = branch->condition->kind == JINJA_NODE_NOT;
    const struct jinja_node *flag = is_negated ? branch->condition->subject : branch->condition;
    if (flag->kind != JINJA_NODE_ATTRIBUTE || flag->subject->kind != JINJA_NODE_NAME ||
        flag->subject->symbol == target->symbol || flag->subject->symbol == JINJA_SYMBOL_LOOP ||
        jinja_scope_get(run, loop->scope, flag->subject).kind != JINJA_NAMESPACE)
        return false;
    return jinja_truth(jinja_evaluate(run, loop->scope, branch->condition)) ? !branch->body
                                                                            : !branch->next;
}

enum jinja_flow jinja_execute_loop(struct jinja_run *run, struct jinja_scope *scope,
                                   const struct jinja_node *node, struct jinja_value iterable,
                                   int64_t depth)
{
    if (node->condition) {
        struct sieve *sieve = jinja_alloc(run, 1, sizeof(*sieve));
        *sieve = (struct sieve){{next_passing}, jinja_iterate(run, iterable), node, scope};
        iterable = JINJA_VALUE(JINJA_ITERATOR, .iterator = &sieve->iterator);
    }
    struct jinja_loop *loop = jinja_loop_new(run, iterable);
    loop->statement = node;
    loop->scope = scope;
    loop->depth = depth;

    /* Jinja runs `else` unless a turn has reached the end of the body. */
    bool any_finished = false;
    enum jinja_flow flow = JINJA_FLOW_NEXT;
    for (size_t i = 0; flow != JINJA_FLOW_BREAK && jinja_loop_reach(run, loop, i); i++) {
        loop->index = i;
        flow = execute_turn(run, loop);
        any_finished |= flow == JINJA_FLOW_NEXT;
        if (any_finished && is_idle(run, loop))
            break;
    }
    if (any_finished || !node->otherwise)
        return JINJA_FLOW_NEXT;
    return jinja_execute(run, jinja_scope_new(run, scope), node->otherwise);
}

static enum jinja_flow execute_if(struct jinja_run *run, struct jinja_scope *scope,
                                  const struct jinja_node *node)
{
    for (const struct jinja_node *branch = node->list; branch; branch = branch->next) {
        struct jinja_region region = jinja_region_open(run);
        bool is_taken =
            !branch->condition || jinja_truth(jinja_evaluate(run, scope, branch->condition));
        jinja_region_close(run, region);
        if (is_taken)
            return jinja_execute(run, scope, branch->body);
    }
    return JINJA_FLOW_NEXT;
}

static enum jinja_flow execute_with(struct jinja_run *run, struct jinja_scope *scope,
                                    const struct jinja_node *node)
{
    struct jinja_scope *inner = jinja_scope_new(run, scope);
    for (const struct jinja_node *set = node->list; set; set = set->next)
        jinja_assign(run, inner, set->target, jinja_evaluate(run, scope, set->subject));
    return jinja_execute(run, inner, node->body);
}

/* No variable of `scope` changes in these statements, so what they allocate can be given back. */
static enum jinja_flow execute_in_region(struct jinja_run *run, struct jinja_scope *scope,
                                         const struct jinja_node *node)
{
    enum jinja_flow flow = JINJA_FLOW_NEXT;
    struct jinja_region region = jinja_region_open(run);
    if (node->kind == JINJA_NODE_OUTPUT)
        jinja_print(run, jinja_evaluate(run, scope, node->subject));
    else if (node->kind == JINJA_NODE_FOR)
        flow = jinja_execute_loop(run, scope, node, jinja_evaluate(run, scope, node->subject), 0);
    else
        flow = execute_with(run, scope, node);
    jinja_region_close(run, region);
    return flow;
}

enum jinja_flow jinja_execute(struct jinja_run *run, struct jinja_scope *scope,
                              const struct jinja_node *node)
{
    enum jinja_flow flow = JINJA_FLOW_NEXT;
    jinja_enter(run);
    for (; node && flow == JINJA_FLOW_NEXT; node = node->next) {
        jinja_spend(run, 1);
        switch (node->kind) {
        case JINJA_NODE_IF:
            flow = execute_if(run, scope, node);
            break;
        case JINJA_NODE_SET:
            jinja_assign(run, scope, node->target, jinja_evaluate(run, scope, node->subject));
            break;
        case JINJA_NODE_BREAK:
            flow = JINJA_FLOW_BREAK;
            break;
        case JINJA_NODE_CONTINUE:
            flow = JINJA_FLOW_CONTINUE;
            break;
        default:
            flow = execute_in_region(run, scope, node);
        }
    }
    jinja_leave(run);
    return flow;
}
