"""`sergrid list`: the names that a study file can use."""

import json
from collections.abc import Mapping

from grid.terminal import say, show_table
from search_spaces import SPACES, STUDIES, read_space, read_yaml
from trainables.corpora import READERS
from trainables.methods import METHODS
from trainables.upstreams import registry
from trainables.upstreams.pretrained_file import origin


def show_catalogue() -> None:
    _show("Readers", "Reads", {name: reader.read.__doc__ for name, reader in READERS.items()})
    _show_upstreams()
    _show("Methods", "Trains", {name: method.__doc__ for name, method in METHODS.items()})
    _show_recipes()
    _show("Spaces", "Searches", {name: ", ".join(read_space(name)) for name in SPACES})
    _show("Ready studies", "Runs", {name: read_yaml(path)["description"] for name, path in STUDIES.items()})
    say("\nYour own method or upstream is named package.module:Class. See docs/plugins.md.")


def _show(kind: str, meaning: str, entries: Mapping[str, str | None]) -> None:
    show_table((kind, meaning), entries.items(), text_columns=2)


def _show_recipes() -> None:
    methods: dict[tuple[str, str], list[str]] = {}
    for name, method in METHODS.items():
        for recipe, settings in method.recipes.items():
            text = ", ".join(f"{key}: {json.dumps(value)}" for key, value in settings.items())
            methods.setdefault((recipe, text), []).append(name)
    rows = [(recipe, "\n".join(names), text) for (recipe, text), names in methods.items()]
    show_table(("Recipes", "Of", "Set"), rows, text_columns=3)


def _show_upstreams() -> None:
    columns = ("Downloads from", "Layers", "Width")
    fbank = registry.resolve("fbank")
    rows = [(name, model.source, model.layers, model.width) for name, model in registry.CHECKPOINTS.items()]
    show_table(("Upstreams", *columns), [("fbank", "needs nothing", fbank.layers, fbank.width), *rows], 2)
    say("Or the hub id or folder of any wav2vec 2.0, HuBERT, WavLM, UniSpeech-SAT\nor Whisper model.")

    rows = [
        (name, origin(model.source), model.layers, model.width)
        for name, model in registry.S3PRL_CHECKPOINTS.items()
    ]
    show_table(("Upstreams from s3prl", *columns), rows, 2)
    say("Or a folder that holds such a checkpoint under its published name.")
    if registry.s3prl_installed():
        say("These need the extra `s3prl`, which is installed.")
    else:
        say(f"These need the extra `s3prl`, which is not installed.\n{registry.INSTALL_S3PRL}")
