import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import soundfile

import grid
from grid import InputError
from grid.exports import write
from grid.exports.onnx import require_convertible, write_onnx
from grid.exports.stored import read_model
from tests.helpers.checkpoints import LARGE
from tests.helpers.studies import ACROSS, finish, probabilities, small
from tests.helpers.support import ROOT, tiny_checkpoint
from trainables import audio
from trainables.methods import METHODS
from trainables.methods.plugin import PluginMethod
from trainables.methods.source import Adapting
from trainables.upstreams.registry import resolve

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytestmark = pytest.mark.slow

MLP = {"channels": 16, "embedding": 8, "steps": 20, "batch_size": 8, "refit": False}
PAPER = MLP | {"recipe": "paper", "crop_seconds": 0.5}
PROBE = {"steps": 30, "lr": 0.01, "hidden": 16}
SLOW_FRAMES = {"conv_stride": [5, 4, 2, 2, 2, 2, 2]}  # A frame then takes more than 25 ms of audio.
SMALLEST = {"num_hidden_layers": 1, "conv_dim": [16] * 2, "conv_kernel": [20, 20], "conv_stride": [20, 16]}
# The shortest clip, 0.5 s, one whole window of 4 s, windows that differ by a sample, and 60 s.
SAMPLES = [400, 8000, 64_000, 64_001, 486_403, 960_000]


def case(family, method, settings, config=None, whole_clips=False, extended=True, **upstream):
    name = "-".join([family, *upstream, *["whole"] * whole_clips, method])
    marks = [pytest.mark.extended] * extended
    return pytest.param(family, config or {}, upstream, whole_clips, {method: settings}, id=name, marks=marks)


def export(corpora, folder, methods, onnx=False, **changes):
    """An export with a fixed factor: calibration would give such weak models nearly even probabilities."""
    study, described = finish(small(corpora, ACROSS, methods, **changes), folder / "study"), write._model
    with patch.object(write, "_model", lambda *given: described(*given) | {"logit_factor": 0.7}), unlogged():
        grid.export(study, folder / "export", onnx=onnx)
    return folder / "export"


def unlogged():
    """While pytest captures this logger, PyTorch describes every step of tracing, which is slow."""
    return patch.object(logging.getLogger("torch.__trace"), "handlers", [])


def run_graph(folder, samples):
    import onnxruntime

    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"audio": samples[None]})[0]


@pytest.fixture(scope="module")
def clips(corpora, tmp_path_factory):
    """Excerpts of the target's clips, which are joined with digital silence between them."""
    folder = tmp_path_factory.mktemp("clips")
    files = sorted(Path(corpora["phone"]["path"]).parent.glob("*.wav"))
    joined = np.concatenate([np.pad(audio.load(audio.Sound(str(file))), (0, 900)) for file in files])
    for number, samples in enumerate(SAMPLES):
        soundfile.write(folder / f"{samples}.wav", np.resize(joined[1000 + 7000 * number :], samples), 16000)
    return [folder / f"{samples}.wav" for samples in SAMPLES]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Runs an export's example in an interpreter whose only packages are onnxruntime and NumPy."""
    packages = tmp_path_factory.mktemp("packages")
    for name in ("onnxruntime", "numpy"):
        source = Path(find_spec(name).origin).parent
        for folder in filter(Path.exists, [source, source.with_suffix(".libs")]):
            (packages / folder.name).symlink_to(folder)

    def run(folder, clip):
        command = [sys.executable, "-S", folder / "predict_onnx.py", clip.name]
        environment = {"PYTHONPATH": str(packages), "ORT_DISABLE_TELEMETRY": "1"}
        return subprocess.run(command, cwd=clip.parent, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def converted(corpora, tmp_path_factory):
    methods = {"source": MLP | {"crop_seconds": 0.3}}
    return export(corpora, tmp_path_factory.mktemp("fbank"), methods, onnx=True)


def test_the_example_predicts_as_sergrid_does_with_only_onnxruntime_and_numpy(converted, clips, example):
    expected = grid.predict(converted, clips)
    assert np.ptp(probabilities(expected), axis=0).max() > 0.1
    for clip, row in zip(clips, probabilities(expected), strict=True):
        done = example(converted, clip)
        assert (done.returncode, done.stderr) == (0, "")
        found = json.loads(done.stdout)
        assert [f"p_{label}" for label in found] == list(expected.filter(regex="^p_"))
        np.testing.assert_allclose(list(found.values()), row, atol=1e-3)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype"), [(8000, 1, "PCM_16"), (16000, 2, "PCM_16"), (16000, 1, "PCM_24")]
)
def test_the_example_refuses_other_kinds_of_wav(converted, example, tmp_path, rate, channels, subtype):
    soundfile.write(tmp_path / "other.wav", np.zeros((8000, channels)), rate, subtype)
    done = example(converted, tmp_path / "other.wav")
    assert (done.returncode, done.stdout) == (1, "")
    assert "other.wav is not 16 kHz mono 16-bit" in done.stderr


def test_the_file_is_standard_onnx_and_names_no_path(converted):
    import onnx

    onnx.checker.check_model(converted / "model.onnx", full_check=True)
    content = (converted / "model.onnx").read_bytes()
    assert not [text for text in (ROOT, sys.prefix, converted, ".py") if str(text).encode() in content]


@pytest.mark.parametrize("samples", [0, 399])
def test_the_graph_refuses_less_than_25_ms(converted, samples):
    with pytest.raises(Exception, match="the audio is shorter than 25 ms"):
        run_graph(converted, np.ones(samples, np.float32))


def test_digital_silence_gets_finite_probabilities(converted):
    assert run_graph(converted, np.zeros(16000, np.float32)).sum() == pytest.approx(1)


def test_a_graph_that_differs_from_pytorch_is_not_kept(converted, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "grid.exports.onnx.graph.save_graph",
        lambda _, path: path.write_bytes((converted / "model.onnx").read_bytes()),
    )
    model = read_model(converted)
    with pytest.raises(InputError, match="does not predict as PyTorch does"):
        write_onnx(replace(model, logit_factor=1.1 * model.logit_factor), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("family", "config", "upstream", "whole_clips", "methods"),
    [
        case("whisper", "auto", {}, {"encoder_layers": 1}, extended=False),
        case("wav2vec2", "probe", PROBE, SMALLEST, extended=False, normalize=True),
        case("fbank", "sot", PAPER),
        case("fbank", "linear", {}, normalize=True),
        case("whisper", "dat", MLP, pad=True),
        case("whisper", "source", MLP | {"encoder": "ecapa", "layers": "learned"}, whole_clips=True),
        case("wav2vec2", "adabn", PAPER, LARGE),
        case("hubert", "standardize", {}, {"conv_pos_batch_norm": True} | SLOW_FRAMES),
        case("hubert", "dasl", MLP | {"layers": 1, "crop_seconds": 0.3}, LARGE),
        case("wavlm", "coral", {}, whole_clips=True),
        case("wavlm", "sot", MLP | {"encoder": "ecapa"}, LARGE),
        case("unispeech-sat", "sot", MLP),
        case("unispeech-sat", "source", MLP | {"layers": "learned"}, LARGE),
    ],
)
def test_the_graph_quietly_matches_predict(
    corpora, clips, tmp_path, capfd, monkeypatch, family, config, upstream, whole_clips, methods
):
    if family != "fbank":
        tiny_checkpoint(tmp_path / "model", family, **config)
    model = family if family == "fbank" else str(tmp_path / "model")
    upstreams = [{"name": "tiny", "model": model} | upstream]
    folder = export(corpora, tmp_path, methods, upstreams=upstreams, whole_clips=whole_clips)
    if family == "whisper":  # As with the largest one, whose weights go into a file of their own.
        monkeypatch.setattr("grid.exports.onnx.graph.MOST_INNER_BYTES", 1000)
    capfd.readouterr()
    with unlogged():
        write_onnx(read_model(folder), folder)
    assert capfd.readouterr() == ("", "")
    assert (folder / "model.onnx.data").exists() == (family == "whisper")

    found = np.concatenate([run_graph(folder, soundfile.read(clip, dtype="float32")[0]) for clip in clips])
    expected = probabilities(grid.predict(folder, clips))
    assert np.ptp(np.log(expected), axis=0).max() > 0.02
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(("family", "cause"), [("apc", "an s3prl checkpoint"), ("plugin", "a plug-in")])
def test_other_upstreams_are_refused(family, cause):
    with pytest.raises(InputError, match=f"this upstream is {cause}"):
        require_convertible(METHODS["auto"](), replace(resolve("fbank"), family=family))


def test_a_plug_in_method_is_refused_only_if_it_predicts_with_its_own_code():
    @dataclass(frozen=True, kw_only=True)
    class Own(PluginMethod):
        name = "mine:Own"
        train = classify = None

    for kind in [*METHODS.values(), type("WithAnObjective", (Adapting,), {})]:
        require_convertible(kind(), resolve("fbank"))
    with pytest.raises(InputError, match="cannot convert the plug-in mine:Own"):
        require_convertible(Own(), resolve("fbank"))


@pytest.mark.extended
def test_a_plain_export_imports_no_onnx_library():
    code = "import sys, grid.exports.onnx; print([name for name in sys.modules if name.startswith('onnx')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
