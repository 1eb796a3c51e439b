"""Regular expressions and EBNF, followed with no model."""

import itertools
import json
import random
import re

import languages
import pytest
from grammars import Follower, answers_of, part
from languages import PATCH, texts_over
from test_notations import GEMMA, QUOTE, TRAPS, XML

WIDE = pytest.mark.release


@pytest.fixture(scope="module")
def follower(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    return Follower(folder, "qwen2", "<|im_end|>", more=TRAPS, special=[QUOTE])


def regex(source, **options):
    return {"kind": "regex", "text": source, "name": "R", **options}


def ebnf(source, **options):
    return {"kind": "ebnf", "text": source, "name": "G", **options}


def ended(reply):
    return [bytes.fromhex(walk).decode() for walk in reply["walks"] if walk is not None]


def check(follower, cases):
    """Each case is a part, texts that it takes, and texts that it does not."""
    requests = [{"part": source, "texts": good + bad} for source, good, bad in cases]
    for (source, good, bad), reply in zip(cases, follower.run(requests), strict=True):
        assert "error" not in reply, source
        assert list(itertools.compress(good + bad, reply["accepted"])) == good, source


def errors(follower, parts):
    return [reply.get("error") for reply in follower.run({"part": each} for each in parts)]


# Regular expressions


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=WIDE)])
def test_random_regexes_match_as_in_python(follower, seeds):
    texts = texts_over(languages.REGEX_ALPHABET, 2) + texts_over("ab\n", 4)[13:]
    patterns = []
    for rng in map(random.Random, seeds):
        patterns.append(rng.choice(["", "", "(?i)", "(?s)"]) + languages.random_regex(rng))
    requests = [{"part": regex(pattern), "texts": texts, "walks": 3} for pattern in patterns]
    for pattern, reply in zip(patterns, follower.run(requests), strict=True):
        expected = [bool(re.fullmatch(pattern, text)) for text in texts]
        if "error" in reply:
            assert reply["error"] == "R: no text satisfies it" and not any(expected), pattern
            continue
        assert reply["accepted"] == expected, pattern
        assert all(re.fullmatch(pattern, answer) for answer in ended(reply)), pattern


def test_pythons_syntax(follower):
    verbose = "(?x) \\d {2}  # the day\n [ ] \\# (?: a | b ) +"
    check(
        follower,
        [
            (regex(r"^\w+@\w+\.com\n$"), ["a_1@b.com\n"], ["a@b.com", "é@b.com\n", " a@b.com\n"]),
            (regex(r"(?u)\w\d"), ["é٣", "語1"], ["-1", "aa"]),
            (regex(r"\d\W"), ["1-", "1€"], ["٣-", "1é"]),
            (regex(r"(?a)\W\S"), ["é\u00a0"], ["a-", "- "]),
            (regex(r"[\s\S]."), ["\x1c\r", "\n\u2028"], ["a\n"]),
            (regex(r"(?i)straße[^k]"), ["STRAßEx"], ["straßeK", "straße\u212a"]),
            (regex(r"(?m)^a$|^b$"), ["a", "b"], ["a\nb"]),
            (regex(r"(?P<n>a){,2}b{}c{x}[\b\0]\a"), ["b{}c{x}\b\a", "aab{}c{x}\0\a"], []),
            (regex(r"\p{Lu}\P{L}"), ["É1"], ["é1", "Éa"]),
            (regex(verbose), ["12 #ab"], ["12#a", "1 #a"]),
            (regex("a|"), ["", "a"], ["aa"]),
            # Its deterministic automaton would have more than 2^60 states.
            (regex(".{0,200}a.{60}"), ["a" * 61, "ba" * 99], ["a" * 60, "ab" * 99 + "b" * 60]),
        ],
    )


REFUSED_REGEXES = [
    (r"ab(?<=b)c", "look-behind is not supported, at line 1, column 3: (?<=b)c"),
    (r"(é)\1", r"back-references are not supported, at line 1, column 4: \1"),
    (r"(?P<a>x)(?P=a)", "back-references are not supported, at line 1, column 9"),
    (r"a\b", "word boundaries are not supported, at line 1, column 2"),
    (r"x((?!ab).)*", "look-ahead under * or + is not supported, at line 1, column 3"),
    (r"a++", "possessive quantifiers are not supported, at line 1, column 2"),
    (r"(?>a)", "atomic groups are not supported, at line 1, column 1"),
    (r"(a)?(?(1)b)", "conditional groups are not supported, at line 1, column 5"),
    (r"a(?i)b", "flags must come at the very start"),
    (r"(?L)a", "a group has an unknown flag or kind"),
    ("(?m)a$\n^b", "with (?m), ^ and $ may only start and end the whole"),
    (r"\N{DASH}", r"\N is not supported"),
    (r"a{2}{3}", "a quantifier has nothing to repeat, at line 1, column 5"),
    (r"a{3,2}", "a quantifier is out of order, at line 1, column 2"),
    ("(?x)a\n (b", "a group is not closed, at line 2, column 2: (b"),
    (r"a[bc", "a class is not closed, at line 1, column 2"),
    (r"[0z-a]", "a range is out of order, at line 1, column 3"),
    (r"a)", "a ) closes no group, at line 1, column 2"),
    (r"a\q", "it has an unknown escape, at line 1, column 2"),
    (r"a^b", "no text satisfies it"),
    ("(" * 65 + ")" * 65, "its groups nest too deeply"),
    (r"(a{9999}){9999}", "it is too complex"),
]


def test_a_refused_regex_names_the_construct_and_its_place(follower):
    found = errors(follower, [regex(source) for source, _ in REFUSED_REGEXES])
    for (source, message), error in zip(REFUSED_REGEXES, found, strict=True):
        assert error and error.startswith(f"R: {message}"), (source, error)


# EBNF


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 3000), marks=WIDE)])
def test_random_grammars_have_their_language(follower, seeds):
    texts = texts_over("abc", 4)
    grammars = [languages.random_grammar(random.Random(seed)) for seed in seeds]
    sources = [languages.spell(rules, i % 2) for i, rules in enumerate(grammars)]
    replies = follower.run({"part": ebnf(source), "texts": texts} for source in sources)
    for rules, source, reply in zip(grammars, sources, replies, strict=True):
        expected = languages.language(rules, 4)
        if "error" in reply:
            assert reply["error"].startswith("G: no text satisfies it") and not expected, source
        else:
            assert set(itertools.compress(texts, reply["accepted"])) == expected, source


GBNF = r"""
# A list of things.
root        ::= item-list ( "." | [!?]{1,2} )   # the end
item-list ::= item (
    "," ws item
)*
item ::= "\"" [^"\\\x00-\x1F]* "\"" | [-+]? [0-9] {1, 3} | "é\u00e9\U0001F375#" . |
    "(" item-list ")"
    | [\]\-^a-c\d] "::="
ws ::= | " "{1, -1} ws (=item)
"""
GBNF_TEXTS = (
    ['"a b",  -12,(1,(2))?!', "éé🍵#\n.", "]::=,-::=,7::=!"],
    ["1234.", "1", "(1.", '"\n".'],
)
LARK = r"""
// A list of things.
%import common (INT, WS_INLINE)
%import common.ESCAPED_STRING -> STRING
?start: item ("," item)* [END]
!item.2: STRING | INT ~ 2..3 "x"   -> numbers
    | "select"i _NAME
    | "(" start ")"  # nested
    | /\/[a-c]{2}/i | COMMENT
?unused: "u"+
_NAME: LOW (LOW | "0".."9")*
LOW: "a".."z"
END.1: "\n" | "\."
COMMENT: "<!" /.*?/ ">"
%ignore WS_INLINE
%ignore /;+/
"""
LARK_TEXTS = (
    [' "a\\"" , 1 2;x,SeLeCt a1 \n', "((/aC)\\.)", "<!a<!>"],
    ["1x", "select a 1", "sel ect a", '"a"b"', "<!a>b>", "/ad", "1 2x."],
)


def pasted(source):
    indented = "".join(f"    {line}  \n" for line in source.splitlines())
    return [
        source,
        source.strip(),
        "\ufeff" + source.lstrip().replace("\n", "\r\n"),
        source.replace("\n", "\r"),
        indented,
        indented.replace("    ", "\t"),
        indented.replace("    ", "\u00a0" * 4),
    ]


def test_both_spellings_as_people_paste_them(follower):
    check(follower, [(ebnf(source), *GBNF_TEXTS) for source in pasted(GBNF)])
    check(follower, [(ebnf(source), *LARK_TEXTS) for source in pasted(LARK)])
    check(follower, [(ebnf("query: 'a' rest\nrest: 'b' | query"), ["ab", "aab"], ["b"])])


COMMON = """DIGIT HEXDIGIT INT SIGNED_INT DECIMAL FLOAT SIGNED_FLOAT NUMBER SIGNED_NUMBER
    ESCAPED_STRING LCASE_LETTER UCASE_LETTER LETTER WORD CNAME WS_INLINE WS CR LF NEWLINE SH_COMMENT
    CPP_COMMENT C_COMMENT SQL_COMMENT"""


@WIDE
def test_lark_itself_agrees(follower):
    import lark

    def parses(parser, text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    texts = texts_over("1.e-", 4) + texts_over('"\\a\n', 4) + texts_over("/*a", 6)
    texts += [*texts_over("_Fz1# \t\r\n", 2), *itertools.chain(*LARK_TEXTS)]
    terminals = [f"start: {name}\n%import common.{name}" for name in COMMON.split()]
    for source in [LARK, PATCH, *terminals]:
        parser = lark.Lark(source.replace("/(.*)/", "/(.+)/?"), lexer="dynamic_complete")
        reply = follower.ask(ebnf(source), texts=texts, walks=30)
        assert reply["accepted"] == [parses(parser, text) for text in texts], source
        for answer in ended(reply):
            assert parses(parser, answer), source


def test_a_lazy_terminal_ends_at_its_first_match(follower):
    check(
        follower,
        [
            (ebnf('start: /".*?"/ "."'), ['"a.".'], ['"a"b".']),
            (ebnf("start: /<.*?>|b+/"), ["<a>", "bbb"], []),
            (ebnf('start: /.+?/ "."'), ["a.b."], ["."]),
        ],
    )


def test_a_patch(follower):
    good = "*** Begin Patch\n*** Add File: a\n+\n+é\r\n*** Update File: b\n@@ f\n-x\n*** End Patch"
    bad = [good.replace("+é", "é"), good.replace(": a", ": "), good + "\n\n"]
    check(follower, [(ebnf(PATCH), [good, good + "\n"], bad)])


def test_recursion_and_ambiguity_stay_small_in_a_long_answer(follower):
    doubling = "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(60))
    shortcuts = "".join(f'r{i} ::= r{i + 1} "b" | r{i + 2} "c"\n' for i in range(300))
    sums = "1" + "+1*(1+1)" * 3000
    cases = [
        ('root ::= root "+" root | root "*" root | "(" root ")" | "1"', sums),
        ('root ::= both | "(" root ")" | "1"\nboth ::= root [+*] root', sums),
        ('root ::= root [+*] root " "? | "(" root ")" | "1"', sums[:4001]),
        ('root ::= root root root | root root | "a" | ""', "a" * 3000),
        ('root ::= "a" root | ""', "a" * 100_000),
        ('root ::= root "a" | "a"', "a" * 100_000),
        ('root ::= "a" root "a" | "a" root "b" | ""', "a" * 30 + "b" * 10),
        ('root ::= "a" root "a" | "a" root "b" | ""', "a" * 64),
        (f'root ::= r0\n{doubling}r60 ::= "a"?', "a"),
        (f'root ::= r0\n{shortcuts}r300 ::= "a"\nr301 ::= "a" root', "a" + "bc" * 100),
    ]
    check(follower, [(ebnf(source), [text], [text + ")"]) for source, text in cases])


@WIDE
def test_readings_of_each_open_level_do_not_fill_the_memory(follower):
    source = ebnf('root ::= "(" root ")" | root root root "b"? | root root | "a"')
    check(follower, [(source, [("(" + "a" * 30) * 1500 + ")" * 1500], [])])


def test_an_ambiguous_answer_can_always_finish(follower):
    sources = [
        'root ::= word{80} "."\nword ::= "a" word? "a"?',
        'root ::= "a" root "a" | "a" root "b" root | "a"',
    ]
    for source in sources:
        assert answers_of(follower.ask(ebnf(source), walks=2, audit=True))


CHAIN = "".join(f'r{i} ::= r{i + 1} "a" root?\n' for i in range(1001))
REFUSED_GRAMMARS = [
    ('root ::= "a"\r\n  b', "`b` is not defined, at line 2, column 3: b"),
    ('main ::= "a"', "no rule is named `root`"),
    ('root ::= "a"\nroot ::= "b"', "`root` is defined twice, at line 2, column 1"),
    ('root ::= "a\nb ::= "b"', "a literal is not closed on its line, at line 1, column 10"),
    ("root ::= [a", "a class is not closed on its line, at line 1, column 10"),
    ('root ::= ("a"\nb ::= "b"', "a group is not closed, at line 1, column 10"),
    ('root ::= "a")', "a bracket closes no group, at line 1, column 13"),
    ('root ::= "a"{3,2}', "a count is out of order, at line 1, column 13"),
    ('root ::= "a"{x}', "a count must be like"),
    (r'root ::= "\q"', "an escape is unknown, at line 1, column 11"),
    (r'root ::= "\x4"', "an escape needs the 2 hexadecimal digits"),
    ("root ::= <think>", "tokens in angle brackets are not supported"),
    ('root ::= TagDispatch(("a", root))', "xgrammar's macros are not supported"),
    ('root ::= "a";', "a literal, a class, a group or a rule's name must come"),
    ('root ::= root "a"', "no text satisfies it; see that each recursion has a way out"),
    ("root ::= " + "(" * 65, "groups and counts nest more than 64 deep"),
    ('root ::= "a"' + "?" * 65, "groups and counts nest more than 64 deep"),
    (f'root ::= r0\n{CHAIN}r1001 ::= "a"', "more than 1000 rules each begin with the next"),
    ('root ::= ("a"{9999}){9999}', "it is too complex"),
    ('root = "a"', "a rule must begin as `name ::=` in GBNF, or `name:` in Lark"),
    ("// nothing", "no rule is named `start`"),
    ("start: A\nA: /a(?<!b)/", "look-behind is not supported, at line 2, column 6"),
    ("start: /(?!b)./", "look-ahead is not supported in a grammar"),
    ("start: /a$b/", "in a grammar, an anchor may only start or end"),
    ("start: /a\nb: /b/", "a regular expression is not closed on its line"),
    ('start: "ab".."z"', "a range needs two single characters, in order"),
    ("start: X\n%import common.X", "`common` has no such terminal, at line 2, column 16"),
    ("start: X\n%import python.X", "only the terminals of `common` can be imported"),
    ("start: X\n%declare X", "of the directives, only %import and %ignore are supported"),
    ("start: %json {}", "%json, %regex and %lark are not supported"),
    ('start: list{"a"}', "templates are not supported"),
    ('start: "a"\nlist{x}: x+', "templates are not supported, at line 2, column 1"),
    ('start: a\na[stop="x"]: /.*/', "a rule's options are not supported"),
    ('start: a\na ::= "a"', "::= is GBNF, but the grammar began as Lark"),
]


def test_a_refused_grammar_names_the_cause_and_its_place(follower):
    found = errors(follower, [ebnf(source) for source, _ in REFUSED_GRAMMARS])
    for (source, message), error in zip(REFUSED_GRAMMARS, found, strict=True):
        assert error and error.startswith(f"G: {message}"), (source[:80], error)


# Among other parts

NESTED = 'root ::= "[" ([^\\[\\]] | root)* "]"'


def is_nested(text):
    while (shorter := re.sub(r"\[[^][]*\](?=.)", "", text, count=1, flags=re.DOTALL)) != text:
        text = shorter
    return re.fullmatch(r"\[[^][]*\]", text)


@pytest.mark.parametrize("notation", [0, GEMMA, XML])
def test_an_argument_is_read_back_as_a_text_of_its_grammar(follower, notation):
    patterns = [r'(?s)["\\\n\t\x00é].{0,30}', r"\n?(12|null)?\n?", '<\\|"\\|></parameter>\n']
    cases = [(regex(pattern), re.compile(pattern).fullmatch) for pattern in patterns]
    cases += [(ebnf(NESTED), is_nested), (ebnf(NESTED.replace("^\\[\\]", '"\\n')), is_nested)]
    schema = {"properties": {"input": {"type": "string"}}}
    for source, is_valid in cases:
        source |= {"argument": "input", "notation": notation, "schema": schema}
        for answer in answers_of(follower.ask(source, walks=20)):
            assert is_valid(json.loads(answer)["input"]), (source, answer)


def test_an_argument_is_spelled_as_its_model_writes_strings(follower):
    patch = '*** Begin Patch\n*** Add File: a\n+"<b>\\\n*** End Patch'
    spellings = [
        (0, json.dumps({"input": patch}), '"', f'{{"input": "{patch}"}}'),
        (GEMMA, f"{{input:{QUOTE}{patch}{QUOTE}}}", QUOTE, "{}"),
        (XML, f"<parameter=input>\n{patch}\n</parameter>\n", "</parameter>", ""),
    ]
    for notation, good, ender, bad in spellings:
        source = ebnf(PATCH, argument="input", notation=notation)
        check(follower, [(source, [good], [bad, good.replace("<b>", ender)])])


def test_a_commit_ends_other_readings(follower):
    gap = part("optional", part("text", text="\n"), part("commit"))
    check(follower, [(part("sequence", gap, regex(r"\s\d")), ["\n\n1", " 1", "\n 1"], ["\n1"])])


def test_masks_allow_for_a_commit_in_the_middle_of_a_token(follower):
    marked = part("sequence", part("text", text="nu"), part("commit"), part("text", text="."))
    either = part("choice", marked, regex(".*"))
    check(follower, [(either, ["nu.", "no"], ["null"])])
    follower.ask(either, walks=1, audit=True)


def test_a_leading_space_that_decoding_drops_is_no_part_of_the_text(tmp_path):
    follower = Follower(tmp_path, "llama2", "</s>")
    assert set(answers_of(follower.ask(regex(" a|b"), walks=60))) == {"  a", " b", "b"}
    kept = regex(" a|b", keeps_leading_space=True)
    assert set(answers_of(follower.ask(kept, walks=30))) == {" a", "b"}
