import datetime
from typing import ClassVar

import pytest

from resources.clients import Clients
from resources.common.aws.api_documents import conform
from resources.common.aws.mapping import Names, from_api, to_api
from resources.common.aws.tags import TaggedModel, Tags
from resources.settings import Settings
from tests.harness.diagnostics import raises
from tfplugin import Model, arg, block, output


class Limit(Model):
    max_seconds: int | None = arg("", default=None)


class Thing(TaggedModel):
    API_NAMES: ClassVar[Names] = {"name": "thingName", "note": None}

    name: str = arg("")
    note: str = arg("", default="")
    priority: int | None = arg("", default=None)
    zones: set[str] = arg("", default=set())
    limit: Limit | None = block("", as_list=True)
    more_limits: list[Limit] = block("")
    created_at: str = output("")


def test_a_request_keeps_zero_and_leaves_out_what_is_empty():
    thing = Thing(name="a", note="n", priority=0, limit=Limit(), more_limits=[Limit(max_seconds=1)], tags={"k": ""})
    assert to_api(thing) == {"thingName": "a", "priority": 0, "moreLimits": [{"maxSeconds": 1}]}
    assert Tags(Clients(Settings())).request(thing) == {"tags": {"k": ""}}
    assert to_api(thing, "name", "zones") == {"thingName": "a"}


def test_an_answer_clears_what_it_lacks_but_keeps_an_idle_block():
    thing = Thing(name="a", note="n", priority=3, zones={"z"}, limit=Limit(), more_limits=[Limit(max_seconds=1)])
    noon = datetime.datetime(2030, 1, 2, 13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    from_api(thing, {"thingName": "b", "createdAt": noon})
    assert (thing.name, thing.note, thing.priority, thing.zones, thing.more_limits) == ("b", "n", None, set(), [])
    assert thing.limit is not None
    assert thing.created_at == "2030-01-02T12:00:00Z"


def test_a_document_takes_any_key_case_but_keeps_the_keys_of_maps():
    given = {
        "IMAGE": "a",
        "User": None,
        "Memory": "128",
        "ResourceRequirements": [{"Type": "vcpu", "Value": 0.5}],
        "logconfiguration": {"logDriver": "awslogs", "Options": {"Mode": True}},
    }
    assert conform(given, "batch", "ContainerProperties") == {
        "image": "a",
        "memory": 128,
        "resourceRequirements": [{"type": "VCPU", "value": "0.5"}],
        "logConfiguration": {"logDriver": "awslogs", "options": {"Mode": "true"}},
    }


@pytest.mark.parametrize(
    ("document", "code", "named"),
    [
        ({"enviroment": []}, "unknown_key", '"environment"'),
        ({"ulimits": [{"name": "a"}]}, "missing_key", 'ulimits[0] lacks the key "hardLimit"'),
        ({"image": "a", "Image": "b"}, "duplicate_key", '"image"'),
        ({"command": "ls"}, "wrong_type", "command is not a list"),
        ({"memory": 1.5}, "wrong_type", "memory is not a whole number"),
        ({"memory": True}, "wrong_type", "memory is not a whole number"),
        ({"resourceRequirements": [{"type": "CPU", "value": "1"}]}, "invalid_choice", '"VCPU"'),
        ([], "wrong_type", "an object"),
    ],
)
def test_a_flawed_document_is_refused(document, code, named):
    with raises(code, at="container_properties") as caught:
        conform(document, "batch", "ContainerProperties", at="container_properties")
    assert named in f"{caught.value.summary} {caught.value.detail}"
