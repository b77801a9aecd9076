"""Runs a profile's credential_process, and prompts for its MFA code."""

import getpass
import json
import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any

from resources.clients.aws import secrets

MFA_HINT = (
    "Sign in beforehand, with `aws configure export-credentials --profile NAME --format env`, and use those keys "
    "without the profile. Or use a credential_process that keeps the session."
)
_SHELL_SYNTAX = re.compile(r"^\w+=|(^|\s)(~|&&|\d?[<>])|;\s|[$`|]")
"""Syntax that only a shell understands. hashicorp/aws runs every command in a shell, and the AWS CLI runs none."""


class UnusableSourceError(Exception):
    """A source of credentials gave no keys. The message holds no secret."""


class CredentialProcess:
    """The `popen` for botocore's ProcessProvider. Its errors never quote the program's arguments or standard output."""

    returncode = 0

    def __init__(self, profile: Mapping[str, str], argv: list[str], **_: Any) -> None:
        if not argv:
            raise UnusableSourceError("it is empty")
        command = profile["credential_process"]
        self._argv = ["/bin/sh", "-c", command] if _SHELL_SYNTAX.search(command) else argv
        self._program = next((word for word in argv if "=" not in word), "it")

    def communicate(self) -> tuple[bytes, bytes]:
        program = self._program
        try:
            done = subprocess.run(self._argv, capture_output=True, encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise UnusableSourceError(f"cannot run {program}: {error.strerror}") from None
        secrets.register_printed(done.stdout + done.stderr)
        message = f": {secrets.excerpt(done.stderr)}" if done.stderr.strip() else ""
        if done.returncode:
            raise UnusableSourceError(f"{program} exited with status {done.returncode}{message}")
        try:
            keys = dict(json.loads(done.stdout))
        except (ValueError, TypeError):
            raise UnusableSourceError(f"{program} printed something other than a JSON object{message}") from None
        return json.dumps(keys).encode(), b""


def prompt_for_mfa_code(prompt: str) -> str:
    """Prompt on the terminal, but only from the foreground: a background process that reads it is suspended."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return getpass.getpass(prompt).strip()
    except (OSError, EOFError):
        pass
    raise UnusableSourceError("it needs an MFA code, and there is no terminal to ask on")
