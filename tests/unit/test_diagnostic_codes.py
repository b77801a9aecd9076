"""Every diagnostic has a code, and the manual's codes are the provider's."""

import ast
import re

from tests.paths import ROOT
from tfplugin import ProviderError

SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for folder in ("resources", "tfplugin")
    for path in (ROOT / folder).rglob("*.py")
}


def nodes(kind):
    return [(path, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def code_of(call):
    return next((each.value for each in call.keywords if each.arg == "code"), None)


def test_every_plain_error_is_given_a_code():
    calls = [(path, call) for path, call in nodes(ast.Call) if ast.unparse(call.func) == "ProviderError"]
    assert calls and [f"{path}:{call.lineno}" for path, call in calls if code_of(call) is None] == []


def test_every_direct_subclass_has_a_code_of_its_own():
    subclasses = [it for _, it in nodes(ast.ClassDef) if "ProviderError" in map(ast.unparse, it.bases)]
    assert subclasses and [it.name for it in subclasses if not re.search(r"\bcode ?=", ast.unparse(it))] == []


def test_codes_are_in_snake_case():
    codes = {it.value for _, call in nodes(ast.Call) if isinstance(it := code_of(call), ast.Constant)}
    assert codes and {code for code in codes if not re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", code)} == set()
    assert ProviderError.code not in codes


def test_the_codes_that_the_manual_quotes_exist():
    quoted = {code for page in (ROOT / "docs").rglob("*.md") for code in re.findall(r"Code: `?(\w+)", page.read_text())}
    assert quoted and quoted - {node.value for _, node in nodes(ast.Constant)} == set()
