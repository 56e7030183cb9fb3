import subprocess
import sys

import numpy as np
import pytest
import scipy
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.speech import overdriven, whispered
from grid.cli.demo import utterance
from trainables import audio
from trainables.audio import Sound, speech, stretches
from trainables.audio.stream import Block
from trainables.errors import UnusableAudioError

pytestmark = pytest.mark.slow

RATE = 16000


def loaded(folder, pattern, count):
    files = sorted(folder.rglob(pattern))
    return [audio.load(Sound(str(file))) for file in files[:: len(files) // count][:count]]


@pytest.fixture(scope="module")
def spoken(shared):
    return loaded(shared / "data/emodb", "*.wav", 12)


def hiss(seconds, level=0.001):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def test_any_voice_is_speech_and_an_ordinary_clip_stays_whole(spoken):
    random = np.random.default_rng(0)
    assert {speech.listen(wave) for wave in spoken} == {(True, ())}
    for alter in (lambda w: w / 100, lambda w: w * 32768, overdriven, lambda w: whispered(w, random)):
        assert all(speech.listen(alter(wave)).speech for wave in spoken[::2])


def test_so_are_screams(shared):
    fearful, angry = ("03-01-06-02-01-01-06", "03-01-06-02-02-01-20"), ("03-01-05-02-02-01-06",)
    for stem in fearful + angry:
        [file] = (shared / "data/ravdess").rglob(f"{stem}.*")
        assert speech.listen(audio.load(Sound(str(file)))) == (True, ())


def test_noise_is_not(shared):
    noises = loaded(shared / "data/noise", "*/*", 20)
    assert sum(speech.listen(wave).speech for wave in noises) <= 1


@pytest.mark.parametrize(
    "wave", [hiss(3), hiss(3, 0.3), hiss(0.025), np.zeros(20 * RATE, np.float32)], ids=len
)
def test_neither_is_hiss_or_silence(wave):
    assert speech.listen(wave) == (False, ())


def test_the_detector_suits_speech_and_not_generated_vowels(spoken):
    random = np.random.default_rng(0)
    assert speech.suits(spoken)
    assert not speech.suits(utterance(random, "happy", 150, False).astype("f") for _ in range(12))


def test_only_long_pauses_are_cut_out(spoken):
    first, second, third = spoken[:3]
    wave = np.concatenate([hiss(15), first, hiss(1), second, hiss(5), third, hiss(3)])
    heard = speech.listen(wave)
    assert [end - start for start, end in heard.pauses] == pytest.approx([15, 5, 3], abs=0.3)
    kept = speech.without(wave, heard.pauses)
    assert len(kept) == pytest.approx(len(first) + RATE + len(second) + len(third), abs=0.5 * RATE)
    assert np.square(kept).sum() > 0.999 * np.square(wave).sum()


def test_loading_the_detector_keeps_the_threads_and_turns_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    script = """
import os, sys, numpy, torch
from trainables.audio import speech
class Guard:
    def find_spec(self, name, *_):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Guard())
torch.set_num_threads(3)
speech.listen(numpy.zeros(800, "f"))
assert torch.get_num_threads() == 3 and "onnxruntime" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 16000), ("a.mp3", 44100), ("a.flac", 8000)])
def test_stretches_are_the_utterances_of_each_channel(spoken, name, rate, tmp_path):
    channels = np.zeros((40 * RATE, 2), np.float32)
    short = [wave for wave in spoken if len(wave) < 2.5 * RATE][:4]
    spans = [(start, start + len(wave) / RATE) for start, wave in zip((1, 15, 22, 31.5), short, strict=True)]
    for number, ((start, _), wave) in enumerate(zip(spans, short, strict=True)):
        channels[round(start * RATE) :, number % 2][: len(wave)] = wave
    soundfile.write(file := str(tmp_path / name), scipy.signal.resample_poly(channels, rate, RATE), rate)
    shares = []
    np.testing.assert_allclose(stretches.stretches(file, advance=shares.append), spans, atol=0.25)
    np.testing.assert_allclose(stretches.stretches(file, 1), spans[1::2], atol=0.25)
    assert stretches.channel_count(file) == 2 and sum(shares) == pytest.approx(1, abs=0.01)
    with pytest.raises(UnusableAudioError, match="has 2 channel"):
        stretches.stretches(file, 2)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 700)), max_size=8), st.integers(0, 9))
def test_stretches_cover_all_speech_in_order_and_none_is_long(runs, seed):
    random = np.random.default_rng(seed)
    parts = [part for gap, run in runs for part in (np.zeros(gap), random.uniform(0.75, 1, run))]
    probabilities = np.concatenate([np.zeros(1), *parts])
    seconds = len(probabilities) * speech.FRAME_SECONDS
    spans = np.array(stretches.from_probabilities(probabilities, seconds)).reshape(-1, 2)
    assert (np.diff([0, *spans.ravel(), seconds + 1e-9]) >= 0).all() and (np.diff(spans) <= 8).all()
    middles = (np.arange(len(probabilities)) + 0.5) * speech.FRAME_SECONDS
    covered = spans.ravel().searchsorted(middles) % 2 == 1
    for first, end in speech.phrases(probabilities):
        assert covered[first:end][probabilities[first:end] > 0].all()
    far = np.convolve(probabilities, np.ones(25))[12:-12] == 0
    assert not covered[far].any()


@given(st.lists(st.tuples(st.sampled_from([0, 0, 7, 600_000]), st.integers(1, 300_000)), max_size=5))
def test_blocks_keep_each_sample_at_its_time_across_gaps(pieces):
    class Gappy:
        rate, seconds = RATE, 0

        def blocks(self):
            yield from blocks

    blocks, expected = [], np.zeros(0, np.float32)
    for gap, length in pieces:
        blocks.append(Block(len(expected) + gap, np.arange(1, length + 1, dtype=np.float32)[None]))
        expected = np.concatenate([expected, np.zeros(gap, np.float32), blocks[-1].channels[0]])
    found = list(stretches._blocks(Gappy(), None))
    assert {len(block) for block in found[:-1]} <= {speech.BLOCK_SECONDS * RATE}
    np.testing.assert_array_equal(np.concatenate([expected[:0], *found]), expected)
