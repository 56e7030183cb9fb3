from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchaudio
import transformers
from safetensors.torch import load_file, save_file

from tests.checkpoints import LARGE
from tests.support import tiny_checkpoint, write_noise
from trainables import audio
from trainables.errors import InputError
from trainables.features import checkpoints
from trainables.features.cache import Cost, Features, Frames, Means
from trainables.features.extract import Recording, Shard, extract, hidden_states, plan_shards
from trainables.features.upstreams import resolve
from trainables.storage import fingerprint

CPU = torch.device("cpu")
FAMILIES = ["wav2vec2", "hubert", "wavlm", "unispeech-sat"]
VARIANTS = [("whisper", {})] + [(family, changes) for family in FAMILIES for changes in ({}, LARGE)]


def cached(upstream, paths, root, device=CPU, forms=(Means(), Frames("mean"))):  # noqa: B008
    """The first path's features in each form, after extraction together with the others."""
    features = tuple(Features(root, upstream, form) for form in forms)
    extract(Shard(features, tuple(Recording(path.stem, audio.Sound(str(path)), 0) for path in paths)), device)
    return [each.load([paths[0].stem])[0] for each in features]


@torch.no_grad()
def by_transformers(model, wave, normalize=False, pad=False):
    """One clip through the library's own forward: [frames, layers, width]."""
    if model.config.model_type != "whisper":
        inputs = torch.from_numpy(wave)[None]
        if normalize:  # This, and the encoder's output as the last state, are s3prl's choices.
            inputs = torch.nn.functional.layer_norm(inputs, inputs.shape)
        output = model(inputs, output_hidden_states=True)
        return torch.stack([*output.hidden_states[:-1], output.last_hidden_state], dim=2)[0]
    padding = "max_length" if pad else "longest"
    mel = transformers.WhisperFeatureExtractor()(
        wave, sampling_rate=16000, padding=padding, return_tensors="pt"
    )
    encoder, frames = model.encoder, len(wave) // 320
    if not pad:  # The same encoder, built for this length.
        encoder.config.max_source_positions = frames
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frames])
    return torch.stack(encoder(mel.input_features, output_hidden_states=True).hidden_states, dim=2)[
        0, :frames
    ]


def assert_forms_match(means, frames, expected, tolerance=2e-5):
    torch.testing.assert_close(means, expected.mean(dim=0), atol=tolerance, rtol=1e-4)
    standard = (expected - expected.mean(2, keepdim=True)) / (
        expected.var(2, correction=0, keepdim=True) + 1e-5
    ).sqrt()
    assert frames.dtype == torch.float16
    torch.testing.assert_close(frames[:, 0].float(), standard.mean(dim=1), atol=3e-3, rtol=2e-3)


@pytest.fixture
def clips(tmp_path):
    """1 s, two that share its batch, and 10 s."""
    return [
        write_noise(tmp_path / f"{n}.wav", samples, n)
        for n, samples in enumerate([16000, 17000, 17500, 160000])
    ]


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_cached_features_are_those_of_transformers_on_one_clip(tmp_path, clips, family, changes, device):
    model = tiny_checkpoint(tmp_path / "model", family, **changes)
    means, frames = cached(resolve(str(tmp_path / "model")), clips, tmp_path, device)
    assert_forms_match(
        means, frames, by_transformers(model, audio.load(audio.Sound(str(clips[0]))), normalize=bool(changes))
    )


def test_padded_whisper_is_the_unchanged_encoder(tmp_path, clips):
    model = tiny_checkpoint(tmp_path / "model", "whisper")
    means, frames = cached(resolve(str(tmp_path / "model"), pad=True), clips, tmp_path)
    assert_forms_match(
        means, frames, by_transformers(model, audio.load(audio.Sound(str(clips[0]))), pad=True)
    )


def test_a_model_from_the_hub_matches_transformers(tmp_path, clips):
    try:
        upstream = resolve("whisper-tiny")
        folder = checkpoints.fetch(upstream.source, upstream.revision)
    except InputError:
        pytest.skip("needs the Hugging Face hub")
    expected = by_transformers(
        transformers.WhisperModel.from_pretrained(folder), audio.load(audio.Sound(str(clips[0])))
    )
    assert_forms_match(*cached(upstream, clips, tmp_path), expected, tolerance=1e-3)


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_features_depend_on_neither_the_batch_nor_layer_drop(tmp_path, clips, family, changes):
    tiny_checkpoint(tmp_path / "model", family, **changes)
    upstream = resolve(str(tmp_path / "model"))
    waves = [torch.from_numpy(audio.load(audio.Sound(str(path)))) for path in clips]
    [alone] = hidden_states(upstream, waves[:1], CPU)
    for _ in range(5):
        torch.testing.assert_close(hidden_states(upstream, waves[::-1], CPU)[-1], alone, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("family", ["whisper", "wavlm"])
@pytest.mark.parametrize("samples", [400, 31 * 16000])
def test_the_shortest_clip_and_one_past_30_s(tmp_path, family, samples):
    tiny_checkpoint(tmp_path, family)
    [states] = hidden_states(resolve(str(tmp_path)), [torch.randn(samples) / 10], CPU)
    assert states.isfinite().all()
    assert max(1, samples // 320 - 2) <= len(states) <= samples // 320 + 1


def test_fbank_is_kaldi_with_deltas_and_keeps_its_mean(tmp_path, clips):
    wave = torch.from_numpy(audio.load(audio.Sound(str(clips[0]))))
    energies = torchaudio.compliance.kaldi.fbank(wave[None], num_mel_bins=80).numpy()
    [states] = hidden_states(resolve("fbank"), [wave], CPU)
    assert states.shape == (98, 1, 240)
    np.testing.assert_allclose(states[:, 0, :80], energies)
    slope = (energies[3:-1] - energies[1:-3] + 2 * (energies[4:] - energies[:-4])) / 10
    np.testing.assert_allclose(states[2:-2, 0, 80:160], slope, atol=1e-5)


@pytest.mark.parametrize("family", ["whisper", "hubert"])
def test_a_checkpoint_that_lacks_a_tensor_is_refused(tmp_path, clips, family):
    tiny_checkpoint(tmp_path / "model", family)
    weights = load_file(tmp_path / "model/model.safetensors")
    del weights["encoder.layers.1.final_layer_norm.weight"]
    save_file(
        {name: tensor.clone() for name, tensor in weights.items()}, tmp_path / "model/model.safetensors"
    )
    with pytest.raises(InputError, match=r"lacks tensors:\s+.*layers.1.final_layer_norm.weight"):
        cached(resolve(str(tmp_path / "model")), clips, tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


def test_the_key_follows_weights_and_settings_but_not_the_folder(tmp_path):
    for name, changes in {"a": {}, "moved": {}, "other": {"initializer_range": 0.5}}.items():
        tiny_checkpoint(tmp_path / name, "whisper", **changes)
    a = str(tmp_path / "a")
    assert resolve(a).key == resolve(str(tmp_path / "moved")).key
    (tmp_path / "other/config.json").write_bytes((tmp_path / "a/config.json").read_bytes())
    variants = [
        resolve(a),
        resolve(a, pad=True),
        resolve(a, normalize=True),
        resolve(str(tmp_path / "other")),
    ]
    assert len({upstream.key for upstream in variants}) == 4


def test_only_a_pre_norm_model_has_a_marked_key(tmp_path):
    for name, changes in {"base": {}, "large": LARGE}.items():
        tiny_checkpoint(tmp_path / name, "wavlm", **changes)
        upstream = resolve(str(tmp_path / name))
        unmarked = fingerprint(1, "wavlm", upstream.revision, upstream.normalize, False)
        assert (upstream.key == unmarked) == (name == "base")


def test_one_layer_is_that_layer_of_all(tmp_path, clips):
    tiny_checkpoint(tmp_path / "model", "hubert")
    upstream = resolve(str(tmp_path / "model"))
    one, every = cached(upstream, clips, tmp_path, forms=(Frames(2), Frames("all")))
    assert torch.equal(one[:, 0], every[:, 2])
    with pytest.raises(InputError, match="layers are 0 to 2"):
        Features(tmp_path, upstream, Frames(3))


def test_writers_share_a_cache_and_a_torn_shard_holds_nothing(tmp_path):
    features = Features(tmp_path, resolve("fbank"), Means())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: features.add({str(n % 3): torch.full((1, 240), n % 3.0)}), range(12)))
    assert [tensor[0, 0] for tensor in features.load(["2", "0", "1"])] == [2, 0, 1]
    shard = next(features.folder.iterdir())
    shard.write_bytes(shard.read_bytes()[:-5])
    assert len(features.cached()) == 2


def test_shards_hold_each_clip_once_with_just_the_forms_it_lacks(tmp_path):
    means, frames = (Features(tmp_path, resolve("fbank"), form) for form in (Means(), Frames("mean")))
    lacking = {Recording(str(n), "", 1 + n % 9): [means, frames][: 1 + n % 2] for n in range(300)}
    planned = [
        (recording, list(shard.forms)) for shard in plan_shards(lacking) for recording in shard.recordings
    ]
    assert len(planned) == 300 and dict(planned) == lacking


def test_the_cost_is_that_of_the_hardware_that_extracted_most(tmp_path):
    features = Features(tmp_path, resolve("fbank"), Means())
    features.add({"untimed": torch.zeros(1, 240)})
    assert features.cost() is None
    path = str(write_noise(tmp_path / "a.wav"))
    extract(Shard((features,), (Recording("a", audio.Sound(path), 0.5),)), torch.device("cpu"))
    assert features.cost().seconds > 0 and features.cost().audio_seconds == 0.5
    for name in "bc":
        features.add({name: torch.zeros(1, 240)}, Cost("a GPU", 1, 0.4))
    assert features.cost() == Cost("a GPU", 2, 0.8)
