"""`sergrid demo`: two small corpora of generated, speech-like audio, and a study on them."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from trainables.audio import SAMPLE_RATE

# For each emotion: relative pitch, depth of pitch modulation, syllables per second, and spectral decay.
EMOTIONS = {
    "neutral": (1.0, 0.05, 4.0, 1.3),
    "happy": (1.35, 0.2, 5.0, 1.05),
    "angry": (1.25, 0.1, 5.5, 0.75),
    "sad": (0.9, 0.03, 2.8, 1.6),
}
VOWEL_FORMANTS = np.array([(730, 1090), (270, 2290), (300, 870), (530, 1840), (570, 840)])
HARMONICS = np.arange(1, 21)[:, None]

STUDY = {
    "name": "demo",
    "description": "The audio is generated: the scores show that sergrid works, and nothing about accuracy.",
    "tasks": {
        "studio": {"source": "studio", "folds": 2},
        "studio-to-phone": {"source": "studio", "target": "phone", "shares": "even"},
    },
    "upstreams": ["fbank"],
    "methods": {
        "probe": {"steps": 300, "lr": 1e-3, "validate_every": 50},
        "source": {"steps": 50, "batch_size": 32},
        "sot": {"steps": 50, "batch_size": 32, "search": {"trials": 6, "generation": 3}},
    },
    "seeds": 2,
}


def utterance(random: np.random.Generator, emotion: str, voice_hz: float, telephone: bool) -> np.ndarray:
    """Synthesise a second or two of vowels, by shaping a harmonic source with formants."""
    pitch, swing, rate, decay = EMOTIONS[emotion] * random.lognormal(0, 0.08, 4)
    time = np.arange(int(random.uniform(1.0, 1.8) * SAMPLE_RATE)) / SAMPLE_RATE
    f0 = voice_hz * pitch * (1 + swing * np.sin(2 * np.pi * (1.3 * time + random.random())))
    vowels = random.choice(VOWEL_FORMANTS, 20)[(rate * time).astype(int)]
    frequencies = HARMONICS * f0
    resonance = sum(1 / (1 + ((frequencies - formant) / 150) ** 2) for formant in vowels.T)
    gains = (0.3 + resonance) / HARMONICS**decay * (frequencies < SAMPLE_RATE / 2)
    if telephone:
        gains *= np.where((frequencies > 300) & (frequencies < 3400), 1, 0.1)
    wave = (gains * np.sin(2 * np.pi * HARMONICS * np.cumsum(f0) / SAMPLE_RATE)).sum(axis=0)
    wave *= np.sin(np.pi * rate * time) ** 2
    return 0.5 * wave / np.abs(wave).max() + random.normal(0, 0.004 if telephone else 0.001, len(time))


def write_corpus(folder: Path, seed: int, telephone: bool = False, speakers: int = 6, takes: int = 4) -> Path:
    """Write a generated corpus, and return the path of its table. The same seed writes the same files."""
    random = np.random.default_rng(seed)
    voices = random.uniform(110, 190, speakers)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for voice, emotion, take in product(range(speakers), EMOTIONS, range(takes)):
        speaker = f"{folder.name}{voice}"
        rows.append({"path": f"{speaker}_{emotion}_{take}.wav", "label": emotion, "speaker": speaker})
        soundfile.write(
            folder / rows[-1]["path"], utterance(random, emotion, voices[voice], telephone), SAMPLE_RATE
        )
    pd.DataFrame(rows).to_csv(folder / "clips.csv", index=False)
    return folder / "clips.csv"


def write_demo(out: Path) -> dict[str, Any]:
    """Write the audio, and return the study."""
    audio = out.expanduser() / "generated-audio"
    tables = {
        "studio": write_corpus(audio / "studio", 0, takes=2),
        "phone": write_corpus(audio / "phone", 1, telephone=True, takes=2),
    }
    return STUDY | {"corpora": {name: {"reader": "csv", "path": table} for name, table in tables.items()}}
