"""`make faults`: the whole fault suite, ending in a Markdown report. It exits with 1 if a guarantee did not hold."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.faults.catalogue import FAULTS
from tests.faults.deployment import Servers, forget_own_settings
from tests.faults.trial import Plan, run
from tests.faults.versions import trained

RESUME_WITHIN = 20  # seconds
ON_ONE_BROKER = [name for name in FAULTS if name != "leader killed"]
ON_THREE_BROKERS = ["leader killed", "leader killed", "worker killed and restarted", "redis flushed"]


def report(plan, brokers, result):
    slow = [
        f"{seconds:.1f} s after {' + '.join(names)}" for names, seconds, _ in result.resumed if seconds > RESUME_WITHIN
    ]
    problems = result.problems + [f"Work resumed only {late}" for late in slow]
    print(f"\n## {plan.faults} faults in {len(result.resumed)} rounds, {brokers} broker(s), seed {plan.seed}\n")
    print(f"{result.sent:,} messages gave", ", ".join(f"{size:,} {name}" for name, size in result.outputs.items()))
    print(f"and {result.repeats:,} repeats; {result.archived:,} were archived.", end=" ")
    print(f"The median load average was {median(load for *_, load in result.resumed):.1f}.\n")
    print("| Fault | Times | Resumed after, median (s) | Worst (s) |\n| --- | --- | --- | --- |")
    for name in FAULTS:
        if times := [seconds for names, seconds, _ in result.resumed if name in names]:
            print(f"| {name.capitalize()} | {len(times)} | {median(times):.1f} | {max(times):.1f} |")
    print("", *(problems or ["Nothing was lost or wrong."]), sep="\n", flush=True)
    return not problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="on one broker")
    parser.add_argument("--cluster-faults", type=int, default=8, help="on three brokers, afterwards")
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ON_ONE_BROKER, default=ON_ONE_BROKER, metavar="FAULT")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models between runs")
    given = parser.parse_args()
    forget_own_settings()

    folder = Path(tempfile.mkdtemp(prefix="purveyor-faults-"))
    print(f"Logs are in {folder}, which is kept if something fails.", file=sys.stderr)
    models = trained(given.models or folder / "models")
    plans = {
        1: Plan(given.only, given.faults, given.messages, given.seed),
        3: Plan(ON_THREE_BROKERS, given.cluster_faults, given.messages // 10, given.seed),
    }
    held = []
    for brokers, plan in plans.items():
        if plan.faults:
            with Servers(own := folder / f"on-{brokers}", brokers) as servers:
                held.append(report(plan, brokers, run(plan, servers, models, own)))
    if not all(held):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
