"""What a family tells the fault engine."""

from typing import NamedTuple


class Step(NamedTuple):
    """The apply that meets the fault: from the configuration `before` to `after`."""

    scenario: "Scenario"
    name: str
    before: object
    after: object


class Scenario:
    """One resource's life. A configuration is HCL, or a function that takes the Site and gives HCL.

    `update` is a configuration, or several by the name of their step; each is applied to `create`.
    `base` is applied cleanly first, and is part of every configuration. The step "delete" goes
    from `create` back to `base`. `steps` keeps only those named. `prepare(site)` makes what the
    resource needs without the CLI, which is cheaper than `base`. `meanwhile(site)` acts as another
    user would, between `create` and an update or a delete. `named` says that another of its name can
    be made, and told apart. `outdated` says that the resource must outlast a read which shows it as it
    was before a write. `only` keeps those faults alone.
    """

    def __init__(
        self,
        name,
        create,
        update=None,
        *,
        base="",
        steps=None,
        prepare=None,
        meanwhile=None,
        named=False,
        outdated=False,
        only=None,
    ):
        self.name, self.base, self.prepare, self.meanwhile = name, base, prepare, meanwhile
        self.named, self.outdated, self.only = named, outdated, only
        updates = update if isinstance(update, dict) else {"update": update} if update else {}
        every = [
            Step(self, "create", "", create),
            *(Step(self, step, create, after) for step, after in updates.items()),
            Step(self, "delete", create, ""),
        ]
        self.steps = [step for step in every if steps is None or step.name in steps]
