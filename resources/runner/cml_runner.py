"""A machine that runs one CML runner, and removes itself when that ends."""

import base64
import os
from typing import Any, Literal

from resources.runner import boot, ci, record
from resources.runner.clouds import Backend, Boot, Found, Spec
from resources.runner.handler import Handler
from resources.runner.model import Shared, both_set, if_known, same_secret, same_text, trimmed
from resources.runner.readiness import Watch
from tfplugin import Context, Operation, Plan, Problem, Timeouts, arg, hide, known

# In place of startup_script the Go provider stored its whole boot script, with the user's between these two.
_GO_BEFORE, _GO_AFTER = b"while lsof /var/lib/dpkg/lock; do sleep 1; done\n", b'\nHOME="$(mktemp -d)" exec '
_NO_TOKEN = "No token for the CI service: set `token`, or the environment variable CML_TOKEN."


def _decoded(script: str | None) -> bytes:
    try:
        return base64.b64decode("".join(trimmed(script).split()), validate=True)
    except ValueError:
        raise Problem("It is not base64.", "A runner takes its script encoded: write base64encode(SCRIPT).") from None


def _same_script(stored: str, other: str) -> bool:
    held, wanted = (_decoded(each).replace(b"\r\n", b"\n").strip() for each in (stored, other))
    by_go = b"--tf-resource" in held or (b"/var/lib/dpkg/lock" in held and b" runner " in held and b"--name" in held)
    return held == wanted or (by_go and wanted in held)


class CmlRunner(Shared):
    """A self-hosted CI runner for GitHub, GitLab or Bitbucket, on a machine of its own.

    The machine removes itself when the runner exits, when its set-up fails, and at `max_lifetime`.
    It then leaves the state, and the next apply makes a new one. Changing an argument replaces it.
    """

    repo: str = arg(
        "The address of the repository, or of a GitHub organisation.",
        replace=True,
        check=ci.address,
        same=lambda stored, other: ci.address(stored) == ci.address(other),
    )
    driver: Literal["github", "gitlab", "bitbucket"] = arg("The CI service.", replace=True)
    token: str | None = arg(
        "An access token that may register runners. Default: `CML_TOKEN`, which stays out of the state.",
        computed=True,
        sensitive=True,
        replace_if=both_set,
        same=same_secret,
    )
    labels: str = arg(
        "The runner's labels, with commas between them.", default="cml", implied="cml", replace=True, same=same_text
    )
    idle_timeout: int = arg("Seconds without a job until the runner exits; 0 for never.", default=300, replace=True)
    single: bool = arg("Exit after one job.", default=False, replace=True)
    cml_version: str | None = arg(
        f"A release of CML, `latest`, or an npm package spec. Default: `{boot.CML_VERSION}`.",
        default=None,
        replace=True,
        same=same_text,
    )
    docker_volumes: list[str] = arg(
        "Volumes for GitLab's job containers, as `HOST:CONTAINER`.", default=[], replace=True
    )
    startup_script: str = arg(
        "Bash, in base64, to run just before the runner. What it exports reaches the jobs.",
        default="",
        sensitive=True,
        replace=True,
        check=_decoded,
        same=_same_script,
    )
    # Not sensitive: the CLI would plan an update to put one more mark on every state of the Go provider.
    pre_install_script: str | None = arg(
        "Bash, as plain text, to run before anything is installed: for a proxy, a mirror or a certificate. "
        "What it exports reaches the installation and the jobs. If it holds a secret, wrap it in `sensitive()`.",
        default=None,
        replace=True,
    )


def _token(model: CmlRunner) -> str:
    token = trimmed(if_known(model, "token")) or trimmed(os.environ.get("CML_TOKEN"))
    hide(token)
    return token


class CmlRunnerResource(Handler[CmlRunner]):
    timeouts = Timeouts(create="20m", update="10m", delete="10m")
    moves_from = ("iterative_cml_runner", "muster_cml_runner")
    runner = True

    def plan(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        if plan.old is None and known(plan.config, "token") and plan.config.token is None:
            plan.new.token = None
        super().plan(ctx, plan)

    def review(self, ctx: Context[CmlRunner], plan: Plan[CmlRunner]) -> None:
        if plan.old is None and known(plan.new, "token") and not _token(plan.new):
            ctx.warn(_NO_TOKEN, "The apply will fail without one.", at="token")
        super().review(ctx, plan)

    def boot(self, ctx: Operation, new: CmlRunner, cloud: Backend, spec: Spec, keys: dict[str, str]) -> Boot:
        repo = if_known(new, "repo")
        arguments = [
            f"--name={spec.id}",
            f"--labels={trimmed(if_known(new, 'labels')) or 'cml'}",
            f"--idle-timeout={if_known(new, 'idle_timeout')}",
            f"--driver={if_known(new, 'driver')}",
            f"--repo={repo and ci.address(repo)}",
            *(["--single"] if if_known(new, "single") else []),
            *(f"--docker-volumes={volume}" for volume in if_known(new, "docker_volumes") or []),
        ]
        launch = boot.Launch(
            arguments=arguments,
            token=_token(new),
            cml_version=trimmed(if_known(new, "cml_version")),
            pre_install_script=(if_known(new, "pre_install_script") or "").encode(),
            startup_script=_decoded(if_known(new, "startup_script")),
            setup_seconds=round(ctx.remaining),
        )
        return boot.for_runner(launch, cloud, spec, keys)

    def prepare(self, ctx: Operation, new: CmlRunner) -> None:
        if not (token := _token(new)):
            raise Problem(_NO_TOKEN, at="token")
        if not token.isascii() or not token.isprintable():
            raise Problem("The token has a line break or another character that no token has.", at="token")
        self._runners(ctx, new).check_token()

    def describe(self, new: CmlRunner) -> str:
        return record.write(new, repo=ci.address(new.repo))

    def await_ready(self, ctx: Operation, new: CmlRunner, watch: Watch) -> Found:
        return watch.until_ready(self._runners(ctx, new))

    @classmethod
    def upgrade(cls, stored: dict[str, Any], version: int) -> None:
        """Cuts the user's script out of the Go provider's, and so drops the cloud keys around it."""
        super().upgrade(stored, version)
        if stored.get("unread_arguments") is None:
            script, after, _ = _decoded(stored.get("startup_script")).partition(_GO_BEFORE)[2].rpartition(_GO_AFTER)
            if after:
                stored["startup_script"] = base64.b64encode(script.removesuffix(b"\n")).decode()

    def _runners(self, ctx: Operation, new: CmlRunner) -> ci.Runners:
        return ci.Runners(self.api, ctx, new.driver, ci.address(new.repo), _token(new))
