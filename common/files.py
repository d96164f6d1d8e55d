"""Reads and writes the small files of the state folder."""

import logging
import os
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

logger = logging.getLogger(__name__)

T = TypeVar("T")


def read_cached(path: Path, kind: type[T]) -> T | None:
    """Returns a JSON file decoded as `kind`, or None if the file is missing or cannot be read.

    An unreadable file is logged. The log names only the type of the error, because the error's
    text can quote the file, and these files hold secrets.
    """
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("Ignored %s: %s", path, type(error).__name__)
        return None


def write_private(path: Path, content: bytes) -> None:
    """Writes a file atomically, with permission for only its owner to read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
