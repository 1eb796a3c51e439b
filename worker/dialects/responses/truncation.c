#include "worker/dialects/responses/truncation.h"

static bool has_role(const json_object *messages, size_t index, const char *role)
{
    return str_is(json_to_str(json_member(json_object_array_get_idx(messages, index), "role")),
                  role);
}

/* Or 0, if there is none. */
static size_t find_last_user(const json_object *messages)
{
    size_t index = json_count(messages);
    while (index > 0 && !has_role(messages, --index, "user"))
        continue;
    return index;
}

static bool starts_step(const json_object *messages, size_t index, size_t last_user)
{
    return has_role(messages, index, index > last_user ? "assistant" : "user");
}

size_t truncation_limit(const json_object *conversation)
{
    const json_object *messages = json_member(conversation, "messages");
    size_t last_user = find_last_user(messages);
    size_t count = 0;
    for (size_t i = 0; i < json_count(messages); i++)
        count += starts_step(messages, i, last_user);
    return count;
}

/* The first step is whatever comes before the user's first message, which may be nothing. */
void truncation_drop(json_object *conversation, size_t steps)
{
    const json_object *messages = json_member(conversation, "messages");
    json_object *kept = json_object_new_array();
    size_t last_user = find_last_user(messages);
    size_t step = 0;
    for (size_t i = 0; i < json_count(messages); i++) {
        step += starts_step(messages, i, last_user);
        if (step >= steps || i == last_user || has_role(messages, i, "system") ||
            has_role(messages, i, "developer"))
            json_object_array_add(kept, json_object_get(json_object_array_get_idx(messages, i)));
    }
    json_object_object_add(conversation, "messages", kept);
}
