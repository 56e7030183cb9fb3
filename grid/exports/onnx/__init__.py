"""`export --onnx`: one graph from a waveform to its probabilities, and an example that runs it."""

import os
import shutil
import tempfile
from pathlib import Path

from grid.exports.onnx.classifiers import classifier_class
from grid.exports.stored import StoredModel
from trainables.errors import InputError
from trainables.methods.base import Method
from trainables.upstreams.base import EMBEDDINGS, FBANK, MODEL_TYPES, PLUGIN, Upstream

GRAPH = "model.onnx"
EXAMPLE = "predict_onnx.py"


def require_convertible(method: Method, upstream: Upstream) -> None:
    """Raise an `InputError` unless the system can be written as an ONNX graph."""
    if upstream.family != FBANK and upstream.family not in MODEL_TYPES:
        causes = {PLUGIN: "a plug-in", EMBEDDINGS: "precomputed embeddings"}
        cause = causes.get(upstream.family, f"an s3prl checkpoint ({upstream.family})")
        raise InputError(
            f"--onnx covers fbank, Whisper and the wav2vec 2.0 family, and this upstream is {cause}; "
            "export without --onnx, or name another --upstream"
        )
    classifier_class(method)


def write_onnx(model: StoredModel, folder: Path) -> None:
    """Write the graph and its example into the folder, if the graph predicts as PyTorch does."""
    require_convertible(model.method, model.upstream)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it when it is imported.
    # These take seconds to import.
    from grid.exports.onnx.check import require_agreement
    from grid.exports.onnx.graph import save_graph

    with tempfile.TemporaryDirectory(prefix=".onnx-", dir=folder) as scratch:
        save_graph(model, Path(scratch, GRAPH))
        require_agreement(model, Path(scratch, GRAPH))
        for file in sorted(Path(scratch).iterdir()):
            file.replace(folder / file.name)
    shutil.copyfile(Path(__file__).with_name(EXAMPLE), folder / EXAMPLE)
