"""The pages of docs/reference: that they are current, and that what they show holds."""

import re
import shutil

import pytest

from resources.catalog import MUSTER, PROVIDERS
from resources.reference import MANUAL
from tests.paths import ROOT
from tfplugin import Model, arg, block, output
from tfplugin.handlers.connection import Connection
from tfplugin.schema.shape import shape_of
from tfplugin.testing import Host
from tfplugin.tools.docs.listing import Listing, anchor
from tfplugin.tools.docs.manual import RESOURCE, IncompleteManualError, entries
from tfplugin.tools.docs.pages import pages

FOLDER, EXAMPLES = ROOT / "docs" / "reference", ROOT / "examples" / "reference"
PAGES = {str(path.relative_to(FOLDER)): path.read_text() for path in FOLDER.rglob("*.md")}
ENTRIES = list(entries(MANUAL))
IMPORTABLE = [entry for entry in ENTRIES if entry.kind is RESOURCE and entry.handler.import_id_format]
SECTIONS = ["Example Usage", "Argument Reference", "Attribute Reference", "Timeouts", "Import", "Query"]


def every_field(shape):
    for each in shape.attributes.values():
        yield each
        if each.shape.model:
            yield from every_field(each.shape.model)


def quoted(page, head):
    """The text values of each block of the page that starts so."""
    blocks = re.findall(rf"```terraform\n{head}(.*?)```", page, re.DOTALL)
    return [dict(re.findall(r'(\w+) += "(.*)"', each)) for each in blocks]


def test_the_pages_are_current():
    assert pages(MANUAL, EXAMPLES, FOLDER) == PAGES, "run `make docs`"


def test_every_example_and_specimen_is_on_a_page():
    stems = {str(path.parent.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("main.tf")}
    assert stems == {"provider", *(entry.stem for entry in ENTRIES)}
    assert MANUAL["import_examples"].keys() == {entry.short_name for entry in IMPORTABLE}


def test_a_type_without_an_example_gets_no_page(tmp_path):
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns(".terraform*"))
    example = examples / "actions" / "batch_submit_job" / "main.tf"
    shutil.copy(examples / "resources" / "batch_job" / "main.tf", example)
    with pytest.raises(IncompleteManualError, match="has no action block of muster_batch_submit_job"):
        pages(MANUAL, examples, FOLDER)
    example.unlink()
    with pytest.raises(IncompleteManualError, match="actions/batch_submit_job has no example"):
        pages(MANUAL, examples, FOLDER)


@pytest.mark.parametrize(
    ("part", "complaint"), [("import_examples", "no example of an import"), ("families", "no family")]
)
def test_nor_does_one_that_the_manual_lacks(part, complaint):
    with pytest.raises(IncompleteManualError, match=complaint):
        pages(MANUAL | {part: {}}, EXAMPLES, FOLDER)


def test_each_page_has_its_sections_in_order_and_is_in_the_index():
    for entry in ENTRIES:
        found = re.findall(r"^## (.*)", PAGES[f"{entry.stem}.md"], re.MULTILINE)
        assert found[:2] == SECTIONS[:2] and found == [each for each in SECTIONS if each in found], entry.stem
        assert f"[`{entry.name}`]({entry.stem}.md)" in PAGES["index.md"]


def test_no_line_is_long_and_there_is_no_table():
    lines = [line for page in PAGES.values() for line in page.splitlines()]
    assert [line for line in lines if len(line) > 500 or line.startswith("|")] == []


def test_each_link_leads_somewhere():
    for name, page in PAGES.items():
        anchors = [anchor(heading) for heading in re.findall(r"^#+ (.*)", page, re.MULTILINE)]
        assert len(anchors) == len(set(anchors)), name
        for target in re.findall(r"\]\((.*?)\)", page):
            assert target[1:] in anchors if target[0] == "#" else ((FOLDER / name).parent / target).is_file(), target


def test_the_guide_quotes_a_whole_example():
    guide = (ROOT / "docs" / "adding-a-resource.md").read_text()
    ((path, text),) = re.findall(r"<!-- (\S+) -->\n```terraform\n(.*?)```", guide, re.DOTALL)
    assert (ROOT / path).read_text() == text


def test_every_field_has_a_text_and_says_when_it_replaces():
    shapes = [*(entry.shape for entry in ENTRIES), *(shape_of(entry.handler.list_config) for entry in IMPORTABLE)]
    for shape in (*shapes, *(shape_of(provider.config) for provider in PROVIDERS)):
        for each in every_field(shape):
            where = f"{shape.python.__name__}: {each.name}"
            assert each.field.description.endswith(".") and not each.field.description.startswith("Default:"), where
            assert each.field.replace_doc or not each.field.requires_replace_if, where


def test_only_a_resource_speaks_of_its_life():
    words = re.compile(r"replacement|replaces the resource|unread_arguments|\bthe apply\b|\bimport|is made\b")
    assert [name for name, page in PAGES.items() if not name.startswith("resources/") and words.search(page)] == []


@pytest.mark.parametrize("entry", IMPORTABLE, ids=lambda entry: entry.short_name)
def test_the_documented_id_and_identity_name_one_object(entry):
    page = PAGES[f"{entry.stem}.md"]
    identity, by_id = quoted(page, "import ")
    assert re.search(r"^terraform import \S+ (.*)", page, re.MULTILINE)[1] == by_id["id"]
    assert set(entry.handler.identity.required) <= identity.keys() <= set(entry.handler.identity.names)
    (host := Host(MUSTER)).launch()
    with host.session.resource(entry.name, Connection()) as call:
        first, second = call.import_state(by_id["id"]), call.import_state(identity)
        other = call.import_state(identity | {name: f"{identity[name]}0" for name in entry.handler.identity.required})
    assert first.state and not first.diagnostics and not second.diagnostics
    assert first.state == second.state != other.state


@pytest.mark.parametrize("entry", IMPORTABLE, ids=lambda entry: entry.short_name)
def test_the_documented_query_is_valid(entry):
    (filters,) = quoted(PAGES[f"{entry.stem}.md"], f'list "{entry.name}"')
    shape = shape_of(entry.handler.list_config)
    assert filters and filters.keys() <= shape.attributes.keys()
    with (host := Host(MUSTER)).command(fails=False):
        host.checked(shape, filters)


class Disk(Model):
    size: int = arg("Its size.")
    kind: str = arg("Its kind.", default="ssd", requires_replace=True)
    serial: str = output("Its number.")


class Server(Model):
    boot: Disk | None = block("The first disk.", requires_replace=True)
    data: list[Disk] = block("More disks.")
    spare: list[Disk] = block("Yet more.")
    zone: str = arg("Where it is.", computed=True, replace_doc="if it is to another region")
    place: str = arg("The older spelling.", computed=True, alias_of="zone")


def test_marks_pass_between_a_block_and_its_arguments():
    assert "\n".join(Listing(shape_of(Server), stored=True).arguments()).splitlines() == [
        "Optional:",
        "* [`boot`](#boot) - (block, **forces replacement**) The first disk.",
        "* [`data`](#data) - (list of blocks, **may force replacement**) More disks.",
        "* `place` - (string, **may force replacement**) The older spelling.",
        "* [`spare`](#data) - (list of blocks, **may force replacement**) Yet more.",
        "* `zone` - (string, **may force replacement**) Where it is. "
        "A change replaces the resource if it is to another region.",
        *(
            line
            for name, size in (("boot", "number, **forces replacement**"), ("data", "number"))
            for line in (
                f"### `{name}`",
                "Required:",
                f"* `size` - ({size}) Its size.",
                "Optional:",
                '* `kind` - (string, **forces replacement**) Its kind. Default: `"ssd"`.',
                "Read-only:",
                "* `serial` - (string) Its number.",
            )
        ),
    ]
    assert "replace" not in "".join(Listing(shape_of(Server)).arguments())
