"""How much of the speech's time a timeline labels rightly, on EmoDB's clips joined with pauses.

python -m benchmarks.timeline NOISE_FOLDER

EmoDB and RAVDESS must be in $SERGRID_DATA. Each of five recordings has 60 clips of two speakers, whom its
model has not heard.
"""

import argparse
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import grid
from benchmarks.speech import level
from grid.config.loading import load_study
from grid.planning.plan import make_plan
from trainables import audio
from trainables.audio import SAMPLE_RATE
from trainables.corpora.files import recordings_under

CLIPS, RECORDINGS = 60, 5
STUDY = {"upstreams": ["whisper-base"], "seeds": 1}


def emodb_clips() -> pd.DataFrame:
    """Return `path`, `label` and `speaker` of EmoDB's clips with the four usual emotions."""
    study = load_study(
        STUDY | {"corpora": ["emodb"], "tasks": {"t": {"source": "emodb"}}, "methods": ["linear"]}
    )
    clips = make_plan(study).corpora["emodb"].clips.query("label in @study.labels")
    return clips.assign(path=[sound.path for sound in clips["sound"]])[["path", "label", "speaker"]]


def joined(clips: pd.DataFrame, pauses: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the clips as one wave, with a pause before each, and each clip's `start`, `end` and `label`."""
    parts = []
    for path, pause in zip(clips["path"], pauses, strict=True):
        parts += [np.zeros(round(pause * SAMPLE_RATE), np.float32), audio.load(audio.Sound(str(path)))]
    edges = np.cumsum(list(map(len, parts))) / SAMPLE_RATE
    truth = pd.DataFrame({"start": edges[::2], "end": edges[1::2], "label": clips["label"].to_numpy()})
    return np.concatenate(parts), truth


def right_share(timeline: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Return the share of the clips' time that has their label. Time without any label counts as wrong."""
    pairs = timeline.merge(truth, left_on="predicted", right_on="label")
    overlaps = pairs[["end_x", "end_y"]].min(axis=1) - pairs[["start_x", "start_y"]].max(axis=1)
    return overlaps.clip(lower=0).sum() / (truth["end"] - truth["start"]).sum()


def exported(study: dict, folder: Path) -> Path:
    with redirect_stdout(StringIO()):
        grid.run(STUDY | study, folder / "study", local=True)
        grid.export(folder / "study", folder / "model")
    return folder / "model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noise", type=Path)
    noises = recordings_under(parser.parse_args().noise)
    clips, random = emodb_clips(), np.random.default_rng(0)
    scores = defaultdict(list)
    for speakers in np.split(np.sort(clips["speaker"].unique().astype(str)), RECORDINGS):
        tested = clips[clips["speaker"].isin(speakers)]
        tested = tested.sample(CLIPS, replace=len(tested) < CLIPS, random_state=random)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            clips[~clips["speaker"].isin(speakers)].to_csv(table := folder / "others.csv", index=False)
            corpora = {"others": {"reader": "csv", "path": table}, "ravdess": {}}
            within = {"tasks": {"t": {"source": "others", "folds": 2}}, "methods": ["linear"]}
            across = {"tasks": {"t": {"source": "ravdess", "target": "others", "shares": "even"}}}
            linear = exported({"corpora": corpora} | within, folder / "linear")
            auto = exported({"corpora": corpora, "methods": ["auto"]} | across, folder / "auto")

            wave, truth = joined(tested, random.uniform(0.5, 2, CLIPS))
            noise = np.concatenate([audio.load(audio.Sound(str(file))) for file in random.choice(noises, 60)])
            noise = np.resize(noise, len(wave)) * level(wave[wave != 0]) / level(noise) / 10
            for name, (samples, spans), model, options in (
                ("linear, pauses of 0.5 to 2 s", (wave, truth), linear, {}),
                ("linear, pauses of 0.2 s", joined(tested, np.full(CLIPS, 0.2)), linear, {}),
                ("linear, noise at 20 dB", (wave + noise, truth), linear, {}),
                ("auto from RAVDESS", (wave, truth), auto, {}),
                ("auto from RAVDESS, noise at 20 dB", (wave + noise, truth), auto, {}),
                ("the same, adapted", (wave + noise, truth), auto, {"adapt": True, "shares": "even"}),
            ):
                soundfile.write(file := folder / "joined.wav", samples, SAMPLE_RATE, "FLOAT")
                scores[name].append(right_share(grid.predict(model, file, timeline=True, **options), spans))
            padded = [folder / f"{number}.wav" for number in range(CLIPS)]
            for path, file in zip(tested["path"], padded, strict=True):
                soundfile.write(file, np.pad(audio.load(audio.Sound(path)), 5 * SAMPLE_RATE), SAMPLE_RATE)
            for name, model, files, detect_speech in (
                ("auto, no timeline: each clip alone", auto, tested["path"], True),
                ("linear, no timeline: each clip alone", linear, tested["path"], True),
                ("the same, between pauses of 5 s", linear, padded, True),
                ("the same, without detection", linear, padded, False),
            ):
                labels = grid.predict(model, files, detect_speech=detect_speech)["predicted"]
                scores[name].append(right_share(truth[["start", "end"]].assign(predicted=labels), truth))
    print((100 * pd.DataFrame(scores)).agg(["mean", "min", "max"]).T.round(1).to_string())


if __name__ == "__main__":
    main()
