"""Copy a checkpoint and any plug-ins into an export, which then needs neither the hub nor their folders."""

import os
import re
import shutil
from pathlib import Path

import torch
from safetensors.torch import save

from trainables.errors import InputError
from trainables.runs import Run
from trainables.upstreams import pretrained
from trainables.upstreams.base import Upstream
from trainables.upstreams.plugin import data_files
from trainables.upstreams.weights import read_weights

WHISPER_DECODER = re.compile(r"(model\.)?decoder\.|proj_out\.")  # Most of its size, and never run.


def bundle_checkpoint(upstream: Upstream, folder: Path) -> None:
    source = pretrained.fetch(upstream.source, upstream.revision)
    folder.mkdir()
    if source.is_file():  # An s3prl checkpoint. It includes its configuration, so it is copied as it is.
        shutil.copyfile(source, folder / source.name)
        return
    shutil.copyfile(source / pretrained.CONFIG, folder / pretrained.CONFIG)
    # Cloned, since safetensors refuses the tied tensors that a pickle may hold.
    tensors = {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in read_weights(upstream).items()
        if not (upstream.family == "whisper" and WHISPER_DECODER.match(name))
    }
    (folder / pretrained.WEIGHTS[0]).write_bytes(save(tensors, metadata={"format": "pt"}))
    pretrained.mark_as_copy(folder, upstream.copy_of or upstream.revision)


def bundle_plugins(run: Run, folder: Path) -> None:
    """Write the source of the run's plug-ins, and those of an upstream's `files` that have relative paths."""
    upstream = run.features.upstream.code
    for code in filter(None, [run.method.code, upstream]):
        for file in code.files:
            (folder / file.relative_path).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.relative_path).write_bytes(file.content)
    if upstream is None:
        return
    for name, source in data_files(upstream).items():
        if not name.is_absolute():
            copy = Path(os.path.normpath(folder / upstream.module.relative_path.parent / name))
            if not copy.is_relative_to(folder):
                raise InputError(
                    f"{upstream.name}: {name} in `files` lies outside the plug-in's folder, so an export "
                    "cannot hold it; move it there, or give its absolute path"
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
