"""The text of table cells: numbers that stay informative, and names that stay plain text."""

import html
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from numbers import Integral, Real
from operator import or_
from typing import Any

import pandas as pd

_P_VALUE = re.compile(r"(?i)pr?\s*[>(]|prob\b|(\w+[ _-])?p([ _-]?val(ue)?s?)?([ _-]adj\w*)?$")
_STATISTIC = re.compile(r"[tzF]([ _]?values?)?$")
_DF = re.compile(r"(?i)(\w+[ _])?df([ _]\w+)?$")
_NUMBER = re.compile(r"[(<]?[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf|nan)[)%]?\**$")
# Control characters, line separators and the marks that reverse the direction of a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# An underscore inside a word is not emphasis, so most column names need no backslash.
_MARKDOWN = re.compile(r"[\\`*|$~#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≠≈∞\N{MULTIPLICATION SIGN}"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega leq geq neq "
    "approx infty times"
)
_LATEX = str.maketrans(
    {
        **{special: "\\" + special for special in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # pdflatex stops at these.
        **{letter: rf"$\{name}$" for letter, name in zip(_SYMBOLS, _COMMANDS.split(), strict=True)},
        "\N{MINUS SIGN}": "$-$",
    }
)
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-4, 1e7


def format_number(value: float, decimals: int | None = None) -> str:
    """Return `value` in fixed notation, or in scientific where that would hide or sprawl.

    Examples
    --------
    >>> [format_number(v) for v in (0.78264, 0.0012345, -2502.81, 3e-12, 4e15)]
    ['0.7826', '0.00123', '-2502.81', '3.000e-12', '4.000e+15']
    """
    if value != 0 and not _SMALLEST_FIXED <= abs(value) < _LARGEST_FIXED:
        return f"{value:.3e}"
    if decimals is None:
        decimals = 2 if abs(value) >= 100 else _decimals([value])
    return f"{value:z.{decimals}f}"


def format_p_value(value: float) -> str:
    """Return a p-value so that a small one is never shown as zero.

    Examples
    --------
    >>> [format_p_value(v) for v in (0.04996, 3.21e-28, 0.0)]
    ['0.04996', '3.2e-28', '<1e-300']
    """
    if value < 1e-300:
        return "<1e-300"
    if value < 1e-3:
        return f"{value:.1e}"
    # Rounding must not hide on which side of a customary level the value lies.
    return f"{value:.4g}" if round(value, 4) in (0.001, 0.01, 0.05, 0.1) else f"{value:.4f}"


def format_fact(name: str, value: Any) -> str:
    """Return the text of a value that stands alone beside its name."""
    if not _is_float(value):
        return format_label(value)
    if _P_VALUE.match(name) and not value > 1:
        return format_p_value(value)
    return f"{value:z.0f}" if _is_whole(value) else format_number(value)


def shared_decimals(columns: Sequence[tuple[str, Sequence[Any]]]) -> int:
    """Return the decimal places of a table's numbers, but for tests and degrees of freedom."""
    plain = (
        values
        for name, values in columns
        if not any(kind.match(name) for kind in (_P_VALUE, _STATISTIC, _DF))
    )
    return _decimals([value for values in plain for value in values if _is_float(value)])


def format_column(name: str, values: Sequence[Any], shared: int | None = None) -> list[str]:
    """Return the text of a column, whose numbers share their decimal places."""
    numbers = [value for value in values if _is_float(value) and math.isfinite(value)]
    p_values = _P_VALUE.match(name) and all(0 <= value <= 1 for value in numbers)
    decimals = (
        3 if _STATISTIC.match(name) else 1 if _DF.match(name) else shared or _decimals(numbers)
    )
    whole = all(map(_is_whole, numbers))

    def text(value: Any) -> str:
        if not _is_float(value):
            return format_label(value)
        if p_values:
            return format_p_value(value)
        return f"{value:z.0f}" if whole else format_number(value, decimals)

    return [text(value) for value in values]


def format_label(value: Any) -> str:
    """Return a name as one line of printable text."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, tuple):
        return ", ".join(map(format_label, value))
    text = f"{value:.12g}" if _is_float(value) else str(value)
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def looks_numeric(text: str) -> bool:
    """Say whether `text` is a number, perhaps in parentheses or with stars."""
    return _NUMBER.match(text) is not None


def escape_html(text: str) -> str:
    """Return `text` with no live markup."""
    # Word guesses a file's encoding, and cannot get ASCII wrong.
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def escape_latex(text: str) -> str:
    """Return LaTeX that typesets as `text`."""
    escaped = re.sub(r"([-`'])(?=\1)|[!?](?=`)", r"\g<0>{}", text.translate(_LATEX))
    # At the start of a row these would be read as arguments of the line break before them.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def latex_number(text: str) -> str:
    """Return LaTeX for a cell; a number gets a true minus sign and a power of ten."""
    if not looks_numeric(text):
        return escape_latex(text)
    escaped = escape_latex(text).replace("inf", r"$\infty$")
    escaped = re.sub(r"e\+?(-?)0*(\d+)", r"${\\times}10^{\1\2}$", escaped)
    return re.sub(r"(?<!\{)-", "$-$", escaped).replace("$$", "")


def decimal_pads(column: Sequence[str]) -> list[tuple[str, str]]:
    """Return what each decimal number lacks, on its left and right, to be as wide as the others."""
    shapes = {
        text: re.fullmatch(r"(.*)\.([^e]*)(e[-+]\d+)?(.*)", re.sub(r"\d", "0", text))
        for text in column
        if looks_numeric(text)
    }
    sides = {
        text: (Counter(found[1]), Counter([*found[2], *filter(None, [found[3]]), *found[4]]))
        for text, found in shapes.items()
        if found
    }
    widest = [reduce(or_, each) for each in zip(*sides.values(), strict=True)]

    def pad(text: str, side: int) -> str:
        return "".join((widest[side] - sides[text][side]).elements()) if text in sides else ""

    return [(pad(text, 0), pad(text, 1)) for text in column]


def escape_markdown(text: str) -> str:
    """Return Markdown that renders as `text`."""
    return _MARKDOWN.sub(r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;")


def escape_csv(text: str) -> str:
    """Return `text` so that a spreadsheet does not run it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not looks_numeric(text)
    return "'" + text if is_formula else text


def _decimals(numbers: Sequence[float]) -> int:
    """Return the places that give the smallest number three digits, and at least four places."""
    sizes = [abs(value) for value in numbers if _SMALLEST_FIXED <= abs(value) < _LARGEST_FIXED]
    return max(4, 2 - math.floor(math.log10(min(sizes, default=1))))


def _is_float(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral)


def _is_whole(value: float) -> bool:
    return abs(value) < 1e12 and abs(value - round(value)) <= 1e-14 * abs(value)
