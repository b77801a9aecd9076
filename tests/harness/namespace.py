from tests.harness import hcl


class Namespace:
    """A test's own namespace, `name`, whose runs use the profile `p`."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def path(self, plural, name=None):
        return self.cluster.path(plural, self.name, name)

    def get(self, plural, name):
        return self.cluster.get(plural, self.name, name)

    def list(self, plural):
        return self.cluster.list(plural, self.name)

    def arguments(self, mode="Job", **more):
        return {"namespace": self.name, "profile": "p", "mode": mode, **more}

    def run(self, label="it", mode="Job", extra="", **arguments):
        """The text of a `muster_kjob_run`."""
        return hcl.resource(f"muster_kjob_run.{label}", extra, **hcl.literals(self.arguments(mode, **arguments)))
