"""Rows of finished text, laid out by tabulate in each output format."""

import csv
import io
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, zip_longest
from typing import Any

from linstat.report import cells

_PROSE_WIDTH, _WIDEST_GAP = 46, 6
# With no colour named, a browser takes the text's, and Word takes black.
_RULE = "1px solid"
# Spaces about as wide as the characters that they stand in for.
_SPACES = str.maketrans(
    dict.fromkeys("0e+-", "&#8199;")
    | dict.fromkeys("()", "&#8197;")
    | dict.fromkeys("*%<", "&#8194;")
)


@dataclass(frozen=True)
class Grid:
    """The unescaped text of one table.

    A column's `align` is "left", "right", "prose" (on the left, and wrapped in plain text) or
    "starred" (numbers whose stars and parentheses hang past their digits in plain text).
    The last `footer` rows are set off by a rule. `spans` are rows above the header, in which equal
    neighbours are one heading.
    """

    title: str
    header: list[str] | None
    rows: list[list[str]]
    align: list[str]
    footer: int = 0
    spans: Sequence[list[str]] = ()

    @property
    def lines(self) -> list[list[str]]:
        """The header, if any, and the rows."""
        return self.rows if self.header is None else [*self.spans, self.header, *self.rows]

    @property
    def sides(self) -> list[str]:
        """The side of its column that each cell keeps to."""
        return ["left" if align in ("left", "prose") else "right" for align in self.align]

    def ruled(self, lines: list[str], rule: str) -> list[str]:
        """Return laid-out `lines` with `rule` under the header and over the footer."""
        ruled = list(lines)
        if 0 < self.footer < len(self.rows):
            ruled.insert(-self.footer, rule)
        if self.header is not None:
            ruled.insert(1 + len(self.spans), rule)
        return ruled


def to_text(grids: Sequence[Grid], title: str = "", min_width: int = 0) -> str:
    """Return the tables one under another, stretched to one width."""
    width = max([min_width, *(_text_lines(grid, 0)[1] for grid in grids)])
    lines = [title.center(width).rstrip()] if title else []
    for position, grid in enumerate(grids):
        if grid.title:
            lines += ["", grid.title] if lines else [grid.title]
        if grid.title or position == 0:
            lines.append("=" * width)
        lines += [*grid.ruled(_text_lines(grid, width)[0], "-" * width), "=" * width]
    return "\n".join(lines)


def to_html(grid: Grid) -> str:
    """Return a table element with no colours of its own. Rules are on cells, where Word looks."""
    sides = _typeset_sides(grid)

    def cell(tag: str, text: str, side: str, rules: Iterable[str], width: int = 1) -> str:
        style = f"text-align: {side}; padding: 0.25em 0.6em"
        style += "".join(f"; border-{edge}: {_RULE}" for edge in rules)
        style += "; white-space: nowrap" * (side != "left" and " " not in text)
        return f'<{tag}{f" colspan={width}" * (width > 1)} style="{style}">{text}</{tag}>'

    def number(text: str, left: str, right: str) -> str:
        text = cells.escape_html(text).replace("-", "&minus;")
        return left.translate(_SPACES) + text + right.translate(_SPACES)

    head = [
        [
            cell("th", cells.escape_html(text), sides[at], ["bottom"] * bool(at and text), width)
            for text, at, width in _runs(line)
        ]
        for line in grid.spans
    ]
    if grid.header is not None:
        pairs = zip(map(cells.escape_html, grid.header), sides, strict=True)
        head.append([cell("th", text, side, ["bottom"]) for text, side in pairs])
    ends = (len(grid.rows) - grid.footer, len(grid.rows))
    body = [
        [cell("td", *pair, ["bottom"] * (at in ends)) for pair in zip(row, sides, strict=True)]
        for at, row in enumerate(_typeset(grid, cells.escape_html, number), 1)
    ]
    for first in (head or body)[:1]:
        first[:] = [each.replace('style="', f'style="border-top: {_RULE}; ', 1) for each in first]
    above, below = ("\n".join(f"<tr>{''.join(row)}</tr>" for row in part) for part in (head, body))
    caption = (
        '<caption style="caption-side: top; text-align: left; color: inherit; font-weight: bold">'
        f"{cells.escape_html(grid.title)}</caption>\n"
    )
    return (
        '<table style="border-collapse: collapse; table-layout: auto; '
        'margin: 0.6em 0; font-variant-numeric: tabular-nums">\n'
        + (caption if grid.title else "")
        + (f"<thead>{above}</thead>\n" if head else "")
        + f"<tbody>\n{below}\n</tbody>\n</table>"
    )


def html_block(tables: Iterable[str], title: str = "", notes: Iterable[str] = ()) -> str:
    """Wrap table elements in a block where MathJax leaves dollar signs alone."""
    heading = f'<div style="font-weight: bold">{cells.escape_html(title)}</div>'
    # A note fills the width that the tables set, and does not widen the block.
    note_style = "width: 0; min-width: 100%; margin: 0.3em 0; font-size: 90%"
    return "\n".join(
        [
            '<div class="linstat tex2jax_ignore mathjax_ignore" '
            'style="display: inline-block; max-width: 100%; overflow-x: auto">',
            *([heading] if title else []),
            *tables,
            *(f'<p style="{note_style}">{cells.escape_html(note)}</p>' for note in notes),
            "</div>",
        ]
    )


def to_latex(grid: Grid) -> str:
    """Return a booktabs tabular."""

    def number(text: str, *pads: str) -> str:
        hidden = [each.replace("e-00", r"${\times}10^{-0}$") for each in pads]
        hidden = [each.replace("e+00", r"${\times}10^{0}$") for each in hidden]
        hidden[0] = hidden[0].replace("-", "$-$")
        left, right = (rf"\phantom{{{each}}}".replace("%", r"\%") * bool(each) for each in hidden)
        return left + cells.latex_number(text) + right

    def spanning(line: list[str]) -> str:
        runs = [(cells.escape_latex(text), at, width) for text, at, width in _runs(line)]
        texts = [rf"\multicolumn{{{n}}}{{c}}{{{text}}}" if at else text for text, at, n in runs]
        rules = [rf" \cmidrule(lr){{{at + 1}-{at + n}}}" for text, at, n in runs[1:] if text]
        return " & ".join(texts) + r" \\" + "".join(rules)

    header = [] if grid.header is None else [list(map(cells.escape_latex, grid.header))]
    escaped = header + _typeset(grid, cells.escape_latex, number, cells.latex_number)
    body = _lay_out(escaped, grid.sides, lambda texts, *_: " & ".join(texts) + r" \\").splitlines()
    columns = "".join(
        "p{0.4\\linewidth}" if _is_long(grid, at) else side[0]
        for at, side in enumerate(_typeset_sides(grid))
    )
    title = rf"\multicolumn{{{len(grid.sides)}}}{{l}}{{{cells.escape_latex(grid.title)}}} \\"
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            *([title] if grid.title else []),
            r"\toprule",
            *grid.ruled([*map(spanning, grid.spans), *body], r"\midrule"),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def to_markdown(grid: Grid) -> str:
    """Return a pipe table. Markdown demands a header, so a table without one gets a blank one."""
    header, *rows = (
        [cells.escape_markdown(text) for text in line]
        for line in (grid.lines if grid.header else [[""] * len(grid.sides), *grid.rows])
    )
    rule = ["---:" if side == "right" else ":---" for side in grid.sides]
    table = _lay_out([header, rule, *rows], grid.sides, lambda row, *_: f"| {' | '.join(row)} |")
    return f"#### {cells.escape_markdown(grid.title)}\n\n{table}" if grid.title else table


def to_csv(lines: Iterable[Sequence[str]]) -> str:
    """Return comma-separated values in which no cell is a spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([cells.escape_csv(text) for text in line] for line in lines)
    return buffer.getvalue().removesuffix("\n")


def _typeset_sides(grid: Grid) -> list[str]:
    pairs = zip(grid.align, grid.sides, strict=True)
    return ["center" if align == "starred" else side for align, side in pairs]


def _is_long(grid: Grid, at: int) -> bool:
    return grid.align[at] == "prose" and any(len(row[at]) > _PROSE_WIDTH for row in grid.rows)


def _typeset(
    grid: Grid,
    escape: Callable[[str], str],
    padded: Callable[[str, str, str], str],
    on_right: Callable[[str], str] | None = None,
) -> list[list[str]]:
    """Return the rows in a markup, with the numbers of starred columns `padded` to line up."""
    columns = []
    for align, column in zip(grid.align, zip(*grid.rows, strict=True), strict=False):
        plain = on_right if on_right and align == "right" else escape
        pads = cells.decimal_pads(column) if align == "starred" else [None] * len(column)
        columns.append(
            [
                padded(text, *pad) if pad and cells.looks_numeric(text) else plain(text)
                for text, pad in zip(column, pads, strict=True)
            ]
        )
    return [list(row) for row in zip(*columns, strict=True)]


def _runs(line: list[str]) -> list[tuple[str, int, int]]:
    """Return the text, first column and width of each heading in a row of spans."""
    runs = [(line[0], 0, 1)]
    for text, run in groupby(line[1:]):
        runs.append((text, sum(runs[-1][1:]), len(list(run))))
    return runs


def _text_lines(grid: Grid, width: int) -> tuple[list[str], int]:
    """Return the lines of a table spread over `width`, and the least width that it needs."""
    # A number is set apart from text that follows it, or the two would read as a pair.
    gaps = [4 if pair == ("right", "left") else 2 for pair in pairwise(grid.sides)]
    elastic = [place for place, side in enumerate(grid.sides[1:]) if side == "right"]
    overhangs = [
        max((_marks(row[place]) for row in grid.rows), default=0) if align == "starred" else 0
        for place, align in enumerate(grid.align)
    ]
    needed = 0

    def build(texts: list[str], widths: list[int], _: object) -> str:
        nonlocal needed
        needed = sum(widths) + sum(gaps) + sum(overhangs)
        texts = [_hung(text, room) for text, room in zip(texts, overhangs, strict=True)]
        spread = [*gaps, 0]
        for turn, place in enumerate(reversed(elastic)):
            # Far from its name, a number is hard to follow.
            room = max(width - needed, 0)
            spread[place] += min(
                (room + turn) // len(elastic), room if grid.header is None else _WIDEST_GAP
            )
        return "".join(text + " " * gap for text, gap in zip(texts, spread, strict=True)).rstrip()

    header = [] if grid.header is None else [*grid.spans, grid.header]
    rows = [line for row in grid.rows for line in _wrapped(row, grid.align)]
    return _lay_out(header + rows, grid.sides, build).split("\n"), needed


def _marks(text: str) -> int:
    return len(text) - len(text.rstrip(")*"))


def _hung(text: str, room: int) -> str:
    """Widen a cell by `room`, into which only its closing marks reach."""
    marks = min(_marks(text), room)
    return " " * marks + text + " " * (room - marks)


def _wrapped(row: list[str], align: list[str]) -> list[list[str]]:
    """Break a row's prose over as many lines as it needs."""
    pieces = [
        textwrap.wrap(text, _PROSE_WIDTH, break_long_words=False, break_on_hyphens=False)
        if how == "prose"
        else [text]
        for text, how in zip(row, align, strict=True)
    ]
    return [list(line) for line in zip_longest(*pieces, fillvalue="")]


def _lay_out(rows: list[list[str]], sides: list[str], build_row: Callable[..., str]) -> str:
    """Pad the cells to their columns' display widths, and join each row with `build_row`."""
    from tabulate import TableFormat, tabulate

    if not rows:
        return ""
    row_format: Any = build_row
    layout = TableFormat(None, None, None, None, row_format, row_format, 0, None)
    return tabulate(rows, tablefmt=layout, colalign=sides, disable_numparse=True)
