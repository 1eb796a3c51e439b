#include "tests/faults/rules.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "tests/faults/witness.h"

struct str rule_text(const struct rule *rule, const char *key)
{
    return json_to_str(json_member(rule->json, key));
}

int64_t rule_number(const struct rule *rule, const char *key, int64_t fallback)
{
    int64_t number;
    return json_to_integer(json_member(rule->json, key), &number) ? number : fallback;
}

bool rule_claim(const struct rule *rule)
{
    if (json_object_get_boolean(json_member(rule->json, "once")) && unlink(rule->path) != 0)
        return false;
    witness_fault(rule);
    return true;
}

const struct rule *rules_claim(const struct rules *rules, const char *action)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (str_is(rule_text(&rules->all[i], "action"), action) && rule_claim(&rules->all[i]))
            return &rules->all[i];
    }
    return NULL;
}

static bool acts_in_probes(const struct rule *rule)
{
    json_object *wish = json_member(rule->json, "probes");
    if (wish)
        return json_object_get_boolean(wish);
    return !str_is(rule_text(rule, "action"), "hold") && !json_member(rule->json, "token") &&
           !json_member(rule->json, "rows") && !json_member(rule->json, "position") &&
           !(json_member(rule->json, "once") && json_member(rule->json, "phase"));
}

static bool suits_plan(const struct rule *rule, const struct plan *plan)
{
    if (plan && plan->header->kind == PLAN_PROBE && !acts_in_probes(rule))
        return false;
    int64_t token = rule_number(rule, "token", -1);
    int64_t position = rule_number(rule, "position", -1);
    bool has_token = token < 0;
    bool has_position = position < 0;
    for (uint32_t i = 0; plan && i < plan->header->token_count; i++)
        has_token |= plan->tokens[i] == token;
    for (uint32_t i = 0; plan && i < plan->header->sequence_count; i++)
        has_position |= plan->sequences[i].first_position + plan->sequences[i].row_count > position;
    int64_t rows = plan ? plan->header->token_count : 0;
    return has_token && has_position && rule_number(rule, "rows", rows) == rows;
}

static void rule_free(struct rule *rule)
{
    json_object_put(rule->json);
    free(rule->path);
}

void rules_read(struct rules *rules, pid_t worker, int64_t rank, const struct plan *plan)
{
    while (rules->count > 0)
        rule_free(&rules->all[--rules->count]);
    const char *path = getenv("LOCKSTEP_FAULTS");
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; rules->count < RULES_MAX && (entry = readdir(folder));) {
        if (!str_ends_with(str_from(entry->d_name), STR(".fault")))
            continue;
        struct error unused;
        struct rule rule = {memory_format("%s/%s", path, entry->d_name), NULL};
        rule.json = json_parse_file(rule.path, 4 * KIB, &unused);
        if (rule.json && rule_number(&rule, "worker", worker) == worker &&
            rule_number(&rule, "rank", rank) == rank && suits_plan(&rule, plan))
            rules->all[rules->count++] = rule;
        else
            rule_free(&rule);
    }
    closedir(folder);
    witness_rules(rules);
}
