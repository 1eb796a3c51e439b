"""Random regular expressions and grammars, and an independent recogniser of the grammars."""

import itertools

PATCH = r"""start: "*** Begin Patch" LF section+ closing
closing: "*** End Patch" LF?

section: added | removed | updated
added: "*** Add File: " path LF new_line+
removed: "*** Delete File: " path LF
updated: "*** Update File: " path LF moved? edits?

path: /(.+)/
new_line: "+" /(.*)/ LF -> line
moved: "*** Move to: " path LF
edits: (context | edit)+ "*** End of File\n"?
context: ("@@" | "@@ " /(.+)/) LF
edit: ("+" | "-" | " ") /(.*)/ LF

%import common.LF
"""


def texts_over(alphabet, longest):
    lengths = range(longest + 1)
    return ["".join(text) for n in lengths for text in itertools.product(alphabet, repeat=n)]


REGEX_ALPHABET = 'abA1é\n" '
_ATOMS = r"""a a b b A 1 é É \n . . \d \D \s \S [ab] [^a] [a-é] []a] [\d\n] [^\s1] [\w\W] " \x61
    \142 \u00e9 \U00000041 \  { (?#note)a""".replace("\\  ", r"\x20 ").split()
_COUNTS = ["*", "+", "?", "{2}", "{1,2}", "{,2}", "{2,}", "{0}", "*?", "+?", "??"]


def random_regex(rng, depth=3, in_loop=False):
    """In the syntax on which the answers are exactly Python's, over REGEX_ALPHABET."""
    kind = rng.randrange(10) if depth else 0
    if kind < 2:
        return rng.choice(_ATOMS)
    if kind < 4:
        return f"(?:{random_regex(rng, depth - 1, True)}){rng.choice(_COUNTS)}"
    one, other = (random_regex(rng, depth - 1, in_loop) for _ in range(2))
    if kind < 7:
        return one + other
    if kind < 9:
        return f"({rng.choice(['', '?:', '?i:', '?s:', '?a:', '?-i:'])}{one}|{other})"
    if in_loop:
        return f"(?u:\\w{one}|\\W)"
    return rng.choice([f"(?={one}){other}", f"(?!{one}){other}", f"^{one}", f"{one}\\Z"])


def random_grammar(rng):
    """Rule 0 is the root. Left recursion, empty rules, circles and ambiguity are all common."""
    count = rng.randint(1, 4)

    def node(depth):
        kind = rng.randrange(8 if depth else 5)
        if kind < 2:
            return ("text", rng.choice(["a", "b", "c", "ab", "a", ""]))
        if kind < 5:
            return ("rule", rng.randrange(count))
        if kind < 7:
            return choice(depth - 1)
        return ("repeat", node(depth - 1), *rng.choice([(0, 1), (0, None), (1, None), (2, 3)]))

    def choice(depth):
        widths = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        return ("choice", [[node(depth) for _ in range(width)] for width in widths])

    return [choice(rng.randint(0, 2)) for _ in range(count)]


def spell(rules, is_lark):
    names = ["start" if is_lark else "root"] + [f"r{i}" for i in range(1, len(rules))]

    def text(node):
        match node:
            case ("text", literal):
                return f'"{literal}"'
            case ("rule", number):
                return names[number]
            case ("choice", options):
                return "(" + " | ".join(" ".join(map(text, items)) for items in options) + ")"
            case ("repeat", inner, low, high):
                marks = {(0, 1): "?", (0, None): "*", (1, None): "+"}
                counted = f"~{low}..{high}" if is_lark else f"{{{low},{high}}}"
                return f"({text(inner)}){marks.get((low, high), counted)}"

    sign = ":" if is_lark else " ::="
    return "".join(f"{name}{sign} {text(rule)}\n" for name, rule in zip(names, rules, strict=True))


def language(rules, longest):
    """All the root's texts of up to that length, as the least fixed point of the rules."""
    known = [set() for _ in rules]

    def join(heads, tails):
        by_length = [[tail for tail in tails if len(tail) <= n] for n in range(longest + 1)]
        return {head + tail for head in heads for tail in by_length[longest - len(head)]}

    def texts(node):
        match node:
            case ("text", literal):
                return {literal}
            case ("rule", number):
                return known[number]
            case ("choice", options):
                found = set()
                for items in options:
                    heads = {""}
                    for item in items:
                        heads = join(heads, texts(item))
                    found |= heads
                return found
            case ("repeat", inner, low, high):
                each, heads, found = texts(inner), {""}, set()
                for count in range((high or longest + low) + 1):
                    found |= heads if count >= low else set()
                    heads = join(heads, each)
                return found

    while (grown := [texts(rule) for rule in rules]) != known:
        known = grown
    return known[0]
