import hashlib
import os
import pkgutil
import re
import sys
import warnings
import zipfile
from argparse import Namespace
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch

import grid
from grid.cli import main
from tests.helpers.checkpoints import LARGE, WIDTH, s3prl_file, tiny_model
from tests.helpers.servers import local_hub
from tests.helpers.states import hidden_states
from tests.helpers.support import tiny_checkpoint
from trainables.errors import InputError
from trainables.upstreams import pretrained, pretrained_file
from trainables.upstreams.registry import CHECKPOINTS, S3PRL_CHECKPOINTS, SHORT_NAMES, resolve

pytestmark = pytest.mark.slow  # Importing s3prl and transformers takes seconds.

CPU = torch.device("cpu")
every_upstream = pytest.mark.parametrize("name", S3PRL_CHECKPOINTS)


def noise(samples):
    return torch.randn(samples, generator=torch.Generator().manual_seed(samples)) / 10


@torch.no_grad()
def by_s3prl(package, path, wave):
    """One clip through s3prl's own loading and forward: [frames, layers, width]."""
    expert = pkgutil.resolve_name(f"s3prl.upstream.{package.replace('-', '_')}.expert:UpstreamExpert")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # For the old format. The tests wrote the file.
        with warnings.catch_warnings(action="ignore"):
            model = expert(path).eval()
    return torch.stack(model([wave])["hidden_states"], dim=2)[0]


def edited(name, folder, edit):
    """The small model, after `edit` has changed what its file holds."""
    model = tiny_model(name, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "optimizers", pkgutil.resolve_name("s3prl.optimizers"))
        saved = torch.load(s3prl_file(name, folder), weights_only=False)
    edit(saved)
    path = s3prl_file(name, folder)
    torch.save(saved, path, _use_new_zipfile_serialization=zipfile.is_zipfile(path))
    return model


@every_upstream
def test_features_are_the_hidden_states_of_s3prl(name, tmp_path, device):
    upstream = resolve(tiny_model(name, tmp_path))
    [states] = hidden_states(upstream, [noise(16000)], device)
    expected = by_s3prl(name.removeprefix("modified-"), s3prl_file(name, tmp_path), noise(16000))
    torch.testing.assert_close(states.cpu(), expected, atol=1e-3, rtol=1e-3)
    assert states.shape[1:] == (upstream.layers, upstream.width) == (S3PRL_CHECKPOINTS[name].layers, WIDTH)
    assert len(states) == pytest.approx(upstream.frames_per_second, abs=2)


# The names of tensors in transformers -> those in s3prl.
RENAMED = {
    r"conv_layers\.(\d)\.conv": r"conv_layers.\1.0",
    r"feature_projection\.layer_norm": "layer_norm",
    r"feature_projection\.projection": "post_extract_proj",
    r"pos_conv_embed\.conv": "pos_conv.0",
    r"parametrizations\.weight\.original0": "weight_g",
    r"parametrizations\.weight\.original1": "weight_v",
    r"(encoder\.layers\.\d)\.layer_norm": r"\1.self_attn_layer_norm",
    r"\.attention\.": ".self_attn.",
    r"feed_forward\.intermediate_dense": "fc1",
    r"feed_forward\.output_dense": "fc2",
    "gru_rel_pos_linear": "grep_linear",
    "gru_rel_pos_const": "grep_a",
    "rel_attn_embed": "relative_attention_bias",
    "masked_spec_embed": "mask_emb",
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("family", ["wav2vec2", "hubert", "wavlm", "unispeech-sat"])
def test_a_model_of_transformers_gives_what_s3prl_gives_with_its_weights(family, large, tmp_path):
    pytest.importorskip("s3prl", reason="needs the extra `s3prl`")
    from s3prl.upstream.hubert.hubert_model import HubertConfig, HubertModel, HubertPretrainingConfig
    from s3prl.upstream.wav2vec2.wav2vec2_model import Wav2Vec2Config, Wav2Vec2Model

    model = tiny_checkpoint(tmp_path, family, **LARGE if large else {})
    config = {
        "conv_feature_layers": "[(16, 10, 5)] + [(16, 3, 2)] * 4 + [(16, 2, 2)] * 2",
        "extractor_mode": "layer_norm" if large else "default",
        "layer_norm_first": large,
        "conv_bias": large,
        "conv_pos_groups": 2,
        "encoder_layers": 2,
        "encoder_embed_dim": 32,
        "encoder_ffn_embed_dim": 48,
        "encoder_attention_heads": 2,
    }
    weights = {}  # Of the parts that only pre-training uses, and then of the rest.
    if family == "wav2vec2":
        weights = Wav2Vec2Model(Wav2Vec2Config(**config)).state_dict()
    elif family == "hubert":
        config["label_rate"] = 50
        weights = HubertModel(HubertConfig(**config), HubertPretrainingConfig(), [["a"]]).state_dict()
    elif family == "wavlm":
        config |= {"relative_position_embedding": True, "gru_rel_pos": True, "max_distance": 800}
    norms = {r"(conv_layers\.\d)\.layer_norm": r"\1.2.1" if large else r"\1.2"}
    for name, tensor in model.state_dict().items():
        for pattern, replacement in (RENAMED | norms).items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    saved = {"task_cfg": {"normalize": large}, "model_cfg": config, "dictionaries_symbols": [["a"]]}
    saved |= {"model_weight": weights, "model": weights, "cfg": config | {"normalize": large}}
    torch.save(saved, tmp_path / "s3prl.pt")

    quiet = noise(16000) / 30  # Its variance is near the floor that normalising adds.
    [states] = hidden_states(resolve(str(tmp_path)), [quiet], CPU)
    torch.testing.assert_close(states, by_s3prl(family, tmp_path / "s3prl.pt", quiet), atol=1e-4, rtol=1e-4)


@every_upstream
def test_features_depend_on_neither_the_batch_nor_chance(name, tmp_path):
    upstream = resolve(tiny_model(name, tmp_path))
    [alone] = hidden_states(upstream, [noise(8000)], CPU)
    for _ in range(5):
        assert torch.equal(hidden_states(upstream, [noise(24000), noise(8000)], CPU)[1], alone)


@every_upstream
def test_the_shortest_clip_silence_and_a_whole_window(name, tmp_path):
    waves = [noise(400), torch.zeros(8000), noise(30 * 16000)]
    for states in hidden_states(resolve(tiny_model(name, tmp_path)), waves, CPU):
        assert len(states) and states.isfinite().all()


@every_upstream
def test_a_checkpoint_that_lacks_a_tensor_is_refused(name, tmp_path):
    def drop(saved):
        [weights] = [saved[key] for key in saved.keys() & {"model", "Transformer", "weights", "model_weight"}]
        dropped.append(next(iter(weights)))
        del weights[dropped[0]]

    dropped = []
    with pytest.raises(InputError) as refusal:
        resolve(edited(name, tmp_path, drop))
    assert dropped[0] in str(refusal.value)


def test_a_checkpoint_cannot_run_code(tmp_path):
    proof = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(proof),)

    code = f"open({str(proof)!r}, 'w')"
    edits = {
        "tera": lambda saved: saved.update(Args=Namespace(hook=Payload())),
        "wav2vec": lambda saved: saved["model_cfg"].update(conv_feature_layers=code),
        "vq-wav2vec": lambda saved: saved["model_cfg"].update(conv_aggregator_layers=code),
        "mockingjay": lambda saved: saved["Upstream_Config"]["audio"]["kaldi"].update(
            feat_type=f"fbank and {code}"
        ),
    }
    for name, edit in edits.items():
        with pytest.raises(InputError, match=r"not known to be safe|would run as code"):
            resolve(edited(name, tmp_path / name, edit))
    assert not proof.exists()


def test_a_folder_needs_one_readable_checkpoint(tmp_path):
    with pytest.raises(InputError, match=r"is not a model: .*config.json.*apc_960hr.ckpt"):
        resolve(str(tmp_path))
    tiny_model("apc", tmp_path)
    s3prl_file("apc", tmp_path).write_text("<html>This link has expired.</html>")
    with pytest.raises(InputError, match=r"apc_960hr.ckpt: cannot load the checkpoint \(it is not a file of"):
        resolve(str(tmp_path))
    tiny_model("npc", tmp_path)
    with pytest.raises(InputError, match="exactly one of"):
        resolve(str(tmp_path))


def test_the_key_follows_the_weights_but_not_the_folder(tmp_path):
    first, moved = (resolve(tiny_model("apc", tmp_path / folder)) for folder in ("first", "moved"))
    other = resolve(edited("apc", tmp_path / "first", lambda saved: saved["model"]["postnet.bias"].add_(1)))
    assert first.key == moved.key != other.key
    with pytest.raises(InputError, match="has changed"):
        pretrained.fetch(first.source, first.revision)


class Host(BaseHTTPRequestHandler):
    """Serves one file at every path, with the headers that the hub gives."""

    def do_HEAD(self):
        self.server.requests.append(f"{self.command} {self.path}")
        if self.server.content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("Content-Length", len(self.server.content))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content or b"")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Returns a function that puts a name's small model on a server, which stands in for every host."""
    with local_hub(Host, tmp_path, monkeypatch, HF_ASSETS_CACHE=str(tmp_path / "assets")) as (
        server,
        address,
    ):

        def publish(name):
            server.own_copy = resolve(tiny_model(name, tmp_path / "own"))
            server.content, server.requests = Path(server.own_copy.source).read_bytes(), []
            model = S3PRL_CHECKPOINTS[name]
            if not model.source.startswith(pretrained_file.HUB):
                model = model._replace(source=address + urlsplit(model.source).path + "?dl=1")
            model = model._replace(width=WIDTH, sha256=model.sha256 and server.own_copy.revision)
            monkeypatch.setitem(S3PRL_CHECKPOINTS, name, model)
            return server

        yield publish


@pytest.mark.parametrize("name", ["tera", "modified-cpc", "mockingjay"])
def test_a_short_name_is_downloaded_once_and_only_when_needed(name, publish):
    server = publish(name)

    def downloads():
        return sum(request.startswith("GET") and "/api/" not in request for request in server.requests)

    upstream = resolve(name)
    assert upstream.key == server.own_copy.key
    assert downloads() == (name == "mockingjay")  # Nothing else tells its hash.
    assert pretrained.fetch(upstream.source, upstream.revision).read_bytes() == server.content
    assert downloads() == 1
    server.requests.clear()
    assert resolve(name) == upstream
    assert torch.equal(*(hidden_states(each, [noise(800)], CPU)[0] for each in (upstream, server.own_copy)))
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "content"), [("apc", None), ("mockingjay", None), ("modified-cpc", b"another file")]
)
def test_a_failed_download_leaves_no_checkpoint(name, content, publish):
    publish(name).content = content
    with pytest.raises(InputError, match=r"cannot fetch .*\n.*give a folder that holds"):
        upstream = resolve(name)
        pretrained.fetch(upstream.source, upstream.revision)
    assert not pretrained_file.location(S3PRL_CHECKPOINTS[name].source).exists()


def test_a_download_of_other_sizes_than_the_listed_is_refused(publish, monkeypatch):
    publish("npc")
    monkeypatch.setitem(S3PRL_CHECKPOINTS, "npc", S3PRL_CHECKPOINTS["npc"]._replace(layers=5))
    with pytest.raises(InputError, match="gives 9 layers of width 16, not 5 of 16"):
        hidden_states(resolve("npc"), [noise(800)], CPU)


def test_without_the_extra_a_study_is_refused_with_the_command(study, tmp_path, monkeypatch, in_process):
    monkeypatch.setitem(sys.modules, "s3prl", None)
    with pytest.raises(InputError, match=r"upstream tera: .*pip install -e '.\[s3prl\]'"):
        grid.run(study | {"upstreams": ["fbank", "tera"]}, out=tmp_path)
    assert not in_process


def test_the_list_says_what_each_upstream_needs_within_80_columns(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "s3prl", None)
    monkeypatch.setattr("grid.terminal.out._width", 80)
    assert main(["list"]) == 0
    shown = capsys.readouterr().out
    rows = {words[0]: words[1:] for line in shown.splitlines() if (words := line.split())}
    assert max(map(len, shown.splitlines())) <= 80 and set(SHORT_NAMES) < rows.keys()
    assert all(rows[name][0] == model.source for name, model in CHECKPOINTS.items())
    assert rows["npc"] == ["leo19941227/apc_series", "9", "512"] and "is not installed" in shown


@pytest.mark.parametrize("name", ["whisper-tiny", "wav2vec2-xlsr", "unispeech-sat-base-plus", "wavlm-large"])
def test_a_small_model_of_transformers_is_like_its_namesake(name, tmp_path):
    upstream = resolve(tiny_model(name, tmp_path))
    assert name.startswith(upstream.family)
    assert upstream.normalize == upstream.pre_norm == CHECKPOINTS[name].normalize
