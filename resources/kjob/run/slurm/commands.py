"""The commands of a shell script, found without running it. What is built at run time stays unseen."""

import re
from typing import NamedTuple

from resources.kjob.run.slurm.directives import at_line

MAX_DEPTH = 100

_IN_TEXT = r"""
    (?P<plain>\\[^\n]|\$\(\([^()\n]*+\)\)|\$\{[^{}"'`$\n]*+\})
  | (?P<joint>\\\n)
  | (?P<open>\$\(|`)
  | (?P<quote>")
"""
_QUOTED = re.compile(rf"""(?x){_IN_TEXT} | (?P<text>[^"\\$`]++|[\s\S])""")
_BARE = re.compile(
    rf"""(?x){_IN_TEXT}
  | '(?P<single>[^']*+)'?
  | <<(?!<)-?[ \t]*+['"\\]?(?P<here>[^\s'";&|()<>]++)['"]?
  | (?P<process>[<>]\()
  | (?P<redirect>(?:(?<!\S)\d)?(?:&?>>|&>|>[&|]?|<<<|<&?))
  | (?P<gap>[^\S\n]++|(?<![^\s;&|(])\#[^\n]*+|\(\([^\n()]*+\)\))
  | (?P<stop>;;&?|;&|&&|\|[|&]?|[\n;&()])
  | (?P<text>[^\s;&|()<>'"\\$`]++|[\s\S])
"""
)
_OPENING = {"if": "fi", "case": "esac", "do": "done", "{": "}"}
_BEFORE_A_COMMAND = ("then", "elif", "else", "while", "until", "!")
_WRAPPERS = ("command", "env", "eval", "exec", "nice", "nohup", "setsid", "stdbuf", "time", "timeout")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")


class Block:
    """A compound command, a substitution or a quotation, from its opening to `closer`."""

    def __init__(self, closer: str, outer: "Command | None" = None, *, captures: bool = False) -> None:
        self.closer, self.outer, self.captures = closer, outer, captures
        self.is_arithmetic = False
        self.branch, self.in_background, self.in_pattern = 0, False, False
        self.function = ""
        """The name of the function whose body this is."""


class Place(NamedTuple):
    block: Block
    branch: int


class Command:
    """`words` have lost their quotes. A substitution stays in its word as `$()`, and its commands are in `inner`."""

    def __init__(self, line: int, places: list[Place]) -> None:
        self.line, self.places = line, places
        self.words: list[str] = []
        self.inner: list[Command] = []
        self.piped_to: Command | None = None
        self.parts: list[str] | None = None
        """Of the word that is being read."""
        self.redirect, self.output, self.appends, self.ends_in_background = "", "", False, False

    @property
    def argv(self) -> list[str]:
        """From the program on: without assignments, and without wrappers such as `time`."""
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
    def assigned(self) -> list[str]:
        return [found[1] for word in self.words if (found := _ASSIGNMENT.match(word))]

    @property
    def captured(self) -> bool:
        return any(place.block.captures for place in self.places)

    @property
    def in_background(self) -> bool:
        last = self
        while last.piped_to:
            last = last.piped_to
        return last.ends_in_background or any(place.block.in_background for place in self.places)

    @property
    def in_loop(self) -> bool:
        return any(place.block.closer == "done" for place in self.places)

    @property
    def function(self) -> str:
        """The one that it is in, if any."""
        return next((place.block.function for place in reversed(self.places) if place.block.function), "")

    def excludes(self, other: "Command") -> bool:
        """Whether the two are in different branches of one `if` or `case`."""
        return any(a.block is b.block and a.branch != b.branch for a, b in zip(self.places, other.places, strict=False))


class Scan:
    """`commands` are in the order in which they end, so a substitution's come before the one that holds it."""

    def __init__(self, text: str) -> None:
        self.commands: list[Command] = []
        self.functions: set[str] = set()
        self.documents: list[str] = []
        """The lines of its here-documents."""
        self._text, self._at, self._line = text, 0, 1
        self._blocks: list[Block] = []
        self._awaited: list[str] = []
        self._closed: Block | None = None
        self._piping: Command | None = None
        self._defining = ""
        self._now = self._fresh()
        while token := (_QUOTED if self._is_in('"') else _BARE).match(text, self._at):
            self._at = token.end()
            self._line += token[0].count("\n")
            self._take(token.lastgroup or "", token[token.lastgroup or 0])
        self._end_command()

    def _take(self, kind: str, text: str) -> None:
        if kind in ("plain", "single", "text"):
            self._add(text)
        elif kind == "quote":
            self._add("")
            self._blocks.pop() if self._is_in('"') else self._open(Block('"'))
        elif text == "`" and self._is_in("`"):
            self._close_substitution()
        elif kind in ("open", "process"):
            self._add("$()")
            self._open(Block("`" if text == "`" else ")", self._now, captures=text != ">("))
            self._now = self._fresh()
        elif kind == "stop":
            self._stop(text)
        elif kind != "joint":
            self._end_word()
            self._awaited += [text] if kind == "here" else []
            self._now.redirect = text if kind == "redirect" else self._now.redirect

    def _stop(self, mark: str) -> None:
        self._end_word()
        now, inside = self._now, self._blocks[-1] if self._blocks else Block("")
        if inside.in_pattern:
            inside.in_pattern, self._now = mark != ")", self._fresh()
        elif mark == "(" and now.words and now.words[-1].endswith("="):  # an array's elements are no command
            self._open(Block(")", now))
            self._now = self._fresh()
            self._now.words = [now.words[-1], ":"]
        elif mark == "(" and now.words and (rest := re.compile(r"[ \t]*\)").match(self._text, self._at)):
            self.functions.add(now.words[-1])
            self._at, self._defining, self._now = rest.end(), now.words[-1], self._fresh()
        elif mark == "(":
            self._open(Block(")"))
            self._blocks[-1].is_arithmetic = inside.is_arithmetic or self._text[self._at - 2 : self._at] == "(("
            self._now = self._fresh()
        elif mark == ")" and inside.outer:
            self._close_substitution()
        elif mark == "\n" and inside.outer and not inside.captures and now.words[1:2] == [":"]:
            return
        else:
            now.ends_in_background = mark == "&"
            if mark == "&" and self._closed and not now.words:
                self._closed.in_background = True
            self._end_command()
            self._piping = now if mark in ("|", "|&") else self._piping
            self._closed = self._blocks.pop() if mark == ")" and self._is_in(")") else None
            if mark.startswith((";;", ";&")):
                inside.branch, inside.in_pattern = inside.branch + 1, inside.closer == "esac"
            if mark == "\n":
                self._skip_documents()
            self._now = self._fresh()

    def _add(self, text: str) -> None:
        if self._now.parts is None:
            self._now.parts = []
            self._now.line = self._now.line if self._now.words else self._line
        self._now.parts.append(text)

    def _end_word(self) -> None:
        now = self._now
        if now.parts is None:
            return
        word, now.parts = "".join(now.parts), None
        if now.redirect:
            if now.redirect.lstrip("1&") in (">", ">|", ">>") and not word.startswith("/dev/"):
                now.output, now.appends = word, now.redirect.endswith(">>")
            now.redirect = ""
        elif now.words[:1] == ["function"] and word == "{":
            self.functions.add(now.words[-1])
            self._defining, now.words = now.words[-1], []
            self._keyword(word)
        elif now.words or not self._keyword(word):
            now.words.append(word)

    def _keyword(self, word: str) -> bool:
        if self._is_in(word):
            self._closed = self._blocks.pop()
        elif self._blocks and self._blocks[-1].in_pattern:
            return False
        elif word in _OPENING:
            self._open(Block(_OPENING[word]))
            self._blocks[-1].in_pattern = word == "case"
        elif word in ("elif", "else") and self._is_in("fi"):
            self._blocks[-1].branch += 1
        elif word not in _BEFORE_A_COMMAND:
            return False
        self._now.places = self._fresh().places
        return True

    def _end_command(self) -> None:
        self._end_word()
        if self._now.words:
            if self._blocks and self._blocks[-1].is_arithmetic:
                self._now.words.insert(0, ":")
            self.commands.append(self._now)
            if self._piping:
                self._piping.piped_to, self._piping = self._now, None
            if outer := next((each.outer for each in reversed(self._blocks) if each.outer), None):
                outer.inner.append(self._now)

    def _close_substitution(self) -> None:
        self._end_command()
        while not (outer := self._blocks.pop().outer):
            pass
        self._now = outer

    def _open(self, block: Block) -> None:
        if len(self._blocks) >= MAX_DEPTH:
            raise at_line(self._line, "the script is nested too deeply.", f"The limit is {MAX_DEPTH} levels.")
        block.function, self._defining = self._defining, ""
        self._blocks.append(block)

    def _is_in(self, closer: str) -> bool:
        return bool(self._blocks) and self._blocks[-1].closer == closer

    def _fresh(self) -> Command:
        return Command(self._line, [Place(block, block.branch) for block in self._blocks])

    def _skip_documents(self) -> None:
        documents, self._awaited = self._awaited, []
        for last in documents:
            while self._at < len(self._text):
                start, self._at = self._at, self._text.find("\n", self._at) + 1 or len(self._text)
                self._line += 1
                if self._text[start : self._at].strip() == last:
                    break
                self.documents.append(self._text[start : self._at])
