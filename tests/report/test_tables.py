import csv
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from wcwidth import wcswidth

from linstat.report import cells
from linstat.report.tables import Summary, Table, facts_table

AWKWARD = [
    "<b>x</b>",
    "5%&$_#^{",
    "a|b",
    "a\\|b",
    "1e5",
    "007",
    "1,000",
    "True",
    "体重",
    "_a_ *b* `c` ~~d~~",
    "[link](page)",
    "&amp;",
    "g[T.a_b]",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def everywhere(name):
    frame = pd.DataFrame({name: [1.5], "level": [name]}, index=[name])
    return Summary(name, [facts_table([("Response", name)]), Table(frame, name)], [name])


def rendered(markdown):
    parser = MarkdownIt("commonmark")
    return Page(parser.enable(["table", "strikethrough"]).render(markdown))


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text(name):
    summary = everywhere(name)
    structure = {"div", "table", "caption", "thead", "tbody", "tr", "th", "td", "p", "h3", "h4"}
    for page in Page(summary._repr_html_()), rendered(summary.as_markdown()):
        assert page.tags <= structure
        assert page.texts.count(name) == 6
        assert f"[1] {name}" in page.texts
    assert str(summary).count(name) == 7
    assert [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row].count(
        name
    ) == 6


@given(st.text("ab1 _*`[]()<>|\\$&#~!:", min_size=1).map(str.strip).filter(bool))
def test_any_punctuation_survives_markdown(name):
    assert name in rendered(Table(pd.DataFrame({"x": [1.5]}, [name])).as_markdown()).texts


@pytest.mark.parametrize("name", AWKWARD)
def test_latex_has_no_live_special_character(name):
    latex = Table(pd.DataFrame({"x": [1.5]}, index=[name])).as_latex_tabular()
    row = latex.splitlines()[4].removesuffix(r"\\")
    bare = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{\}", "", row)
    assert bare.count("&") == 1
    assert not set(bare) & set("\\%$#_{}^~<>|")
    assert not row.startswith(("[", "*"))


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "-1+1"])
def test_csv_holds_no_formula(name):
    text = Table(pd.DataFrame({"x": [-1.5]}, index=[name])).as_csv()
    assert list(csv.reader(io.StringIO(text)))[1] == ["'" + name, "-1.5000"]


def test_html_sets_no_colour_and_is_hidden_from_mathjax():
    html = everywhere("$a$").as_html()
    assert "tex2jax_ignore mathjax_ignore" in html.splitlines()[0]
    assert set(re.findall(r"color: (\w+)", html)) == {"inherit"}
    assert "background" not in html


def test_text_is_aligned_whatever_the_names_and_sizes():
    names = ["x" * 90, "体重", "e\u0301", "two\nlines", "\x1b[31m"]
    frame = pd.DataFrame({"coef": [1e-300, -4e17, 3.5, np.nan, np.inf], "t": 1.5}, index=names)
    facts = facts_table([("Dep. Variable", "体重"), ("AIC", 1e40)])
    lines = str(Summary(None, [facts, Table(frame)])).splitlines()
    assert len(lines) == 11
    assert len({wcswidth(line) for line in lines}) == 1


@given(st.lists(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300), min_size=1))
def test_every_number_keeps_three_digits(values):
    shown = [float(text) for text in cells.format_column("coef", values)]
    assert shown == pytest.approx(values, rel=5.1e-3, abs=0)


@pytest.mark.parametrize("name", ["P>|t|", "P>|z|", "PR(>F)", "Pr(>F)", "pvalue", "p_value", "p"])
def test_p_values_are_never_zero(name):
    shown = cells.format_column(name, [0.0, 3e-20, 0.04999, 0.5, np.nan])
    assert shown == ["<1e-300", "3.0e-20", "0.04999", "0.5000", "nan"]


def test_a_column_that_merely_starts_with_p_is_not_a_p_value():
    assert cells.format_column("proportion", [0.0, 0.5]) == ["0.0000", "0.5000"]


def test_data_has_the_header_then_the_rows():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["g", "k"])
    frame = pd.DataFrame({"df": [2.0, 7.0], "F": [1.23456, np.nan]}, index)
    assert Table(frame).data == [
        ["g", "k", "df", "F"],
        ["a", "1", "2", "1.235"],
        ["b", "2", "7", "nan"],
    ]


def test_facts_run_down_the_left_then_the_right():
    table = facts_table([("Rows", 342.0), ("AIC:", 5031.523), ("Prob(JB)", 1e-9)])
    assert table.data == [["Rows:", "342", "Prob(JB):", "1.0e-09"], ["AIC:", "5031.52", "", ""]]
    assert table.frame.loc["AIC", "value"] == 5031.523


def test_prose_is_wrapped_in_text_only():
    advice = "word " * 40 + "end"
    table = Table(pd.DataFrame({"advice": [advice]}, index=["check"]))
    assert max(map(len, table.as_text().splitlines())) < 60
    assert table.as_text().count("word") == 40
    assert advice in table.as_html()


def test_notes_appear_only_when_there_are_some():
    summary = Summary("Title", [pd.DataFrame({"x": []})])
    assert "Notes" not in str(summary)
    summary.add_extra_txt(["Added later."])
    for text in str(summary), summary.as_html(), summary.as_latex(), summary.as_markdown():
        assert "[1] Added later." in text
