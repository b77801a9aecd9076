"""Which agent a runner's arguments call for, and where that one cannot work. All of it is offline."""

from typing import TYPE_CHECKING, Literal

from resources.runner import boot, ci
from resources.runner.clouds import Backend, Spec
from resources.runner.model import if_known, trimmed
from resources.runner.runner_model import CmlRunner
from tfplugin import Operation, ProviderError

if TYPE_CHECKING:
    from resources.runner.ci.service import Wanted


def wanted(model: CmlRunner, cloud: Backend, spec: Spec) -> "Wanted":
    from resources.runner.ci.service import Wanted

    labels = [each.strip() for each in trimmed(if_known(model, "labels")).split(",") if each.strip()]
    single, idle, volumes = (if_known(model, name) for name in ("single", "idle_timeout", "docker_volumes"))
    return Wanted(
        spec.id,
        labels or ["cml"],
        bool(single),
        idle or 0,
        volumes or [],
        cloud.is_arm(spec),
        bool(if_known(model, "run_untagged")),
        trimmed(if_known(model, "agent_sha256")).lower(),
    )


def reruns(model: CmlRunner, cloud: Backend, spec: Spec) -> bool:
    """Whether CML restarts the pipeline of an interrupted job. On GitHub it only waits for the job."""
    return model.agent == "cml" and spec.spot and not cloud.container and if_known(model, "driver") != "github"


def hide_from(model: CmlRunner) -> Literal["nobody", "containers", "root"]:
    """For `Spec.hide_from`. What CML or the teardown script needs stays on the machine, where root can read it."""
    if (model.agent, if_known(model, "driver"), if_known(model, "single")) == ("native", "github", False):
        return "root"
    return "containers" if model.agent == "cml" or if_known(model, "forward_credentials") else "nobody"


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
        *["--no-retry=true"] * (not reruns(model, cloud, spec)),  # CML refuses a bare --no-retry
        *(f"--docker-volumes={volume}" for volume in one.volumes),
    ]
    if driver == "github" and repo:
        from resources.runner.ci.github import runners_url

        return boot.Agent("cml", token, arguments, url=runners_url(repo))
    return boot.Agent("cml", token, arguments, boot.GITLAB_RELEASE if driver == "gitlab" else "")


def check(ctx: Operation, model: CmlRunner, cloud: Backend, spec: Spec) -> None:
    driver = if_known(model, "driver")
    if (model.agent, driver) == ("native", "gitlab") and spec.spot and not cloud.container:
        ctx.warn(
            "If the cloud takes this Spot machine back, its pipeline is not started again.",
            'Give the job a `retry`. With agent = "cml" the pipeline is restarted, but your token is on the machine.',
            at="spot",
        )
    release = boot.cml_release(trimmed(if_known(model, "cml_version")))
    if trimmed(if_known(model, "cml_sha256")) and (release or ()) < (0, 10):
        summary = "cml_sha256 is for an executable of CML, and only its releases since 0.10.0 have one."
        raise ProviderError(summary, "Set cml_version to such a release, or remove cml_sha256.", at="cml_sha256")
    x86_only = model.agent == "cml" and driver in ("github", "gitlab") and release and release <= (0, 20, 6)
    if x86_only and cloud.is_arm(spec):
        summary = f"{spec.instance_type} is on ARM, and CML's runner supports only x86-64."
        raise ProviderError(summary, 'Set agent = "native", or choose another type.', at="agent")
