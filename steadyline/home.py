"""The state folder (`STEADYLINE_HOME`), and the secrets and addresses that are kept in it."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from common.files import write_private
from steadyline.errors import SetupError


def default_path() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/steadyline")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "steadyline")


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def running_file(self) -> Path:
        return self.path / "running.json"

    @property
    def agents_file(self) -> Path:
        return self.path / "agents.json"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None

    def secret(self, name: str, size_bytes: int = 32) -> str:
        """Returns the secret in the file `name`, and generates it on first use.

        If two processes race to generate it, both get the winner's, because only one link can
        succeed.
        """
        path = self.path / name
        try:
            if not path.exists():
                draft = self.path / f".{name}.{os.getpid()}"
                write_private(draft, f"{secrets.token_hex(size_bytes)}\n".encode())
                with suppress(FileExistsError):
                    path.hardlink_to(draft)
                draft.unlink()
            secret = path.read_text().strip()
        except OSError as error:
            raise self._unusable(error) from None
        if not secret:
            raise SetupError(f"{path} is empty. Delete it to have a new one generated.")
        return secret

    def running(self) -> dict[str, str]:
        """Returns the addresses that a running `up` or `demo` has announced, if there is one."""
        try:
            return msgspec.json.decode(self.running_file.read_bytes(), type=dict[str, str])
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._unusable(error) from None

    def announce(self, addresses: dict[str, str]) -> None:
        """Stores the launcher's addresses, so that other commands can find its services."""
        write_private(self.running_file, msgspec.json.encode(addresses))

    def _unusable(self, error: OSError) -> SetupError:
        return SetupError(
            f"cannot use the state folder {self.path}: {error.strerror}. "
            "Set STEADYLINE_HOME to a folder that you can write to."
        )
