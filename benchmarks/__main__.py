"""Runs every benchmark in turn, which takes about four hours, or those that are named.

Options after a name are that benchmark's own, as `cost --help` shows. The exit status is 1 if one
of them fails or misses a target.
"""

import argparse
import subprocess
import sys
from itertools import takewhile

import psutil

GROUPS = {
    "speed.": "cost people overload background long_call soak",
    "resilience.": "faults recovery longest_wait mass_drop failover chaos",
    "reporting.": "paging noise causes fleet dashboard reports teams call_webhooks config sizes",
    "": "timeouts upgrade",
}
MODULES = {
    name: f"benchmarks.{group}{name}" for group, names in GROUPS.items() for name in names.split()
}
MODULES |= {
    f"gateway_{name}": f"benchmarks.gateway.{name}" for name in ("faults", "cost", "long_call")
}

# Whatever follows the first option is for the benchmarks, if any is named.
names = list(takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
options = sys.argv[1 + len(names) :] if names else []
parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODULES))
chosen = parser.parse_args(names or None).names or list(MODULES)
if unknown := [name for name in chosen if name not in MODULES]:
    parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(MODULES)}")
missed = []
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    before = psutil.cpu_times()
    if subprocess.run([sys.executable, "-u", "-m", MODULES[name], *options]).returncode:
        missed.append(name)
    after = psutil.cpu_times()
    stolen = (after.steal - before.steal) / (sum(after) - sum(before))
    print(f"\nCPU steal was {stolen:.1%}.", flush=True)
sys.exit(f"\nFailed, or missed a target: {', '.join(missed)}" if missed else 0)
