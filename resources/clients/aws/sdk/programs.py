"""What a profile makes the provider run or ask: its credential_process, and its MFA code."""

import getpass
import json
import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any

from resources.clients.aws import secrets

MFA_CURE = (
    "Sign in beforehand, with `aws configure export-credentials --profile NAME --format env`, and use those keys "
    "without the profile. Or use a credential_process that keeps the session."
)
_FOR_A_SHELL = re.compile(r"^\w+=|(^|\s)(~|&&|\d?[<>])|;\s|[$`|]")
"""hashicorp/aws gives every command to a shell, and the AWS CLI none. Only a shell makes sense of these."""


class Unusable(Exception):
    """Why a source gave no keys, in words that hold no secret."""


class CredentialProcess:
    """In the place of Popen, for botocore. No message repeats the program's arguments or its standard output."""

    returncode = 0

    def __init__(self, profile: Mapping[str, str], argv: list[str], **_: Any) -> None:
        if not argv:
            raise Unusable("it is empty")
        command = profile["credential_process"]
        self._argv = ["/bin/sh", "-c", command] if _FOR_A_SHELL.search(command) else argv
        self._program = next((word for word in argv if "=" not in word), "it")

    def communicate(self) -> tuple[bytes, bytes]:
        program = self._program
        try:
            done = subprocess.run(self._argv, capture_output=True, encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise Unusable(f"cannot run {program}: {error.strerror}") from None
        secrets.hide_printed(done.stdout + done.stderr)
        said = f": {secrets.excerpt(done.stderr)}" if done.stderr.strip() else ""
        if done.returncode:
            raise Unusable(f"{program} ended with status {done.returncode}{said}")
        try:
            keys = dict(json.loads(done.stdout))
        except (ValueError, TypeError):
            raise Unusable(f"{program} printed something other than a JSON object{said}") from None
        return json.dumps(keys).encode(), b""


def ask_for_code(prompt: str) -> str:
    """A process that reads a terminal from the background is stopped, so it must be in the foreground."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return getpass.getpass(prompt).strip()
    except (OSError, EOFError):
        pass
    raise Unusable("it needs an MFA code, and there is no terminal to ask on")
