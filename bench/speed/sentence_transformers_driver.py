"""sentence_transformers_driver.py MODEL embed|rerank

Each line of its input is a JSON list of calls, and each call has `texts`, and to rerank a `query`.
It answers with the seconds that they took and a row of numbers for each text. It runs in
sentence-transformers' environment, with every setting at its default.
"""

import json
import os
import sys
import time
from importlib import import_module
from typing import Any


def answer(model: Any, call: dict[str, Any]) -> Any:
    if "query" in call:
        return model.predict([(call["query"], text) for text in call["texts"]])[:, None]
    return model.encode(call["texts"])


def main() -> None:
    # A limit that the shell happens to have would slow this side alone.
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "TOKENIZERS_PARALLELISM":
        os.environ.pop(name, None)
    library = import_module("sentence_transformers")
    kind = library.CrossEncoder if sys.argv[2] == "rerank" else library.SentenceTransformer
    model = kind(sys.argv[1], device="cpu")
    for line in sys.stdin:
        calls = json.loads(line)
        start = time.perf_counter()
        answers = [answer(model, call) for call in calls]
        figures = {
            "seconds": time.perf_counter() - start,
            "rows": [row for rows in answers for row in rows.tolist()],
            "version": library.__version__,
            "threads": import_module("torch").get_num_threads(),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
