"""`Upstream`: every setting that decides an upstream's features, and the cache key made from them."""

from dataclasses import dataclass, field

from trainables.audio import SAMPLE_RATE
from trainables.files import fingerprint
from trainables.plugin_code import PluginCode

FBANK, PLUGIN, EMBEDDINGS = "fbank", "plugin", "embeddings"  # The families that have no checkpoint.
# The extractor for each `model_type` of a transformers checkpoint.
MODEL_TYPES = {
    "whisper": "trainables.upstreams.whisper:Whisper",
    "wav2vec2": "trainables.upstreams.wav2vec2:Wav2Vec2",
    "hubert": "trainables.upstreams.wav2vec2:Wav2Vec2",
    "wavlm": "trainables.upstreams.wav2vec2:Wav2Vec2",
    "unispeech-sat": "trainables.upstreams.wav2vec2:Wav2Vec2",
}

# Raise this with any change to decoding or extraction that alters features.
EXTRACTION_VERSION = 1
# A frame's features depend on the length of its context and on its position in the input. So a long
# clip is cut into windows about as long as the utterances in emotion corpora.
WINDOW_SECONDS = 4
LONGEST_WINDOW_SECONDS = 30  # Whisper's limit; it also bounds attention's memory in the others.
USUAL_HOP = SAMPLE_RATE // 50  # In samples, between the frames of a transformers model.


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """A frozen feature extractor, described without loading it."""

    family: str
    source: str = ""  # A hub id, an absolute folder, or the path or URL of one file.
    revision: str = ""  # The hub's commit, or a hash of the files.
    copy_of: str = ""  # The revision that an export copied, whose cached features also serve the copy.
    normalize: bool = False
    pad: bool = False
    window_seconds: int = LONGEST_WINDOW_SECONDS
    pre_norm: bool = False  # The architecture of wav2vec 2.0 Large and its like.
    batch_norm: bool = False  # Before the positional convolution, as in some HuBERTs.
    layers: int
    width: int
    frames_per_second: float
    code: PluginCode | None = field(default=None, repr=False)  # A plug-in's. `revision` includes its hash.
    cpu_only: bool = False  # Set by a plug-in.

    @property
    def uses_gpu(self) -> bool:
        """Whether extraction computes on a GPU when it is given one."""
        return self.family not in (FBANK, EMBEDDINGS) and not self.cpu_only

    @property
    def key(self) -> str:
        """The name of its folder in the feature cache, and its part of a run's id."""
        # Each mark keeps out features that earlier releases cached wrongly, and leaves other keys unchanged.
        # Here they took the last layer before the final layer norm.
        mark = ["pre-norm"] if self.pre_norm else []
        # Here the padding leaked into the features.
        mark += ["batch norm"] if self.batch_norm else []
        # Here crops were measured at 50 frames a second, whatever the model's rate.
        if self.family in MODEL_TYPES and self.frames_per_second != SAMPLE_RATE / USUAL_HOP:
            mark.append(f"{self.frames_per_second:g} frames a second")
        mark += [] if self.hears_whole_clips else [f"windows of {self.window_seconds} s"]
        # Only the folder says that it is a copy, so what it extracts is kept apart from everything else.
        mark += [f"copy of {self.copy_of}"] if self.copy_of else []
        return fingerprint(EXTRACTION_VERSION, self.family, self.revision, self.normalize, self.pad, *mark)

    @property
    def hears_whole_clips(self) -> bool:
        """Whether clips are cut only where they exceed the longest window."""
        return self.window_seconds == LONGEST_WINDOW_SECONDS

    @property
    def variance_floor(self) -> float:
        """The epsilon of waveform normalisation: fairseq's for Large models, else that of transformers."""
        return 1e-5 if self.pre_norm else 1e-7
