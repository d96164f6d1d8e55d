"""`steadyline simulate`: has a running demo place calls with a chosen fault."""

import asyncio
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from simulator.demo import files
from simulator.demo.call_plan import (
    EVERY_FAULT,
    MAX_CALL_SECONDS,
    MAX_CALLS,
    MAX_SPEECH_SECONDS,
    Plan,
    Report,
)
from simulator.demo.client import SimulationError, place_calls


class Command(BaseCommand):
    # The command takes no URL, so that simulated calls cannot enter a real deployment's figures.
    help = "Place simulated calls, with a chosen fault, against a running `steadyline demo`."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        faults = "; ".join(f"{name}: {meaning}" for name, meaning in EVERY_FAULT.items())
        parser.add_argument(
            "--calls",
            type=int,
            default=1,
            metavar="N",
            help=f"how many calls to place together (default 1, at most {MAX_CALLS})",
        )
        parser.add_argument("--fault", choices=EVERY_FAULT, default=Plan.fault, help=faults)
        parser.add_argument(
            "--at",
            type=float,
            default=Plan.at_seconds,
            metavar="SECONDS",
            help="how far into the call the fault falls (default %(default)g)",
        )
        parser.add_argument(
            "--seconds",
            type=float,
            default=Plan.seconds,
            help=f"how long each call lasts (default %(default)g, at most {MAX_CALL_SECONDS})",
        )
        parser.add_argument(
            "--from",
            metavar="CALLER",
            help="a number, sip:USER@HOST, client:NAME or anonymous (default: a fictional number)",
        )
        parser.add_argument(
            "--say",
            type=Path,
            metavar="FILE.wav",
            help=f"what the caller says each turn (at most {MAX_SPEECH_SECONDS} s)",
        )
        parser.add_argument(
            "--save",
            type=Path,
            metavar="FILE.wav",
            help="save what the caller heard; several calls get FILE-1.wav, FILE-2.wav and so on",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        config, calls = settings.CONFIG, options["calls"]
        if not 1 <= calls <= MAX_CALLS:
            raise CommandError(f"--calls must be from 1 to {MAX_CALLS}.")
        try:
            speech = files.read_speech(options["say"]) if options["say"] else None
            plan = Plan(
                options["seconds"], options["fault"], options["at"], speech, options["from"]
            )
            save = options["save"]
            paths = files.recording_paths(save, calls) if save else [None] * calls
        except ValueError as error:
            raise CommandError(error) from None
        if not config.simulator_url:
            raise CommandError("No demo is running. Start `steadyline demo` first.")
        try:
            reports = asyncio.run(
                place_calls(config.simulator_url, config.twilio_auth_token, plan, paths, self._show)
            )
        except SimulationError as error:
            raise CommandError(error) from None
        except KeyboardInterrupt:
            raise CommandError("Interrupted. The callers hang up.", returncode=130) from None
        if failed := sum(not report.went_as_planned for report in reports):
            raise CommandError(f"{failed} of {calls} calls did not go on.")

    def _show(self, report: Report, path: Path | None) -> None:
        verdict = "answered" if report.went_on else "NO ANSWER"
        parts = [
            report.sid,
            f"fault: {report.fault}",
            report.ending or (verdict if report.fault == "none" else f"{verdict} after it"),
            f"longest silence {report.longest_silence_seconds:.1f} s",
            f"{settings.CONFIG.public_url}/calls/{report.sid}/",
            *([f"saved to {path}"] if path else []),
            *(f"({note})" for note in report.notes),
        ]
        self.stdout.write("  ".join(parts))
        self.stdout.flush()
