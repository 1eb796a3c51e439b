"""What real SGLang and its stand-in recite, token by token. A prompt's `cue` chooses the script."""

END = b"<|im_end|>"


def _tokens(text):
    return text.encode("utf-8", "surrogateescape").split(b"|")


_THOUGHT = "Let| me| see|.|</think>"
_ANSWER = "\n\n|It| is| four|!"
_ANNOUNCEMENT = "Asking| now|,| so| please| wait| for| a| moment|:"
ANNOUNCEMENT = _ANNOUNCEMENT.replace("|", "")
# Spaced as SGLang's grammar has it.
_CALL = '<tool_call>|\n{"name|":"|weather|", "arguments|":{"city":| "Oslo|"}}\n|</tool_call>'
_NEXT_CALL = '\n<tool_call>|\n{"na|me": "weather"|, "arguments": {|"city": "Rome"|}}\n</tool_call>'
_JSON = '{"|sum|":| 4|, "|word|": "|four|"}'
SCRIPTS = {
    "plain": _tokens("One| two| three| EN|ough| four|,E|ND| five"),
    # Tokens that end inside a character: alone, after a space, and after a whole character.
    "split": [
        *(b"Go", b"\xe2\x82", b"\xac", b" \xf0\x9f", b"\x98", b"\x80", b" on"),
        *(b"\xe6\x97\xa5\xe6", b"\x9c", b"\xac\xe8\xaa", b"\x9e", b" end"),
    ],
    # Its text has a shorter spelling in tokens: "One" and " two", as in "plain".
    "uncommon": _tokens("On|e| tw|o| more| words"),
    "thought": _tokens(f"<think>|{_THOUGHT}|{_ANSWER}"),
    "opened": _tokens(f"{_THOUGHT}|{_ANSWER}"),
    "thoughtless": _tokens("<think>|</think>|It| is| four|!"),
    "calls": _tokens(f"<think>|{_THOUGHT}|{_CALL}|{_NEXT_CALL}"),
    "announced": _tokens(f"<think>|{_THOUGHT}|{_ANNOUNCEMENT}|{_CALL}"),
    "json": _tokens(_JSON),
    "thought_json": _tokens(f"<think>|{_THOUGHT}|{_JSON}"),
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        },
    }
]


def cue(name):
    return f"<|{name}|>"
