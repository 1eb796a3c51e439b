"""For each family's format: a small template that writes it, and what the scripted model says."""

from typing import NamedTuple

from scripted import template
from tool_scripts import KYOTO

REASONING = "Let me see… <b>"
SUNNY = "It is sunny."
OSLO = '{"city": "Oslo", "days": 9}'  # Too many days for the schema.
QUOTE = '<|"|>'
SPECIAL = [QUOTE, "<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>", "<|tool_response>"]
SPECIAL += ["<|tool_call|>", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"]
SPECIAL += ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>"]
SPECIAL += ["<|call|>", "<|return|>"]


class Format(NamedTuple):
    template: str
    thought: str  # with REASONING in it
    text: str  # with %s for an answer, as it follows the thought
    call: str  # to weather, with KYOTO
    two: str  # that, and a call to now
    off_schema: str  # to weather, with OSLO
    history: str  # how an earlier call to weather with {"days": 2} reaches the prompt


def _xml(name, **values):
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def _gemma(city, days):
    return f"<|tool_call>call:weather{{city:{QUOTE}{city}{QUOTE},days:{days}}}<tool_call|>"


def _object(name, arguments):
    return f'{{"name": "{name}", "arguments": {arguments}}}'


def _harmony(name, arguments):
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}"


_NEXT = "<|end|><|start|>assistant"
_XML_MACRO = """{% macro write(f) %}<tool_call>
<function={{ f.name }}>
{% for key, value in f.arguments | items %}<parameter={{ key }}>
{{ value }}
</parameter>
{% endfor %}</function>
</tool_call>{% endmacro %}{% set closer = '</think>' %}"""
_GEMMA_MACRO = """{% macro write(f) %}<|tool_call>call:{{ f.name + '{' }}
{%- for key, value in f.arguments | items %}{{ key }}:{{ value }}{% endfor %}}<tool_call|>
{%- endmacro %}"""
_MISTRAL_HINT = "{{ 'Think between [THINK] and [/THINK].\n' }}"
_HARMONY = """Reasoning: {{ reasoning_effort }} {{ tools | tojson }}
{%- for message in messages %}
    {%- for call in message.tool_calls %}
        {{- '<|start|>assistant to=functions.' + call.function.name }}
        {{- '<|channel|>commentary json<|message|>' + call.function.arguments | tojson }}<|call|>
    {%- else %}
        {{- '<|start|>' + message.role }}
        {{- '<|channel|>final<|message|>' if message.role == 'assistant' else '<|message|>' }}
        {{- message.content }}<|end|>
    {%- endfor %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""


def _granite(instruction):
    """As Granite 3's templates do, it shows no calls, and asks for a thought in words."""
    start = "{% if tools %}Call with <|tool_call|> and a list.{% endif %}"
    return f"{start}{{% if thinking %}}{instruction}{{% endif %}}" + template("''")


FORMATS = {
    "xml": Format(
        _XML_MACRO + template("write(call.function)"),
        f"<think>\n{REASONING}\n</think>\n\n",
        "%s",
        _xml("weather", city="Kyōto 🍵", days=2),
        _xml("weather", city="Kyōto 🍵", days=2) + "\n" + _xml("now"),
        _xml("weather", city="Oslo", days=9),
        _xml("weather", days=2),
    ),
    "gemma": Format(
        _GEMMA_MACRO
        + template(
            "write(call.function)",
            "('<|channel>thought\n<channel|>\n' if enable_thinking is false else '')",
        ),
        f"<|channel>thought\n{REASONING}\n<channel|>",
        "%s",
        _gemma("Kyōto 🍵", 2) + "<|tool_response>never said",
        _gemma("Kyōto 🍵", 2) + "<|tool_call>call:now{}<tool_call|>",
        _gemma("Oslo", 9),
        "<|tool_call>call:weather{days:2}<tool_call|>",
    ),
    "granite": Format(
        _granite("Write <think></think> and <response></response>."),
        f"<think>{REASONING}</think><response>",
        "%s</response>",
        f"<|tool_call|>[{_object('weather', KYOTO)}]",
        f"<tool_call>[{_object('weather', KYOTO)}, {_object('now', '{}')}]",
        f"<tool_call>[{_object('weather', OSLO)}]",
        f"""<|tool_call|>[{_object("weather", '{"days":2}')}]""",
    ),
    "mistral_list": Format(
        _MISTRAL_HINT + template("'[TOOL_CALLS] [' + call.function | tojson + ']'"),
        f"[THINK]{REASONING}[/THINK]",
        "%s",
        f"[TOOL_CALLS] [{_object('weather', KYOTO)}]",
        f"[TOOL_CALLS][{_object('weather', KYOTO)}, {_object('now', '{}')}]",
        f"[TOOL_CALLS][{_object('weather', OSLO)}]",
        f"""[TOOL_CALLS] [{_object("weather", '{"days": 2}')}]""",
    ),
    "mistral_named": Format(
        _MISTRAL_HINT
        + template(
            "'[TOOL_CALLS]' + call.function.name + '[ARGS]' + call.function.arguments | tojson"
        ),
        f"[THINK]{REASONING}[/THINK]",
        "%s",
        f"[TOOL_CALLS]weather[ARGS]{KYOTO}",
        f"[TOOL_CALLS]weather[ARGS]{KYOTO}[TOOL_CALLS]now[ARGS]{{}}",
        f"[TOOL_CALLS]weather[ARGS]{OSLO}",
        '[TOOL_CALLS]weather[ARGS]{"days": 2}',
    ),
    "harmony": Format(
        _HARMONY,
        f"<|channel|>analysis<|message|>{REASONING}{_NEXT}",
        "<|channel|>final<|message|>%s<|return|>never said",
        _harmony("weather", KYOTO) + "<|call|>never said",
        f"{_harmony('weather', KYOTO)}{_NEXT} to=functions.now<|channel|>commentary<|message|>{{}}",
        _harmony("weather", OSLO),
        'to=functions.weather<|channel|>commentary json<|message|>{"days": 2}<|call|>',
    ),
}
GRANITE_3_2 = _granite("Write 'Here is my thought process:' and 'Here is my response:'.")

SCRIPTS = {
    "phrases": f"Here is my thought process:\n{REASONING}\n\nHere's my response: {SUNNY}",
    "analysis_call": f"<|channel|>analysis to=functions.weather code<|message|>{KYOTO}<|call|>",
    "spelled": ["<|channel|>", "final", "<|message|>", "a<|e", "nd|>", "b"],
}
for _name, _format in FORMATS.items():
    SCRIPTS |= {
        f"{_name}_text": _format.thought + _format.text % SUNNY,
        f"{_name}_json": _format.thought + _format.text % KYOTO,
        f"{_name}_call": _format.thought + _format.call,
        f"{_name}_two": _format.two,
        f"{_name}_off_schema": _format.off_schema,
    }
