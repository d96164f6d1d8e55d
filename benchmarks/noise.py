"""Measures how often the default rules notify: over healthy months, and in a provider's outage."""

import logging
import random
import statistics
import sys
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from benchmarks.database import database

DAY, START = 86_400, datetime(2026, 6, 1, tzinfo=UTC).timestamp()
MONTHS = {200: 20, 5_000: 8, 50_000: 2}
OUTAGES = 4
OUTAGE_SECONDS = 600


class Call(NamedTuple):
    start: float
    end: float
    outcome: str = "completed"
    cause: str = ""  # of its outage, if it has one
    detected: float = 0.0
    restored: float = 0.0
    recovery_seconds: float | None = None


def healthy_calls(per_day, start, end, dice):
    """Makes up calls that arrive at random and last 3 minutes on average."""
    while (start := start + dice.expovariate(per_day / DAY)) < end:
        length = 20 + min(dice.expovariate(1 / 160), 3000)
        if dice.random() >= 0.04:
            yield Call(start, start + length)
            continue
        cause, wait = ("stream_silent", 8.0) if dice.random() < 0.5 else ("close_1011", 0.0)
        detected, repair = start + dice.uniform(0, length) + wait, dice.uniform(0.3, 2.0)
        if dice.random() < 0.97:
            ends = max(start + length, detected + repair + 1)
            yield Call(start, ends, "completed", cause, detected, detected + repair, wait + repair)
        else:
            yield Call(start, detected + 20, "lost", cause, detected, detected + 20)


def healthy_month(per_day, seed):
    """Replays each rule alone, so pages that would have been grouped are counted separately."""
    from alerts.core import replay
    from alerts.core.timelines import Sample, SampleTimeline, StreakTimeline
    from alerts.models import Rule

    calls = list(healthy_calls(per_day, START, START + 30 * DAY, random.Random(seed)))
    hit = [call for call in calls if call.cause]
    well = [call.end for call in calls if call.outcome == "completed"]
    samples = {
        "disconnect_rate": lambda: [
            Sample(c.start, c.end, 1.0, c.detected, c.restored)
            if c.cause
            else Sample(c.start, c.end, 0.0, c.start, c.start)
            for c in calls
        ],
        "reconnect_success": lambda: [Sample.at(c.restored, c.outcome != "lost") for c in hit],
        "mean_recovery": lambda: [
            Sample.at(c.restored, c.restored - c.detected) for c in hit if c.recovery_seconds
        ],
        "lost_in_a_row": lambda: [
            Sample(c.start, c.end, c.outcome == "lost", c.end, c.end) for c in calls
        ],
    }
    reached = Counter()
    for rule in Rule.objects.filter(key__in=samples):
        policy, found = rule.policy(), samples[rule.key]()
        good_calls = () if rule.metric.noun == "calls" else well
        evidence = (
            StreakTimeline(policy, found)
            if rule.metric.streak
            else SampleTimeline(policy, found, good_calls)
        )
        reached += replay.count(policy, evidence, START, START + 30 * DAY)
    return reached["oncall"], reached["ops"]


def through_the_outage(call, down, up):
    """Returns a call as the outage would change it.

    A call in progress retries for 20 s. A call that arrives once the provider is known to be down
    is turned away at once. Both then hear the last resort.
    """
    if call.end <= down or call.start >= up:
        return call
    detected = max(call.start, down)
    failed = detected + (20 if detected < down + 10 else 0.01)
    return Call(call.start, failed + 5, "lost", "provider_down", detected, failed)


def records_of(number, call):
    from bridge.records import CallRecord, OutageRecord

    live = CallRecord(f"CA{number}", call.start, "node", "Default", "", "", call.start)
    yield from (live, replace(live, as_of=call.end, ended_at=call.end, outcome=call.outcome))
    if call.cause:
        at, result = call.detected, "failed" if call.outcome == "lost" else "recovered"
        opened = OutageRecord(live.id, at, live.id, "model", call.cause, "", at, at)
        ending = {"ended_at": call.restored, "recovery_seconds": call.recovery_seconds}
        yield from (opened, replace(opened, as_of=call.restored, result=result, **ending))


def outage(per_day, seed):
    """Runs the live evaluation on Postgres, moving its clock 5 s at a time.

    Returns the times of on-call's pages since the outage began, and of the all-clears since it
    ended.
    """
    from alerts.incidents import evaluate
    from alerts.models import Delivery, Incident, Reading
    from monitoring import models
    from monitoring.ingest.store import store
    from monitoring.records import NodeRecord

    for table in (Delivery, models.Call, models.Node, models.Routine, Reading, Incident):
        table.objects.all().delete()
    dice = random.Random(seed)
    down = START + dice.uniform(0, 5)
    up, end = down + OUTAGE_SECONDS, down + OUTAGE_SECONDS + 3600
    calls = healthy_calls(per_day, START - max(3600, 300 * DAY / per_day), end, dice)
    calls = (through_the_outage(call, down, up) for call in calls)
    records = [record for each in enumerate(calls) for record in records_of(*each)]
    records.sort(key=lambda record: -record.as_of)
    told = Delivery.objects.filter(audience="oncall")
    now = START - 5
    while (now := now + 5) < end:
        beat = now - 2  # as old as a heartbeat can be
        trouble = {"kind": "all_down", "since": down, "agent_name": "Default", "detail": ""}
        due = [
            NodeRecord(
                "node",
                beat,
                "node",
                0,
                None,
                1,
                0,
                ready=True,
                conditions=[trouble] * (down + 11 <= beat < up + 5),
            )
        ]
        while records and records[-1].as_of <= now:
            due.append(records.pop())
        store(due)
        evaluate.evaluate_all(datetime.fromtimestamp(now, UTC))
        told.filter(state="pending").update(state="sent")
        if (
            now > up + 1800
            and not Incident.objects.filter(resolved_at=None, tier="oncall").exists()
        ):
            break
    times = {"firing": [], "resolved": []}
    for message in told:
        times[message.body["state"]].append(message.created_at.timestamp())
    return [at - down for at in times["firing"]], [at - up for at in times["resolved"]]


def main():
    missed = False
    print("| Calls a day | Months | Pages a month (≤ 2) | Ops incidents a month (≤ 25) |")
    print("|---|---|---|---|")
    for per_day, months in MONTHS.items():
        pages, ops = zip(*(healthy_month(per_day, seed) for seed in range(months)), strict=True)
        missed |= statistics.mean(pages) > 2 or statistics.mean(ops) > 25
        figures = [f"{statistics.mean(each):.3g} (worst {max(each)})" for each in (pages, ops)]
        print(f"| {per_day:,} | {months} |", " | ".join(figures), "|", flush=True)
    print("\n| Calls a day | Outages | Pages (1) | Page (≤ 75 s) | All-clear (≤ 30 min) |")
    print("|---|---|---|---|---|")
    for per_day in MONTHS:
        runs = [outage(per_day, seed) for seed in range(OUTAGES)]
        counts = sorted({len(pages) for pages, _ in runs})
        page = max(min(pages, default=3600) for pages, _ in runs)
        clear = max(max(clears, default=3600) for _, clears in runs) / 60
        missed |= counts != [1] or page > 75 or clear > 30
        figures = [", ".join(map(str, counts)), f"{page:.0f} s", f"{clear:.1f} min"]
        print(f"| {per_day:,} | {OUTAGES} |", " | ".join(figures), "|", flush=True)
    return missed


if __name__ == "__main__":
    with database(STEADYLINE_ONCALL_WEBHOOK="http://127.0.0.1:1/"):  # nothing is sent
        logging.disable(logging.INFO)
        missed = main()
    sys.exit(missed)
