"""docs/adding-a-resource.md quotes the project's own code, and that code runs."""

import re
import sys
import types

from resources.catalog import MUSTER
from tests.harness.sites.aws import BatchSite
from tests.paths import ROOT
from tfplugin.testing import Host

PAGE = (ROOT / "docs" / "adding-a-resource.md").read_text()
BLOCKS = re.findall(r"<!-- (\S+) -->\n```python\n(.*?)```", PAGE, re.DOTALL)


def test_each_block_is_in_its_file():
    assert len(BLOCKS) == PAGE.count("```python")
    assert [path for path, code in BLOCKS if code not in (ROOT / path).read_text()] == []


def test_the_model_and_the_handler_run(sandbox, monkeypatch):
    monkeypatch.setitem(sys.modules, "guide", module := types.ModuleType("guide"))
    exec("".join(code for path, code in BLOCKS if path.endswith("/policy.py")), vars(module))
    (site := sandbox.get(BatchSite)).reset()
    for name, value in site.env().items():
        monkeypatch.setenv(name, value)

    policy = Host(MUSTER._replace(resources={"muster_policy": "guide:PolicyResource"})).manage("muster_policy")
    policy.apply({"name": "teams"})
    shared = {"name": "teams", "fair_share_policy": [{"compute_reservation": 5}]}
    assert policy.apply(shared).action == "update"
    assert site.fake.get("scheduling-policy/teams")["fairsharePolicy"]["computeReservation"] == 5
    policy.import_(policy["arn"])
    assert policy.plan(shared).action is None
    policy.destroy()
    assert site.holdings() == []
