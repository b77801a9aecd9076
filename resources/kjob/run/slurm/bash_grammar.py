"""Runs tree-sitter-bash on a script, and works around the valid Bash that its grammar misreads.

The parser gets a copy of the script in which those constructs are replaced by simpler text of the same length. So the
offsets in the tree are indexes into the original script, and callers take all text from there.
"""

import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_CPU_SECONDS = 3
"""The largest valid script takes a fraction of this. Recovery from errors can take quadratic time."""
MAX_PIPELINE = 1000
"""Recovery from an error at the end of a longer pipeline takes gigabytes of memory, and cannot be interrupted."""
_CHUNK_BYTES = 256

_ASSIGNMENT = r"""\w++=(?:"[^"\n]*+"|'[^'\n]*+'|[^\s"'`;&|()<>])*+"""
ASSIGNMENTS = re.compile(rf"{_ASSIGNMENT}(?:[ \t]++{_ASSIGNMENT})++")
"""Several assignments in a row. On a line of their own they reach the tree as one."""


def _filler(found: re.Match[str]) -> str:
    return "_" * len(found[0])


def _join_assignments(line: re.Match[str]) -> str:
    return re.sub(r"(?<=\S)[ \t]++(?=\w++=)", _filler, line[0])


_WORKAROUNDS: list[tuple[str, Callable[[re.Match[str]], str]]] = [
    # Replace non-ASCII characters, so that byte offsets equal character offsets. The grammar's C code needs that too.
    (r"[^\t\n -~]", _filler),
    # The grammar joins a line that starts with a backslash, such as `\rm x`, to the one before, and skips `\ `.
    (r"(?m)^\\\n", lambda _: "  "),
    (r"(?<!<<)(?<!<<[- ])\\[^\n']", _filler),
    # It lacks forms such as ${a:$i:1} and $((10#$n)), and splits x=$a/$b in two. An expansion that has no command in
    # it needs no parsing, so it becomes a plain word. The second pass is for nested ones.
    *[(r"""\$(?=\w)|\$\{[^{}()"'`\\\n]++\}|\$\(\([^()"'`\\\n]*+\)\)""", _filler)] * 2,
    # It joins a line of several assignments, or one that ends in ` -`, to the next line.
    (rf"(?m)^[ \t]*+{ASSIGNMENTS.pattern}(?=[ \t]*+(#.*)?$)", _join_assignments),
    (r"(?m)(?<= )-$", _filler),
    # It reads `a` `b` as one substitution.
    (r"(?<=`)[ \t]++(?=`)", _filler),
    # It takes `time` for a program, and the compound command after it for arguments.
    (r"(?<![^\s;&|(])time(?: -p)?(?=[ \t]++(?:\{|for|while|until|if|case)\s)", lambda found: " " * len(found[0])),
    # It takes the operator in `cat <<EOF>file` for a part of the delimiter.
    (r" <<-? ?\w++(?=[>|;&])", lambda found: found[0][1:] + " "),
]


def parse(script: str) -> "Node | None":
    """Return the root of the syntax tree, or None if the script exceeds `MAX_CPU_SECONDS` or `MAX_PIPELINE`."""
    import tree_sitter
    import tree_sitter_bash

    # Count the pipes of each logical line: a line continues after a trailing | or backslash.
    joined = re.sub(r"\|\s+", "|", script)
    if any(line.count("|") > MAX_PIPELINE for line in re.split(r"(?<![|\\])\n", joined)):
        return None
    for pattern, replace in _WORKAROUNDS:
        script = re.sub(pattern, replace, script)
    source, deadline = script.encode() + b"\n", time.thread_time() + MAX_CPU_SECONDS

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK_BYTES] if time.thread_time() < deadline else b""

    tree = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(read)
    return tree.root_node if time.thread_time() < deadline else None


def find_errors(root: "Node") -> Iterator["Node"]:
    """Yield the outermost syntax errors: text that the parser skipped, and tokens that it found missing."""
    pending = [root]
    while pending:
        node = pending.pop()
        faulty = [child for child in node.children if child.has_error]
        if node.is_error or (node.has_error and not faulty):
            yield node
        elif node.type == "heredoc_redirect":  # the grammar skips the & of `srun a <<EOF &`, which does no harm
            pending += [child for child in faulty if [token.type for token in child.children] != ["&"]]
        else:
            pending += faulty
