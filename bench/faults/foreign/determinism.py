"""Whether vLLM repeats its own greedy answers, with no router: no comparison means more."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from faults.foreign.workload import COMPLETIONS, Case, ask_undisturbed
from faults.polling import Json, connect

PLAIN_KINDS = ["completion", "completion, logprobs"]
SEAMS = 8


def complete(url: str, body: Json) -> Any:
    body = body | {"stream": False, "stream_options": None, "return_token_ids": True}
    with closing(connect(url)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", COMPLETIONS, json.dumps(body), headers)
        return json.load(connection.getresponse())["choices"][0]


def count_changed_by_prefill(url: str, case: Case) -> int:
    """Gives the engine the beginning of its answer as prompt, at several lengths."""
    whole = complete(url, case.body)
    prompt, tokens = whole["prompt_token_ids"], whole["token_ids"]

    def is_changed(seam: int) -> bool:
        at = 1 + seam * len(tokens) // SEAMS
        rest = {"prompt": prompt + tokens[:at], "max_tokens": len(tokens) - at}
        return bool(complete(url, case.body | rest)["token_ids"] != tokens[at:])

    with ThreadPoolExecutor(SEAMS) as pool:
        return sum(pool.map(is_changed, range(SEAMS)))


def check(url: str, cases: list[Case]) -> bool:
    greedy = [case for case in cases if case.is_greedy]
    plain = [case for case in cases if case.kind in PLAIN_KINDS]
    with ThreadPoolExecutor(len(greedy)) as pool:
        answers = list(pool.map(lambda case: ask_undisturbed(url, case.path, case.body), greedy))
        by_prefill = sum(pool.map(lambda case: count_changed_by_prefill(url, case), plain))
    by_batch, error = 0, 0.0
    for case, answer in zip(greedy, answers, strict=True):
        error = max(error, answer.logprob_error(case.expected))
        if differences := "; ".join(answer.differences(case.expected, is_greedy=True)):
            print(f"vLLM itself changed a {case.kind}: {differences}")
            by_batch += 1
    print("\n## vLLM by itself\n")
    print(f"In one batch, {by_batch} of {len(greedy)} greedy answers differ from those made alone.")
    print(f"Log-probabilities differ by up to {error:.1g}.")
    print(f"After a new prefill, {by_prefill} of {SEAMS * len(plain)} go on differently.")
    return by_batch + by_prefill == 0
