"""The manual's links lead somewhere, and it quotes what the product says."""

import ast
import re
import urllib.parse

import pytest

from tests.harness import manual
from tests.paths import ROOT

TROUBLESHOOTING = ROOT / "docs/guides/troubleshooting.md"


def local_links(page):
    """Each as its text, the path that it leads to, and its anchor."""
    for link in manual.links(page):
        if not (url := urllib.parse.urlsplit(link)).scheme:
            yield link, (page.parent / url.path).resolve() if url.path else page, url.fragment


def sources(*folders):
    return [path for folder in folders for path in (ROOT / folder).rglob("*.py")]


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_has_its_file_and_its_heading(page):
    def leads(target, anchor):
        return target.is_relative_to(ROOT) and target.exists() and (not anchor or anchor in manual.anchors(target))

    assert [link for link, target, anchor in local_links(page) if not leads(target, anchor)] == []
    assert [
        link for link in manual.links(page) if ":" in link and not re.match(r"https://[\w.-]+\.\w+(/|$)", link)
    ] == []


def test_the_readme_leads_to_every_page():
    reached, ahead = set(), [ROOT / "README.md"]
    while ahead:
        if (page := ahead.pop()) in manual.PAGES and page not in reached:
            reached.add(page)
            ahead += [target for _, target, _ in local_links(page)]
    assert sorted(reached) == manual.PAGES


def test_the_index_has_every_example():
    folder = ROOT / "examples"
    linked = {link.partition("/")[0] for link in manual.links(folder / "README.md")} - {".."}
    assert linked == {each.name for each in folder.iterdir() if each.is_dir()}


def test_the_pages_that_the_code_names_exist():
    texts = (path.read_text() for path in sources("resources", "tfplugin", "tests"))
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and {name for name in named if not (ROOT / name).exists()} == set()


def test_troubleshooting_quotes_the_providers_own_words():
    """Capitals stand for values, as the braces of an f-string do. The CLIs' words are in test_install.py."""
    nodes = (node for path in sources("resources", "tfplugin") for node in ast.walk(ast.parse(path.read_text())))
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    quoted = [line for line in manual.inside(TROUBLESHOOTING, "blockquote_open") if "lock file" not in line]
    parts = {part.strip(" .:") for line in quoted for part in re.split(r"\b[A-Z]{2,}\b|[.:] ", line)}
    assert quoted and {part for part in parts if part not in texts} == set()
