class SourceError(ValueError):
    """The scores to analyse cannot be read. The message names the cause."""
