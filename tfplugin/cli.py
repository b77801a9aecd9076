"""One executable for a list of providers: the first is its own, and it stands in for the others by their names."""

import json
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tfplugin.base import logs
from tfplugin.base.errors import Cancelled
from tfplugin.base.secrets import mask
from tfplugin.calls.guard import diagnose, guard
from tfplugin.handlers.context import Context, Link
from tfplugin.handlers.flight import Flight
from tfplugin.handlers.memory import Memory
from tfplugin.handlers.provider import Provider, resolve
from tfplugin.host import family, process
from tfplugin.host.server import serve
from tfplugin.schema.model import Model, load
from tfplugin.schema.nested import with_blocks, with_defaults
from tfplugin.schema.shape import shape_of

Commands = Mapping[str, tuple[str, str]]
"""A program's own subcommands: name -> one line of help, and "module:function".

The function is imported only when it is called for. It gets an ArgumentParser and a Terminal, and gives the exit code.
"""
INTERRUPTED = 130

SWITCHING = """
In each project that has used one of the providers that this stands in for:
  1. Remove .terraform/providers. While the old binary is there, `init` succeeds and keeps it.
  2. The lock file records the old binary's checksum, so `init` would fail. Add this one's:
       terraform providers lock -fs-mirror={mirror} {addresses}
     (name only the providers that the project uses), or delete .terraform.lock.hcl.
  3. Run `terraform init`, then `terraform plan`, which should show no changes.
With OpenTofu, write `tofu` for `terraform`."""


class Terminal:
    """A subcommand's view of the person who runs it. All output is masked, and free of control characters."""

    def __init__(self, provider: Provider, arguments: Sequence[str]) -> None:
        self.arguments, self.lock = arguments, threading.RLock()
        """Hold `lock` to keep the lines of one thread together."""
        self._link, self._memory, self._asking = Link(), Memory(), False
        shape = shape_of(provider.config)
        self.api = provider.connect(load(provider.config, with_defaults(shape, with_blocks(shape, {}))))
        """As for an empty provider block."""

    @property
    def interrupted(self) -> bool:
        return self._link.stop.is_set()

    def interrupt(self, *_: object) -> None:
        """Operations stop as they do under a host."""
        self._link.stop.set()
        if self._asking:
            self._asking = False
            raise Cancelled

    def operation(self, verb: str, seconds: float) -> Context[Any]:
        return Context(verb, shape_of(Model), self._link, self._memory, seconds)

    def say(self, *lines: str, aside: bool = False) -> None:
        """On stdout, or `aside` on stderr."""
        self._write("".join(f"{_printable(line)}\n" for line in lines), aside=aside)

    def dump(self, document: object) -> None:
        self._write(json.dumps(_masked(document), indent=2) + "\n", aside=False)

    def fail(self, error: BaseException) -> str:
        found = diagnose(error)
        return self._tell("Error", found.summary, found.detail)

    def warn_of(self, ctx: Context[Any]) -> list[str]:
        return [self._tell("Warning", each.summary, each.detail) for each in ctx.diagnostics]

    def ask(self, question: str) -> str | None:
        """None if stdin is no terminal, or ends."""
        if not (sys.stdin and sys.stdin.isatty()):
            return None
        line = b""
        try:
            self._asking = True
            if self.interrupted:
                raise Cancelled
            self._write(_printable(question), aside=True)
            line = sys.stdin.buffer.readline()
        finally:
            self._asking = False
            self._write("\n" * (not line.endswith(b"\n")), aside=True)
        return line.decode(errors="replace").strip() if line else None

    def _tell(self, kind: str, summary: str, detail: str) -> str:
        text = " ".join(mask(f"{summary} {detail}").split())
        self.say(f"{kind}: {text}", aside=True)
        return text

    def _write(self, text: str, *, aside: bool) -> None:
        stream = sys.stderr if aside else sys.stdout
        with self.lock:
            try:
                print(text.encode("ascii", "backslashreplace").decode(), end="", file=stream, flush=True)
            except BrokenPipeError:  # as under `head`, which is no reason to leave work half done
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(providers: Sequence[Provider], commands: Commands | None = None) -> None:
    """Serve the provider that the executable's name chooses, or do what a person asks."""
    provider = for_executable(process.started_as(), providers)
    if not sys.argv[1:]:
        serve(provider)
    commands = commands or {}
    if sys.argv[1] in commands:
        process.prepare_environment()
        logs.start()
        code = run_command(provider, commands, sys.argv[1:])
        if Flight.left_behind:
            family.end_children()
        raise SystemExit(code)

    import argparse

    from tfplugin.tools.mirror import user_mirror

    parser = argparse.ArgumentParser(
        prog=f"terraform-provider-{provider.name}",
        description="A provider. Terraform, OpenTofu and Pulumi start it with no arguments.",
    )
    own = providers[0]
    stands_in = "" if provider is own else f", as {provider.address} {provider.version}"
    parser.add_argument("--version", action="version", version=f"{own.name} {own.version}{stands_in}")
    parser.add_argument(
        "--debug", "-debug", action="store_true", help="serve until Ctrl-C; print TF_REATTACH_PROVIDERS"
    )
    parser.add_argument("--notices", action="store_true", help="print the licences of the bundled libraries")
    subcommands = parser.add_subparsers(dest="command")
    installer = subcommands.add_parser("install", help="write a filesystem mirror")
    for name, (summary, _) in commands.items():
        subcommands.add_parser(name, help=summary)
    installer.add_argument("--dir", default=user_mirror(), help="the mirror (default: %(default)s)")
    others = ", ".join(each.address for each in providers[1:])
    installer.add_argument("--drop-in", action="store_true", help=f"also stand in for: {others or 'nothing'}")
    options = parser.parse_args()
    if options.command in commands:
        parser.error(f"{options.command} must come first")
    elif options.notices:
        _print_notices()
    elif options.command == "install":
        _install(providers if options.drop_in else [own], os.path.abspath(os.path.expanduser(options.dir)))
    else:
        serve(provider, debug=options.debug)


def run_command(provider: Provider, commands: Commands, words: Sequence[str]) -> int:
    """The exit code of the subcommand that is the first of `words`. Ctrl-C and failures show no traceback."""
    terminal, (summary, function) = Terminal(provider, words[1:]), commands[words[0]]

    def run() -> int:
        import argparse
        import gc

        gc.enable()
        name, about = f"terraform-provider-{provider.name} {words[0]}", f"{summary[:1].upper()}{summary[1:]}."
        return int(resolve(function)(argparse.ArgumentParser(name, description=about, allow_abbrev=False), terminal))

    before = {number: signal.signal(number, terminal.interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        code, failure = guard(run)
        if terminal.interrupted:
            terminal.say("Interrupted.", aside=True)
            return INTERRUPTED
        if isinstance(failure, SystemExit):  # the parser's
            return int(failure.code or 0)
        if failure:
            terminal.fail(failure)
        return 1 if code is None else code
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def for_executable(path: str, providers: Sequence[Provider]) -> Provider:
    """`terraform-provider-NAME` or `terraform-provider-NAME_v1.2.3`. Any other name is the first provider."""
    name = os.path.basename(path).partition("_")[0].removeprefix("terraform-provider-")
    return next((provider for provider in providers if provider.name == name), providers[0])


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in mask(text))


def _masked(value: object) -> object:
    if isinstance(value, dict):
        return {mask(key): _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def _print_notices() -> None:
    from tfplugin.tools.package import NOTICES

    if not process.BUNDLE:
        raise SystemExit("This installation bundles no library: each one's own package has its licence.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as under `head`
    with open(os.path.join(process.BUNDLE, NOTICES), "rb") as file:
        sys.stdout.buffer.write(file.read())


def _install(providers: Sequence[Provider], mirror: str) -> None:
    import shlex

    from tfplugin.tools.mirror import InUse, install, user_mirror

    program = process.program()
    if program.endswith(".py"):
        raise SystemExit("Run `install` from the built binary, or from the command that `pip install` made.")
    try:
        paths = install(program, providers, mirror)
    except InUse as error:
        raise SystemExit(f"Another build is running from {error}. Let its command end, then install.") from None
    except OSError as error:
        raise SystemExit(f"Cannot write the mirror in {mirror}: {error.strerror}. Choose another --dir.") from None
    own, *others = providers
    print(*(f"Installed {path}" for path in paths), sep="\n")
    print(f'\nIn required_providers, write: {own.name} = {{ source = "{own.address}" }}')
    if mirror != user_mirror():
        print("The CLIs do not search that folder by themselves. Run `init -plugin-dir=...`, or put this in")
        print(f"~/.terraformrc:\n  provider_installation {{\n    filesystem_mirror {{ path = {json.dumps(mirror)} }}")
        print(f"    direct {{ exclude = {json.dumps([each.address for each in providers])} }}\n  }}")
    if others:
        print(SWITCHING.format(mirror=shlex.quote(mirror), addresses=" ".join(each.address for each in others)))
