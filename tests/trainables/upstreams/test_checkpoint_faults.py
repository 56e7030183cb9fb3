"""Checkpoints that are saved, cached or built in less usual ways, and ones that lack a tensor."""

import hashlib
import json
import shutil
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from grid.cli import main
from grid.exports.bundling import bundle_checkpoint
from tests.helpers.checkpoints import LARGE
from tests.helpers.servers import local_hub
from tests.helpers.states import hidden_states
from tests.helpers.support import tiny_checkpoint, write_study
from trainables.errors import InputError
from trainables.upstreams import pretrained, wav2vec2
from trainables.upstreams.registry import resolve
from trainables.upstreams.weights import check_weights

pytestmark = pytest.mark.slow  # Importing transformers takes seconds.

CPU = torch.device("cpu")
COMMIT = "a" * 40
BATCH_NORM = {"conv_pos_batch_norm": True}
SLOW = {"conv_dim": [16] * 8, "conv_stride": [5] + [2] * 7, "conv_kernel": [10, 3, 3, 3, 3, 2, 2, 4]}
CONFIG = {"model_type": "wav2vec2", "num_hidden_layers": 2, "hidden_size": 32}
NORMALISED = {
    "processor_config.json": {"feature_extractor": {"do_normalize": True}},
    "preprocessor_config.json": {"do_normalize": True},
}


@pytest.mark.parametrize(("changes", "stated"), [({}, True), (LARGE, False)])
def test_do_normalize_as_transformers_saves_it(tmp_path, changes, stated):
    tiny_checkpoint(folder := tmp_path / "model", "wav2vec2", **changes)
    (tmp_path / "vocab.json").write_text('{"<pad>": 0}')
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=stated)
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    upstream = resolve(str(folder))
    assert upstream.normalize == stated
    assert folder / "processor_config.json" in pretrained.files(upstream.source, upstream.revision)

    transformers.Wav2Vec2FeatureExtractor(do_normalize=not stated).save_pretrained(folder)  # A stale one.
    assert transformers.AutoFeatureExtractor.from_pretrained(folder).do_normalize == stated
    assert resolve(str(folder)) == upstream


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(path := urlsplit(self.path).path)
        files = {name: json.dumps(content).encode() for name, content in self.server.files.items()}
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": name} for name in files
            ]
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "lab/model", "sha": COMMIT}).encode()
        else:
            body = files.get(path.rpartition("/")[2], b"")
        self.send_response(200 if body else 404)
        if not body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback on which every repository has `files`, and an empty cache."""
    with local_hub(Hub, tmp_path, monkeypatch, HF_HUB_OFFLINE=False) as (server, address):
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(address).model_info)
        server.files, server.requests = {"config.json": CONFIG}, []
        yield server


@pytest.mark.parametrize("cached", ["nothing", "the file", "the file and a listing"])
@pytest.mark.parametrize("name", [*NORMALISED, None])
def test_settings_that_the_cache_lacks_are_fetched_once(hub, cached, name):
    hub.files |= {name: NORMALISED[name]} if name else {}
    if cached == "the file":
        huggingface_hub.hf_hub_download("lab/model", "config.json")
    elif cached != "nothing":
        huggingface_hub.snapshot_download("lab/model", allow_patterns="config.json")
    hub.requests.clear()
    upstream = resolve("lab/model")
    assert (upstream.normalize, upstream.revision) == (bool(name), COMMIT)
    assert cached == "nothing" or all(COMMIT in path for path in hub.requests if "lab/model" in path)
    hub.requests.clear()
    check_weights(upstream)  # They are not at hand.
    assert resolve("lab/model") == upstream and not hub.requests


@pytest.mark.parametrize("name", NORMALISED)
def test_a_cache_that_transformers_filled_is_complete(hub, name):
    hub.files[name] = NORMALISED[name]
    for file in hub.files:
        huggingface_hub.hf_hub_download("lab/model", file)
    hub.requests.clear()
    assert resolve("lab/model").normalize and not hub.requests


def test_offline_the_normalisation_is_not_guessed(hub, monkeypatch):
    for model in ("lab/model", "facebook/wav2vec2-large-lv60"):
        huggingface_hub.hf_hub_download(model, "config.json")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"(?s)cannot tell whether lab/model .*`normalize: true`"):
        resolve("lab/model")
    assert resolve("lab/model", normalize=True).normalize and resolve("wav2vec2-large").normalize


@pytest.mark.parametrize("changes", [BATCH_NORM, SLOW, BATCH_NORM | SLOW | LARGE])
@torch.no_grad()
def test_an_unusual_hubert_is_transformers_on_the_clip_alone(tmp_path, changes, device):
    model = tiny_checkpoint(tmp_path / "model", "hubert", **changes)
    for tensor in filter(torch.is_floating_point, model.state_dict().values()):
        tensor += torch.randn_like(tensor) / 20  # A fresh batch norm leaves zeros as they are.
    model.save_pretrained(tmp_path / "model")
    upstream = resolve(str(tmp_path / "model"), normalize=False)
    waves = [torch.randn(samples) / 10 for samples in (1400, 16000, 17000, 17500, 48000)]
    *batched, shortest = hidden_states(upstream, [*waves, waves[0][:400]], device)
    for wave, states in zip(waves, batched, strict=True):
        output = model(wave[None], output_hidden_states=True)
        expected = torch.stack([*output.hidden_states[:-1], output.last_hidden_state], dim=2)[0]
        torch.testing.assert_close(states.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert len(batched[-1]) == pytest.approx(3 * upstream.frames_per_second, abs=2)
    assert len(shortest) == 1 and shortest.isfinite().all()

    assert upstream.key != replace(upstream, batch_norm=False, frames_per_second=50).key
    bundle_checkpoint(upstream, tmp_path / "exported")
    exported = resolve(str(tmp_path / "exported"), normalize=False)
    assert replace(exported, source=upstream.source, revision=exported.copy_of, copy_of="") == upstream


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("wav2vec2", {}),
        ("wavlm", LARGE),
        ("unispeech-sat", {}),
        ("hubert", BATCH_NORM | SLOW | {"feat_proj_layer_norm": False}),
    ],
)
def test_a_checkpoint_as_published_years_ago_gives_the_same_features(tmp_path, family, changes):
    """It has a head's prefix and the former names of the weight norm, in PyTorch's format before 1.6."""
    model = tiny_checkpoint(tmp_path, family, **changes)
    wave = torch.randn(4000) / 10
    expected = hidden_states(resolve(str(tmp_path)), [wave], CPU)[0].clone()
    published = {}
    for name, tensor in model.state_dict().items():
        name = name.replace("parametrizations.weight.original0", "weight_g")
        name = name.replace("parametrizations.weight.original1", "weight_v")
        if name not in wav2vec2.UNUSED_TENSORS:
            published[f"{model.base_model_prefix}.{name}"] = tensor
    (tmp_path / "model.safetensors").unlink()
    torch.save(published, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    check_weights(upstream := resolve(str(tmp_path)))
    torch.testing.assert_close(hidden_states(upstream, [wave], CPU)[0], expected)


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("family", ["whisper", "wavlm"])
def test_a_missing_tensor_is_named_before_any_work(study, tmp_path, capsys, monkeypatch, family, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("grid.driver.compute", lambda *_: pytest.fail("it starts Ray"))
    tiny_checkpoint(tmp_path / "sound", family)
    shutil.copytree(tmp_path / "sound", tmp_path / "model")
    weights = load_file(tmp_path / "sound/model.safetensors")
    del weights["encoder.layers.1.final_layer_norm.weight"]
    save_file(weights, tmp_path / "model/model.safetensors")
    path = str(write_study(study | {"upstreams": ["sound", "model"]}, tmp_path / "s.yaml"))
    assert main([command, path]) == 2
    shown = capsys.readouterr().err
    assert f"{tmp_path / 'model'}: the checkpoint lacks tensors" in shown
    assert "layers.1.final_layer_norm.weight" in shown and f"{tmp_path / 'sound'}:" not in shown
