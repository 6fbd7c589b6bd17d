"""What is wrong with a definition, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_EXCERPT_WIDTH = 100


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    column: int
    message: str
    excerpt: str = ""

    def __str__(self) -> str:
        headline = f"{self.file}:{self.line}:{self.column}: {self.message}"
        return f"{headline}\n{self.excerpt}" if self.excerpt else headline


class DefinitionError(Exception):
    """A pipeline or profile cannot be used. Holds every problem found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class UsageError(Exception):
    """A request that makes no sense for this project, such as an unknown stage or parameter."""


@dataclass(frozen=True)
class SourceText:
    """A file's text, with line ends made uniform."""

    path: Path
    text: str
    may_hold_secrets: bool = False

    def problem(self, line: int, column: int, message: str) -> Problem:
        return Problem(shown_path(self.path), line, column, message, self._excerpt(line, column))

    def problem_at(self, offset: int, message: str) -> Problem:
        line_start = self.text.rfind("\n", 0, offset) + 1
        return self.problem(self.text.count("\n", 0, offset) + 1, offset - line_start + 1, message)

    def offset(self, line: int, column: int) -> int:
        return sum(len(text) + 1 for text in self.text.split("\n")[: line - 1]) + column - 1

    def _excerpt(self, line: int, column: int) -> str:
        lines = self.text.split("\n")
        if line > len(lines) or not lines[line - 1].strip():
            return ""
        text = "".join(character if character.isprintable() else " " for character in lines[line - 1])
        if self.may_hold_secrets:
            key, colon, value = text.partition(":")
            text = f"{key}: …" if value.strip() else key + colon if colon else "…"
            column = min(column, len(text))
        skipped = max(0, column - _EXCERPT_WIDTH + 20)
        text = text[skipped : skipped + _EXCERPT_WIDTH]
        return f"{line:>5} | {text}\n      | {' ' * (column - 1 - skipped)}^"


def shown_path(path: Path) -> str:
    """The path as the user would type it: relative where it lies under the working folder."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def printable(text: str, keep: str = "") -> str:
    """Control characters in data must not reach a terminal or a log as commands."""
    return "".join(each if each.isprintable() or each in keep else repr(each)[1:-1] for each in text)


def shortened(text: str, most: int) -> str:
    """As one printable line of at most so many characters."""
    line = printable(text[: most + 1])
    return line if len(line) <= most else f"{line[: most - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[object], most: int = 20) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + more


def advice(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name: the nearest known one, else all of them."""
    choices = list(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.65)
    if close:
        return f"did you mean `{close[0]}`?"
    return otherwise or (f"use one of {listed(choices)}" if choices else "there are none")
