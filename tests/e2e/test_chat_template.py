"""Prompts equal those of `transformers`, and templates fail where they fail in Jinja2."""

import itertools
import json
import random
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import jinja2
import paths
import pytest
import unicode_text
from conversations import conversations
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

TEMPLATES = Path(__file__).parent / "templates"
VARIABLES = {
    "text": "héllo wörld 😀",
    "numbers": [3, 1, 2],
    "table": {"b": 1, "a": None, "C": [1.5]},
    "people": [
        {"name": "Cy", "age": 31, "pet": {"kind": "cat"}},
        {"name": "bo", "age": 25},
        {"name": "Al", "age": 31},
    ],
    "huge": 2**64 - 1,
}
# One value of each sort. `values[99]` is undefined.
VALUES = [None, True, False, 0, 7, -3, 2.5, -0.5, "", "7", " é B ", [], [2, 1], ["b", "A"], {}]
VALUES += [{"b": 1, "a": [None]}]
OPERANDS = [f"values[{i}]" for i in [*range(len(VALUES)), 99]] + ["(values[4], 1)", "range(2)"]


@pytest.fixture
def tokenizer(tmp_path):
    """Saved in a folder, which is its `name_or_path`."""
    PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="<|énd|>"
    ).save_pretrained(tmp_path)
    return PreTrainedTokenizerFast.from_pretrained(tmp_path)


def our_answers(folder, requests):
    lines = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests)
    command = [paths.tool("render_template"), folder]
    result = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode()
    return [json.loads(line) for line in result.stdout.splitlines()]


def their_answer(tokenizer, request):
    clock = SimpleNamespace(
        now=lambda: datetime.fromtimestamp(request["now_s"], UTC).replace(tzinfo=None)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_template_utils, "datetime", clock)
        try:
            prompt = tokenizer.apply_chat_template(
                request["messages"],
                tools=request.get("tools"),
                chat_template=request.get("template"),
                add_generation_prompt=request.get("add_generation_prompt", False),
                continue_final_message=request.get("continue_final_message", False),
                tokenize=False,
                **request["variables"],
            )
        except Exception as error:
            return {"error": str(error), "raised": type(error) is jinja2.TemplateError}
    return {"prompt": prompt}


def agree(ours, theirs):
    """Only the messages of raise_exception() have to be the same."""
    if theirs.get("raised"):
        return ours.get("error") == theirs["error"]
    return ours.get("prompt") == theirs.get("prompt")


def check(tokenizer, requests):
    """Returns, for each request, whether it gave a prompt."""
    answers = our_answers(tokenizer.name_or_path, requests)
    differences = [
        f"{request.get('template', request)!a}\n  ours:   {ours!a}\n  theirs: {theirs!a}"
        for request, ours in zip(requests, answers, strict=True)
        if not agree(ours, theirs := their_answer(tokenizer, request))
    ]
    if differences:
        pytest.fail(f"{len(differences)} differ:\n" + "\n".join(differences[:40]), pytrace=False)
    return ["prompt" in answer for answer in answers]


def snippet(template, **variables):
    if "{{" not in template and "{%" not in template:
        template = "{{ " + template + " }}"
    messages = [{"role": "user", "content": ""}]
    return {"template": template, "messages": messages, "variables": variables, "now_s": 1709614029}


def reload(tokenizer):
    tokenizer.save_pretrained(tokenizer.name_or_path)
    return PreTrainedTokenizerFast.from_pretrained(tokenizer.name_or_path)


@pytest.mark.parametrize("path", sorted(TEMPLATES.glob("*.jinja")), ids=lambda path: path.stem)
def test_conversations(tokenizer, path):
    tokenizer.chat_template = path.read_text()
    rendered = check(reload(tokenizer), conversations(path.stem, 1000))
    assert 500 < sum(rendered) < 1000


@pytest.mark.hub
def test_the_default_model():
    tokenizer = AutoTokenizer.from_pretrained(paths.default_model_folder())
    assert sum(check(tokenizer, conversations("default", 2000))) > 1000


def test_named_templates(tokenizer):
    tokenizer.chat_template = {
        "default": (TEMPLATES / "folded_system.jinja").read_text(),
        "tool_use": (TEMPLATES / "thinking.jinja").read_text(),
    }
    assert sum(check(reload(tokenizer), conversations("named", 200))) > 100


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_table_of_cases(tokenizer):
    lines = (TEMPLATES / "cases.txt").read_text().splitlines()
    lines = [line for line in lines if line and not line.startswith("# ")]
    cases = [snippet(line.removeprefix("! ").replace("⏎", "\n"), **VARIABLES) for line in lines]
    results = zip(lines, check(tokenizer, cases), strict=True)
    assert [line for line, rendered in results if rendered == line.startswith("! ")] == []


@pytest.mark.slow
def test_operators_on_every_sort_of_value(tokenizer):
    operators = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", ">=", "in", "and"]
    cases = [" ".join(case) for case in itertools.product(OPERANDS, operators, OPERANDS)]
    cases += [f"{left}[{right}]" for left, right in itertools.product(OPERANDS, OPERANDS)]
    cases += [f"{sign} {operand}" for sign in ("-", "+", "not") for operand in OPERANDS]
    # A negative number to a fractional power is complex in Python, and refused here.
    for base, power in itertools.product((-3, -0.5), (2.5, -0.5)):
        cases.remove(f"values[{VALUES.index(base)}] ** values[{VALUES.index(power)}]")
    assert sum(check(tokenizer, [snippet(case, values=VALUES) for case in cases])) > 2000


def test_filters_and_tests_on_every_sort_of_value(tokenizer):
    filters = """abs capitalize center count default(1) default(1,true) dictsort e first float
        format indent int items|list join('-') last length list lower map('string')|list max min
        reject|list replace('7','') reverse|list round round(1,'ceil') safe select('string')|list
        selectattr('x')|list sort string sum title tojson trim unique|list upper wordcount
        batch(1)|list truncate(3,leeway=0)"""
    tests = """boolean callable defined escaped even false float integer iterable lower mapping none
        number odd sequence string true undefined upper divisibleby(7)"""
    suffixes = [f"| {name}" for name in filters.split()] + [f"is {name}" for name in tests.split()]
    cases = [f"[{operand} {suffix}]" for operand in OPERANDS for suffix in suffixes]
    cases += [f"{operand}[1:]" for operand in OPERANDS if "range" not in operand]
    assert sum(check(tokenizer, [snippet(case, values=VALUES) for case in cases])) > 800


def test_string_methods_and_slices(tokenizer):
    expressions = """[s] s|length s[i] s[i:j] s[i:] s[:j] s[i:j:k] s[::k] s[i:j]|length s|list
        s|last s|reverse s|trim s|tojson s|tojson(true) s|indent s|wordcount s.strip() s.lstrip()
        s.rstrip() s.strip(p) s.lstrip(p) s.rstrip(p) s.split() s.split(none,k) s.rsplit(none,k)
        s.split(p) s.split(p,k) s.rsplit(p,k) s.splitlines() s.splitlines(true) s.partition(p)
        s.rpartition(p) s.find(p) s.find(p,i,j) s.rfind(p,i) s.index(p) s.rindex(p) s.count(p)
        s.count(p,i,j) s.startswith(p) s.startswith(p,i) s.endswith((p,'a'),i,j) s.removeprefix(p)
        s.removesuffix(p) s.replace(p,'é') s.replace(p,'é',k) p.join(s) s.center(j,'é') s.ljust(j)
        s.rjust(j) s.zfill(j) s.isspace() s.isalpha() s.isalnum() s.isdecimal() s.isascii()
        s.isprintable() s.lower() s.upper() s|title s<p (s|list)[i:j:k] (s|list)[i:j]"""
    rng = random.Random(1)
    cases = []
    for text in unicode_text.texts("methods", 200):
        start = rng.randrange(len(text) + 1)
        part = rng.choice([text[start : start + 1], text[start : start + 2], text[-1:], " "])
        i, j = (rng.randint(-len(text) - 2, len(text) + 2) for _ in range(2))
        variables = {"s": text, "p": part, "i": i, "j": j, "k": rng.randint(-3, 3)}
        cases += [snippet(expression, **variables) for expression in expressions.split()]
    assert sum(check(tokenizer, cases)) > 0.9 * len(cases)


def test_letter_case(tokenizer):
    template = "s.title(), s.capitalize(), s.lower(), s.upper(), s.islower(), s.isupper()"
    words = [
        "straße ßa",
        "ΟΔΟΣ ΣΟΦΟΣ.",
        "İstanbul ıi",
        "ǆa ǅ",
        "ﬁn",
        "it's x1y",
        "ÉCOLE",
        "你好",
        "ŉ",
    ]
    assert all(check(tokenizer, [snippet(template, s=word) for word in words]))


def test_floats_print_as_in_python(tokenizer):
    rng = random.Random(2)
    numbers = [rng.uniform(-10, 10) * 10.0 ** rng.randint(-30, 30) for _ in range(2000)]
    numbers += [float(f"{number:.3g}") for number in numbers] + [2.0**n for n in range(-1074, 1024)]
    assert all(check(tokenizer, [snippet("x, x | tojson", x=number) for number in numbers]))


def test_integers_beyond_64_bits(tokenizer):
    shown = """x, x | tojson, [x], {x: 1}, x | int, x is integer, '%d %s' % (x, x),
        '{:>30}'.format(x), x ~ '', x == y, x < y, x >= y, x in [y]"""
    sizes = [2**63, 2**63 + 1, 2**64, 2**64 + 1, 12345678901234567890123, 10**400, 10**400 + 1]
    wide = sizes + [-size for size in sizes[1:]]
    others = [*wide, 0, 2**63 - 1, -(2**63), 2.0**64, -(2.0**64), float("inf"), float("-inf")]
    assert all(check(tokenizer, [snippet(shown, x=x, y=y) for x in wide for y in others]))

    sums = ["x + 1", "-x", "x // 2", "x | abs", "x | round", "x is even", "range(x)", "'%x' % x"]
    for answer in our_answers(tokenizer.name_or_path, [snippet(each, x=2**64) for each in sums]):
        assert f"cannot calculate with {2**64}: integers beyond 64 bits" in answer["error"]


def test_white_space_control(tokenizer):
    rng = random.Random(3)

    def gap():
        return "".join(
            rng.choices(["\n", "\n", " ", "\t", "\r\n", "\r", "\xa0", "x"], k=rng.randrange(4))
        )

    def tag(opener, inside, closer, last_signs=("", "", "-", "+")):
        return (
            gap()
            + opener
            + rng.choice(["", "", "-", "+"])
            + inside
            + rng.choice(last_signs)
            + closer
        )

    def piece():
        return rng.choice(
            [
                tag("{{", " 1 ", "}}", ["", "-"]),
                tag("{#", " note ", "#}"),
                tag("{%", " if 1 ", "%}") + tag("{%", " endif ", "%}"),
                tag("{%", " raw ", "%}", ["", "-"]) + tag("{%", " endraw ", "%}"),
            ]
        )

    cases = [
        snippet(piece() + piece() + tag("{%", " set x = 1 ", "%}") + gap()) for _ in range(1500)
    ]
    assert all(check(tokenizer, cases))


@pytest.mark.parametrize("continued", [False, True])
def test_a_template_that_shows_only_parts_gets_strings_as_parts(tokenizer, continued):
    template = (
        "{% for message in messages %}[{{ message.role }}]"
        "{% for part in message.content | selectattr('type', 'equalto', 'text') %}"
        "{{ part.text }}{% endfor %}.{% endfor %}"
    )
    folder = Path(tokenizer.name_or_path)
    (folder / "chat_template.jinja").write_text(template)
    messages = [
        {"role": "system", "content": "one"},
        {"role": "user", "content": [{"type": "text", "text": "two"}]},
        {"role": "assistant", "content": "three"},
    ]
    [answer] = our_answers(folder, [{"messages": messages, "continue_final_message": continued}])
    assert answer["prompt"] == "[system]one.[user]two.[assistant]three" + ("" if continued else ".")
