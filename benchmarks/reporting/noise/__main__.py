"""Prints the tables. The replays run on every core, while this process plays the outages."""

import argparse
import logging
import multiprocessing
import statistics
import sys

from benchmarks.reporting.noise import dead_lines, fleet, one_line, outages
from benchmarks.reporting.noise.traffic import AGENTS, CALLS_A_DAY
from benchmarks.rigs.database import database
from common.formatting import duration

MONTHS = {200: 20, 5_000: 8, 50_000: 2}  # of one line, by its calls a day
FLEET_MONTHS = 2
OUTAGES, FLEET_OUTAGES = 4, 2
MOST_PAGES, MOST_OPS = 2, 25
LONGEST_OVER_LIMIT = 2  # the median time to notice a dead line, as a multiple of the limit's


def table(*headings):
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def mean_and_worst(counts):
    return f"{round(statistics.mean(counts), 2):,g} (worst {max(counts):,})"


def report_one_line(months):
    missed = False
    table("Calls a day", "Months", "Pages a month (≤ 2)", "Ops incidents a month (≤ 25)")
    for per_day, found in months.items():
        pages, ops = zip(*found, strict=True)
        missed |= statistics.mean(pages) > MOST_PAGES or statistics.mean(ops) > MOST_OPS
        row(f"{per_day:,}", len(found), mean_and_worst(pages), mean_and_worst(ops))
    return missed


def report_fleet(months):
    tiers = ("oncall", "ops", "record")
    table(
        f"Rule, with {len(AGENTS)} agents over {fleet.DAYS * len(months)} days",
        "Pages a month (≤ 2 in all)",
        "Ops incidents a month (≤ 25 in all)",
        "Recorded",
    )
    for key in months[0]:
        row(f"`{key}`", *(mean_and_worst([month[key][t] for month in months]) for t in tiers))
    totals = [[sum(each[t] for each in month.values()) for month in months] for t in tiers]
    row("All", *map(mean_and_worst, totals))
    return statistics.mean(totals[0]) > MOST_PAGES or statistics.mean(totals[1]) > MOST_OPS


def report_dead_lines(by_fault):
    missed = False
    table(
        "Fault",
        "Runs",
        "Ops told, median",
        "Slowest",
        "The limit, median",
        "Calls missed by then, median",
        "Runs with one incident, open until the fault ended",
    )
    for fault, trials in by_fault.items():
        told = [trial.told for trial in trials]
        limit = None if fault.share_left else statistics.median(trial.limit for trial in trials)
        steady = sum(trial.incidents == 1 and not trial.resolved_early for trial in trials)
        missed |= steady < len(trials)
        missed |= bool(limit and statistics.median(told) > LONGEST_OVER_LIMIT * limit)
        calls = f"{statistics.median(trial.calls_missed for trial in trials):.0f}"
        times = duration(statistics.median(told)), duration(max(told))
        row(fault.name, len(trials), *times, duration(limit) if limit else "", calls, steady)
    return missed


def report_outages():
    missed = False
    table("Calls a day", "Outages", "Pages (1)", "Page (≤ 75 s)", "All-clear (≤ 30 min)")
    lines = [(per_day, ["Default"], OUTAGES) for per_day in MONTHS]
    for per_day, agents, number in [*lines, (CALLS_A_DAY * len(AGENTS), AGENTS, FLEET_OUTAGES)]:
        runs = [outages.outage(per_day, seed, agents) for seed in range(number)]
        counts = sorted({len(pages) for pages, _ in runs})
        page = max(min(pages, default=3600) for pages, _ in runs)
        clear = max(max(clears, default=3600) for _, clears in runs) / 60
        missed |= counts != [1] or page > 75 or clear > 30
        label = f"{per_day:,}" + (f", to {len(agents)} agents" if agents[1:] else "")
        row(label, number, ", ".join(map(str, counts)), f"{page:.0f} s", f"{clear:.1f} min")
    return missed


def main(parts, fleet_months):
    from django.db import connections

    from alerts.metrics.registry import SampledMetric
    from alerts.models import Rule

    rules = {
        rule.key: rule
        for rule in Rule.known()
        if isinstance(rule.metric, SampledMetric) or rule.key == "no_calls"
    }
    connections.close_all()  # or the forked processes would share it
    with multiprocessing.get_context("fork").Pool() as pool:

        def start(part, function, runs, *arguments):
            seeds = range(runs if part in parts else 0)
            return pool.starmap_async(function, [(*arguments, seed) for seed in seeds], 1)

        of_fleet = start("fleet", fleet.healthy_month, fleet_months, rules)
        of_line = {
            per_day: start("line", one_line.healthy_month, months, rules, per_day)
            for per_day, months in reversed(MONTHS.items())
        }
        faults = start("dead", dead_lines.trials, 1, rules["no_calls"].policy())
        reports = {
            "outages": report_outages,
            "line": lambda: report_one_line({each: of_line[each].get() for each in MONTHS}),
            "fleet": lambda: report_fleet(of_fleet.get()),
            "dead": lambda: report_dead_lines(*faults.get()),
        }
        missed = [report() for part, report in reports.items() if part in parts]
    return any(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks noise", description=__doc__)
    names = ["outages", "line", "fleet", "dead"]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the tables")
    parser.add_argument("--months", type=int, default=FLEET_MONTHS, help="of the fleet")
    options = parser.parse_args()
    if options.months < 1:
        parser.error("--months must be 1 or more")
    with database(STEADYLINE_ONCALL_WEBHOOK="http://127.0.0.1:1/"):  # nothing is sent
        logging.disable(logging.INFO)
        missed = main(options.only, options.months)
    sys.exit(missed)
