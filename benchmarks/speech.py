"""How often speech loses its emotion, and noise gets one.

python -m benchmarks.speech NOISE_FOLDER CORPUS...

The corpora must be in $SERGRID_DATA.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from benchmarks.speed.harness import CORES
from trainables import audio
from trainables.audio import speech
from trainables.corpora.downloads import data_place
from trainables.corpora.files import recordings_under

ALTERED_CLIPS = 100  # Of each corpus, for the conditions that only imitate a voice.
WINDOW, HOP, POLES = 512, 128, 18


def level(wave: np.ndarray) -> float:
    return float(np.sqrt(np.square(wave).mean())) + 1e-9


def whispered(wave: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Imitate a quiet whisper: find the vocal tract's filter by linear prediction, and feed it noise."""
    wave, taper = scipy.signal.lfilter([1, -0.97], 1, wave), np.hanning(WINDOW)
    whisper = np.zeros(len(wave))
    for start in range(0, len(wave) - WINDOW, HOP):
        window = wave[start : start + WINDOW] * taper
        lags = np.correlate(window, window, "full")[WINDOW - 1 :][: POLES + 1] + 1e-9 * np.eye(POLES + 1)[0]
        poles = scipy.linalg.solve_toeplitz(lags[:-1], lags[1:])
        gain = np.sqrt(max(lags[0] - poles @ lags[1:], 0))
        breath = scipy.signal.lfilter([gain], [1, *-poles], random.normal(size=WINDOW))
        whisper[start : start + WINDOW] += taper * breath
    return (0.003 * whisper / level(whisper)).astype(np.float32)


def overdriven(wave: np.ndarray) -> np.ndarray:
    """Imitate a shout that overloads the microphone."""
    return np.clip(wave / level(wave), -1, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noise", type=Path)
    parser.add_argument("corpora", nargs="+")
    arguments = parser.parse_args()
    folders = {name: Path(data_place(name)) for name in arguments.corpora} | {"noise": arguments.noise}
    noises = [audio.load(audio.Sound(str(file))) for file in recordings_under(arguments.noise)]

    def noisy(wave: np.ndarray, random: np.random.Generator) -> np.ndarray:
        noise = np.resize(noises[random.integers(len(noises))], len(wave))
        return wave + noise * (level(wave) / level(noise))

    imitations: dict[str, Callable[..., np.ndarray]] = {
        "whispered": whispered,
        "overdriven": lambda wave, _: overdriven(wave),
    }
    rows = {}
    for name, folder in folders.items():
        files = recordings_under(folder)

        def heard(
            number: int, file: Path, every: int = max(1, len(files) // ALTERED_CLIPS)
        ) -> dict[str, bool]:
            wave, random = audio.load(audio.Sound(str(file))), np.random.default_rng(number)
            conditions = {"at 0 dB": noisy} | (imitations if number % every == 0 else {})
            clean = speech.listen(wave)
            altered = {key: speech.listen(alter(wave, random)).speech for key, alter in conditions.items()}
            return {"as it is": clean.speech, **altered, "with a long pause": bool(clean.pauses)}

        with ThreadPoolExecutor(CORES) as threads:
            found = pd.DataFrame(threads.map(heard, range(len(files)), files)).astype(float)
        rows[name] = {key: f"{column.sum():.0f} of {column.count()}" for key, column in found.items()}
    print("Clips in which speech is found:", pd.DataFrame(rows).T.to_string(), sep="\n")


if __name__ == "__main__":
    main()
