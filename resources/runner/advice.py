"""Words advice for the CLI that is running, because Terraform and Pulumi spell their options differently."""

from tfplugin import under_pulumi


def create_first() -> str:
    """Return how to have a replacement created before the old machine is deleted."""
    return "leave deleteBeforeReplace unset" if under_pulumi() else "set create_before_destroy"
