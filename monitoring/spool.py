"""Keeps records on disk while Postgres is away.

A batch is one JSON file: `{"format": 1, "records": [[kind, fields], …]}`, where a kind is the name
of a record's class. Every later release has to read these files, so a field that is added to a
record needs a default, and any other change needs a new format number.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import orjson

from bridge.files import write_private
from monitoring.records import AnyRecord
from monitoring.store import TABLES

logger = logging.getLogger(__name__)

FORMAT = 1
LIMIT_BYTES = 256 * 1024 * 1024
_BLOCK_BYTES = 4096
_KINDS = {kind.__name__: kind for kind in TABLES}


class Spool:
    """Nodes may share a folder, and any of them may replay any file: a record stored twice is
    stored once."""

    def __init__(self, folder: Path, limit_bytes: int = LIMIT_BYTES) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        # What an older release set aside in mid-deploy, this one may be able to read.
        for path in folder.glob("*.unreadable"):
            with suppress(FileNotFoundError):
                path.replace(path.with_suffix(".json"))
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._used_bytes = self._measure()

    def add(self, records: Sequence[AnyRecord]) -> None:
        """Raises OSError when the spool or the disk is full."""
        content = orjson.dumps(
            {"format": FORMAT, "records": [(type(record).__name__, record) for record in records]}
        )
        size_bytes = max(len(content), _BLOCK_BYTES)
        if self._used_bytes + size_bytes > self._limit_bytes:
            self._used_bytes = self._measure()
        if self._used_bytes + size_bytes > self._limit_bytes:
            raise OSError(f"the spool has reached its limit of {self._limit_bytes} bytes")
        write_private(self._folder / f"{time.time_ns()}-{uuid4().hex[:8]}.json", content)
        self._used_bytes += size_bytes

    def oldest(self, about_records: int) -> tuple[list[Path], list[AnyRecord]]:
        """The caller deletes the files once their records are stored."""
        paths: list[Path] = []
        records: list[AnyRecord] = []
        for path in sorted(self._folder.glob("*.json")):
            if len(records) >= about_records:
                break
            try:
                records += _read(path)
                paths.append(path)
            except FileNotFoundError:
                continue
            except (ValueError, TypeError, KeyError) as error:
                logger.error("Set aside %s, which this release cannot read: %r", path, error)
                self.set_aside(path)
        return paths, records

    def set_aside(self, path: Path) -> None:
        """Until a node next starts."""
        with suppress(FileNotFoundError):
            path.replace(path.with_suffix(".unreadable"))

    def _measure(self) -> int:
        used_bytes = 0
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                used_bytes += max(path.stat().st_size, _BLOCK_BYTES)
        return used_bytes


def _read(path: Path) -> list[AnyRecord]:
    batch = orjson.loads(path.read_bytes())
    if batch["format"] != FORMAT:
        raise ValueError(f"it has format {batch['format']}")
    return [_KINDS[kind](**fields) for kind, fields in batch["records"]]
