"""Checks the container options of Slurm, pyxis and Shifter.

A Pod cannot start a container, so only its own image works.

This checks what the script's text shows for certain. shell/container.sh checks the rest when srun is called.
"""

import collections
import re
from typing import NamedTuple

from resources.kjob.run.slurm import options
from resources.kjob.run.slurm.commands import Command
from resources.kjob.run.slurm.directives import Header, LineError

MAX_STEPS, MAX_WORDS, MAX_VALUE, MAX_DEPTH = 20, 100, 2000, 3

MENTION = re.compile(r"--container(-image|-id|-save)?(?![\w-])|\b(PYXIS_CONTAINER_IMAGE|(SLURM|SRUN)_CONTAINER)=")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?\}")
_HINT = "Put the image in the profile's template and its mounts in a volume bundle, and remove the option."


class ContainerOption(NamedTuple):
    line: int
    option: str
    value: str


def find_container_options(header: Header, commands: list[Command], lines: list[str]) -> list[ContainerOption]:
    """Return the container options of the directives, and those that an unconditional srun is certain to get."""
    uses = [ContainerOption(each.line, name, each.value) for name, each in header.directives.items()]
    values = _find_constants(commands, lines)
    for step in [each for each in commands if each.program == "srun" and _always_runs(each, lines)][:MAX_STEPS]:
        words = step.argv[1:MAX_WORDS]
        for _ in range(MAX_DEPTH):
            words = [part for word in words for part in _expand(word[:MAX_VALUE], values)][:MAX_WORDS]
        uses += [ContainerOption(step.line, name, value) for name, value, _ in options.read_srun(words)]
    return [each for each in uses if each.option in options.CONTAINER]


def check(uses: list[ContainerOption], image: str | None = None) -> None:
    """Refuse the options that a Pod cannot honour. `image` is the template's, or None in a plan, which lacks it."""
    for line, option, value in uses:
        if option in options.REFUSED_CONTAINER:
            raise LineError(
                line,
                f"--{option} needs a container of its own, and a Pod cannot start one.",
                _HINT,
                code="container_unsupported",
            )
        if option != "container-image" or "$" in value:
            continue
        if value.startswith(("/", ".", "~")) or value.endswith((".sqsh", ".squashfs", ".sif")):
            raise LineError(
                line,
                f"--container-image names the file {value[:200]}, which a Pod cannot start.",
                _HINT,
                code="container_unsupported",
            )
        if image is not None and value not in image_aliases(image):
            raise LineError(
                line,
                f"--container-image names {value[:200]}, but the template's image is {image}.",
                _HINT,
                code="container_image_mismatch",
            )


def image_aliases(image: str) -> list[str]:
    """Return every way in which pyxis can name this image."""
    registry, _, path = image.partition("/")
    if not path or not re.search(r"[.:]|^localhost$", registry):
        registry, path = "docker.io", image
    paths, registries = {path}, {f"{registry}/", f"{registry}#"}
    if registry == "docker.io":
        short = path.removeprefix("library/")
        paths, registries = {short, short if "/" in short else f"library/{short}"}, {*registries, ""}
    if ":" not in path.removesuffix(":latest"):
        paths = {each.removesuffix(":latest") + tag for each in paths for tag in ("", ":latest")}
    return sorted(scheme + each + path for scheme in ("", "docker://") for each in registries for path in paths)


def _always_runs(command: Command, lines: list[str]) -> bool:
    if command.may_be_misread or command.is_inside("function", "conditional", "loop"):
        return False
    return not re.search(r"&&|\|\|", lines[command.line - 1][:MAX_VALUE])


def _find_constants(commands: list[Command], lines: list[str]) -> dict[str, str]:
    """Return the values of the variables and arrays that are assigned exactly once, and unconditionally."""
    changes: collections.Counter[str] = collections.Counter()
    found: dict[str, tuple[Command, str]] = {}
    for each in commands:
        if each.program in ("unset", "read", "for"):
            changes.update(each.argv[1:])
        else:
            changes.update(each.assigned_variables)
            for word in each.words if each.program in ("", "export", "declare", "readonly") else ():
                name, _, value = word.partition("=")
                found[name] = each, value
    once = ((name, *each) for name, each in found.items() if changes[name] == 1)
    return {name: value for name, command, value in once if len(value) < MAX_VALUE and _always_runs(command, lines)}


def _expand(word: str, values: dict[str, str]) -> list[str]:
    expanded = _VARIABLE.sub(lambda found: values.get(found[1] or found[2], found[0]), word)
    return [word] if expanded == word else expanded.split()[:MAX_WORDS]
