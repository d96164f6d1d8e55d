"""Takes the provider down for ten minutes, and runs the live evaluation through it."""

import random
from dataclasses import replace
from datetime import UTC, datetime

from benchmarks.reporting.noise.traffic import DAY, START, Call, healthy_calls

OUTAGE_SECONDS = 600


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


def records_of(number, call, agent):
    from bridge.records import CallRecord, OutageRecord

    live = CallRecord(f"CA{number}", call.start, "node", agent, "", "", call.start)
    yield from (live, replace(live, as_of=call.end, ended_at=call.end, outcome=call.outcome))
    if call.cause:
        at, result = call.detected, "failed" if call.outcome == "lost" else "recovered"
        opened = OutageRecord(live.id, at, live.id, "model", call.cause, "", at, at)
        ending = {"ended_at": call.restored, "recovery_seconds": call.recovery_seconds}
        yield from (opened, replace(opened, as_of=call.restored, result=result, **ending))


def outage(per_day, seed, agents):
    """Runs the live evaluation on Postgres, moving its clock 5 s at a time.

    After the all-clear it only looks for a second page, and moves 20 s at a time.

    Returns the times of on-call's pages since the outage began, and of the all-clears since it
    ended.
    """
    from alerts.incidents import evaluate
    from alerts.models import Delivery, Incident, Reading
    from bridge.models import Agent
    from monitoring import models
    from monitoring.ingest.store import store
    from monitoring.records import NodeRecord

    for table in (Delivery, models.Call, models.Node, models.Routine, Reading, Incident, Agent):
        table.objects.all().delete()
    Agent.objects.bulk_create(Agent(name=name, instructions="Take bookings.") for name in agents)
    dice = random.Random(seed)
    down = START + dice.uniform(0, 5)
    up, end = down + OUTAGE_SECONDS, down + OUTAGE_SECONDS + 3600
    calls = healthy_calls(
        per_day, START - max(3600, max(300, 100 * len(agents)) * DAY / per_day), end, dice
    )
    calls = (through_the_outage(call, down, up) for call in calls)
    whose = random.Random(seed)
    records = [r for each in enumerate(calls) for r in records_of(*each, whose.choice(agents))]
    records.sort(key=lambda record: -record.as_of)
    told = Delivery.objects.filter(audience="oncall")
    troubles = [{"kind": "all_down", "since": down, "agent_name": a, "detail": ""} for a in agents]
    now = START - 5
    while (now := now + 5) < end:
        beat = now - 2  # as old as a heartbeat can be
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
                conditions=troubles * (down + 11 <= beat < up + 5),
            )
        ]
        while records and records[-1].as_of <= now:
            due.append(records.pop())
        store(due)
        evaluate.evaluate_all(datetime.fromtimestamp(now, UTC))
        told.filter(state="pending").update(state="sent")
        if now > up and not Incident.objects.filter(resolved_at=None, tier="oncall").exists():
            if now > up + 1800:
                break
            now += 15
    times = {"firing": [], "resolved": []}
    for message in told:
        times[message.body["state"]].append(message.created_at.timestamp())
    return [at - down for at in times["firing"]], [at - up for at in times["resolved"]]
