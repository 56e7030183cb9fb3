import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import huggingface_hub.errors
import numpy as np
import psutil
import pytest
import torch
import torchaudio
import transformers
from safetensors.torch import load_file, save_file

from tests.helpers.checkpoints import LARGE, tiny_model
from tests.helpers.states import hidden_states
from tests.helpers.support import tiny_checkpoint, write_noise
from trainables import audio, tensor_files
from trainables.errors import InputError
from trainables.features import extract as extraction
from trainables.features.cache import Cost, FeatureStore, Frames, Means
from trainables.features.extract import Recording, Shard, extract, plan_shards, sized_for
from trainables.files import fingerprint
from trainables.upstreams import pretrained, windows
from trainables.upstreams.registry import resolve

CPU = torch.device("cpu")
FAMILIES = ["wav2vec2", "hubert", "wavlm", "unispeech-sat"]
VARIANTS = [("whisper", {})] + [(family, changes) for family in FAMILIES for changes in ({}, LARGE)]


def cached(upstream, paths, root, device=CPU, stores=(Means(), Frames("mean"))):  # noqa: B008
    """Extract all the paths together, and return the first one's features of each kind."""
    features = tuple(FeatureStore(root, upstream, kind) for kind in stores)
    extract(Shard(features, tuple(Recording(path.stem, audio.Sound(str(path)), 0) for path in paths)), device)
    return [each.load([paths[0].stem])[0] for each in features]


@torch.no_grad()
def by_transformers(model, wave, normalize=False, pad=False):
    """Return one clip's [frames, layers, width] from the library's own forward pass."""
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


def assert_features_match(means, frames, expected, tolerance=2e-5):
    torch.testing.assert_close(means, expected.mean(dim=0), atol=tolerance, rtol=1e-4)
    standard = (expected - expected.mean(2, keepdim=True)) / (
        expected.var(2, correction=0, keepdim=True) + 1e-5
    ).sqrt()
    assert frames.dtype == torch.float16
    torch.testing.assert_close(frames[:, 0].float(), standard.mean(dim=1), atol=3e-3, rtol=2e-3)


@pytest.fixture
def clips(tmp_path):
    """Clips of 1 s, two slightly longer ones that share its batch, and one of 10 s."""
    return [
        write_noise(tmp_path / f"{n}.wav", samples, n)
        for n, samples in enumerate([16000, 17000, 17500, 160000])
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_cached_features_are_those_of_transformers_on_one_clip(tmp_path, clips, family, changes, device):
    model = tiny_checkpoint(tmp_path / "model", family, **changes)
    means, frames = cached(resolve(str(tmp_path / "model")), clips, tmp_path, device)
    assert_features_match(
        means, frames, by_transformers(model, audio.load(audio.Sound(str(clips[0]))), normalize=bool(changes))
    )


@pytest.mark.slow
def test_padded_whisper_is_the_unchanged_encoder(tmp_path, clips):
    model = tiny_checkpoint(tmp_path / "model", "whisper")
    means, frames = cached(resolve(str(tmp_path / "model"), pad=True), clips, tmp_path)
    assert_features_match(
        means, frames, by_transformers(model, audio.load(audio.Sound(str(clips[0]))), pad=True)
    )


@pytest.mark.hub
def test_a_model_from_the_hub_matches_transformers(tmp_path, clips):
    try:  # Ask the hub's own client, so that no fault of sergrid's becomes a skip.
        huggingface_hub.hf_hub_download("openai/whisper-tiny", "config.json")
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip("needs the Hugging Face hub")
    upstream = resolve("whisper-tiny")
    folder = pretrained.fetch(upstream.source, upstream.revision)
    expected = by_transformers(
        transformers.WhisperModel.from_pretrained(folder), audio.load(audio.Sound(str(clips[0])))
    )
    assert_features_match(*cached(upstream, clips, tmp_path), expected, tolerance=1e-3)


@pytest.mark.slow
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
    [states] = hidden_states(resolve(str(tmp_path), whole_clips=True), [torch.randn(samples) / 10], CPU)
    assert states.isfinite().all()
    assert max(1, samples // 320 - 2) <= len(states) <= samples // 320 + 1


def extracted(upstream, waves, root, **options):
    """Return every clip's means, then every clip's frames."""
    stores = tuple(FeatureStore(root, upstream, kind) for kind in (Means(), Frames("all")))
    names = [str(number) for number in range(len(waves))]
    extract(Shard(stores, tuple(Recording(name, "", 0) for name in names)), CPU, waves, **options)
    return [tensor for features in stores for tensor in features.load(names)]


def noises(*lengths):
    return [np.random.default_rng(n).normal(0.01, 0.1, n).astype(np.float32) for n in lengths]


@pytest.mark.parametrize(("family", "changes"), [("whisper", {}), ("hubert", {}), ("hubert", LARGE)])
def test_a_long_clip_is_its_equal_windows_end_to_end(tmp_path, family, changes):
    model = tiny_checkpoint(tmp_path / "model", family, **changes)
    for parameter in model.parameters():  # Fresh biases and norms would hide their own absence.
        parameter.data += torch.randn_like(parameter) / 20
    model.save_pretrained(tmp_path / "model")
    [wave] = noises(2 * 3 * 16000)
    wave[len(wave) // 2 :] *= 3
    whole = torch.nn.functional.layer_norm(torch.tensor(wave), wave.shape).numpy() if changes else wave
    expected = torch.cat([by_transformers(model, half) for half in np.split(whole, 2)])
    means, frames = extracted(resolve(str(tmp_path / "model")), [wave], tmp_path)
    assert_features_match(means, frames.float().mean(dim=1, keepdim=True).half(), expected)


@pytest.mark.parametrize("samples", [400, 16159, 16160, 16479, 479_999])
def test_whisper_treats_a_clips_end_as_transformers_does(tmp_path, samples):
    encoder = tiny_checkpoint(tmp_path, "whisper", init_std=0.2, num_mel_bins=128).encoder
    [wave] = noises(samples)
    mel = transformers.WhisperFeatureExtractor(128)(
        wave, sampling_rate=16000, padding="longest", return_tensors="pt"
    )
    gelu = torch.nn.functional.gelu
    expected = gelu(encoder.conv2(gelu(encoder.conv1(mel.input_features))))[0].T
    [states] = hidden_states(resolve(str(tmp_path), whole_clips=True), [torch.from_numpy(wave)], CPU)
    torch.testing.assert_close(
        states[:, 0], expected + encoder.embed_positions.weight[: len(expected)], atol=1e-4, rtol=1e-4
    )


def test_a_long_clips_frames_are_never_all_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_files, "HELD_BYTES", 1)
    monkeypatch.setitem(windows.BATCH_SAMPLES, "cpu", 16000)
    upstream, waves = replace(resolve("fbank"), window_seconds=1), noises(100 * 16000)
    features = FeatureStore(tmp_path, upstream, Frames("all"))
    windows.load_extractor(upstream, CPU)
    held, append = [], tensor_files.TensorSpool.append

    def watched(spool, name, rows):
        held.append(len(rows))
        append(spool, name, rows)

    monkeypatch.setattr(tensor_files.TensorSpool, "append", watched)
    tracemalloc.start()
    [file] = extract(Shard((features,), (Recording("long", "", 100),)), CPU, waves)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert held == [98] * 100 and peak < file.stat().st_size / 4
    assert features.load(["long"])[0].shape == (9800, 1, 240) and list(features.folder.iterdir()) == [file]


def test_a_batch_that_exhausts_the_device_shrinks_and_drops_nothing(tmp_path, monkeypatch):
    tiny_checkpoint(tmp_path / "model", "whisper")
    upstream, waves = resolve(str(tmp_path / "model")), noises(*range(8000, 8700, 100))
    expected = extracted(upstream, waves, tmp_path / "roomy")
    extractor, sizes, room = windows.load_extractor(upstream, CPU), [], 2

    def cramped(batch):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return extractor(batch)

    monkeypatch.setattr(extraction, "load_extractor", lambda *_: cramped)
    torch.testing.assert_close(extracted(upstream, waves, tmp_path / "cramped"), expected)
    assert sizes == [7, 3, 1, 2, 4, 2, 2]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        extracted(upstream, waves, tmp_path / "none")
    assert not list((tmp_path / "none").rglob("*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whisper-tiny", "wavlm-base", "apc"])
def test_threads_that_share_an_upstream_give_the_same_features(tmp_path, monkeypatch, name):
    monkeypatch.setitem(windows.BATCH_SAMPLES, "cpu", 1)
    upstream, waves = resolve(tiny_model(name, tmp_path / "model")), noises(*range(8000, 16000, 500))
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[1]) as threads:
        shared = extracted(upstream, waves, tmp_path / "shared", each=threads.map)
    torch.testing.assert_close(shared, extracted(upstream, waves, tmp_path / "alone"), atol=0, rtol=0)


def test_loaded_clips_map_their_shards_and_hold_no_file_open(tmp_path):
    features, process = FeatureStore(tmp_path, resolve("fbank"), Means()), psutil.Process()
    files = {str(features.add({str(n): torch.full((1, 240), float(n))})) for n in range(20)}
    tensors = features.load([str(n) for n in range(10)])
    assert [tensor[0, 0] for tensor in tensors] == list(range(10))
    assert not files & {file.path for file in process.open_files()}
    if hasattr(process, "memory_maps"):
        assert sum(region.path in files for region in process.memory_maps(grouped=False)) == 10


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
        resolve(a, whole_clips=True),
        resolve(a, normalize=True),
        resolve(str(tmp_path / "other")),
    ]
    assert len({upstream.key for upstream in variants}) == 5


def test_only_a_pre_norm_model_has_a_marked_key(tmp_path):
    for name, changes in {"base": {}, "large": LARGE}.items():
        tiny_checkpoint(tmp_path / name, "wavlm", **changes)
        upstream = resolve(str(tmp_path / name), whole_clips=True)
        unmarked = fingerprint(1, "wavlm", upstream.revision, upstream.normalize, False)
        assert (upstream.key == unmarked) == (name == "base")


def test_one_layer_is_that_layer_of_all(tmp_path, clips):
    tiny_checkpoint(tmp_path / "model", "hubert")
    upstream = resolve(str(tmp_path / "model"))
    one, every = cached(upstream, clips, tmp_path, stores=(Frames(2), Frames("all")))
    assert torch.equal(one[:, 0], every[:, 2])
    with pytest.raises(InputError, match="layers are 0 to 2"):
        FeatureStore(tmp_path, upstream, Frames(3))


@pytest.mark.parametrize(
    ("layers", "kept"), [(1, [0]), (2, [0, 1]), (7, [2, 3, 4]), (13, [4, 6, 8]), (25, [8, 12, 16])]
)
def test_the_middle_layers_lie_at_a_third_half_and_two_thirds_of_the_depth(layers, kept):
    states = torch.randn(10, layers, 6)
    frames = Frames("middle").reduce(states)
    assert torch.equal(frames, Frames("all").reduce(states)[:, kept])
    upstream = replace(resolve("fbank"), layers=layers, width=6, frames_per_second=5)
    assert Frames("middle").size(upstream, seconds=2) == frames.nbytes


def test_writers_share_a_cache_and_a_torn_shard_holds_nothing(tmp_path):
    features = FeatureStore(tmp_path, resolve("fbank"), Means())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: features.add({str(n % 3): torch.full((1, 240), n % 3.0)}), range(12)))
    assert [tensor[0, 0] for tensor in features.load(["2", "0", "1"])] == [2, 0, 1]
    shard = next(features.folder.iterdir())
    shard.write_bytes(shard.read_bytes()[:-5])
    assert len(features.cached()) == 2


def test_shards_hold_each_clip_once_with_just_the_kinds_it_lacks(tmp_path):
    means, frames = (FeatureStore(tmp_path, resolve("fbank"), kind) for kind in (Means(), Frames("mean")))
    lacking = {
        Recording(str(n), audio.Sound(""), 1 + n % 9): [means, frames][: 1 + n % 2] for n in range(300)
    }
    planned = [
        (recording, list(shard.stores)) for shard in plan_shards(lacking) for recording in shard.recordings
    ]
    assert len(planned) == 300 and dict(planned) == lacking


def test_the_cost_is_that_of_the_hardware_that_extracted_most(tmp_path):
    features = FeatureStore(tmp_path, resolve("fbank"), Means())
    features.add({"untimed": torch.zeros(1, 240)})
    assert features.cost() is None
    path = str(write_noise(tmp_path / "a.wav"))
    extract(Shard((features,), (Recording("a", audio.Sound(path), 0.5),)), torch.device("cpu"))
    assert features.cost().seconds > 0 and features.cost().audio_seconds == 0.5
    for name in "bc":
        features.add({name: torch.zeros(1, 240)}, Cost("a GPU", 1, 0.4))
    assert features.cost() == Cost("a GPU", 2, 0.8)


def test_a_hub_error_without_a_message_is_named(monkeypatch):
    def silent(*_, **__):
        raise TimeoutError

    monkeypatch.setattr(pretrained.huggingface_hub, "model_info", silent)
    with pytest.raises(InputError, match=r"cannot fetch .*\(TimeoutError\)"):
        resolve("nobody/nothing")


@pytest.mark.parametrize(("index", "words"), [('{"weight_map": {', "not a readable"), ("{}", "not a model")])
def test_a_damaged_index_of_weights_is_refused(tmp_path, index, words):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with pytest.raises(InputError, match=words):
        resolve(str(tmp_path))


def test_the_last_upstream_is_freed_before_the_next_is_loaded(monkeypatch):
    last = weakref.ref(windows.load_extractor(resolve("fbank"), CPU))
    held = []
    with monkeypatch.context() as patch:
        patch.setattr("trainables.upstreams.fbank.Fbank", lambda *_: held.append(last()))
        windows.load_extractor(resolve("fbank", normalize=True), CPU)
    windows._loaded.cache_clear()
    assert held == [None]


def test_a_gpu_gets_the_same_clips_in_shards_that_fill_its_batches(tmp_path):
    means, frames = (FeatureStore(tmp_path, resolve("fbank"), kind) for kind in (Means(), Frames("mean")))
    lacking = {
        Recording(str(n), audio.Sound(str(n)), 10): [means, frames] if n < 5 else [means] for n in range(300)
    }
    shards = list(plan_shards(lacking))
    assert sized_for("cpu", shards) == shards
    joined = sized_for("cuda", shards)
    assert [shard.seconds for shard in joined] == [50, 1320, 1320, 310]
    assert {each: list(shard.stores) for shard in joined for each in shard.recordings} == lacking
