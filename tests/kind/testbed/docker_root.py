"""Unpacks Debian's Docker into the bed's cache, and prints its folder.

It is never installed, since that would start a daemon on the machine, or replace a Docker that is there.
"""

import sys
import tempfile
from pathlib import Path

from build import HERE, SHELL, fingerprint, link_iptables
from roots import debian

PACKAGES = f"{SHELL},docker.io,docker-cli,docker-buildx,iptables,procps,mount,util-linux"


def main(cache: Path) -> None:
    target = cache / "docker" / fingerprint(Path(__file__), HERE / "roots.py")
    if not target.exists():
        print(f"Unpacking Docker into {target}", file=sys.stderr)
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            root = debian(Path(work, "root"), PACKAGES)
            link_iptables(root)
            (root / "usr/lib/modules").mkdir(exist_ok=True)  # kind mounts it into every node
            (root / "usr").rename(target)
    print(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
