"""Requests that a real worker refuses, called directly and through a router."""

import json
import math
import typing

import openai.types.chat.completion_create_params as chat_params
import openai.types.completion_create_params as completion_params
import pytest
from servers import CHAT, COMPLETIONS

CONTEXT = 256
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def worker(module_fleet):
    return module_fleet.worker(f"--max-model-len={CONTEXT}")


@pytest.fixture(scope="module", params=["worker", "router"])
def server(request, module_fleet, worker):
    return worker if request.param == "worker" else module_fleet.router([worker])


# From the request classes of vLLM and SGLang. OpenAI's are read from its package.
OTHER_SERVERS_PARAMETERS = """
    add_generation_prompt add_special_tokens allowed_token_ids bad_words bootstrap_host
    bootstrap_port bootstrap_room cache_salt chat_template chat_template_kwargs
    continue_final_message custom_labels custom_logit_processor custom_params data_parallel_rank
    disagg_local_prefill disagg_prefill_dp_rank documents ebnf ec_transfer_params extra_key
    guided_choice guided_decoding_backend guided_grammar guided_json guided_regex
    guided_whitespace_pattern ignore_eos images_config include_reasoning include_stop_str_in_output
    input_ids json_schema kv_transfer_params length_penalty logits_processors logprob_token_ids
    lora_path max_dynamic_patch media_io_kwargs min_dynamic_patch min_p min_tokens
    mm_processor_kwargs no_stop_trim priority prompt_embeds prompt_logprobs reasoning regex
    repetition_detection repetition_penalty request_id return_cached_tokens_details
    return_flat_raw_output_top_logprobs return_flat_raw_top_logprobs_b64 return_hidden_states
    return_input_ids_in_sglext return_meta_info return_mm_kwargs return_output_ids_in_sglext
    return_prompt_text return_prompt_token_ids return_routed_experts return_sampling_mask
    return_spec_tokens_details return_token_ids return_token_offsets return_tokens_as_token_ids rid
    routed_dp_rank routed_experts_prompt_start routed_experts_start_len sampling_logprobs_mode
    separate_reasoning session_id session_params skip_special_tokens spaces_between_special_tokens
    stop_regex stop_token_ids stream_interval stream_reasoning structural_tag structured_outputs
    task thinking_token_budget top_k truncate_prompt_tokens truncation_side use_audio_in_video
    use_beam_search video_config vllm_xargs watermark watermarking
"""
# docs/api.md says that these have no effect.
WITHOUT_EFFECT = """
    user metadata safety_identifier prompt_cache_key session_id custom_labels service_tier
    prediction prompt_cache_retention prompt_cache_options stream_interval guided_decoding_backend
    data_parallel_rank routed_dp_rank store verbosity spaces_between_special_tokens
"""


def test_no_known_parameter_is_passed_over(worker):
    """Each is given a value that suits none, so each that is read at all is refused."""
    classes = (chat_params.CompletionCreateParamsBase, completion_params.CompletionCreateParamsBase)
    names = {name for each in classes for name in typing.get_type_hints(each)}
    names = names.union(OTHER_SERVERS_PARAMETERS.split()) - {"prompt"}
    unread = set()
    for name in names:
        body = worker.call(CHAT, {"messages": HELLO, "max_tokens": 1, name: -12345.5}).json()
        if "error" not in body:
            unread.add(name)
        else:
            assert body["error"]["param"] == name
    assert unread == set(WITHOUT_EFFECT.split())


def test_other_servers_defaults_may_be_spelled_out(worker):
    defaults = {
        "length_penalty": 1.0,
        "priority": 0,
        "guided_decoding_backend": "xgrammar",
        "prompt_cache_retention": "24h",
        "response_format": {"type": None},
        "store": False,
        "service_tier": "auto",
        "modalities": ["text"],
        "bad_words": [],
        "stream_reasoning": True,
        "thinking_token_budget": -1,
        "reasoning_effort": "none",
        "structured_outputs": {"disable_any_whitespace": False},
    }
    plain = worker.chat("Hi", seed=1, max_tokens=5).answer()
    assert worker.chat("Hi", seed=1, max_tokens=5, **defaults).answer() == plain


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_CHATS = [
    ({"messages": []}, "messages"),
    ({"messages": None}, "messages"),
    ({"messages": "Hi"}, "messages"),
    ({"messages": [7]}, "messages"),
    ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
    ({"messages": [*HELLO, {"role": "wizard", "content": "Hi"}]}, "messages[1].role"),
    ({"messages": [{"role": "user"}]}, "messages[0].content"),
    ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
    ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
    ({"model": 7}, "model"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"max_tokens": 1.5}, "max_tokens"),
    ({"max_tokens": 10**30}, "max_tokens"),
    ({"max_completion_tokens": "5"}, "max_completion_tokens"),
    ({"max_tokens": 2, "min_tokens": 3}, "min_tokens"),
    ({"temperature": -1}, "temperature"),
    ({"temperature": math.nan}, "temperature"),
    ({"temperature": math.inf}, "temperature"),
    ({"top_p": 1.01}, "top_p"),
    ({"min_p": True}, "min_p"),
    ({"top_k": -2}, "top_k"),
    ({"repetition_penalty": 0}, "repetition_penalty"),
    ({"presence_penalty": 3}, "presence_penalty"),
    ({"seed": 2**64}, "seed"),
    ({"n": 0}, "n"),
    ({"n": 1025}, "n"),
    ({"best_of": 2}, "best_of"),
    ({"stream": "yes"}, "stream"),
    ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    ({"stop": [1]}, "stop"),
    ({"stop": ["a"] * 65}, "stop"),
    ({"stop_token_ids": [10**6]}, "stop_token_ids"),
    ({"logit_bias": {"-1": 1}}, "logit_bias"),
    ({"logit_bias": {"1000000": 1}}, "logit_bias"),
    ({"logit_bias": {"1": 101}}, "logit_bias"),
    ({"top_logprobs": 2}, "top_logprobs"),
    ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    ({"echo": True}, "echo"),
    ({"stop": "a" * 1025}, "stop"),
    ({"stop_token_ids": [1] * 65}, "stop_token_ids"),
    ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias"),
    ({"chat_template_kwargs": []}, "chat_template_kwargs"),
    ({"request_id": "a" * 257}, "request_id"),
    ({"stream_reasoning": False}, "stream_reasoning"),
]
BAD_COMPLETIONS = [
    ({"prompt": None}, "prompt"),
    ({"prompt": []}, "prompt"),
    ({"prompt": [[1], []]}, "prompt"),
    ({"prompt": "", "add_special_tokens": False}, "prompt"),
    ({"prompt": [1, -1]}, "prompt"),
    ({"prompt": [10**6]}, "prompt"),
    ({"prompt": [1, "a"]}, "prompt"),
    ({"prompt": {}}, "prompt"),
    ({"prompt": ["a", "b"], "n": 513}, "prompt"),
    ({"logprobs": 21}, "logprobs"),
    ({"suffix": "end"}, "suffix"),
    ({"tools": [{"function": {"name": "f"}}]}, "tools"),
    ({"top_logprobs": 2}, "top_logprobs"),
]


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [(CHAT, {"messages": HELLO, **fields}, param) for fields, param in BAD_CHATS]
    + [(COMPLETIONS, {"prompt": "Hi", **fields}, param) for fields, param in BAD_COMPLETIONS]
    + [("/tokenize", {}, "prompt"), ("/detokenize", {"tokens": [-1]}, "tokens")],
)
def test_a_bad_field_is_a_400_that_names_it(server, path, body, param):
    call = server.call(path, body)
    error = call.error()
    assert (call.status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert f"`{param}`" in error["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"7", b'{"a":"\xff"}', b"{} {}", b"[" * 9999])
def test_a_body_that_is_not_a_json_object(server, body):
    call = server.call(CHAT, body)
    assert call.status == 400 and "the request body" in call.error()["message"]


def test_json_that_would_take_gigabytes_is_refused(server):
    empties = [{}] * 200_000
    assert "too many parts" in server.chat("Hi", unknown=empties).error()["message"]
    turn = {"role": "assistant", "tool_calls": [{"function": {"arguments": json.dumps(empties)}}]}
    assert server.call(CHAT, {"messages": [turn]}).error()["param"] == "messages[0].tool_calls"


def test_a_name_with_a_nul_is_not_taken_for_its_beginning(server):
    for more in [{"max_tokens\0": 1}, {"guided_json": json.dumps({"const": {"a\0b": 1}})}]:
        call = server.call(CHAT, {"messages": HELLO, **more})
        assert call.status == 400 and "name may not hold U+0000" in call.error()["message"]


def test_nesting_is_limited(server):
    def nested(depth):
        return server.chat("Hi", max_tokens=1, unknown=json.loads("[" * depth + "]" * depth))

    assert nested(127).status == 200
    assert "limit of 128 levels" in nested(128).error()["message"]


def test_the_templates_own_error_is_passed_on(server):
    call = server.chat("raise")
    assert call.status == 400 and "no raising here" in call.error()["message"]


def test_too_long_a_prompt_is_a_real_400_even_when_streaming(server):
    call = server.complete([1] * 300, stream=True)
    error = call.error()
    assert (call.status, error["code"]) == (400, "context_length_exceeded")
    assert "300 tokens" in error["message"] and f"{CONTEXT} tokens" in error["message"]
    assert server.complete([1] * CONTEXT).status == 400
    assert server.complete([1] * (CONTEXT - 1)).json()["usage"]["completion_tokens"] == 1
    for unit in ["word ", "words"]:
        error = server.chat(unit * 2_000_000).error()
        assert error["code"] == "context_length_exceeded"
        assert f"more than {CONTEXT + 65536} tokens" in error["message"]
