import pandas as pd
import pytest
import statsmodels.datasets

from linstat import ArgumentError, datasets

SHAPES = {
    "chicks": (578, 4),
    "grunfeld": (220, 5),
    "house_votes": (435, 17),
    "longley": (16, 7),
    "macrodata": (203, 14),
    "penguins": (344, 8),
    "portal_rodents": (26, 25),
    "stackloss": (21, 4),
    "tecator": (215, 103),
}


def test_every_set_has_its_shape_credit_and_terms():
    assert {name: datasets.load(name).shape for name in datasets.names()} == SHAPES
    for name in SHAPES:
        assert "\nCredit: " in datasets.describe(name)
        assert "\nTerms: " in datasets.describe(name)
    assert "as long as this permission" in datasets.describe("tecator")


@pytest.mark.parametrize("name", ["grunfeld", "longley", "macrodata", "stackloss"])
def test_values_equal_their_source(name):
    source = getattr(statsmodels.datasets, name).load_pandas().data
    pd.testing.assert_frame_equal(datasets.load(name), source, check_dtype=False, rtol=1e-14)


def test_votes_are_ones_zeros_and_gaps():
    votes = datasets.load("house_votes")
    assert votes.pop("party").value_counts().to_dict() == {"democrat": 267, "republican": 168}
    assert len(votes.dropna()) == 232
    assert set(votes.dropna().to_numpy().ravel()) == {0, 1}


def test_each_load_is_a_new_frame():
    first = datasets.load("penguins")
    first.loc[0, "body_mass_g"] = 0
    assert datasets.load("penguins").loc[0, "body_mass_g"] == 3750


@pytest.mark.parametrize("name", ["penguin", "../pyproject", None])
def test_an_unknown_name_lists_the_known(name):
    for call in datasets.load, datasets.describe:
        with pytest.raises(ArgumentError, match="'penguins'"):
            call(name)
