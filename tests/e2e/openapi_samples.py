"""Valid requests that together hold every kind of object that the OpenAPI document has for one."""

from tool_scripts import WEATHER

HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"seed": 1, "max_tokens": 2}
NOW = {"name": "now"}
TEXT = {"type": "text", "text": "Hi"}
FORMAT = {"type": "json_schema", "schema": WEATHER}
FORMATS = [
    {"response_format": {"type": "json_schema", "json_schema": {"schema": WEATHER}}},
    {"structured_outputs": {}, "stream_options": {}},
]

_CALL = {"id": "1", "type": "function", "function": NOW | {"arguments": "{}"}}
_CHAT_TOOLS = {"messages": HELLO, "tools": [{"type": "function", "function": NOW}]}
_ALLOWED = {"mode": "auto", "tools": [{"function": NOW}]}
CONVERSATIONS = [
    {"messages": HELLO},
    {
        "messages": [
            {"role": "user", "content": [TEXT]},
            {"role": "assistant", "tool_calls": [_CALL]},
        ]
    },
    _CHAT_TOOLS,
    _CHAT_TOOLS | {"tool_choice": {"function": NOW}},
    _CHAT_TOOLS | {"tool_choice": {"type": "allowed_tools", "allowed_tools": _ALLOWED}},
]

FUNCTION = {"type": "function"} | NOW
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a+"}
CUSTOM = {"type": "custom", "name": "dial", "format": GRAMMAR}
LARK = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
NAMESPACE = {"type": "namespace", "name": "clock", "tools": [FUNCTION]}
_ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning"},
    {"type": "function_call", "call_id": "1", "name": "now", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "2", "name": "dial", "input": "a"},
    {"type": "function_call_output", "call_id": "1"},
    {"type": "additional_tools"},
]
_RESPONSE_TOOLS = {"input": "Hello", "tools": [FUNCTION]}
RESPONSE_INPUTS = [
    {"input": "Hello", "reasoning": {"effort": "none"}},
    {"input": _ITEMS},
    _RESPONSE_TOOLS,
    {"input": "Hello", "tools": [CUSTOM, NAMESPACE]},
    {"input": "Hello", "tools": [CUSTOM | {"format": LARK}]},
    _RESPONSE_TOOLS | {"tool_choice": FUNCTION},
    _RESPONSE_TOOLS | {"tool_choice": {"type": "allowed_tools", "tools": [FUNCTION]}},
]

_SOURCES = [
    TEXT,
    {"type": "document", "source": {"type": "text", "data": "Hi"}},
    {"type": "document", "source": {"type": "content", "content": [TEXT]}},
    {"type": "search_result", "content": [TEXT]},
]
_TURN = [
    {"type": "thinking", "thinking": "Hmm"},
    {"type": "redacted_thinking"},
    {"type": "tool_use", "id": "1", "name": "now", "input": {}},
]
_CHANGE = {"type": "tool_addition", "tool": {"type": "tool_reference"} | NOW}
_FOUND = {"type": "tool_reference", "tool_name": "now"}
_RESULT = {"type": "tool_result", "tool_use_id": "1", "content": [_FOUND]}
_TURNS = [
    {"role": "user", "content": _SOURCES},
    {"role": "assistant", "content": _TURN},
    {"role": "user", "content": [_RESULT]},
    {"role": "system", "content": [_CHANGE]},
]
_MESSAGE_TOOLS = {"messages": HELLO, "tools": [NOW | {"input_schema": {"type": "object"}}]}
MESSAGE_INPUTS = [
    {"messages": HELLO, "thinking": {"type": "adaptive"}, "output_config": {}},
    {"messages": HELLO, "system": [TEXT], "output_format": FORMAT},
    _MESSAGE_TOOLS,
    _MESSAGE_TOOLS | {"tool_choice": {"type": "tool"} | NOW},
    _MESSAGE_TOOLS | {"messages": _TURNS},
]

_RESPONSES = [*RESPONSE_INPUTS, {"input": "Hello", "text": {"format": FORMAT}}]
_RESPONSES += [{"input": "Hello"} | each for each in FORMATS]
_CHATS = [*CONVERSATIONS, *({"messages": HELLO} | each for each in [*FORMATS, {"logprobs": True}])]
REQUESTS = {
    "/v1/chat/completions": [each | SHORT for each in _CHATS],
    "/v1/completions": [each | SHORT | {"prompt": ["Hello"]} for each in [{}, *FORMATS]],
    "/v1/responses": [each | {"seed": 1, "max_output_tokens": 2} for each in _RESPONSES],
    "/v1/responses/input_tokens": RESPONSE_INPUTS,
    "/v1/messages": [each | SHORT for each in MESSAGE_INPUTS],
    "/v1/messages/count_tokens": MESSAGE_INPUTS,
    "/tokenize": [{"prompt": "Hello"}, *CONVERSATIONS],
    "/detokenize": [{"tokens": [1, 2]}],
    "/v1/embeddings": [{"input": ["a"]}],
    "/v1/rerank": [{"query": "a", "documents": [{"text": "b"}]}, {"query": "a", "texts": ["b"]}],
    "/v1/score": [
        {"queries": "a", "documents": [{"text": "b"}]},
        {"text_1": "a", "text_2": "b"},
        {"data_1": "a", "data_2": "b"},
        {"queries": "a", "items": "b"},
    ],
}
