#include "worker/dialects/openai/unsupported.h"

struct parameter {
    const char *name;
    /*
     * The values that ask for nothing, as a JSON array. Empty values never do ask; nor does false,
     * unless true is listed.
     */
    const char *harmless;
};

/* clang-format off */
static const struct parameter everywhere[] = {
    /* OpenAI */
    {"audio", NULL},
    {"function_call", "[\"none\", \"auto\"]"},
    {"functions", NULL},
    {"modalities", "[[\"text\"]]"},
    {"moderation", NULL},
    {"suffix", NULL},
    {"web_search_options", NULL},
    /* vLLM */
    {"chat_template", NULL},
    {"ec_transfer_params", NULL},
    {"guided_whitespace_pattern", NULL},
    {"kv_transfer_params", NULL},
    {"length_penalty", "[1, 1.0]"},
    {"logits_processors", NULL},
    {"logprob_token_ids", NULL},
    {"media_io_kwargs", NULL},
    {"mm_processor_kwargs", NULL},
    {"prompt_embeds", NULL},
    {"repetition_detection", NULL},
    {"return_mm_kwargs", "[true]"},
    {"return_prompt_text", NULL},
    {"return_token_offsets", NULL},
    {"routed_experts_prompt_start", "[0]"},
    {"structural_tag", NULL},
    {"thinking_token_budget", "[-1]"},
    {"use_beam_search", NULL},
    {"vllm_xargs", NULL},
    {"watermarking", NULL},
    /* SGLang */
    {"bootstrap_host", NULL},
    {"bootstrap_port", NULL},
    {"bootstrap_room", NULL},
    {"custom_logit_processor", NULL},
    {"custom_params", NULL},
    {"disagg_local_prefill", NULL},
    {"disagg_prefill_dp_rank", NULL},
    {"extra_key", NULL},
    {"images_config", NULL},
    {"input_ids", NULL},
    {"lora_path", NULL},
    {"max_dynamic_patch", NULL},
    {"min_dynamic_patch", NULL},
    {"reasoning", NULL},
    {"return_cached_tokens_details", NULL},
    {"return_flat_raw_output_top_logprobs", NULL},
    {"return_flat_raw_top_logprobs_b64", "[true]"},
    {"return_hidden_states", NULL},
    {"return_input_ids_in_sglext", NULL},
    {"return_meta_info", NULL},
    {"return_output_ids_in_sglext", NULL},
    {"return_prompt_token_ids", NULL},
    {"return_routed_experts", NULL},
    {"return_sampling_mask", NULL},
    {"return_spec_tokens_details", NULL},
    {"routed_experts_start_len", "[0]"},
    {"sampling_logprobs_mode", NULL},
    {"session_params", NULL},
    {"stop_regex", NULL},
    {"stream_reasoning", "[true]"},
    {"task", NULL},
    {"use_audio_in_video", NULL},
    {"video_config", NULL},
    {"watermark", NULL},
    {0},
};

static const struct parameter without_messages[] = {
    {"chat_template_kwargs", NULL},
    {"documents", NULL},
    {"reasoning_effort", NULL},
    {"tool_choice", "[\"none\", \"auto\"]"},
    {"tools", NULL},
    {"top_logprobs", "[0]"},
    {0},
};

static const struct parameter in_structured_outputs[] = {
    {"disable_additional_properties", NULL},
    {"disable_any_whitespace", NULL},
    {"structural_tag", NULL},
    {"whitespace_pattern", NULL},
    {0},
};
/* clang-format on */

static bool is_among(json_object *value, const char *values)
{
    struct error unused;
    json_object *array = json_parse(str_from(values), &unused);
    bool found = false;
    for (size_t i = 0; i < json_count(array); i++)
        found |= json_object_equal(value, json_object_array_get_idx(array, i));
    json_object_put(array);
    return found;
}

static bool is_harmless(const struct parameter *parameter, json_object *value)
{
    if (parameter->harmless && is_among(value, parameter->harmless))
        return true;
    bool is_on_by_default = parameter->harmless && strcmp(parameter->harmless, "[true]") == 0;
    return !is_on_by_default && is_among(value, "[false, \"\", [], {}]");
}

static bool check(const struct fields *fields, const struct parameter *parameters,
                  const char *where)
{
    for (const struct parameter *parameter = parameters; parameter->name; parameter++) {
        json_object *value = json_member(fields->object, parameter->name);
        if (value && !is_harmless(parameter, value))
            return fields_refuse(fields, parameter->name, "is not supported%s", where);
    }
    return true;
}

bool unsupported_check(const struct fields *fields, bool is_chat)
{
    struct fields outputs = {json_member(fields->object, "structured_outputs"),
                             "structured_outputs.", fields->problem};
    return check(fields, everywhere, "") && check(&outputs, in_structured_outputs, "") &&
           (is_chat || check(fields, without_messages, " with `prompt`, only with `messages`"));
}
