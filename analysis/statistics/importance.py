"""Which searched settings mattered, judged on runs of one length."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy

from analysis.statistics.ranks import ALPHA
from analysis.statistics.searches import SEARCH, ranges_of, searched_values
from analysis.statistics.uncertainty import holm

FEWEST_TRIALS, TRIALS_A_SETTING = 10, 2
GROUPS = 4


@dataclass(frozen=True)
class Sweep:
    """The trials of one or more searches of the same space, and the scores of their short or whole runs."""

    trials: pd.DataFrame  # From `with_states`.
    short: bool

    @classmethod
    def of(cls, trials: pd.DataFrame) -> list["Sweep"]:
        """Return the sweep that has every trial and, if that is of short runs, the one of the whole runs."""
        if trials["screened"].isna().all() and not trials["pruned"].any():
            return [cls(trials, short=False)]
        return [cls(trials, short=True), cls(trials[~trials["pruned"]], short=False)]

    @cached_property
    def scores(self) -> pd.Series:
        """Each run's objective, which is NaN if it failed or collapsed."""
        scores = self.trials["screened" if self.short else "objective"]
        return scores.where(scores >= 0)

    @cached_property
    def ranges(self) -> dict[str, dict[str, Any]]:
        return ranges_of(self.trials)

    @cached_property
    def values(self) -> pd.DataFrame:
        """The settings that differ between trials. A choice is given by its number in the range."""
        values = searched_values(self.trials)
        for name in values:
            if choices := self.ranges[name].get("choices"):
                values[name] = [choices.index(each[name]) for each in self.trials["searched"]]
        return values.loc[:, values.nunique() > 1]

    @cached_property
    def _places(self) -> pd.DataFrame:
        """Each distinct set of `values`, indexed by its mean rank within a search, from 0 to 1.

        Ranks make searches comparable, and put failures last. Searches with one seed begin with the same
        values, and repeating a set of values tells nothing about which of them mattered.
        """
        searches = [self.trials[key] for key in SEARCH]
        place = self.scores.groupby(searches).rank(pct=True, na_option="top")
        means = place.groupby([self.values[name] for name in self.values]).mean()
        return means.index.to_frame().set_axis(means.to_numpy())

    @property
    def distinct(self) -> int:
        """The number of different sets of values whose run has a score."""
        scored = self.values[self.scores.notna()]
        return min(1, len(scored)) if scored.empty else len(scored.drop_duplicates())

    @property
    def needed(self) -> int:
        return max(FEWEST_TRIALS, TRIALS_A_SETTING * self.values.shape[1])

    @property
    def enough(self) -> bool:
        return self.distinct >= self.needed

    @cached_property
    def p_holm(self) -> pd.Series | None:
        """Kruskal and Wallis's test of each setting's `groups`, with Holm's correction over the settings.

        It is None if the trials are too few, or all score the same.
        """
        if not self.enough or np.ptp(self._places.index) < 1e-9:
            return None
        places = self._places
        groups = (places.index.groupby(self.groups(name, places[name])).values() for name in places)
        return pd.Series(
            holm(np.array([scipy.stats.kruskal(*each).pvalue for each in groups])), places.columns
        )

    @cached_property
    def effects(self) -> pd.DataFrame | None:
        """Each setting's `importance` in percent, largest first, and whether its effect is `clear`."""
        if (p := self.p_holm) is None:
            return None
        table = pd.DataFrame(
            {"importance": _importance(self._places, self.ranges), "p_holm": p, "clear": p < ALPHA}
        )
        return table.rename_axis("setting").sort_values(["importance", "setting"], ascending=[False, True])

    def groups(self, name: str, values: pd.Series) -> np.ndarray:
        """Number a setting's values by choice, or else by the quarter of their span that they lie in.

        Groups of equal size would all lie near the best values, where a search makes most of its trials.
        """
        if "choices" in (given := self.ranges[name]):
            return values.to_numpy()
        return pd.cut(np.log(values) if given.get("log") else values, GROUPS, labels=False).to_numpy()


def _importance(places: pd.DataFrame, ranges: dict[str, dict[str, Any]]) -> pd.Series:
    """Return Optuna's importance of each column for the index, in percent."""
    import optuna  # It and its forest are slow to import, and most reports need neither.

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.CategoricalDistribution(range(len(ranges[name]["choices"])))
        if "choices" in ranges[name]
        else optuna.distributions.FloatDistribution(places[name].min(), places[name].max())
        for name in places
    }
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=values, distributions=distributions, value=place)
        for place, values in zip(places.index, places.to_dict("records"), strict=True)
    )
    # Optuna's default, PED-ANOVA, looks at the best tenth of the trials: of thirty, that is three.
    forest = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
    return 100 * pd.Series(optuna.importance.get_param_importances(study, evaluator=forest))
