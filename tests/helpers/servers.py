"""Servers on loopback, for the length of a test."""

import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import ThreadingHTTPServer

import psutil

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=300):
    """Looking costs time too, so the longer the wait has been, the rarer the looks."""
    start = time.monotonic()
    while not (met := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "it hangs"
        time.sleep(min(0.1 + waited / 10, 0.5))
    return met


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@contextmanager
def serving(command, port, path="/health", stdout=subprocess.DEVNULL, **options):
    """Yields its address once it answers, on loopback alone."""

    def answers():
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=300)) as connection:
            connection.request("GET", path)
            return connection.getresponse()

    server = psutil.Popen(command, stdout=stdout, **options)
    try:
        until(lambda: server.poll() is not None or answers())
        assert server.poll() is None
        sockets = [
            each
            for process in [server, *server.children(recursive=True)]
            for each in process.net_connections()
        ]
        assert {each.laddr for each in sockets if each.status == "LISTEN"} == {(HOST, port)}
        yield f"http://{HOST}:{port}"
    finally:
        kill_tree(server)


@contextmanager
def local_hub(handler, folder, monkeypatch, **more_settings):
    """Serve `handler` in place of the Hugging Face hub, with an empty cache. Yield the server and URL."""
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://{HOST}:{server.server_port}"
        settings = {
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "ENDPOINT": address,
            "HF_HUB_CACHE": str(folder / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for key, value in (settings | more_settings).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{key}", value)
        yield server, address
        server.shutdown()
