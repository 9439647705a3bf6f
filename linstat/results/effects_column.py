"""A frame of effects, seen as a fit, so that it can be a column of a table."""

import pandas as pd

from linstat.data.design import Design, Variable
from linstat.data.sample import Sample
from linstat.results.base import Model


class _Averages(Model):
    _name = "Effects"


def is_effects(value: object) -> bool:
    """Tell whether a value is a frame from ``marginal_effects`` or ``average_predictions``."""
    return isinstance(value, pd.DataFrame) and "estimate" in value and "response" in value.attrs


class EffectsColumn:
    """Has an effect for each coefficient, and the response and the rows of the fit behind them."""

    def __init__(self, effects: pd.DataFrame) -> None:
        names = [
            ", ".join(
                str(key) if level == "term" else f"{level} = {key}"
                for level, key in zip(effects.index.names, keys, strict=True)
            )
            for keys in effects.index.to_frame().itertuples(index=False)
        ]
        self._table = effects.set_axis(names).rename(columns={"estimate": "coef"})
        sample, variables = Sample(), list(map(Variable, names))
        sample.design = Design(
            None, Variable(effects.attrs["response"]), variables, None, False, names
        )
        sample.nobs, sample.weighted = effects.attrs["nobs"], False
        self.model = _Averages(sample)

    def coef_table(self) -> pd.DataFrame:
        """Return the effects under the headings of coefficients."""
        return self._table
