"""Bootstrap intervals and paired tests for the scores on one test set."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import scipy

from analysis.statistics.ranks import ALPHA

FEWEST_UNITS = 8
RESAMPLES = 5000
DRAWS_AT_ONCE = 500_000
PAIR_COLUMNS = ["metric", "system", "other", "difference", "p", "p_holm"]


@dataclass(frozen=True)
class Tally:
    """Counts of clips and correct predictions, by `unit` and `label`. The bootstrap resamples units."""

    unit: str  # "speaker" or "clip".
    clips: pd.Series
    hits: pd.DataFrame  # Per system, the clips recognised: a mean over seeds, as they share the test set.

    @cached_property
    def _unit_of_row(self) -> np.ndarray:
        return pd.factorize(self.clips.index.get_level_values("unit"))[0]

    @cached_property
    def _by_label(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each label, the units that have it, and a table of their clips and each system's hits."""
        table = np.column_stack([self.clips, self.hits]).astype(float)
        return [
            (self._unit_of_row[rows], table[rows]) for rows in self.clips.groupby("label").indices.values()
        ]

    @property
    def units(self) -> int:
        return int(self._unit_of_row.max()) + 1

    @property
    def unseen_share(self) -> float:
        """The upper 95% bound on the frequency of an event that occurs in none of the test clips."""
        return float(exact_interval(np.array(0), self.clips.sum())[1]) / 100

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """`low` and `high` by metric and system."""
        low, high = interval(self.resampled(seed=0), self.units, axis=1)
        # If every clip is right then so is every resample, and the interval would have no width.
        scores, luck = self.scores(np.ones((1, self.units)))[:, 0], self.unseen_share
        unlucky, lucky = scores * (1 - luck), scores + (100 - scores) * luck
        low, high = np.minimum(low, unlucky), np.maximum(high, lucky)
        index = pd.MultiIndex.from_product([["UA", "WA"], self.hits.columns], names=["metric", "system"])
        return pd.DataFrame({"low": low.ravel(), "high": high.ravel()}, index=index)

    def resampled(self, seed: int) -> np.ndarray:
        """Return the `scores` of the bootstrap resamples. The same seed and units give the same resamples."""
        random, units = np.random.default_rng(seed), self.units
        batches = -(-RESAMPLES * len(self.clips) // DRAWS_AT_ONCE)
        scores = []
        for batch in np.array_split(np.arange(RESAMPLES), min(batches, RESAMPLES)):
            drawn = random.integers(units, size=(len(batch), units)) + units * np.arange(len(batch))[:, None]
            scores.append(self.scores(np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)))
        return np.concatenate(scores, axis=1)

    def scores(self, repeats: np.ndarray) -> np.ndarray:
        """Return [UA and WA, resamples, systems]. `repeats` counts each unit in each resample."""
        sums = np.stack([repeats.take(units, axis=1) @ table for units, table in self._by_label])
        clips, hits = sums[..., :1], sums[..., 1:]
        ua = (hits / np.maximum(clips, 1)).sum(axis=0) / (clips > 0).sum(axis=0)
        return 100 * np.stack([ua, hits.sum(axis=0) / clips.sum(axis=0)])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A test of each pair of systems, better one first. Holm's correction covers one metric's pairs."""
        in_class = self.clips.groupby("label").transform("sum")
        classes = self.clips.groupby("label").ngroups
        rows = []
        for metric, divisor in (("UA", classes * in_class), ("WA", self.clips.sum())):
            # Each unit's contribution. They sum to the score.
            shares = (100 * self.hits.div(divisor, axis="index")).groupby("unit").sum()
            ordered = {name: shares[name].to_numpy() for name in shares.sum().sort_values().index[::-1]}
            for system, other in combinations(ordered, 2):
                gaps = ordered[system] - ordered[other]
                rows.append((metric, system, other, gaps.sum(), paired_p(gaps, coarse=self.unit == "clip")))
        table = pd.DataFrame(rows, columns=PAIR_COLUMNS[:-1])
        return table.assign(p_holm=table.groupby("metric")["p"].transform(holm))

    def versus(self, metric: str, system: str) -> pd.DataFrame:
        """Return one system's pairs, indexed by the `other`. A positive `difference` is in its favour."""
        pairs = self.pairs[self.pairs["metric"] == metric]
        swapped = pairs.assign(system=pairs["other"], other=pairs["system"], difference=-pairs["difference"])
        both = pd.concat([pairs, swapped])
        return both[both["system"] == system].set_index("other")


@dataclass(frozen=True)
class TaskPredictions:
    """The predictions for one task's labelled test clips, by every system and seed that has a score."""

    rows: pd.DataFrame  # `system, seed, clip, speaker, label, predicted`
    labels: list[str]

    @cached_property
    def _seeds(self) -> pd.Series:
        return self.rows.groupby("system")["seed"].nunique()

    @cached_property
    def speakers(self) -> int:
        return self.rows["speaker"].nunique()

    @cached_property
    def tally(self) -> Tally | None:
        """The tally by speaker if there are enough speakers, else by clip, or None if clips are too few."""
        unit = "speaker" if self.speakers >= FEWEST_UNITS else "clip"
        # Clips without a speaker might all be one person's, so they count as one speaker.
        rows = self.rows.assign(
            unit=self.rows[unit].fillna(""), hit=self.rows["label"] == self.rows["predicted"]
        )
        hits = rows.groupby(["unit", "label", "system"])["hit"]
        clips = (hits.size().unstack() / self._seeds).iloc[:, 0]
        tally = Tally(unit, clips, hits.sum().unstack() / self._seeds)
        return tally if tally.units >= FEWEST_UNITS else None

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """The `clips` per seed and their `percent` of the label's, by system, label and prediction."""
        clips = self.rows.groupby(["system", "label", "predicted"]).size().div(self._seeds, level="system")
        percent = 100 * clips / clips.groupby(["system", "label"]).transform("sum")
        return pd.DataFrame({"clips": clips, "percent": percent})

    def matrix(self, system: str) -> pd.DataFrame:
        """Return a system's confusion matrix, with true labels in rows, in percent of each row."""
        percent = self.confusions.loc[system, "percent"].unstack(fill_value=0)
        tested = [label for label in self.labels if label in percent.index]
        return percent.reindex(index=tested, columns=self.labels, fill_value=0)


def interval(resampled: np.ndarray, units: int, axis: int = 0) -> np.ndarray:
    """Return the expanded percentile interval. With eight speakers, the plain one misses twice as often."""
    tail = scipy.special.ndtr(np.sqrt(units / (units - 1)) * scipy.special.stdtrit(units - 1, ALPHA / 2))
    return np.quantile(resampled, [tail, 1 - tail], axis=axis)


def exact_interval(right: np.ndarray, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Clopper-Pearson interval of an accuracy on randomly drawn clips, in percent."""
    low = np.where(right > 0, scipy.special.betaincinv(right, clips - right + 1, ALPHA / 2), 0)
    high = np.where(right < clips, scipy.special.betaincinv(right + 1, clips - right, 1 - ALPHA / 2), 1)
    return 100 * low, 100 * high


def paired_p(gaps: np.ndarray, coarse: bool = False) -> float:
    """Return the p-value of a two-sided paired t-test on the differences `gaps`.

    A resampled p-value would be too coarse to survive Holm's correction. Differences that take few values
    (`coarse`), or only one, are far from normal, so their p is at least the sign test's smallest.
    """
    gaps = gaps.round(12)
    all_agree = min(1.0, 2.0 ** (1 - int(np.count_nonzero(gaps))))
    if np.ptp(gaps) == 0:
        return all_agree
    t = gaps.mean() / gaps.std(ddof=1) * np.sqrt(len(gaps))
    p = float(2 * scipy.special.stdtr(len(gaps) - 1, -abs(t)))
    return max(p, all_agree) if coarse else p


def holm(p_values: np.ndarray | pd.Series) -> np.ndarray:
    """Return the p-values adjusted by Holm's method, which controls the family-wise error rate."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
