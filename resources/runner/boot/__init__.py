"""User data: the scripts of this folder behind a head of settings.

Users' text travels in base64, so that no shell reads it.
"""

import base64
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from resources.runner.clouds import Backend, Boot, Spec
from tfplugin import register_secret

CML_VERSION = "0.20.6"
SLACK_SECONDS = 60
"""How long after its idle timeout an agent that should have ended by itself is stopped."""

GITLAB_RELEASE = "https://gitlab-runner-downloads.s3.amazonaws.com/latest"

_CML_DEPENDENCIES_BEFORE = "2025-01-01"
"""Soon after the release of CML_VERSION. npm then takes no dependency that was published later."""
_AHEAD_SECONDS = 300
"""How long before a cloud's own deadline CML is killed, which would take that shutdown for a Spot interruption."""
_RELEASES = "https://github.com/iterative/cml/releases"


class Agent(NamedTuple):
    """The program that takes jobs, as the script of the same name wants it."""

    name: str
    credential: str
    arguments: Sequence[str]
    downloads: str = ""
    url: str = ""


class Launch(NamedTuple):
    agent: Agent
    idle_seconds: int
    single: bool
    cml_version: str
    pre_install_script: bytes
    startup_script: bytes
    setup_seconds: int
    driver: str
    cml_sha256: str
    agent_sha256: str
    reruns: bool
    """CML restarts the pipeline of a job that a shutdown interrupts."""


def for_runner(launch: Launch, cloud: Backend, spec: Spec, keys: Mapping[str, str]) -> Boot:
    agent, scripts = launch.agent, (_clean(launch.pre_install_script), _clean(launch.startup_script))
    early, late = scripts if cloud.container else map(_packed, scripts)
    credential = agent.credential.encode()
    if len(credential) > 1000 and not cloud.container:  # GitHub's configuration for one job
        credential = _packed(credential)
    secrets = {
        "MUSTER_CREDENTIAL": _encoded(credential),
        "MUSTER_DOWNLOADS": _encoded(agent.downloads.encode()),
        "MUSTER_PRE_INSTALL_SCRIPT": _encoded(early),
        "MUSTER_STARTUP_SCRIPT": _encoded(late),
    }
    register_secret(secrets["MUSTER_CREDENTIAL"])  # a cloud may quote the user data that it refuses
    # Before 0.20.1, CML passes every variable on to its jobs. Which CML an image has is not known.
    hides_token = not cloud.container and (cml_release(launch.cml_version) or ()) >= (0, 20, 1)
    settings = {
        "MUSTER_NAME": spec.id,
        "MUSTER_AGENT": agent.name,
        "MUSTER_DRIVER": launch.driver,
        "MUSTER_AGENT_SHA256": launch.agent_sha256,
        "MUSTER_ARGUMENTS": _encoded_list(agent.arguments),
        "MUSTER_URL": _encoded(agent.url.encode()),
        "MUSTER_CML": _encoded_list(cml_source(launch.cml_version, launch.cml_sha256)),
        "MUSTER_PROBE": _encoded(cloud.user_data_probe(spec).encode()),
        "MUSTER_RERUNS": "yes" * launch.reruns,
        "MUSTER_HIDES_TOKEN": "yes" * hides_token,
        "MUSTER_SINGLE": "yes" * launch.single,
        "MUSTER_SETUP_SECONDS": str(max(1, launch.setup_seconds)),
        "MUSTER_IDLE_SECONDS": str(min(max(0, launch.idle_seconds), 2**31)),
        "MUSTER_SLACK_SECONDS": str(0 if agent.name == "github" else SLACK_SECONDS),
    }
    parts = ["work", "watch", *[f"fetch_{launch.driver}"] * (launch.driver != "bitbucket"), agent.name]
    if cloud.container:
        return Boot(_script("container", settings, *parts, "container"), secrets)
    lifetime = spec.max_lifetime or 0
    if cloud.native_deadline:
        lifetime = max(lifetime - _AHEAD_SECONDS, lifetime // 2) if launch.reruns else 0
    removal = _removal(cloud, spec, keys, lifetime)
    return Boot(_script("runner", settings | removal | secrets, *parts, "packages", "machine"))


def for_machine(user_data: str, cloud: Backend, spec: Spec, keys: Mapping[str, str]) -> Boot:
    user_data = _clean(user_data.encode()).decode()
    if not spec.max_lifetime or cloud.native_deadline:
        return Boot(user_data)
    removal = _removal(cloud, spec, keys, spec.max_lifetime)
    return Boot(_behind_hook(_script("timer", removal, "machine"), user_data))


def cml_release(version: str) -> tuple[int, ...] | None:
    """None for an npm spec. `latest` counts as the default, which is the newest release."""
    version = CML_VERSION if version.lower() in ("", "latest") else version
    number = re.fullmatch(r"[vV]?(\d{1,9})\.(\d{1,9})\.(\d{1,9})(?:[-+][\w.+-]+)?", version)
    return tuple(map(int, number.groups())) if number else None


def cml_source(version: str, sha256: str) -> list[str]:
    """`release`, an address and its checksum; or `npm` and its arguments.

    CML publishes no checksum of its executables, so one is used only if the user gives that.
    """
    if not (release := cml_release(version)):
        return ["npm", "--", version]
    latest, number = version.lower() == "latest", (version or CML_VERSION).lstrip("vV")
    if sha256:
        return ["release", f"{_RELEASES}/{'latest/download' if latest else f'download/v{number}'}", sha256]
    pinned = not latest and release <= (cml_release(CML_VERSION) or ())
    options = ["--ignore-scripts", *[f"--before={_CML_DEPENDENCIES_BEFORE}"] * pinned]
    return ["npm", *options, "--", f"@dvcorg/cml@{'latest' if latest else number}"]


def _clean(script: bytes) -> bytes:
    """Without what an editor adds. Where the first line ends in LF alone, a later CR is meant."""
    script = script.removeprefix(b"\xef\xbb\xbf")
    if script.partition(b"\n")[0].endswith(b"\r"):
        script = script.replace(b"\r\n", b"\n").removesuffix(b"\r")
    return script.lstrip() if script.lstrip().startswith((b"#!", b"#cloud-")) else script


def _behind_hook(hook: str, user_data: str) -> str:
    """A document for cloud-init, which runs a boot hook before any other step, and at every boot."""
    from email.message import Message
    from email.mime.multipart import MIMEMultipart
    from email.parser import Parser

    def part(text: str, name: str, kind: str) -> Message:
        made = Message()
        made.add_header("Content-Type", kind, charset="utf-8")
        made.add_header("Content-Transfer-Encoding", "base64")
        made.add_header("Content-Disposition", "attachment", filename=name)
        made.set_payload(base64.encodebytes(text.encode()).decode())
        return made

    if "mime-version:" in user_data[:4096].lower():  # cloud-init's own test
        own = Parser().parsestr(user_data)
    else:  # of this type, cloud-init tells the kind from the first line
        own = part(user_data, "startup-script", "text/x-not-multipart")
    return MIMEMultipart(_subparts=[part(hook, "00-muster", "text/cloud-boothook"), own]).as_string()


def _removal(cloud: Backend, spec: Spec, keys: Mapping[str, str], lifetime: int) -> dict[str, str]:
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in keys.items())
    teardown = _encoded((exports + cloud.teardown(spec)).encode())
    if keys:
        register_secret(teardown)
    return {
        "MUSTER_TEARDOWN": teardown,
        "MUSTER_REMOVAL_SECONDS": "" if cloud.removal_seconds is None else str(cloud.removal_seconds),
        "MUSTER_LIFETIME": str(lifetime),
    }


def _packed(script: bytes) -> bytes:
    """Base64 would keep a later gzip from finding much in it."""
    import gzip

    return gzip.compress(script, mtime=0) if script else b""


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _encoded_list(words: Sequence[str]) -> str:
    return _encoded("".join(f"{each}\0" for each in words).encode())


def _script(mode: str, settings: Mapping[str, str], *parts: str) -> str:
    lines = ["#!/bin/bash", f"MUSTER_MODE={mode}", *(f"{name}={shlex.quote(text)}" for name, text in settings.items())]
    for part in ("base", *parts):
        with open(os.path.join(os.path.dirname(__file__), f"{part}.sh"), encoding="ascii") as file:
            lines += filter(None, (re.sub(r"(^| )# .*", "", line.strip()) for line in file))
    return "\n".join([*lines, "muster_main\n"])
