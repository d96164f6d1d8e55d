"""The folder for the embedded services' Unix sockets. They have no TCP port."""

import os
import shutil
from pathlib import Path

from steadyline.home import Home
from steadyline.launcher.supervisor import Supervisor


def make_folder(home: Home, supervisor: Supervisor) -> Path:
    """It is under /tmp because a socket's path is limited to about 100 bytes. It keeps its name,
    so that a `web` or `worker` started by hand finds the services again after a restart."""
    while True:
        folder = Path("/tmp", f"steadyline-{home.secret('socket-folder-id', 8)}")
        if folder.exists() and folder.lstat().st_uid == os.geteuid():
            shutil.rmtree(folder)
        try:
            folder.mkdir(0o700)
            break
        except FileExistsError:  # another user has taken the name
            (home.path / "socket-folder-id").unlink()
    supervisor.remove_at_exit(folder)
    return folder
