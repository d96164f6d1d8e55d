"""Names the release that this node runs, which each call is stamped with.

Deploys from git share one version number. So the name ends in a digest of the code that carries
calls, which changes whenever that code does.
"""

import hashlib
from importlib.metadata import version
from pathlib import Path

_ROOT = Path(__file__).parent.parent


def _name() -> str:
    paths = sorted([*_ROOT.glob("bridge/**/*.py"), *_ROOT.glob("common/*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    return f"{version('steadyline')}+{digest.hexdigest()[:7]}"


RELEASE = _name()
