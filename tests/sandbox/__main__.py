"""`make sandbox`: start every server, write the commands that point a shell at them, and wait.

python -m tests.sandbox [FILE] [--real-nodes [IMAGE_FILE | examples]...]
"""

import argparse
import contextlib
import shlex
import signal
import sys
from pathlib import Path

from tests.paths import ROOT
from tests.sandbox import Sandbox, shell
from tests.sandbox.nodes import host, offer

READY = """# Run this in a second shell:

. {file}

# Close that shell afterwards: it also redirects other cloud tools, and makes Python programs trust only the
# sandbox's certificate. A provider block that sets its own endpoint, keys or cluster, and a runner's `repo`, are
# not redirected.
# Ready. Ctrl-C ends the servers, and all that they hold."""


def main(file, real_nodes):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print("# Starting the servers, which takes about half a minute.", flush=True)
    with Sandbox() as sandbox, contextlib.suppress(KeyboardInterrupt):
        (file := file.absolute()).parent.mkdir(parents=True, exist_ok=True)
        cluster = None if real_nodes is None else offer.start(sandbox, real_nodes, file.parent / "shared")
        # The file outlives the servers: a shell that failed to read it would reach the user's real accounts.
        file.write_text(shell.script(sandbox, cluster))
        print(READY.format(file=shlex.quote(str(file))), flush=True)
        signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("file", nargs="?", type=Path, default=ROOT / "build" / "sandbox.env")
    parser.add_argument("--real-nodes", nargs="*")
    with host.explained():
        main(**vars(parser.parse_args()))
