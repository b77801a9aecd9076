"""What is particular to a RayJob or a RayCluster: its entrypoint, its variables, and the port of its dashboard."""

import json
import re
import shlex
from urllib.parse import quote

from resources.clients.kube import Kind, KindNotSupportedError, Kube, Object
from resources.common.documents import load_yaml
from resources.kjob.run.flags import REPLICAS, Flags
from tfplugin import ApiError, ProviderError, log

JOB = Kind("ray.io/v1", "RayJob", "rayjobs")
CLUSTER = Kind("ray.io/v1", "RayCluster", "rayclusters")
DASHBOARD, DASHBOARD_PORT = "dashboard", 8265

_PLAIN_WORD = r"[A-Za-z0-9_@%+=:,./ -]*"
_DECODE_ARGUMENTS = (
    "import os, sys, urllib.parse as p; n = -int(sys.argv[1]); "
    "os.execvp('env', ['env', *sys.argv[2:n], *map(p.unquote, sys.argv[n:])])"
)
"""Runs a command whose last arguments are percent-encoded."""


def cluster_spec(root: Object) -> Object:
    """Return the spec of the Ray cluster that the run creates, or {} if it creates none."""
    cluster: Object = root["spec"] if root["kind"] == "RayCluster" else root["spec"].get("rayClusterSpec", {})
    return cluster


def apply_flags(root: Object, flags: Flags) -> None:
    if flags.cmd:
        root["spec"]["entrypoint"] = shlex.quote(flags.cmd[0])
    if arguments := [*(flags.cmd or ())[1:], *(flags.args or ())]:
        _append_arguments(root["spec"], arguments)
    if cluster := cluster_spec(root):
        _declare_dashboard_port(cluster["headGroupSpec"])
    elif flags.image:
        hint = "Remove image: the job runs in that cluster's Pods."
        cause = "The template selects an existing Ray cluster."
        raise ProviderError(cause, hint, code="conflicting_arguments", at="image")
    if flags.env:
        _set_runtime_variables(root["spec"], flags.env)
    groups = {each.get("groupName", ""): each for each in cluster.get("workerGroupSpecs", [])}
    for flag, key in REPLICAS.items():
        for name, number in (getattr(flags, flag) or {}).items():
            if name not in groups:
                hint = f"Its groups are: {', '.join(groups) or 'none'}."
                raise ProviderError(
                    f"The template has no worker group {name[:80]!r}.", hint, code="unknown_worker_group", at=flag
                )
            groups[name][key] = number


def check_shared_cluster(kube: Kube, namespace: str, root: Object) -> None:
    """Refuse a job on an existing cluster whose dashboard the operator cannot find. It would retry forever."""
    if not (name := root["spec"].get("clusterSelector", {}).get("ray.io/cluster")):
        return
    try:
        cluster = kube.find(CLUSTER, namespace, name)
    except ApiError as error:
        if error.status != 403 and not isinstance(error, KindNotSupportedError):
            raise
        log.info("could not check the Ray cluster: %s", error.summary)
        return
    if cluster and _lacks_dashboard_port(cluster["spec"]["headGroupSpec"]):
        raise ProviderError(
            f"The {CLUSTER.label(namespace, name)} cannot take jobs: no port of its head is named {DASHBOARD}.",
            f"Create it again with {{name: {DASHBOARD}, containerPort: {DASHBOARD_PORT}}} among the head's ports.",
            code="ray_dashboard_port_missing",
            at="raycluster",
        )


def _append_arguments(spec: Object, arguments: list[str]) -> None:
    """Add arguments to the entrypoint.

    A submitter's shell removes their quotes, and `ray job submit` restores only those around spaces before a second
    shell reads them. So arguments that a shell would interpret travel encoded.
    """
    if not (entrypoint := spec.get("entrypoint", "").strip()):
        cause = "The template has no entrypoint that could take the arguments."
        raise ProviderError(cause, "Set cmd.", code="missing_entrypoint", at="args")
    if spec.get("submissionMode") != "HTTPMode" and not all(re.fullmatch(_PLAIN_WORD, each) for each in arguments):
        entrypoint = f'python -c "{_DECODE_ARGUMENTS}" {len(arguments)} {entrypoint}'
        arguments = [quote(each, safe="/=:,").replace("~", "%7E") for each in arguments]
    spec["entrypoint"] = f"{entrypoint} {shlex.join(arguments)}"


def _set_runtime_variables(spec: Object, variables: dict[str, str]) -> None:
    """Make the job's runtime environment agree with `env`.

    On an existing cluster it is the only way to pass them. Otherwise the Pods have them, and it must not override them.
    """
    if "clusterSelector" not in spec and not spec.get("runtimeEnvYAML"):
        return
    runtime = load_yaml(spec.get("runtimeEnvYAML") or "{}") or {}
    inherited = runtime.get("env_vars") or {}
    if "rayClusterSpec" not in spec:
        check_runtime_variables(variables)
        spec["runtimeEnvYAML"] = json.dumps(runtime | {"env_vars": inherited | variables}, ensure_ascii=False)
    elif inherited.keys() & variables.keys():
        others = {name: value for name, value in inherited.items() if name not in variables}
        spec["runtimeEnvYAML"] = json.dumps(runtime | {"env_vars": others}, ensure_ascii=False)


def check_runtime_variables(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if re.search("[$`]", value):
            raise ProviderError(
                f"The value of {name} has a $ or a backtick, which Ray would expand on an existing cluster.",
                "Set it in the env of the run that creates the cluster, or give the job a cluster of its own.",
                code="env_would_be_expanded",
                at="env",
            )


def _lacks_dashboard_port(head: Object) -> bool:
    """The operator uses its default ports only for a head that declares none."""
    ports = head["template"]["spec"]["containers"][0].get("ports", [])
    of_service = head.get("headService", {}).get("spec", {}).get("ports", [])
    return bool(ports) and all(each.get("name") != DASHBOARD for each in (*ports, *of_service))


def _declare_dashboard_port(head: Object) -> None:
    """Name the head's dashboard port. The operator finds it by that name, and submits no job without it."""
    if not _lacks_dashboard_port(head):
        return
    container, chosen = head["template"]["spec"]["containers"][0], head.get("rayStartParams", {}).get("dashboard-port")
    number = int(chosen) if chosen and chosen.isdecimal() else DASHBOARD_PORT
    if not (port := next((each for each in container["ports"] if each.get("containerPort") == number), None)):
        container["ports"].append(port := {"containerPort": number})
    for probe in ("livenessProbe", "readinessProbe", "startupProbe"):
        for action in container.get(probe, {}).values():
            if isinstance(action, dict) and "name" in port and action.get("port") == port["name"]:
                action["port"] = number
    port["name"] = DASHBOARD
