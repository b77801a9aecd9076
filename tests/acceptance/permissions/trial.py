"""A family's samples, run with only the rights of its section."""

import contextlib

from resources.catalog import MUSTER
from tests.contract.subject import ACTIONS, Subject
from tests.harness import rights
from tests.harness.samples import SAMPLES
from tests.sandbox.ledger import Ledger
from tfplugin.testing import Host

_LOOKUPS = {
    "muster_batch_scheduling_policy": {"arn": "arn"},
    "muster_emrcontainers_virtual_cluster": {"virtual_cluster_id": "id"},
    "muster_image": {"image_id": "image_id"},
}
"""A data source's arguments, and the attributes that give them, where those are not the object's name."""


class Trial:
    """A subclass gives `confine(subject, granted)`, which leaves the provider only those rights.

    It returns what to add to the environment, and undoes its work through `afterwards`.
    """

    def __init__(self, sandbox, title):
        self.sandbox, self.section = sandbox, rights.sections()[title]
        self.samples = [each for each in SAMPLES if rights.family_of(each) == title]
        self._read, self._taken = sandbox.get(Ledger).reader(), set()
        self.afterwards = contextlib.ExitStack()

    @contextlib.contextmanager
    def subject(self, sample, granted=None):
        """With no object yet. By default the provider has every right of the section."""
        it = Subject(sample, self.sandbox.get(sample.site))
        it.start_anew()
        with self.afterwards, it.environment(it.site.env() | self.confine(it, granted or self.section.callable)):
            yield it
            it.ours.destroy()

    def assert_used(self, given):
        """And that no call so far went beyond the section."""
        self._taken |= self._read()
        lacking = rights.lacking(self._taken, [self.section.title])
        unused = rights.unused(given & self.section.callable, self._taken)
        assert not (lacking or unused), f"{self.section.title} lacks {lacking}, and no call took {unused}"


def live(it, **settings):
    """Create, read, import, look up, change and destroy the object. Returns the warnings."""
    ours, warnings = it.another(**settings), []
    warnings.append(ours.apply(it.config()).warnings)
    assert ours.plan(it.config()).action is None
    if it.handler.import_id_format:
        it.another(**settings).import_(it.sample.import_id.format(**ours.state))
    if (kind := it.sample.type) in MUSTER.data_sources:
        names = _LOOKUPS.get(kind) or {key: key for key in ("name", "namespace", "cluster_name") if key in ours.state}
        ours.host.read_data_source(kind, {argument: ours[attribute] for argument, attribute in names.items()})
    for name in it.sample.edits:
        it.edited(name)
        changed = ours.apply(it.config())
        assert changed.action == "update"
        warnings.append(changed.warnings)
    warnings.append(ours.destroy().warnings)
    assert it.site.holdings() == it.empty
    if action := ACTIONS.get(it.handler):
        Host(MUSTER, **settings).invoke(
            action, {name: each for name, each in it.config().items() if name != "triggers"}
        )
    return "\n".join(filter(None, warnings))


def query(it):
    it.ours.apply(it.config())
    assert it.listed(whole=True)
