"""`predict --adapt`: adapt an `auto` export to the segments of one call, as a study adapts to its target."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from analysis.tables import counted
from grid import terminal
from grid.exports.recordings import identified
from grid.exports.segments import Segment
from grid.exports.stored import StoredModel
from grid.planning.folds import speaker_numbers
from grid.planning.task_summary import shares_words
from trainables.corpora.audio_index import AudioIndex
from trainables.errors import InputError
from trainables.features.cache import FeatureStore
from trainables.files import fingerprint
from trainables.methods.auto import Auto
from trainables.methods.auto_without_source import AutoWithoutSource
from trainables.problem import Labelled, Problem

FEWEST_CLIPS_A_CLASS = 5
NO_CLIPS = Labelled((), ())


def study_target(problem: Problem) -> dict[str, Any]:
    """Return what the study was told about its target's clips, for model.json."""
    checked = dict(zip(problem.checked.clips, problem.checked.labels, strict=True))
    return {"clips": fingerprint(problem.target), "shares": problem.shares, "checked": checked}


class Adapter:
    def __init__(self, model: StoredModel, shares: Any) -> None:
        if type(model.method) is not Auto:
            raise InputError(f"only an export of `auto` can adapt, and this one has `{model.method.name}`")
        if not model.from_source:
            raise InputError("this export was made by an earlier sergrid, and cannot adapt; export it again")
        self._auto = AutoWithoutSource.of(model.method, model.from_source)
        self._labels, self._study = model.labels, model.study_target
        self._shares = () if shares is None else _class_shares(shares, model.labels)

    def probabilities(
        self, segments: dict[str, Segment], features: FeatureStore, device: torch.device
    ) -> np.ndarray | None:
        """Return [segments, classes] after adapting to them, or None if they are too few."""
        clips = _digests(segments)
        target = clips.sort_values(["with_pauses", "speaker"]).drop_duplicates("digest")
        if len(target) < (fewest := FEWEST_CLIPS_A_CLASS * len(self._labels)):
            terminal.say(
                f"Not adapted: too few clips. It takes {fewest} different ones with speech, and there are "
                f"{len(target)}. The export labels them as it does without --adapt.",
                terminal.err,
            )
            return None
        problem = self._problem(target)
        inputs = self._auto.inputs(features, problem.target, device)
        fitted = self._auto.solve(inputs, problem)
        probabilities = self._auto.predict(fitted.weights, inputs, problem.target, problem.target_speakers)
        self._say(problem, fitted.views["shares"])
        return probabilities[pd.Index(target["digest"]).get_indexer(clips["digest"])]

    def _problem(self, target: pd.DataFrame) -> Problem:
        """Build the problem that a study would. What its user said of these very clips still holds."""
        digests, answers = tuple(target["digest"]), self._study["checked"]
        stated = tuple(self._study["shares"]) if fingerprint(digests) == self._study["clips"] else ()
        checked = target[target["digest"].isin(answers)]
        return Problem(
            len(self._labels),
            NO_CLIPS,
            NO_CLIPS,
            tuple(target.index),
            speaker_numbers(target)[0],
            shares=self._shares or stated,
            checked=Labelled(tuple(checked.index), tuple(answers[each] for each in checked["digest"])),
        )

    def _say(self, problem: Problem, shares: np.ndarray) -> None:
        speakers = max(problem.target_speakers) + 1
        whose = f"of {counted(speakers, 'speaker')}" if speakers else "without speaker ids"
        checked = f", {len(problem.checked.clips)} of them checked in the study" * bool(problem.checked.clips)
        how = "stated" if self._shares else "stated in the study" if problem.shares else "inferred"
        terminal.say(
            f"Adapted to {counted(len(problem.target), 'clip')} {whose}{checked}. "
            f"The classes' shares, as {how}: {shares_words(self._labels, tuple(shares))}."
            + " If you know them, give --shares."
            * (not problem.shares),
            terminal.err,
        )


def _digests(segments: dict[str, Segment]) -> pd.DataFrame:
    """Return each segment's speaker, and the digests that a study gives it with and without its pauses."""
    whole = identified([replace(each.sound, pauses=()) for each in segments.values()], AudioIndex())
    rows = [
        (speaker, each.digest, sound.without(each.digest, sound.pauses)[1] if sound.pauses else each.digest)
        for (_, speaker, sound, *_), each in zip(segments.values(), whole, strict=True)
    ]
    return pd.DataFrame(rows, list(segments), ["speaker", "with_pauses", "digest"])


def _class_shares(given: Any, labels: list[str]) -> tuple[float, ...]:
    """Read shares as a study file's key is read."""
    from grid.config.loading import validated
    from grid.config.task import TaskSpec

    task = validated(TaskSpec, {"source": "any", "shares": given}, "the shares are not valid", Path.cwd())
    try:
        return task.class_shares(labels)
    except ValueError as error:
        raise InputError(f"the shares are not valid: {error}") from None
