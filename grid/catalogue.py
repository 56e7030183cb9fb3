"""`sergrid list`: the names that a study file can use."""

from grid.terminal import show_table
from search_spaces import SPACES, STUDIES, read_yaml
from trainables.corpora import READERS
from trainables.features.upstreams import CHECKPOINTS
from trainables.methods import METHODS


def show_catalogue() -> None:
    sections: dict[tuple[str, str], dict[str, str | None]] = {
        ("Readers", "Reads"): {name: reader.read.__doc__ for name, reader in READERS.items()},
        ("Upstreams", "Model"): {
            "fbank": "Filter banks with deltas; needs no download",
            **{name: hub_id for name, (hub_id, _) in CHECKPOINTS.items()},
            "a hub id or folder": "Any wav2vec 2.0, HuBERT, WavLM, UniSpeech-SAT or Whisper",
        },
        ("Methods", "Trains"): {name: method.__doc__ for name, method in METHODS.items()},
        ("Spaces", "Searches"): {name: ", ".join(read_yaml(path)) for name, path in SPACES.items()},
        ("Ready studies", "Runs"): {name: read_yaml(path)["description"] for name, path in STUDIES.items()},
    }
    for header, entries in sections.items():
        show_table(header, entries.items(), text_columns=2)
