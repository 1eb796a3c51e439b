#include "worker/dialects/openai/options.h"

#include "worker/generation/parameters.h"
#include "worker/generation/restrictions.h"

#define MAX_ID_BYTES 256

/* vLLM puts its prefix before the client's id, and SGLang does not. */
static bool read_id(struct openai_writer *writer, const struct fields *body)
{
    const char *name = json_member(body->object, "rid") ? "rid" : "request_id";
    struct str id = str_from(writer->request->id);
    if (!fields_string(body, name, &id))
        return false;
    if (id.length > MAX_ID_BYTES)
        return fields_refuse(body, name, "may have %d bytes at most", MAX_ID_BYTES);
    if (strcmp(name, "rid") != 0)
        buffer_append(&writer->id, str_from(writer->shape->id_prefix));
    buffer_append(&writer->id, id);
    return true;
}

/* Of these names for one limit, a later one overrules an earlier. */
static bool read_lengths(struct request *request, const struct fields *body, int64_t fewest)
{
    int64_t min_tokens = 0;
    if (!parameters_read_limit(request, body, "max_new_tokens", fewest) ||
        !parameters_read_limit(request, body, "max_tokens", fewest) ||
        !parameters_read_limit(request, body, "max_completion_tokens", fewest) ||
        !fields_integer(body, "min_tokens", 0, request->max_tokens, &min_tokens))
        return false;
    request->sampling.min_tokens = (uint32_t)min_tokens;
    return true;
}

static bool read_choice_count(struct request *request, const struct fields *body)
{
    int64_t choices = 1;
    int64_t best_of = 1;
    if (!fields_integer(body, "n", 1, REQUEST_MAX_CHOICES, &choices) ||
        !fields_integer(body, "best_of", 1, REQUEST_MAX_CHOICES, &best_of))
        return false;
    request->choices_per_prompt = (uint32_t)choices;
    return best_of <= choices || fields_refuse(body, "best_of", "above `n` is not supported");
}

static bool read_stops(struct request *request, const struct fields *body)
{
    bool no_trim = false;
    bool ok = parameters_read_stops(request, body, "stop") &&
              fields_bool(body, "include_stop_str_in_output", &request->keep_stop) &&
              fields_bool(body, "no_stop_trim", &no_trim);
    request->keep_stop |= no_trim;
    return ok;
}

static bool read_presentation(struct openai_writer *writer, struct request *request,
                              const struct fields *body)
{
    struct fields options = {NULL, "stream_options.", body->problem};
    writer->shows_thought = true;
    return fields_bool(body, "stream", &request->stream) &&
           fields_typed(body, "stream_options", json_type_object, &options.object) &&
           fields_bool(&options, "include_usage", &writer->includes_usage) &&
           fields_bool(&options, "continuous_usage_stats", &writer->usage_in_every_chunk) &&
           fields_bool(body, "include_reasoning", &writer->shows_thought) &&
           fields_bool(body, "return_tokens_as_token_ids", &writer->style.tokens_as_ids) &&
           fields_bool(body, "return_token_ids", &writer->shows_token_ids) &&
           fields_bool(body, "skip_special_tokens", &request->skip_special_tokens) &&
           fields_bool(body, "echo", &request->echo);
}

static bool read_prompt_logprobs(struct openai_writer *writer, struct request *request,
                                 const struct fields *body)
{
    const json_object *member = json_member(body->object, "prompt_logprobs");
    int64_t top_count = 0;
    if (!member || openai_is_false(member))
        return true;
    if (!fields_integer(body, "prompt_logprobs", 0, PLAN_MAX_TOP, &top_count))
        return false;
    writer->shows_prompt_logprobs = true;
    writer->prompt_top_count = (uint32_t)top_count;
    request->sampling.top_count = (int32_t)top_count;
    request->prompt_scoring = PROMPT_SCORED_ONCE;
    return !request->stream || fields_refuse(body, "prompt_logprobs", "cannot be streamed");
}

bool openai_read_options(struct openai_writer *writer, struct request *request,
                         const struct fields *body, int64_t fewest_tokens)
{
    return read_id(writer, body) && read_lengths(request, body, fewest_tokens) &&
           read_choice_count(request, body) && parameters_read_salt(request, body) &&
           parameters_read_sampling(request, body) && read_stops(request, body) &&
           restrictions_read(request, body) && read_presentation(writer, request, body) &&
           read_prompt_logprobs(writer, request, body);
}

void openai_want_logprobs(struct openai_writer *writer, struct request *request, int64_t top_count)
{
    if (top_count == PLAN_NONE)
        return;
    request->scores_answer = true;
    request->sampling.top_count = MAX_OF(request->sampling.top_count, (int32_t)top_count);
    writer->style.top_count = (uint32_t)top_count;
    if (request->echo)
        request->prompt_scoring = PROMPT_SCORED_EACH;
}
