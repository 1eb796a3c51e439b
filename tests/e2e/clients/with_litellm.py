import json
import os

import litellm
from trips import Trip, weather

litellm.telemetry = False
FUNCTION = {"name": "weather", "parameters": Trip.model_json_schema()}


def _complete(model, messages, streamed, **fields):
    answer = litellm.completion(model, messages, stream=streamed, **fields)
    return (litellm.stream_chunk_builder(list(answer)) if streamed else answer).choices[0].message


def completion_loop(model, question, streamed):
    messages = [{"role": "user", "content": question}]
    tools = [{"type": "function", "function": FUNCTION}]
    turn = _complete(model, messages, streamed, tools=tools)
    [call] = turn.tool_calls
    result = weather(**json.loads(call.function.arguments))
    messages += [turn, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return _complete(model, messages, streamed, tools=tools).content


def _respond(items, streamed, **fields):
    answer = litellm.responses(input=items, model="openai/qwen", stream=streamed, **fields)
    return list(answer)[-1].response if streamed else answer


def responses_loop(question, streamed):
    items, tools = [{"role": "user", "content": question}], [{"type": "function"} | FUNCTION]
    thought, call = _respond(items, streamed, tools=tools).output
    result = weather(**json.loads(call.arguments))
    items += [
        thought,
        call,
        {"type": "function_call_output", "call_id": call.call_id, "output": result},
    ]
    return _respond(items, streamed, tools=tools).output_text


def embed(texts):
    return [each["embedding"] for each in litellm.embedding("openai/embedder", texts).data]


def rerank(provider, query, documents):
    address = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    answer = litellm.rerank(
        f"{provider}/reranker", query, documents, api_base=address, api_key="none"
    )
    return [(each["index"], each["relevance_score"]) for each in answer.results]


def error_of(api, text, streamed):
    try:
        if api == "responses":
            _respond(text, streamed)
        elif api == "embeddings":
            embed([text])
        else:
            _complete(f"{api}/qwen", [{"role": "user", "content": text}], streamed)
    except Exception as error:
        return type(error).__name__
