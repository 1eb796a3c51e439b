#include "worker/api/request/fit.h"

#include "worker/api/request/tool_prompt.h"

void fit_conversation(const struct chat_style *style, const struct fields *fields,
                      const struct tools *tools, struct chat_template_input *input)
{
    if (tools->list && !style->shows_tools) {
        input->messages = tool_prompt_rewrite(input->messages, tools, style->calls);
        json_object_object_add(fields->object, "messages", input->messages);
    } else if (tools->callable_count > 0) {
        input->tools = tools->list;
    }
}
