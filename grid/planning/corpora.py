"""Read and screen the corpora and the noise that a study uses."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Self

import pandas as pd

from analysis.tables import csv_text
from grid import terminal
from grid.config.study import CorpusSpec, Study
from grid.storage.folder import DROPPED
from grid.storage.remote import Remote
from trainables.corpora import Corpus, read_corpus
from trainables.corpora.audio_index import AudioIndex
from trainables.corpora.cutting import cut_at_pauses
from trainables.corpora.downloads import how_to_get
from trainables.corpora.noise import NoiseFolder
from trainables.corpora.options import Options
from trainables.corpora.screening import Faults, screened
from trainables.corpora.sheets import casefolded
from trainables.corpora.speech_index import SpeechIndex
from trainables.errors import InputErrors, error_list
from trainables.features.cache import cache_root
from trainables.files import atomic

LONG_RECORDINGS = "`cut_at_pauses: true` cuts a target's unlabelled recordings of any length into clips"


class Data:
    """Access to a study's audio. As a context manager, it saves the audio indexes to the cache on exit."""

    def __init__(self, study: Study, speech: SpeechIndex | None = None) -> None:
        self._study = study
        self.speech = speech or SpeechIndex(cache_root())
        self._indexes: dict[Path, AudioIndex] = {}
        self.here = cache(_on_this_machine)
        self.noise_folder = cache(self._noise_folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for index in self._indexes.values():
            index.save()

    def corpora(self, errors: InputErrors) -> dict[str, Corpus]:
        """Return the corpora that the tasks use, without their unusable clips.

        Problems are added to `errors`, and a corpus that cannot be read is left out. Missing corpora raise at
        once.
        """
        tasks = self._study.tasks.values()
        names = {name for task in tasks for name in (*task.sources, task.target)}
        used = {name: spec for name, spec in self._study.corpora.items() if name in names}
        wanted = [(f"corpora.{name}", spec.reader, self.here(spec.path)) for name, spec in used.items()]
        wanted += [(f"corpora.{name}.audio", "", self.here(s.audio)) for name, s in used.items() if s.audio]
        noises = [self.here(task.noise.path) for task in tasks if task.noise]
        wanted += [("noise", path.name, path) for path in noises]
        if missing := [
            f"{place}: {path} does not exist. {how_to_get(reader, path)}".strip()
            for place, reader, path in dict.fromkeys(wanted)
            if not path.exists()
        ]:
            errors.add(
                error_list("corpora are missing; get them, or choose other tasks with --tasks", missing)
            )
            errors.raise_if_any()
        corpora = {}
        for name, spec in used.items():
            with errors.gathered(f"corpora.{name}"), terminal.waiting(f"Reading {name}"):
                corpora[name] = self._corpus(name, spec, errors)
        return corpora

    def _corpus(self, name: str, spec: CorpusSpec, errors: InputErrors) -> Corpus:
        path = self.here(spec.path)
        given = spec.model_dump(exclude={"reader", "path", "audio"}, exclude_none=True)
        options = Options(audio=self.here(spec.audio) if spec.audio else None, **given)
        corpus = read_corpus(spec.reader, path, options, self._index(path))
        uncut: Faults = {}
        is_target = any(task.target == name for task in self._study.tasks.values())
        if spec.cut_at_pauses and is_target:
            corpus, uncut = cut_at_pauses(corpus, self._index(path), self.speech)
        wanted = self._wanted(name, corpus.clips["label"])
        keep_silent = is_target and self._study.detect_speech and not spec.skip_unusable
        corpus, faults = screened(corpus, wanted, self._index(path), keep_silent)
        if (faults or uncut) and not spec.skip_unusable:
            heading = "some audio cannot be used; fix it, or give the corpus `skip_unusable: true`"
            errors.add(f"corpora.{name}: {heading}")
            for kind, lines in (*uncut.items(), *faults.items()):
                errors.add(error_list(f"corpora.{name}: {len(lines)} × {kind}", lines))
            if "too long" in faults:
                errors.add(f"corpora.{name}: {LONG_RECORDINGS}")
        return corpus

    def _wanted(self, name: str, labels: pd.Series) -> pd.Series:
        """Return a mask of the clips that some task uses. Faults in the other clips do not stop the study."""
        wanted = set()
        for task in self._study.tasks.values():
            if name in (*task.sources, task.target):
                wanted |= set(map(casefolded, task.labels or self._study.labels))
            if name == task.target:
                wanted.add("")
            if name == task.tested and task.keep_other_emotions:
                wanted |= set(map(casefolded, labels.unique()))
        return labels.isin([label for label in labels.unique() if casefolded(label) in wanted])

    def _noise_folder(self, place: Path | str, kinds: tuple[str, ...]) -> NoiseFolder:
        return NoiseFolder(self.here(place), kinds, self._index(self.here(place)))

    def _index(self, path: Path) -> AudioIndex:
        if path not in self._indexes:
            self._indexes[path] = AudioIndex.of(path, cache_root())
        return self._indexes[path]


def write_dropped(corpora: Mapping[str, Corpus], folder: Path) -> None:
    """Write dropped.csv, which lists every dropped or skipped clip. A task's summary names only a few."""
    rows = [
        (name, clip, why)
        for name, corpus in corpora.items()
        for why, clips in corpus.dropped.items()
        for clip in clips
    ]
    with atomic(folder / DROPPED) as scratch:
        scratch.write_bytes(csv_text(pd.DataFrame(rows, columns=["corpus", "clip", "reason"])).encode())


def _on_this_machine(place: Path | str) -> Path:
    """Return a local path for `place`. A URI is copied into the cache first."""
    if isinstance(place, Path):
        return place
    with terminal.waiting(f"Copying {place}"):
        return Remote(place).mirrored(cache_root() / "copies")
