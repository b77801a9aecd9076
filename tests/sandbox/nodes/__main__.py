"""Runs a command with one cluster of real nodes for all the processes that it starts, such as pytest's workers.

python -m tests.sandbox.nodes COMMAND...
"""

import os
import signal
import subprocess
import sys

from tests.sandbox import Sandbox
from tests.sandbox.nodes import host
from tests.sandbox.nodes.cluster import SHARED, RealNodes


def main(command):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with Sandbox() as sandbox:
        cluster = sandbox.get(RealNodes)
        cluster.skip_the_front()
        with subprocess.Popen(command, env=os.environ | cluster.env | {SHARED: str(cluster.dir)}) as process:
            signal.signal(signal.SIGTERM, lambda *_: process.terminate())
            signal.signal(
                signal.SIGINT, signal.SIG_IGN
            )  # the command gets Ctrl-C too, and needs the cluster to clean up
        return process.returncode


if __name__ == "__main__":
    with host.explained():
        sys.exit(main(sys.argv[1:]))
