"""Converts the JSON columns of a call's row. An empty column stands for None.

A column that cannot be read is logged and also gives None, so that the call goes on without it.
"""

import logging
from typing import TypeVar

import msgspec

from bridge.call.checkpoint import Checkpoint, decode, encode
from bridge.call.commands import Finish
from bridge.call.profile import Profile

logger = logging.getLogger(__name__)

T = TypeVar("T")


def to_json(value: Finish | Profile | None) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()


def from_json(text: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=kind) if text else None
    except msgspec.DecodeError as error:
        logger.error("Could not read a call's stored %s: %s", kind.__name__.lower(), error)
        return None


def encode_checkpoint(checkpoint: Checkpoint | None, erased: bool) -> str:
    """Encodes a checkpoint, without its personal data if the caller has been erased."""
    return "" if checkpoint is None else encode(checkpoint.erased() if erased else checkpoint)


def decode_checkpoint(text: str) -> Checkpoint | None:
    try:
        return decode(text) if text else None
    except ValueError as error:
        logger.error("Could not read a checkpoint: %s", error)
        return None
