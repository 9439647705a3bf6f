"""Cutting a formula into its sections, each of which is then an ordinary sum of terms."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from linstat.data.formula.lexing import STRING
from linstat.exceptions import FormulaError

_MARK = re.compile(rf"{STRING}|[()\[\]{{}}~|^,+]")
_BRACKETED = re.compile(r"\s*((?:offset|s|te)\s*\(|\(|\[)")
# patsy's te multiplies bases, and is an ordinary term.
_OF_BASES = re.compile(r"\s*(bs|cc|cr|ns)\s*\(")


@dataclass
class Sections:
    """`main` is ``y ~ x``. Each of `random` is its terms, its bar and its groups."""

    main: str
    offsets: list[str] = field(default_factory=list)
    absorbed: str | None = None
    endogenous: list[str] = field(default_factory=list)
    instruments: list[str] = field(default_factory=list)
    random: list[tuple[str, str, str]] = field(default_factory=list)
    smooths: list[str] = field(default_factory=list)


def _outermost(code: str) -> Iterator[re.Match[str]]:
    """Yield the marks that no bracket encloses, and the brackets that close the outermost ones."""
    depth = 0
    for mark in _MARK.finditer(code):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth:
            yield mark


def split(code: str, separator: str) -> list[str]:
    """Split code at a separator that is outside brackets and strings."""
    if separator not in code:
        return [code]
    cuts = [mark.start() for mark in _outermost(code) if mark[0] == separator]
    return [code[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(code)], strict=True)]


def cut(code: str, calls: Collection[str]) -> Sections:
    """Return the sections of protected code. `calls` has those of offset, s and te that are one."""
    sections = Sections(code)
    if "|" not in code and "[" not in code and "offset" not in code and "s" not in calls:
        return sections
    left, *right = split(code, "~")
    if not right:
        return sections
    predictors, *rest = split(right[0], "|")
    if len(right) == 2 and rest:
        sections.endogenous.append(rest.pop())
        sections.instruments.append(right.pop())
    if len(right) > 1 or len(rest) > 1 or not all(map(str.strip, rest)):
        raise FormulaError(
            "The formula has a ~ or a | too many. Its longest form is 'y ~ x | absorbed | "
            "endogenous ~ instruments', and a random term needs brackets, as in (x || g)."
        )
    sections.absorbed = rest[0] if rest else None
    remains = []
    for number, piece in enumerate(split(predictors, "+")):
        after = _take_bracketed(piece, sections, calls)
        remains.append("+" * bool(number) + piece if after is None else "1" * (not number) + after)
    sections.main = f"{left}~{''.join(remains)}"
    return sections


def _take_bracketed(piece: str, sections: Sections, calls: Collection[str]) -> str | None:
    """Move the section that starts `piece`, if one does, and return what is subtracted after it."""
    opening = _BRACKETED.match(piece)
    closing = opening and next(_outermost(piece), None)
    if not opening or not closing or piece[closing.end() :].strip()[:1] not in ("", "-"):
        return None
    inside, brackets = piece[opening.end() : closing.start()], opening[1] + closing[0]
    if brackets == "[]" and len(sides := split(inside, "~")) == 2:
        sections.endogenous.append(sides[0])
        sections.instruments.append(sides[1])
    elif brackets == "()" and len(sides := split(inside, "|")) > 1 and sides[1:-1] in ([], [""]):
        sections.random.append((sides[0], "|" * (len(sides) - 1), sides[-1]))
    elif (call := opening[1][:-1].strip()) not in calls or (
        call == "te" and _OF_BASES.match(inside)
    ):
        return None
    else:
        (sections.offsets if call == "offset" else sections.smooths).append(piece[: closing.end()])
    return piece[closing.end() :]
