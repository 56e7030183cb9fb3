"""The actor from which Train's workers take jobs, and on which they post how far they are."""

from collections import deque


class Board:
    def __init__(self, jobs: int) -> None:
        self._waiting = deque(range(jobs))
        self._shares: dict[int, float] = {}
        self._ended: list[tuple[int, str]] = []

    def take(self) -> int | None:
        return self._waiting.popleft() if self._waiting else None

    def advance(self, job: int, share: float) -> None:
        self._shares[job] = share

    def end(self, job: int, failure: str) -> None:
        self._shares.pop(job, None)
        self._ended.append((job, failure))

    def news(self) -> tuple[dict[int, float], list[tuple[int, str]]]:
        """How far the running jobs are, and the jobs that have ended since the last call."""
        ended, self._ended = self._ended, []
        return self._shares, ended
