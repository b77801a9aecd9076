"""A host for tests, in this process. It makes the calls that the CLI makes, and holds each answer to its rules."""

from tfplugin.base.values import UNKNOWN
from tfplugin.testing.host import Host, Instance, Outcome, hurry

__all__ = ["UNKNOWN", "Host", "Instance", "Outcome", "hurry"]
