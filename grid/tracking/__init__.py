"""Logging a study to MLflow: to its folder's database, and to a server if the study names one."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from analysis import SourceError
from analysis.sources import DATABASE, store, views
from analysis.sources.store import MlflowClient
from grid import terminal
from grid.execution.state import StudyState
from grid.tracking import experiments
from grid.tracking.records import Tracker
from grid.tracking.writer import Writer

PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 30.0
# At the end: how long to wait for a server, what each request adds to that, and the wait after Ctrl-C.
PATIENCE_SECONDS, SECONDS_PER_REQUEST, INTERRUPTED_SECONDS = 15.0, 0.5, 4.0
LAST_TRIES = 5  # At the end, a thread gives up after so many errors with no write between them.


@contextmanager
def tracking(state: StudyState, folder: Path) -> Iterator[Tracker]:
    """Track the study while the block runs. After a normal exit, the folder's database has every run."""
    study, finished = state.plan.study, not state.unfinished_systems()
    tracker, server = Tracker(state, store.sqlite_uri(folder / DATABASE)), None
    tracker.update(costs=finished)
    with store.session():
        experiments.prepare_database(folder / DATABASE)
        if study.tracking:
            study_id = experiments.study_id(folder, study.storage)
            server = WriterThread(study.tracking, tracker, partial(experiments.on_server, study, study_id))
        local = WriterThread(tracker.uri, tracker, partial(experiments.in_folder, study, folder), folder)
        threads = [local, server] if server else [local]
        try:
            try:
                yield tracker
            except BaseException:
                tracker.update(running=False, costs=False)
                for thread in threads:
                    thread.finish(INTERRUPTED_SECONDS)
                raise
            tracker.update(running=False)
            with terminal.waiting("Logging the runs to MLflow"):
                if not local.finish(math.inf):
                    raise SourceError(f"cannot write {folder / DATABASE}: {local.error}")
                # If the study was finished already, updating the server is the command's only job.
                if server and server.finish(PATIENCE_SECONDS, math.inf if finished else SECONDS_PER_REQUEST):
                    terminal.say(f"The MLflow server has every run: {server.page}", terminal.err)
                elif server:
                    server.note_error("it is too slow")
        finally:
            for thread in threads:
                thread.stop()
            local.join()  # The caller is about to unlock the folder.


class WriterThread(threading.Thread):
    """Writes the tracker's records to one store and retries after errors, so the study never waits."""

    def __init__(
        self, uri: str, tracker: Tracker, find: Callable[[MlflowClient], str], folder: Path | None = None
    ) -> None:
        """`find` returns the id of the study's experiment. A server has no `folder`."""
        super().__init__(name="mlflow-writer", daemon=True)
        self._uri, self._tracker, self._find, self._folder = uri, tracker, find, folder
        self.error = self.page = ""  # The latest error's cause, and the UI's address once all is written.
        self._connect = cache(MlflowClient)  # On the thread, as opening a store can fail.
        self._ending, self._stopped, self._requests = threading.Event(), False, 0
        self.start()

    def run(self) -> None:
        writer, failures, pause = None, 0, 0.0
        while not self._stopped:
            ending, start = self._ending.wait(min(pause, LONGEST_PAUSE_SECONDS)), time.monotonic()
            try:
                if writer is None or (ending and self.error):  # A timed-out request may have arrived since.
                    writer = None
                    writer = Writer(self._client, self._find(self._client()), self._folder)
                writer.sync(self._tracker.records)
            except Exception as error:  # A server, a proxy or an artifact store can fail in any way.
                self.note_error(store.cause(error))
                writer, failures = None, 1 if writer and writer.has_written else failures + 1
                pause = PAUSE_SECONDS * failures**2
                if ending and failures >= LAST_TRIES:
                    return
            else:
                if ending:
                    self.page = self._uri.rstrip("/") + views.page(writer.experiment_id)
                    return
                # It shares the interpreter with the scheduler, so it rests at least as long as it worked.
                failures, pause = 0, max(PAUSE_SECONDS, time.monotonic() - start)

    def finish(self, patience: float, seconds_per_request: float = 0) -> bool:
        """Wait for the last records, and return whether they were all written.

        Each request postpones the deadline, though never to more than `patience` seconds from now.
        """
        self._ending.set()
        deadline = time.monotonic() + patience
        while self.is_alive() and (left := deadline - time.monotonic()) > 0:
            before = self._requests
            self.join(min(left, 1))
            if requests := self._requests - before:
                deadline = min(deadline + requests * seconds_per_request, time.monotonic() + patience)
        return bool(self.page)

    def stop(self) -> None:
        """Make the thread end before its next request."""
        self._stopped = True
        self._ending.set()

    def note_error(self, cause: str) -> None:
        if not (self.error or self._folder or self._stopped):
            terminal.say(
                f"Cannot update the MLflow server {self._uri}: {cause.rstrip('.')}. The study's folder keeps"
                " every run, and the server catches up when it is back, now or when you run the study again.",
                terminal.err,
            )
        self.error = cause

    def _client(self) -> MlflowClient:
        if self._stopped:
            raise InterruptedError
        self._requests += 1
        return self._connect(self._uri)
