"""One run, from audio to predictions, in one plain process."""
