"""How this process runs. Set at the start, by the launch or by `tfplugin.testing`."""


class Mode:
    pulumi = False
    """The host is Pulumi's bridge."""
    strict = False
    """A handler's slip that a release passes over is an error."""
    patience = 1.0
    """Scales the framework's own pauses and periods of grace. It leaves users' timeouts alone."""


def under_pulumi() -> bool:
    return Mode.pulumi
