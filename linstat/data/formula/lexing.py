"""Hiding from Python's tokeniser the names that it would reject or alter.

Backticked names, names outside ASCII (Python folds µ into μ) and the dot are swapped for plain
placeholders before patsy or ``ast`` sees the text.
"""

import re
from dataclasses import dataclass
from keyword import iskeyword

from linstat.exceptions import FormulaError, LimitError

MAX_DEPTH = 50
DOT = "_linstat_dot_"

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""

_PIECE = re.compile(
    rf"(?P<string>{STRING}) | (?P<formatted>(?:[fF][rR]?|[rR][fF])(?:{STRING}))"
    r"""
      | `(?P<quoted>[^`]*)`
      | (?P<word>(?:\w|[^\x00-\x7f\s])+)
      | (?P<dot>(?<![\w)\]`'".\x80-\U0010ffff])\.(?![\w.\x80-\U0010ffff]))
      | (?P<space>[^\S ])
      | (?P<other>[()\[\]{}`])""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"_linstat_(?:\d+|dot)_")


@dataclass(frozen=True)
class Protected:
    """`code` is safe to tokenise. By placeholder, `names` has the name and `written` its text."""

    code: str
    names: dict[str, str]
    written: dict[str, str]

    def restore(self, code: str) -> str:
        """Return part of the code as the user wrote it."""
        return _PLACEHOLDER.sub(lambda match: self.written.get(match[0], match[0]), code)


def protect(text: str, *, f_strings: bool = False) -> Protected:
    """Replace the awkward names in `text`, and check how deeply it nests.

    patsy needs `f_strings` replaced too: since Python 3.12 it would put spaces inside them.
    """
    names: dict[str, str] = {}
    written = {DOT: "."}
    depth = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal depth
        piece, kind = match[0], match.lastgroup
        is_awkward = (kind == "word" and not piece.isascii()) or (kind == "formatted" and f_strings)
        if kind == "quoted" or is_awkward:
            placeholder = f"_linstat_{len(names)}_"
            names[placeholder], written[placeholder] = match[kind or 0], piece
            return f" {placeholder} " if kind == "quoted" else placeholder
        if piece == "`":
            raise FormulaError(f"A backtick in {shorten(text)!r} is never closed.")
        if kind == "other":
            depth += 1 if piece in "([{" else -1
            if depth > MAX_DEPTH:
                raise LimitError(f"The formula nests brackets deeper than {MAX_DEPTH}.")
        return {"dot": f" {DOT} ", "space": " "}.get(kind or "", piece)

    return Protected(_PIECE.sub(replace, text).strip(), names, written)


def quoted(name: str) -> str:
    """Return a column's name as it must be written in a formula."""
    if name.isidentifier() and not iskeyword(name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def shorten(text: str) -> str:
    """Return `text` cut to a length that suits a message."""
    return text if len(text) <= 120 else f"{text[:117]}..."
