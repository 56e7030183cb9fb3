"""An export as an MLflow model: in Python, and served on loopback."""

import base64
import io
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partialmethod
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import grid
from grid import InputError
from grid.exports import serving
from grid.exports.model import ExportedModel
from tests.helpers import servers
from tests.helpers.studies import ACROSS, assert_agree, finish, paths, small
from tests.helpers.support import ROOT, predictions

pytestmark = pytest.mark.slow
IN_PYTHON, CLIENT = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def mlflow():
    with patch.dict(os.environ, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_CONFIGURE_LOGGING="false"):
        import mlflow.pyfunc

        yield mlflow


@pytest.fixture(scope="module")
def export(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyfunc")
    grid.export(finish(small(corpora, ACROSS, ["auto"]), folder / "study"), folder / "calls-model")
    return folder / "calls-model"


@pytest.fixture(scope="module")
def model(mlflow, export):
    return mlflow.pyfunc.load_model(str(export))


@pytest.fixture(scope="module")
def rows(export, corpora):
    """The study's predictions for three clips, with their files."""
    rows = predictions(export).iloc[3:30:9]
    return rows.assign(path=paths(corpora["phone"], rows))


@pytest.fixture
def laptop(export, rows, tmp_path, monkeypatch):
    """The working folder that the manual assumes."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(export, "calls-model")
    for name, path in zip(["one.wav", "two.wav"], rows["path"], strict=False):
        shutil.copy(path, name)


def encoded(content):
    return base64.b64encode(content if isinstance(content, bytes) else content.read_bytes()).decode()


def flac(seconds, rate=16000, channels=1):
    """A constant signal, which takes almost no room."""
    soundfile.write(file := io.BytesIO(), np.ones((seconds * rate, channels), np.int16), rate, format="FLAC")
    return file.getvalue()


def test_python_takes_paths(model, export, rows):
    table = rows[["path", "speaker"]]
    assert_agree(model.predict(table), rows)
    assert model.predict(table).index.equals(table.index)
    files = table["path"].map(str)
    expected = grid.predict(export, files)
    forms = [list(files), files, files.to_numpy(), {"path": files.to_numpy()}]
    for given in (*forms, *map(files.to_frame, ["path", "clip", "audio", "file"])):
        pd.testing.assert_frame_equal(model.predict(given).reset_index(drop=True), expected)
    with ThreadPoolExecutor(1) as thread:
        assert_agree(thread.submit(model.predict, list(files)).result(), expected)
    for given, words in ([1.5], "expected paths"), (table.set_axis(["a", "b"], axis=1), "a column `path`"):
        with pytest.raises(InputError, match=words):
            model.predict(given)


def test_python_takes_bytes(model, export, rows):
    contents = [path.read_bytes() for path in rows["path"]]
    found = model.predict(rows[["clip", "speaker"]].assign(audio=contents))
    assert_agree(found, rows)
    assert found["clip"].equals(rows["clip"])
    expected = grid.predict(export, rows["path"])
    found = model.predict([contents[0], rows["path"].iloc[1], bytearray(contents[2])])
    assert_agree(found, expected)
    assert list(found["clip"]) == ["audio[0]", expected["clip"][1], "audio[2]"]
    assert_agree(model.predict(contents[0]), expected[:1])
    with pytest.raises(InputError, match=r"used:\n  audio\[1\]: empty$"):
        model.predict([contents[0], b""])


def test_the_manuals_python_runs(mlflow, export, laptop):
    *steps, last = IN_PYTHON.splitlines()
    names = {"mlflow": mlflow, "pandas": pd, "pathlib": sys.modules["pathlib"]}
    exec("\n".join(steps), names)
    assert_agree(eval(last, names), grid.predict(export, "one.wav"))


@pytest.mark.parametrize(
    ("caller", "variable"),
    [
        ("mlflow.a_later_server", "UNRELATED"),
        ("mlserver_mlflow.runtime", "UNRELATED"),
        ("my_application", "SERGRID_SERVED"),
        ("my_wrapper", "MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT"),
    ],
)
def test_any_one_sign_of_a_server_ends_paths(caller, variable, mlflow, model, rows, monkeypatch):
    monkeypatch.setenv(variable, "1")
    for path in (rows["path"].iloc[0], str(rows["path"].iloc[0])):
        with pytest.raises(mlflow.MlflowException, match="reads no paths"):
            exec("model.predict([path])", {"__name__": caller, "model": model, "path": path})


def test_a_client_is_not_told_of_the_servers_own_faults(model, rows, monkeypatch):
    def fail(*_):
        raise InputError("/srv/model/upstream is damaged")

    monkeypatch.setenv("SERGRID_SERVED", "1")
    monkeypatch.setattr(ExportedModel, "predict", fail)
    with pytest.raises(RuntimeError, match=r"^the model cannot predict$"):
        model.predict([encoded(rows["path"].iloc[0])])


def test_a_served_clip_without_speech_is_valid_json(model, monkeypatch):
    from mlflow.pyfunc.scoring_server import predictions_to_json

    monkeypatch.setenv("SERGRID_SERVED", "1")
    # An export of generated audio has detection off.
    monkeypatch.setattr(ExportedModel, "predict", partialmethod(ExportedModel.predict, detect_speech=True))
    soundfile.write(
        hiss := io.BytesIO(), np.random.default_rng(0).normal(0, 0.01, 32000), 16000, format="WAV"
    )
    predictions_to_json(model.predict([encoded(hiss.getvalue())]), body := io.StringIO())
    nothing = dict.fromkeys(["p_neutral", "p_happy", "p_angry", "p_sad"])
    expected = {"clip": "audio[0]", "predicted": "", **nothing, "note": "no speech"}
    assert json.loads(body.getvalue()) == {"predictions": [expected]}


def test_calls_from_many_threads_leave_torchs_thread_count_alone(model, rows):
    def threads_of_a_new_thread():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(torch.get_num_threads).result()

    former = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(model.predict, [*rows["path"]] * 4))
        assert threads_of_a_new_thread() == 3
    finally:
        torch.set_num_threads(former)


def test_too_many_bytes_are_refused(monkeypatch):
    monkeypatch.setattr(serving, "MOST_BYTES", 1 << 20)
    assert serving.from_base64([bytes(1 << 19)] * 2, "ab")
    with pytest.raises(InputError, match="at most 1 MiB"):
        serving.from_base64([bytes(1 << 19), bytes((1 << 19) + 1)], "ab")


@pytest.fixture(scope="module")
def server(export, tmp_path_factory):
    """The manual's command, on a free port and with a temporary folder of its own."""
    port, scratch = servers.free_port(), tmp_path_factory.mktemp("server")
    [line] = re.findall(r"```sh\n(.*)", (ROOT / "docs/serving.md").read_text())
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(scratch)}

    def post(body, kind="application/json"):
        with closing(HTTPConnection(servers.HOST, port, timeout=300)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST", "/invocations", content, {"Content-Type": kind})
            response = connection.getresponse()
            text = response.read().decode()
        assert str(scratch) not in text
        return response.status, json.loads(text, parse_constant=pytest.fail)

    command = ["env", *line.replace("5000", str(port)).split()]
    with servers.serving(command, port, cwd=export.parent, env=os.environ | environment) as address:
        yield SimpleNamespace(address=address, post=post)
    assert not list(scratch.glob("sergrid*"))


def answered(response):
    status, body = response
    assert status == 200, body
    return pd.DataFrame(body["predictions"])


def refusal(response):
    status, body = response
    assert status == 400, body
    return body["message"]


def every_form(table):
    """The arguments of `post` for each way in which MLflow takes a table."""
    records = table.to_dict("records")
    yield from ([{key: records}] for key in ("inputs", "instances", "dataframe_records"))
    yield [{"inputs": table.to_dict("list")}]
    yield [{"dataframe_split": table.to_dict("split")}]
    yield [table.to_csv(index=False), "text/csv"]
    yield [table.to_parquet(), "application/vnd.apache.parquet"]


def test_the_manuals_client_gets_a_prediction(server, export, laptop, monkeypatch):
    monkeypatch.setenv("no_proxy", servers.HOST)
    exec(CLIENT.replace("http://127.0.0.1:5000", server.address), names := {})
    found = pd.DataFrame(names["rows"])
    assert_agree(found, expected := grid.predict(export, "one.wav"))
    assert list(found) == list(expected) and list(found["clip"]) == ["one.wav"]


def test_every_form_of_request_gets_the_studys_predictions(server, export, rows):
    table = rows[["clip", "speaker"]].assign(audio=rows["path"].map(encoded))
    binary = table.assign(audio=rows["path"].map(Path.read_bytes)).to_parquet()
    for form in (*every_form(table), [binary, "application/vnd.apache.parquet"]):
        assert_agree(found := answered(server.post(*form)), rows)
        assert list(found["clip"]) == list(rows["clip"])

    first, expected = table["audio"].iloc[0], grid.predict(export, rows["path"].iloc[0])
    in_lines = base64.encodebytes(base64.b64decode(first)).decode()
    for given in (first, [in_lines], {"audio": first}, [{"audio": first, "speaker": None, "clip": None}]):
        assert_agree(found := answered(server.post({"inputs": given})), expected)
        assert list(found["clip"]) == ["audio[0]"]
    assert answered(server.post({"inputs": []})).empty


def test_a_path_is_refused_alike_whether_or_not_it_exists(server, export, rows):
    def refusals(path):
        forms = [[{key: given}] for key in ("inputs", "instances") for given in (path, [path])]
        forms += [[{"input": path}], [{"inputs": [path], "params": {"path": path, "served": False}}]]
        for column in ("path", "audio", "clip", "file"):
            forms += every_form(pd.DataFrame({column: [path]}))
        return [refusal(server.post(*form)) for form in forms]

    existing = rows["path"].iloc[0]
    assert (messages := refusals(str(existing))) == refusals(str(existing.with_stem("missing")))
    assert all("a served model reads no" in message for message in messages)
    shutil.copy(existing, export.parent / "here")  # In the server's working folder, and valid as base64.
    assert refusals("here") == refusals("gone")


def test_bad_input_gets_its_cause(server, rows):
    good = encoded(rows["path"].iloc[0])
    faulty = [good, encoded(b"words"), "", encoded(flac(1))]
    message = refusal(server.post({"inputs": {"audio": faulty, "clip": ["a", "../b.wav", "c", r"\1"]}}))
    assert re.fullmatch(r".*:\n  \.\./b\.wav: not readable as audio.*\n  c: empty\n  \\1: silent", message)
    for given, words in [
        ([1.5], "audio[0]: not base64"),
        ([[good]], "audio[0]: not base64"),
        ([{"audio": good}, {"speaker": "a"}], "audio[1]: not base64"),
        ({"a": good, "b": good}, "expected a column `audio`"),
        ({"audio": [good], "clip": ["a", "b"]}, "2 names"),
        ({"audio": [good], "speaker": ["a", "b"]}, "2 speakers"),
        ({"audio": [good], "speaker": [["a", "b"]]}, "text or a number"),
        ([""] * 257, "at most 256 clips"),
        ([encoded(flac(301, rate=1000))] * 2, "at most 600 s of audio"),
        ([encoded(flac(1, rate=192_000, channels=8))] * 38, "audio[37] takes it past that"),
        ([encoded(flac(1, rate=200_000))], "rates up to 192,000 Hz"),
    ]:
        assert words in refusal(server.post({"inputs": given}))
    twice = {"columns": ["audio", "audio"], "data": [[good, good]]}
    assert "same name" in refusal(server.post({"dataframe_split": twice}))


def test_concurrent_requests_get_their_own_answers(server, rows):
    def ask(row):
        return answered(server.post({"inputs": {"audio": encoded(row.path), "speaker": row.speaker}}))

    asked = pd.concat([rows] * 4)
    with ThreadPoolExecutor(len(asked)) as threads:
        assert_agree(pd.concat(threads.map(ask, asked.itertuples())), asked)
