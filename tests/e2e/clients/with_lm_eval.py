import json
import sys
import tempfile
from pathlib import Path

from lm_eval.__main__ import cli_evaluate


def run(command):
    """Takes a command line, and returns the samples that it logs for each task."""
    with tempfile.TemporaryDirectory() as folder:
        own, sys.argv = sys.argv, [*command, "--log_samples", f"--output_path={folder}"]
        try:
            cli_evaluate()
        finally:
            sys.argv = own
        return {
            file.name.split("_")[1]: [json.loads(line) for line in file.read_text().splitlines()]
            for file in Path(folder).glob("*/samples_*.jsonl")
        }
