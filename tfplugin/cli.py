"""The executable's command line: serves a provider, or runs `install`, `--version` or one of its own subcommands.

One executable can be several providers. Its file name chooses one, and the first in the list is the default.
"""

import os
import sys
from collections.abc import Mapping, Sequence

from tfplugin.base import logs
from tfplugin.handlers.provider import Provider
from tfplugin.handlers.request_attempt import RequestAttempt
from tfplugin.process import environment, parent_process
from tfplugin.process.server import serve

Commands = Mapping[str, tuple[str, str]]
"""A program's own subcommands: for each name, one line of help and a "module:function".

The function is imported only when it is needed. It takes an ArgumentParser and a Terminal, and returns the exit code.
"""

SWITCHING = """
A project that has used {addresses} keeps its old binary until you do this:
  1. Delete that provider's block from .terraform.lock.hcl.
  2. Run `rm -rf .terraform/providers`, and then `init`.
The next `plan` should show no change."""


def main(providers: Sequence[Provider], commands: Commands | None = None) -> None:
    """Serve the provider if there are no arguments, which is how the CLI starts it. Otherwise run the command."""
    provider = for_executable(environment.started_as(), providers)
    if not sys.argv[1:]:
        serve(provider)
    commands = commands or {}
    if sys.argv[1] in commands:
        from tfplugin.terminal import run_command

        environment.prepare()
        logs.start()
        code = run_command(provider, commands, sys.argv[1:])
        if RequestAttempt.any_abandoned:
            parent_process.kill_children()
        raise SystemExit(code)

    import argparse

    from tfplugin.tools.mirror import user_mirror

    parser = argparse.ArgumentParser(
        prog=f"terraform-provider-{provider.name}",
        description="A provider. Terraform, OpenTofu and Pulumi start it with no arguments.",
    )
    own = providers[0]
    acting_as = "" if provider is own else f", as {provider.address} {provider.version}"
    parser.add_argument("--version", action="version", version=f"{own.name} {own.version}{acting_as}")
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
    installer.add_argument("--drop-in", action="store_true", help=f"also install it as: {others or 'nothing'}")
    options = parser.parse_args()
    if options.command in commands:
        parser.error(f"{options.command} must come first")
    elif options.notices:
        _print_notices()
    elif options.command == "install":
        _install(providers if options.drop_in else [own], os.path.abspath(os.path.expanduser(options.dir)))
    else:
        serve(provider, debug=options.debug)


def for_executable(path: str, providers: Sequence[Provider]) -> Provider:
    """Return the provider for `terraform-provider-NAME` or `..._v1.2.3`. Any other file name gives the first one."""
    name = os.path.basename(path).partition("_")[0].removeprefix("terraform-provider-")
    return next((provider for provider in providers if provider.name == name), providers[0])


def _print_notices() -> None:
    import signal

    from tfplugin.tools.package import NOTICES

    if not environment.BUNDLE:
        raise SystemExit("This installation bundles no library: each one's own package has its licence.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as under `head`
    with open(os.path.join(environment.BUNDLE, NOTICES), "rb") as file:
        sys.stdout.buffer.write(file.read())


def _install(providers: Sequence[Provider], mirror: str) -> None:
    import json

    from tfplugin.tools.mirror import InUseError, install, user_mirror

    program = environment.program()
    if program.endswith(".py"):
        raise SystemExit("Run `install` from the built binary, or from the command that `pip install` made.")
    try:
        paths = install(program, providers, mirror)
    except InUseError as error:
        raise SystemExit(f"Another build is running from {error}. Let its command end, then install.") from None
    except OSError as error:
        raise SystemExit(f"Cannot write the mirror in {mirror}: {error.strerror}. Choose another --dir.") from None
    own, *others = providers
    print(*(f"Installed {path}" for path in paths), sep="\n")
    print(f'\nIn required_providers, write: {own.name} = {{ source = "{own.address}" }}')
    if mirror != user_mirror():
        print("The CLIs do not search that folder by themselves. For every project, put this in ~/.terraformrc.")
        print("For only some, put it in a file of its own, and name that in TF_CLI_CONFIG_FILE.")
        print(f"  provider_installation {{\n    filesystem_mirror {{ path = {json.dumps(mirror)} }}")
        print(f"    direct {{ exclude = {json.dumps([each.address for each in providers])} }}\n  }}")
    if others:
        print(SWITCHING.format(addresses=" or ".join(each.address for each in others)))
