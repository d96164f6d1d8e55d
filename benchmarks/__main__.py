"""Runs every benchmark in turn, which takes about three hours, or those that are named.

The exit status is 1 if one of them fails or misses a target.
"""

import argparse
import subprocess
import sys

import psutil

NAMES = [
    "cost",
    "faults",
    "recovery",
    "failover",
    "chaos",
    "paging",
    "noise",
    "causes",
    "fleet",
    "dashboard",
    "reports",
    "long_call",
    "soak",
    "timeouts",
]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
chosen = parser.parse_args().names or NAMES
if unknown := [name for name in chosen if name not in NAMES]:
    parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(NAMES)}")
missed = []
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    before = psutil.cpu_times()
    if subprocess.run([sys.executable, "-u", "-m", f"benchmarks.{name}"]).returncode:
        missed.append(name)
    after = psutil.cpu_times()
    stolen = (after.steal - before.steal) / (sum(after) - sum(before))
    print(f"\nCPU steal was {stolen:.1%}.", flush=True)
sys.exit(f"\nFailed, or missed a target: {', '.join(missed)}" if missed else 0)
