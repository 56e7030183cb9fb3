"""BanglaSER (Das et al. 2022): `03-01-<emotion>-...-<actor>.wav`, as in RAVDESS but with its own codes."""

from pathlib import Path

from trainables.corpora.clips import Found, read_named

NAME = r"0[13]-01-(?P<label>\d\d)-\d\d-\d\d-\d\d-(?P<speaker>\d\d)"  # A few names start with 01.
LABELS = {"01": "happy", "02": "sad", "03": "angry", "04": "surprise", "05": "neutral"}


def read(root: Path) -> Found:
    """BanglaSER: Bangla, 34 speakers."""
    return list(read_named(root, NAME, LABELS, example="Actor 01/03-01-05-01-02-01-01.wav").values())
