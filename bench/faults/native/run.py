"""Starts the fleet, strikes it one fault at a time, and reports."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

from faults.native.load import Load
from faults.native.saboteur import INJECTED, RANK_FAULTS, WORKER_FAULTS, Saboteur


def report(saboteur: Saboteur, load: Load) -> bool:
    print(f"{'fault':<26}{'count':>6}{'right culprit':>15}{'verdict: median':>17}{'longest':>10}")
    for fault in filter(saboteur.delays.get, [*RANK_FAULTS, *WORKER_FAULTS]):
        delays = saboteur.delays[fault]
        print(
            f"{fault:<26}{len(delays):>6}{saboteur.right[fault]:>15}"
            f"{statistics.median(delays):>15.3f} s{max(delays):>8.3f} s"
        )
    faults = sum(map(len, saboteur.delays.values()))
    false_alarms = len(saboteur.incidents) - sum(len(saboteur.delays[f]) for f in RANK_FAULTS)
    outcomes = Counter(load.outcomes)
    print(
        f"\n{faults} faults, {saboteur.right.total()} right culprits, {false_alarms} false alarms"
    )
    print(f"{outcomes.total()} requests: {outcomes['lost']} lost, {outcomes['changed']} changed")
    print(f"longest pause in a stream: {max(load.pauses):.2f} s")
    return (saboteur.right.total(), false_alarms, outcomes["same"]) == (faults, 0, outcomes.total())


def run(arguments: argparse.Namespace, folder: Path) -> bool:
    pace = {"action": "slow", "phase": "embed", "ms": arguments.step_ms}
    (folder / "pace.fault").write_text(json.dumps(pace))
    command = [arguments.build / "tests/lockstep-faulty", "serve", arguments.model, "--port=0"]
    command += ["--reasoning-parser=qwen3"]
    if arguments.quantization:
        command += [f"--quantization={arguments.quantization}"]
    # Faults come far faster here than a worker would otherwise put up with.
    command += [f"--dp={arguments.dp}", f"--tp={arguments.tp}", "--max-restarts=1000000"]
    environment = os.environ | {"LOCKSTEP_FAULTS": str(folder), "LOCKSTEP_API_KEY": ""}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as fleet,
    ):
        try:
            banner = fleet.stdout.readline().split() if fleet.stdout else []
            if not banner:
                raise ConnectionError("the fleet did not start")
            url = banner[-1].decode()
            load = Load(url, arguments.clients, arguments.tokens, arguments.system_words)
            saboteur = Saboteur(url, folder, arguments.seed)
            for _ in range(arguments.faults):
                if saboteur.strike() in INJECTED:
                    load.wait_until_cleared()
            load.stop()
            return report(saboteur, load)
        except OSError:
            print((folder / "log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            fleet.kill()
