"""The project's Markdown, as GitHub would show it."""

import collections
import functools
import re

from markdown_it import MarkdownIt

from tests.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [child.attrs["href"] for child in inline if child.type == "link_open"]


def inside(page, opening):
    """The plain text of each heading or quotation: `opening` is "heading_open" or "blockquote_open"."""
    parsed = tokens(page)
    for at in (at for at, token in enumerate(parsed) if token.type == opening):
        line = next(token for token in parsed[at:] if token.type == "inline")
        yield "".join(child.content for child in line.children)


def anchors(page):
    seen = collections.Counter(
        re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in inside(page, "heading_open")
    )
    return {f"{name}-{n}" if n else name for name, count in seen.items() for n in range(count)}


def code(page, language, under=None):
    """The page's code blocks, or only those directly under a heading."""
    found, heading, parsed = [], None, tokens(page)
    for at, token in enumerate(parsed):
        if token.type == "heading_open":
            heading = parsed[at + 1].content
        elif token.type == "fence" and token.info == language and under in (None, heading):
            found.append(token.content)
    return found
