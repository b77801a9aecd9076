"""Calls ParallelCluster by running the user's own `pcluster` executable."""

import contextlib
import json
import os
import re
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from resources.clients import Clients
from resources.clients.aws import Aws
from resources.clients.pcluster.operations import Json, interpret, writes
from tfplugin import Cancelled, Operation, OperationTimeoutError, OutcomeUnknownError, ProviderError, RateLimiter


class CliTransport:
    def __init__(self, clients: Clients) -> None:
        self._aws = clients.get(Aws)
        self._program = os.path.expanduser((clients.settings.pcluster_cli or "").strip())

    def send(self, ctx: Operation, operation: str, parameters: Json) -> Json:
        with tempfile.TemporaryDirectory(prefix="muster-pcluster-") as name:
            folder = Path(name)
            env = ctx.send("Getting AWS credentials", lambda _: self._environment(), RateLimiter(), writes=False)
            try:
                code = self._run(ctx, [self._program, operation, *_flags(parameters, folder)], folder, env)
            except (Cancelled, OperationTimeoutError) as error:
                if writes(operation, parameters):
                    raise OutcomeUnknownError(f"`pcluster {operation}` was killed before it responded.") from error
                raise
            stdout, stderr = ((folder / each).read_text("utf-8", "replace") for each in ("stdout", "stderr"))
        try:  # Node and the CDK may print warnings first
            response = dict(json.loads(stdout[max(stdout.find("{\n"), 0) :] or ("{}" if code == 0 else "")))
        except (ValueError, TypeError):
            last_lines = (stderr.strip() or stdout.strip())[-500:].splitlines() or ["it printed nothing"]
            killed_midway = code < 0 and writes(operation, parameters)
            raise (OutcomeUnknownError if killed_midway else ProviderError)(
                f"`pcluster {operation}` exited with status {code}: {last_lines[-1]}",
                "Its log is ~/.parallelcluster/pcluster-cli.log. Creating and updating need Node.js on PATH.",
                code="pcluster_failed",
            ) from None
        return response if code == 0 else interpret(response, None)

    def _run(self, ctx: Operation, argv: list[str], folder: Path, env: dict[str, str]) -> int:
        import subprocess

        with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
            try:  # in a session of its own, so that Ctrl-C reaches it only through us
                process = subprocess.Popen(argv, env=env, stdout=stdout, stderr=stderr, start_new_session=True)
            except OSError as error:
                hint = "Set the provider's pcluster_cli to the executable of aws-parallelcluster."
                raise ProviderError(
                    f"Cannot run {self._program}: {error.strerror}.", hint, code="pcluster_not_found"
                ) from None
        try:
            for _ in ctx.poll(f"`pcluster {argv[1]}`", longest=0.2, seconds=900):
                if process.poll() is not None:
                    break
        except (Cancelled, OperationTimeoutError):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
        return process.returncode

    def _environment(self) -> dict[str, str]:
        """Return the environment for `pcluster`, with the provider's credentials and region in place of any others."""
        region = self._aws.region
        keys, ca_bundle = self._aws.keys(self._aws.role, region), self._aws.custom_ca_bundle()
        replaced = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SECURITY_TOKEN", "AWS_CREDENTIAL_EXPIRATION")
        return {name: value for name, value in os.environ.items() if name not in replaced} | {
            "AWS_ACCESS_KEY_ID": keys.access_key or "",
            "AWS_SECRET_ACCESS_KEY": keys.secret_key or "",
            "AWS_SESSION_TOKEN": keys.token or "",
            "AWS_DEFAULT_REGION": region,
            **({"AWS_CA_BUNDLE": ca_bundle} if ca_bundle else {}),
        }


def _flags(parameters: Json, folder: Path) -> Iterator[str]:
    """Yield the command's flags. `--flag=value` keeps a value from being read as a flag; lists are validated."""
    for name, value in parameters.items():
        flag = "--" + re.sub("[A-Z]", lambda letter: f"-{letter[0].lower()}", name)
        if name.endswith("Configuration"):
            (folder / "configuration.yaml").write_text(value, "utf-8")
            yield f"{flag}={folder / 'configuration.yaml'}"
        elif isinstance(value, list):
            yield from (flag, *value)
        else:
            yield f"{flag}={json.dumps(value) if isinstance(value, bool) else value}"
