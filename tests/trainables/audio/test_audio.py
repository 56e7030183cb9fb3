import numpy as np
import pytest
import soundfile

from tests.helpers.support import write_noise
from trainables import audio
from trainables.errors import InputError


def examined(sound):
    [(_, info)] = audio.examine([sound])
    return info


def tone(rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


@pytest.mark.parametrize("rate", [8000, 16000, 22254, 44100, 48000])
def test_any_rate_and_stereo_become_16_khz_mono(tmp_path, rate):
    soundfile.write(tmp_path / "a.flac", np.stack([1.5 * tone(rate), 0.5 * tone(rate)], axis=1), rate)
    wave = audio.load(audio.Sound(str(tmp_path / "a.flac")))
    assert wave.dtype == np.float32
    np.testing.assert_allclose(wave[100:-100], tone(16000)[100:-100], atol=2e-3)


def test_sound_above_8_khz_is_removed_not_folded_down(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(48000, hertz=12000), 48000)
    assert np.abs(audio.load(audio.Sound(str(tmp_path / "a.wav")))[100:-100]).max() < 0.005


@pytest.mark.parametrize("samples", [0, 399])
def test_a_clip_shorter_than_one_window_is_named(tmp_path, samples):
    with pytest.raises(InputError, match=r"short\.wav: too short"):
        audio.load(audio.Sound(str(write_noise(tmp_path / "short.wav", samples))))


def test_one_window_is_enough(tmp_path):
    assert len(audio.load(audio.Sound(str(write_noise(tmp_path / "a.wav", 400))))) == 400


def test_samples_that_are_not_finite_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(800, np.nan), 16000, subtype="FLOAT")
    with pytest.raises(InputError, match="not finite"):
        audio.load(audio.Sound(str(tmp_path / "a.wav")))


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "mp3", "ogg"])
def test_a_half_copied_file_is_refused(tmp_path, suffix):
    path = write_noise(tmp_path / f"half.{suffix}", 96000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"half.{suffix}"):
        audio.load(audio.Sound(str(path)))


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_span_is_that_part_of_the_file(tmp_path, suffix):
    path = str(write_noise(tmp_path / f"a.{suffix}", 32000))
    sound = audio.Sound(path, (1.25, 9.0))
    assert examined(sound).seconds == 0.75
    np.testing.assert_allclose(audio.load(sound), audio.load(audio.Sound(path))[20000:], atol=1e-4)


@pytest.mark.parametrize("span", [(3.0, 4.0), (0.4, 0.1), (0.0, -0.1)])
def test_a_span_without_audio_is_named(tmp_path, span):
    with pytest.raises(InputError, match=rf"a\.wav#t={span[0]},{span[1]}: too short"):
        audio.load(audio.Sound(str(write_noise(tmp_path / "a.wav")), span))


def test_a_whole_file_keeps_its_digest_and_each_span_has_its_own():
    digests = [audio.Sound("a.wav", span).digest("file") for span in (None, (0.0, 1.0), (0.0, 2.0))]
    assert digests[0] == "file" and len({*digests, audio.Sound("a.wav", (0.0, 1.0)).digest("other")}) == 4


@pytest.mark.parametrize(
    ("name", "form", "subtype", "rate", "channels"),
    [
        ("a b.WAV", "WAV", "PCM_U8", 8000, 1),
        ("é.wav", "WAV", "ULAW", 8000, 2),
        ("声.wav", "WAVEX", "PCM_24", 96000, 6),
        ("a.wav", "WAV", "DOUBLE", 11025, 1),
        ("a.Flac", "FLAC", "PCM_24", 44100, 2),
        ("a.MP3", "MP3", "MPEG_LAYER_III", 44100, 2),
        ("a.ogg", "OGG", "VORBIS", 22050, 1),
        ("a.opus", "OGG", "OPUS", 48000, 2),
    ],
)
def test_audio_as_people_have_it(tmp_path, name, form, subtype, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype, format=form)
    sound = audio.Sound(str(tmp_path / name))
    assert examined(sound).seconds == pytest.approx(1, abs=0.06)
    assert np.abs(np.fft.rfft(audio.load(sound), 16000)).argmax() == 440


def test_a_lossless_copy_has_the_same_samples(tmp_path):
    original = write_noise(tmp_path / "a.wav")
    soundfile.write(tmp_path / "a.flac", *soundfile.read(original, dtype="int16"))
    files = [original, tmp_path / "a.flac", write_noise(tmp_path / "b.wav", seed=1)]
    first, copy, other = (examined(audio.Sound(str(file))) for file in files)
    assert first == copy != other


def test_pauses_are_cut_out_before_a_clip_is_shortened(tmp_path):
    path = str(write_noise(tmp_path / "a.wav", 5 * 16000))
    span, whole = (1.0, 5.0), soundfile.read(path, dtype="float32")[0]
    kept = np.r_[whole[16000:24000], whole[56000:]]
    plain, cut, short = (
        audio.Sound(path, span, longest, pauses=pauses)
        for longest, pauses in ((None, ()), (None, ((0.5, 2.5),)), (1.5, ((0.5, 2.5),)))
    )
    waves = audio.load_all([plain, cut, short])
    for sound, expected in ((plain, whole[16000:]), (cut, kept), (short, kept[4000:-4000])):
        np.testing.assert_array_equal(waves[sound], expected)
        assert sound.seconds(4) == len(expected) / 16000


def test_a_clip_over_an_hour_is_refused(tmp_path):
    with pytest.raises(InputError, match="too long"):
        audio.load(audio.Sound(str(write_noise(tmp_path / "a.wav", 3601, rate=1))))
