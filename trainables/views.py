"""What a final run shows of its inner workings, for the report. None of it needs a target label."""

import numpy as np

MAP_CLIPS = 300  # Of each domain: the first in their order, which is as good as random.


def shared_plane(source: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
    """Both domains' embeddings on the first two principal components of them all."""
    both = np.concatenate([source, target])
    both -= both.mean(axis=0)
    points = np.ascontiguousarray(both @ np.linalg.eigh(both.T @ both)[1][:, :-3:-1])
    return {"source_map": points[: len(source)], "target_map": points[len(source) :]}
