"""`make sandbox`: start every server, write the commands that point a shell at them, and wait.

python -m tests.sandbox [FILE]
"""

import contextlib
import shlex
import signal
import sys
from pathlib import Path

from tests.paths import ROOT
from tests.sandbox import Sandbox, shell

READY = """# Run this in a second shell:

. {file}

# Close that shell afterwards: it also redirects other cloud tools, and makes Python programs trust only the
# sandbox's certificate. A provider block that sets its own endpoint, keys or cluster, and a runner's `repo`, are
# not redirected.
# Ready. Ctrl-C ends the servers, and all that they hold."""


def main(file=ROOT / "build" / "sandbox.env"):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print("# Starting the servers, which takes about half a minute.", flush=True)
    with Sandbox() as sandbox, contextlib.suppress(KeyboardInterrupt):
        commands = shell.script(sandbox)
        # The file outlives the servers: a shell that failed to read it would reach the user's real accounts.
        (file := Path(file).absolute()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(commands)
        print(READY.format(file=shlex.quote(str(file))), flush=True)
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
