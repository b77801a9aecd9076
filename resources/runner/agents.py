"""Which agent a runner's arguments call for, and where that one cannot work. All of it is offline."""

from typing import TYPE_CHECKING

from resources.runner import boot, ci
from resources.runner.clouds import Backend, Spec
from resources.runner.model import if_known, trimmed
from resources.runner.runner_model import CmlRunner
from tfplugin import Operation, Problem

if TYPE_CHECKING:
    from resources.runner.ci.service import Wanted


def wanted(model: CmlRunner, cloud: Backend, spec: Spec) -> "Wanted":
    from resources.runner.ci.service import Wanted

    labels = [each.strip() for each in trimmed(if_known(model, "labels")).split(",") if each.strip()]
    single, idle, volumes = (if_known(model, name) for name in ("single", "idle_timeout", "docker_volumes"))
    return Wanted(spec.id, labels or ["cml"], bool(single), idle or 0, volumes or [], cloud.is_arm(spec))


def outline(model: CmlRunner, cloud: Backend, spec: Spec, token: str) -> boot.Agent:
    """CML's agent; or the service's own, as far as it is known before the runner is registered."""
    from resources.runner.ci.service import Registrar

    driver, repo, one = if_known(model, "driver"), if_known(model, "repo"), wanted(model, cloud, spec)
    repo = ci.address(repo) if repo else ""
    if model.agent == "native" and issubclass(service := ci.for_driver(driver or "gitlab"), Registrar):
        return service.outline(repo, one)
    arguments = [
        f"--name={one.name}",
        f"--labels={','.join(one.labels)}",
        f"--idle-timeout={one.idle_seconds}",
        f"--driver={driver}",
        f"--repo={repo}",
        *["--single"] * one.single,
        *(f"--docker-volumes={volume}" for volume in one.volumes),
    ]
    return boot.Agent("cml", token, arguments)


def check(ctx: Operation, model: CmlRunner, cloud: Backend, spec: Spec) -> None:
    if model.agent == "native" and spec.spot and not cloud.container:
        ctx.warn(
            "If the cloud takes this Spot machine back, its workflow is not started again.",
            'Only agent = "cml" does that, and it puts the token on the machine.',
            at="spot",
        )
    if model.agent == "cml" and cloud.is_arm(spec) and if_known(model, "driver") in ("github", "gitlab"):
        release = boot.cml_release(trimmed(if_known(model, "cml_version")))
        if release and release <= (0, 20, 6):
            summary = f"{spec.instance_type} is on ARM, and CML's runner downloads only x86-64 agents."
            raise Problem(summary, 'Set agent = "native", or choose another type.', at="agent")
