"""What the models recite in the tests of continued answers."""

SCRIPTS = {
    "story": "Once upon a time 🦊 met 日本語 speakers.\n\n"
    'They said "héllo" a <b> and left. THE END came later, much later.',
    "thought": "<think>\nLet me weigh 🦊 this up, slowly.\n</think>\n\n"
    "The answer is forty-two, 日本 or so.",
    "calls": "<think>\nI need the weather</think>\n\nLooking it up.\n"
    '<tool_call>\n{"name": "weather", "arguments": {"city": "Zürich"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "time", "arguments": {"zone": "CET"}}\n</tool_call>',
    "json": '<think>\nA record is wanted</think>{"city": "Paris", "people": 2100000}',
}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("weather", "time")]


def cue(name):
    return f"<|{name}|>"
