"""nEMO (Christop 2024): `samples/<speaker>_<emotion>_<sentence>.wav`, listed in `data.tsv`."""

from pathlib import Path

from trainables.corpora.clips import Clip, read_named
from trainables.corpora.table import read_columns
from trainables.errors import refuse

NAME = r"(?P<speaker>[A-Z]{2}\d)_(?P<label>[a-z]+)_\d+"
LABELS = {
    "neutral": "neutral",
    "happiness": "happy",
    "anger": "angry",
    "sadness": "sad",
    "fear": "fear",
    "surprised": "surprise",
}


def read(root: Path) -> list[Clip]:
    """nEMO: Polish, 9 speakers, 4,481 clips."""
    clips = read_named(root, NAME, LABELS, example="samples/EB0_anger_10.wav")
    found = {Path(clip.path).stem for clip in clips}
    for listing in root.rglob("data.tsv"):
        listed = read_columns(listing, required="file_id")["file_id"]
        refuse(f"{listing} lists clips that have no audio", [n for n in listed if Path(n).stem not in found])
    return clips
