"""Lists the commands of a Bash script without running it, from the syntax tree of tree-sitter-bash.

A command that the script builds at run time, such as the text of a variable, is not found.
"""

import bisect
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from resources.kjob.run.slurm import bash_grammar
from resources.kjob.run.slurm.directives import LineError

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_DEPTH = 100

BlockType = Literal["conditional", "loop", "function", "group", "substitution"]

# The keys and members below are node types of the grammar.
_BLOCKS: dict[str, BlockType] = {
    "if_statement": "conditional",
    "case_statement": "conditional",
    "do_group": "loop",
    "function_definition": "function",
    "compound_statement": "group",
    "subshell": "group",
}
_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments", "for_statement"}
_FLATTENED = _COMMANDS | {
    *("list", "pipeline", "redirected_statement", "negated_command", "while_statement", "c_style_for_statement"),
    *("elif_clause", "else_clause", "case_item", "heredoc_redirect", "ERROR"),
}
"""These are read as a flat sequence. The grammar's nesting of pipes, lists and redirects is not the shell's."""
_SEPARATORS = {
    ";",
    "&",
    "&&",
    "||",
    "|",
    "|&",
    ";;",
    ";&",
    ";;&",
    "then",
    "fi",
    "done",
    "esac",
    "}",
    ")",
    "`",
    "comment",
}
_NOT_WORDS = {"<<", "<<-", "file_descriptor", "heredoc_start", "heredoc_end"}
SUBSTITUTIONS = ("command_substitution", "process_substitution")

_WRAPPERS = ("command", "env", "eval", "exec", "nice", "nohup", "setsid", "stdbuf", "time", "timeout")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")


class Block(NamedTuple):
    """A compound command, a function's definition or a substitution."""

    type: BlockType
    captures: bool = False


class Command:
    """A simple command. The header of a `for` loop counts as one.

    `words` have no quotes. A substitution appears in its word as `$()`.
    An array's assignment is one word, with spaces between the elements.
    """

    def __init__(self, line: int, blocks: tuple[Block, ...]) -> None:
        self.line, self.blocks = line, blocks
        self.words: list[str] = []
        self.may_be_misread = False
        """Whether the command is on a line that has a syntax error."""

    @property
    def argv(self) -> list[str]:
        """The program and its arguments, without leading assignments and wrappers such as `time`."""
        wrapped = False
        for index, word in enumerate(self.words):
            if word.rpartition("/")[2] in _WRAPPERS and self.words[index : index + 2] != ["command", "-v"]:
                wrapped = True
            elif not _ASSIGNMENT.match(word) and not (wrapped and re.match(r"[-\d%]", word)):
                return self.words[index:]
        return []

    @property
    def program(self) -> str:
        return "".join(self.argv[:1]).rpartition("/")[2]

    @property
    def assigned_variables(self) -> list[str]:
        return [found[1] for word in self.words if (found := _ASSIGNMENT.match(word))]

    @property
    def is_captured(self) -> bool:
        """Whether a substitution collects the command's output."""
        return any(block.captures for block in self.blocks)

    def is_inside(self, *types: BlockType) -> bool:
        return any(block.type in types for block in self.blocks)


class ParsedScript:
    """The commands of a script, in the order in which they end: a substitution's come before the command that has it.

    A syntax error does not stop the parser, and the commands around it are still listed. The error may be the grammar's
    own, so the caller decides what it means, from `unparsed_lines` and `is_too_complex`.
    """

    def __init__(self, text: str) -> None:
        self.commands: list[Command] = []
        self.functions: set[str] = set()
        self.opaque_lines: list[str] = []
        """Text that may contain further commands: here-documents, and whatever could not be parsed."""
        self.unparsed_lines: set[int] = set()
        self.text, self._newlines = text, [found.start() for found in re.finditer("\n", text)]

        self.root = root = bash_grammar.parse(text) if text else None
        self.is_too_complex = bool(text) and root is None
        if root:
            for error in bash_grammar.find_errors(root):
                last = max(error.start_byte, error.end_byte - 1)
                self.unparsed_lines.update(range(self.line_at(error.start_byte), self.line_at(last) + 1))
            self._read_statements(root, ())
        lines = enumerate(text.split("\n"), 1)
        self.opaque_lines += [line for number, line in lines if self.is_too_complex or number in self.unparsed_lines]

    def _read_block(self, node: "Node", block: Block, outer: tuple[Block, ...]) -> None:
        if len(outer) >= MAX_DEPTH:
            line, hint = self.line_at(node.start_byte), f"The limit is {MAX_DEPTH} levels."
            raise LineError(line, "the script is nested too deeply.", hint, code="script_too_deep")
        self._read_statements(node, (*outer, block))

    def _read_statements(self, parent: "Node", blocks: tuple[Block, ...]) -> None:
        """Read the commands and blocks that are directly inside `parent`."""
        command: Command | None = None
        position = parent.start_byte
        for node, is_statement in _flatten(parent):
            if is_statement or node.type in _SEPARATORS or node.type in _BLOCKS:
                self._finish(command)
                command = None
            if node.type in _BLOCKS:
                if name := node.child_by_field_name("name"):
                    self.functions.add(self.source(name))
                self._read_block(node, Block(_BLOCKS[node.type]), blocks)
            elif node.type == "heredoc_body":
                self.opaque_lines += self.source(node).split("\n")
            elif node.type not in _SEPARATORS and node.type not in _NOT_WORDS:
                # Wherever the grammar has missed the end of a line, the next command still starts there.
                is_joined = command and "\n" in self.text[position : node.start_byte].replace("\\\n", "")
                if is_joined or (is_statement and node.type in (*_COMMANDS, "test_command", "variable_assignment")):
                    self._finish(command)
                    command = Command(self.line_at(node.start_byte), blocks)
                    command.may_be_misread = command.line in self.unparsed_lines
                if node.type not in _FLATTENED:
                    # Outside a command, as in a pattern of `case`, only the substitutions matter.
                    self._read_part(node, command or Command(0, blocks))
            position = node.start_byte if node.type in _FLATTENED else node.end_byte
        self._finish(command)

    def _finish(self, command: Command | None) -> None:
        if command and command.words:
            self.commands.append(command)

    def _read_part(self, node: "Node", command: Command) -> None:
        """Add a word to the command, or read the substitutions of a redirect."""
        if node.type == "file_redirect":
            # The grammar counts the arguments that follow a redirect as further destinations.
            command.words += [self._read_word(each, command) for each in node.children_by_field_name("destination")][1:]
        elif node.type == "herestring_redirect":
            self._read_word(node, command)
        elif node.type == "variable_assignment" and bash_grammar.ASSIGNMENTS.fullmatch(self.source(node)):
            command.words += re.split(r"\s(?=\w+=)", self._read_word(node, command))
        elif node.type == "test_command":
            command.words += self._read_word(node, command).split()
        else:
            command.words.append(self._read_word(node, command))

    def _read_word(self, word: "Node", command: Command) -> str:
        """Return the word without its quotes, and read the commands of its substitutions."""
        parts, position, pending = [], word.start_byte, [word]
        while pending:
            node = pending.pop()
            if node.type in SUBSTITUTIONS:
                block = Block("substitution", captures=self.text[node.start_byte] != ">")
                self._read_block(node, block, command.blocks)
                replacement = "$()"
            elif node.type == "raw_string":
                replacement = self.source(node)[1:-1]
            elif node.type in ('"', "comment", "(", ")"):
                replacement = ""
            else:
                pending += reversed(node.children)
                continue
            parts += [self.text[position : node.start_byte], replacement]
            position = node.end_byte
        return "".join([*parts, self.text[position : word.end_byte]]).replace("\\\n", "")

    def source(self, node: "Node") -> str:
        return self.text[node.start_byte : node.end_byte]

    def line_at(self, offset: int) -> int:
        return bisect.bisect_left(self._newlines, offset) + 1


def _flatten(parent: "Node") -> Iterator[tuple["Node", bool]]:
    """Yield the nodes inside `parent` in the script's order, each with whether it begins a statement.

    This uses no recursion, because the grammar nests a chain of `&&` as deep as it is long.
    """
    pending = [(child, parent.type) for child in reversed(parent.children)]
    while pending:
        node, parent_type = pending.pop()
        is_assignment = node.type == "variable_assignment" and parent_type not in _COMMANDS
        is_flattened = node.type in _FLATTENED
        is_part = node.type in ("heredoc_redirect", "ERROR")
        yield node, is_assignment or node.type == "test_command" or (is_flattened and not is_part)
        if is_flattened:
            pending += [(child, node.type) for child in reversed(node.children)]
