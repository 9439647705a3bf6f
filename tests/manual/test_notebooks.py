"""The worked examples run, and print what is stored in them."""

import ast
import contextlib
import io
import json
import re

import pytest
from matplotlib.figure import Figure

from tests.manual.notebooks import NOTEBOOKS

STALE = "Run python -m tests.manual.notebooks"
NUMBER = r"(?<![\w.])-?\d+\.?\d*(?:e[-+]\d+)?"


def run(source, scope):
    """Return what a cell prints, and the value of its last line."""
    statements = ast.parse(source).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.Constant(None)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(statements, []), "<cell>", "exec"), scope)
        value = eval(ast.unparse(last), scope)
    return printed.getvalue(), value


def numbers(text):
    return sorted(map(float, re.findall(NUMBER, text)))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_prints_what_it_holds(path):
    scope = {}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] != "code":
            continue
        printed, value = run("".join(cell["source"]), scope)
        shown = [each.get("data") or {"text/plain": each["text"]} for each in cell["outputs"]]
        if isinstance(value, Figure):
            assert sum("image/png" in each for each in shown) == 1, STALE
            continue
        stored = "\n".join("".join(each["text/plain"]) for each in shown)
        found = printed + ("" if value is None else repr(value))
        assert numbers(found) == pytest.approx(numbers(stored), rel=1e-3, abs=1e-9), STALE


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_small_and_says_nothing_of_where_it_ran(path):
    text = path.read_text()
    assert len(text) < 250_000
    assert not re.search(r'\.py:\d|"stderr"|"execution"| at 0x', text)
