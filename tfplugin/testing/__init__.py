"""A fake CLI for tests. It makes the same calls as Terraform, in the test's process, and applies the same checks."""

from tfplugin.base.values import UNKNOWN
from tfplugin.testing.host import Host, Instance, Outcome, shorten_waits

__all__ = ["UNKNOWN", "Host", "Instance", "Outcome", "shorten_waits"]
