"""How this process runs. Set at the start, by the launch or by `tfplugin.testing`."""


class Mode:
    pulumi = False
    """The host is Pulumi's bridge."""
    strict = False
    """A handler's slip that a release passes over is an error."""
    patience = 1.0
    """Scales the framework's own pauses and periods of grace. It leaves users' timeouts alone."""
    folder: str | None = None
    """That of the socket."""


def under_pulumi() -> bool:
    return Mode.pulumi


def private_folder() -> str | None:
    """The `dir` for `tempfile`'s functions: only this user can enter it, and it goes when the process ends."""
    return Mode.folder
