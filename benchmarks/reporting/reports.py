"""The reports with a million calls stored, for few agents and for many."""

import argparse
import statistics
import sys
import time
from datetime import timedelta

from benchmarks.rigs import history
from benchmarks.rigs.database import database

DAYS, RUNS, TARGET_MS = 400, 20, 300
# Kathmandu's midnight is not on a whole hour, which is the worst case for the roll-ups.
ZONES = ("UTC", "Asia/Tokyo", "Asia/Kathmandu")


def queries(today):
    """Returns each kind of report's queries. Every run is of other days, so no cache can help."""
    days = [today - timedelta(days=17 * run) for run in range(RUNS)]
    return {
        "A week": [{"week": day} for day in days],
        "A month": [{"month": f"{day:%Y-%m}"} for day in days],
        f"{DAYS} days": [{"from": today - timedelta(days=DAYS - run)} for run in range(RUNS)],
    }


def measure(agents, today):
    """Prints a row for each kind of report. Returns whether all of them met the target."""
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.get_or_create(username="reader")[0])
    client.get("/reports/")  # The first request of a process loads modules and templates.

    def timed(path, query):
        started_at = time.perf_counter()
        response = client.get(path, query)
        assert (response.status_code, "Clinic" in response.text) == (200, True)
        return 1000 * (time.perf_counter() - started_at)

    met = True
    for name, runs in queries(today).items():
        p95s = [
            statistics.quantiles(times, n=20, method="inclusive")[-1]
            for path in ("/reports/", "/reports/agents.csv")
            for zone in ZONES
            if (times := [timed(path, run | {"tz": zone, "sort": "-cost_usd"}) for run in runs])
        ]
        met &= max(p95s) <= TARGET_MS
        verdict = f"≤ {TARGET_MS} ms" + ("" if max(p95s) <= TARGET_MS else " MISSED")
        figures = f"{statistics.median(p95s):.0f} ms | {max(p95s):.0f} ms"
        print(f"| {name}, {agents} agents | {len(p95s)} | {figures} | {verdict} |", flush=True)
    return met


def fill(calls, agents, now):
    """Replaces all the calls, and sets a price that changes in the middle of them."""
    from django.apps import apps
    from django.db import connection

    from bridge.models import Agent
    from monitoring.figures import rollups
    from monitoring.models import Price

    tables = [model._meta.db_table for model in apps.get_app_config("monitoring").get_models()]
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {', '.join(tables)} CASCADE")
        Agent.objects.all().delete()
        history.fill(calls, DAYS, now, agents=agents)
        while not rollups.is_up_to_date(now):
            rollups.roll_up(now, timedelta(days=DAYS))
        cursor.execute("VACUUM ANALYZE monitoring_block")
    Price.objects.create(model="gpt-realtime", since=now - timedelta(days=100), audio_input=30)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--agents", type=int, nargs="+", default=[3, 40, 400])
    options, met = parser.parse_args(), True
    with database():
        from django.utils import timezone

        print("| p95 of each zone's page and CSV | Runs | Median | Worst | Target |")
        print("|---|---|---|---|---|")
        for agents in options.agents:
            fill(options.calls, agents, now := timezone.now())
            met &= measure(agents, now.date())
    sys.exit(not met)


if __name__ == "__main__":
    main()
