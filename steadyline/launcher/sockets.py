"""Makes the folder for the Unix sockets of the embedded services, which have no TCP port."""

import os
import shutil
from pathlib import Path

from steadyline.home import Home
from steadyline.launcher.supervisor import Supervisor


def make_folder(home: Home, supervisor: Supervisor) -> Path:
    """Creates the private folder, which the supervisor deletes at exit.

    The folder is under /tmp, because a socket's path is limited to about 100 bytes. Its name stays
    the same, so that a `web` or `worker` that was started by hand finds the services after a
    restart.
    """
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
