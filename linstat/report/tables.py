"""Tables and summaries, as text, HTML, LaTeX, Markdown and CSV."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

import pandas as pd

from linstat.report import cells, grids
from linstat.report.grids import Grid

_PAGE_WIDTH = 78
_COMPACT = r"\footnotesize\setlength{\tabcolsep}{3pt}%"


class Table:
    """A frame of numbers and text, ready to print.

    Numbers in a column share their decimal places, and turn to scientific notation when tiny or
    huge. A column named like a p-value (``P>|t|``, ``PR(>F)``, ``pvalue``) never shows zero.
    None is an empty cell. Text is never read as a number or as markup.

    Parameters
    ----------
    frame : DataFrame
        The values, kept at full precision as `frame`. The index labels the rows.
    title : str, optional
        A heading.

    Examples
    --------
    >>> frame = pd.DataFrame({"coef": [1.5, -2e-9], "P>|t|": [0.25, 1e-12]}, index=["x", "007"])
    >>> print(Table(frame))
    ========================
               coef    P>|t|
    ------------------------
    x        1.5000   0.2500
    007  -2.000e-09  1.0e-12
    ========================
    """

    def __init__(self, frame: pd.DataFrame, title: str | None = None) -> None:
        self.frame = frame
        self.title = title

    @property
    def data(self) -> list[list[str]]:
        """The text of the cells, row by row, starting with the header if there is one."""
        return self._grid().lines

    def as_text(self) -> str:
        """Return the table for a fixed-width font."""
        return grids.to_text([self._grid()])

    def as_html(self) -> str:
        """Return an HTML table that takes its colours from the page."""
        return grids.html_block([grids.to_html(self._grid())])

    def as_latex_tabular(self) -> str:
        """Return a LaTeX ``tabular``, which needs the booktabs package."""
        return grids.to_latex(self._grid())

    def as_latex(self) -> str:
        """Return `as_latex_tabular`, under the name that a summary has."""
        return self.as_latex_tabular()

    def as_markdown(self) -> str:
        """Return a Markdown pipe table."""
        return grids.to_markdown(self._grid())

    def as_csv(self) -> str:
        """Return comma-separated values, with the digits that the other formats show."""
        return grids.to_csv(self._grid().lines)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _grid(self) -> Grid:
        index = self.frame.index
        names = [cells.format_label(name) for name in self.frame.columns]
        labels = [
            [cells.format_label(label) for label in index.get_level_values(level)]
            for level in range(index.nlevels)
        ]
        named = [(name, self.frame.iloc[:, at].tolist()) for at, name in enumerate(names)]
        decimals = cells.shared_decimals(named)
        columns = [cells.format_column(name, values, decimals) for name, values in named]
        numeric = [all(map(cells.looks_numeric, filter(None, column))) for column in columns]
        return Grid(
            title=cells.format_label(self.title),
            header=[*map(cells.format_label, index.names), *names],
            rows=[list(row) for row in zip(*labels, *columns, strict=True)],
            align=["left"] * len(labels) + ["right" if flag else "prose" for flag in numeric],
        )


class _Facts(Table):
    """Named values, two to a line."""

    def _grid(self) -> Grid:
        pairs = [
            [f"{cells.format_label(name)}:" if name else "", cells.format_fact(str(name), value)]
            for name, value in self.frame["value"].items()
        ]
        half = (len(pairs) + 1) // 2
        sides = zip_longest(pairs[:half], pairs[half:], fillvalue=["", ""])
        rows = [[*left, *right] for left, right in sides]
        return Grid(cells.format_label(self.title), None, rows, ["left", "right"] * 2)


def _grid_of(table: Table | pd.DataFrame) -> Grid:
    return (table if isinstance(table, Table) else Table(table))._grid()  # noqa: SLF001


def facts_table(pairs: Sequence[tuple[str, object]], title: str | None = None) -> Table:
    """Return a table of named values: the first half down the left, the rest down the right.

    A name that starts with ``Prob`` marks a p-value, and ``("", "")`` leaves a gap. The table's
    `frame` has the names as its index and one column, ``value``.

    Examples
    --------
    >>> print(facts_table([("Model", "OLS"), ("Rows", 342), ("R-squared", 0.78264)]))
    =================================
    Model:  OLS    R-squared:  0.7826
    Rows:   342
    =================================
    """
    names = [name.removesuffix(":") for name, _ in pairs]
    values = pd.Series([value for _, value in pairs], index=names, dtype=object)
    return _Facts(values.to_frame("value"), title)


class Summary:
    """A title, some tables and the notes that go with them.

    It prints as text in a terminal and shows as HTML in a notebook.

    Parameters
    ----------
    title : str or None
        A heading.
    tables : sequence of Table or DataFrame
        Kept, as given, in the list `tables`.
    notes : sequence of str
        Sentences for the reader, kept in the list `notes`.

    Examples
    --------
    >>> summary = Summary("Fit", [pd.DataFrame({"coef": [0.5]}, index=["a|b"])], ["Few rows."])
    >>> print(summary.as_csv())
    Fit
    ,coef
    a|b,0.5000
    [1] Few rows.
    """

    _least_width = _PAGE_WIDTH

    def __init__(
        self,
        title: str | None,
        tables: Iterable[Table | pd.DataFrame],
        notes: Iterable[str] = (),
    ) -> None:
        self.title = title
        self.tables = list(tables)
        self.notes = list(notes)

    def add_extra_txt(self, etext: Iterable[str]) -> None:
        """Add each string of `etext` as a note."""
        self.notes.extend([etext] if isinstance(etext, str) else etext)

    def as_text(self) -> str:
        """Return the summary for a fixed-width font, with all its tables equally wide."""
        text = grids.to_text(self._grids(), self._heading(), self._least_width)
        notes = [
            line
            for note in self._numbered_notes()
            for line in textwrap.wrap(
                note,
                _PAGE_WIDTH,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
        ]
        return "\n".join([text, "", "Notes:", *notes]) if notes else text

    def as_html(self) -> str:
        """Return HTML that takes its colours from the page, so it suits light and dark themes."""
        tables = [grids.to_html(grid) for grid in self._grids()]
        return grids.html_block(tables, self._heading(), self._numbered_notes())

    def as_latex(self) -> str:
        """Return centred LaTeX ``tabular`` environments, which need the booktabs package."""
        parts = [rf"\textbf{{{cells.escape_latex(self._heading())}}}"] if self.title else []
        # At full size, seven columns are wider than the text of an article.
        parts += [rf"{{{_COMPACT}" + f"\n{grids.to_latex(grid)}}}" for grid in self._grids()]
        body = "\n".join([r"\begin{center}", "\n\n\\medskip\n".join(parts), r"\end{center}"])
        notes = [rf"\noindent {cells.escape_latex(note)}" for note in self._numbered_notes()]
        return "\n\n".join([body, *notes])

    def as_markdown(self) -> str:
        """Return Markdown with pipe tables."""
        parts = [f"### {cells.escape_markdown(self._heading())}"] if self.title else []
        parts += [grids.to_markdown(grid) for grid in self._grids()]
        return "\n\n".join([*parts, *map(cells.escape_markdown, self._numbered_notes())])

    def as_csv(self) -> str:
        """Return the title, the tables and the notes as comma-separated values."""
        lines = [[self._heading()]] if self.title else []
        for grid in self._grids():
            lines += [[grid.title], *grid.lines] if grid.title else grid.lines
        return grids.to_csv(lines + [[note] for note in self._numbered_notes()])

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _heading(self) -> str:
        return cells.format_label(self.title)

    def _grids(self) -> list[Grid]:
        return [_grid_of(table) for table in self.tables]

    def _numbered_notes(self) -> list[str]:
        return [
            f"[{number}] " + cells.format_label(note.replace("\n", " "))
            for number, note in enumerate(self.notes, 1)
        ]


class SideBySide(Summary):
    """Estimates with a column for each model, above `footer` rows of facts about the fits."""

    _least_width = 0
    # The pickles of the first release lack these.
    _spans: Sequence[list[str]] = ()
    _label: str | None = None
    _mathematics: Sequence[str] = ()

    def __init__(
        self,
        frame: pd.DataFrame,
        footer: int,
        notes: Iterable[str],
        spans: Sequence[list[str]] = (),
        caption: str | None = None,
        label: str | None = None,
        mathematics: Sequence[str] = (),
    ) -> None:
        super().__init__(caption, [frame], notes)
        self._footer, self._spans, self._label = footer, spans, label
        self._mathematics = mathematics

    def as_latex(self) -> str:
        """Return a booktabs table over its notes, which floats if it has a caption or a label."""
        floats = self.title or self._label
        notes = " ".join(cells.format_label(note.replace("\n", " ")) for note in self.notes)
        notes = re.sub(r"(p<\.01)(?= |$)", r"\1.", notes)
        notes = re.sub(r"p\\textless\{\}(\.\d+)", r"$p<\1$", cells.escape_latex(notes))
        lines = [r"\begin{table}[htbp]", r"\centering"] if floats else [r"\begin{center}"]
        lines += [rf"\caption{{{cells.escape_latex(self._heading())}}}"] * bool(floats)
        lines += [rf"\label{{{self._label}}}"] * bool(self._label)
        # The box gives the notes the table's width, with no further package.
        tabulars = "\n".join(map(grids.to_latex, self._grids()))
        for text in self._mathematics:
            tabulars = tabulars.replace(cells.escape_latex(cells.format_label(text)), text)
        # A table wider than the text then reaches equally into both margins.
        centred = r"\makebox[\linewidth]"
        lines += [r"\smallskip\sbox0{%", tabulars + "}%"]
        lines += [centred + r"{\usebox0}\par\nopagebreak\smallskip"]
        below = rf"{centred}{{\parbox{{\wd0}}{{\footnotesize\raggedright {notes}}}}}"
        lines += [below] * bool(notes)
        return "\n".join([*lines, r"\end{table}" if floats else r"\end{center}"])

    def _grids(self) -> list[Grid]:
        first, *others = super()._grids()
        align = ["left"] + ["starred"] * (len(first.align) - 1)
        # The user may have taken columns out of the frame.
        spans = [line for line in self._spans if len(line) == len(align)]
        return [replace(first, align=align, footer=self._footer, spans=spans), *others]


class FramedSummary(Summary):
    """A summary whose `tables` are frames of numbers, and which prints as the plain one does."""

    def __init__(
        self, plain: Summary, tables: list[pd.DataFrame], number: Callable[[float], str] | None
    ) -> None:
        super().__init__(plain.title, tables, plain.notes)
        self._number = number

    def _grids(self) -> list[Grid]:
        return [_grid_of(self._shown(table)) for table in self.tables]

    def _shown(self, table: Table | pd.DataFrame) -> Table | pd.DataFrame:
        if isinstance(table, Table):
            return table
        if list(table.columns) == ["value"]:
            return facts_table([(str(name), value) for name, value in table["value"].items()])
        return table if self._number is None else table.map(self._number)
