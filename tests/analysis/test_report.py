import html
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from analysis.published import published_scores
from analysis.report import drawing, files, write_report
from analysis.report.exhibits import Chart, Table, latex, markdown
from analysis.report.sections.ranking import published_section
from analysis.report.sections.upstreams import cost_section
from analysis.statistics.scores import Comparison
from tests.helpers.invented import SOT, SOURCE, invented_adaptation, invented_study, reported, words

UPSTREAMS = list(published_scores().index.unique("model"))
ODD_NAMES = ["$x^$ <b>&_a|b%", "感情認識", "a-very-long-name/" * 6, "=1+1"]
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1200,900 --virtual-time-budget=5000 --dump-dom"""
POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    tasks = {"iemocap": (2, 200), "jtes": (10, 200), "cmu-mosei": (0, 200)}
    return reported(invented_study(tmp_path_factory.mktemp("twenty"), UPSTREAMS, tasks))


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A report with awkward names, and the most labels that a study may have."""
    labels = [*ODD_NAMES, *(f"label {number}" for number in range(96))]
    tasks = {"../a task with a long name, " * 3: (9, 300)}
    return reported(invented_study(tmp_path_factory.mktemp("two"), ODD_NAMES[1:3], tasks, labels))


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """A report with every section on adaptation, and awkward names."""
    methods = {
        "source": SOURCE,
        ODD_NAMES[0]: SOT,
        "weaker": SOT | {"eta": 0.1},
        "no-transport": SOT | {"eta": 0.0},
        ODD_NAMES[2]: SOT | {"select": "agreement", "skill": 0.7},
    }
    tasks = {"../a task with a long name, " * 3: "a", ODD_NAMES[3]: "unlabelled"}
    folder = tmp_path_factory.mktemp("adapted")
    return reported(invented_adaptation(folder, methods, tasks, [ODD_NAMES[0], *ODD_NAMES[2:]]))


@pytest.fixture
def in_browser(tmp_path, chromium):
    """Return a function that opens a page in Chromium and lists its faults."""

    def faults(page):
        script = Path(__file__).with_name("browser_probe.js").read_text()
        probe = f'<meta http-equiv="Content-Security-Policy" content="{POLICY}"><script>{script}</script>'
        (tmp_path / "page.html").write_text(page.replace("<head>", f'<head><meta charset="utf-8">{probe}', 1))
        command = [chromium, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0) + [(tmp_path / "page.html").as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
        found = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
        assert found["labels"]
        return found["faults"]

    return faults


@pytest.mark.browser
@pytest.mark.parametrize("systems", ["two", "twenty", "adapted"])
def test_the_page_requests_nothing_and_no_label_overlaps(in_browser, systems, request):
    assert in_browser((request.getfixturevalue(systems) / "index.html").read_text()) == []


@pytest.mark.browser
def test_the_browser_finds_faults(in_browser):
    texts = '<text y="20">one</text><text y="22">two</text><text x="290" y="60">three</text>'
    faults = in_browser(f'<head></head><body><img src="absent.png"><svg>{texts}</svg>')
    assert sorted(fault.split()[0] for fault in faults) == ["clips", "overlaps", "requests"]


@pytest.mark.slow
def test_every_table_and_figure_is_a_linked_file(twenty):
    page = (twenty / "index.html").read_text()
    sections = "answer scores ranks intervals pairs confusions recall layers cost published setup data"
    assert re.findall('<section id="(.*?)"', page) == sections.split()
    saved = {str(path.relative_to(twenty)) for path in twenty.glob("*/*")}
    assert set(re.findall(r'<a href="(\w+/.*?)"', page)) == saved
    assert {Path(name).suffix for name in saved} == {".csv", ".md", ".tex", ".svg", ".pdf"}
    assert all(path.read_bytes().startswith(b"%PDF") for path in twenty.glob("*/*.pdf"))


@pytest.mark.slow
def test_a_study_of_adaptation_has_its_own_sections_and_figures(adapted):
    page = (adapted / "index.html").read_text()
    sections = {"gains", "ablation", "before_after", "transport", "winners", "history", "sensitivity"}
    sections |= {"effects", "trials", "setup"}
    assert sections < set(re.findall('<section id="(.*?)"', page)) and "<b>&" not in page
    names = "gain before-after-1 embedding-map search-history objective-short-1 sensitivity-fixed"
    names += " objective-whole-1"
    assert set(names.split()) < {path.stem for path in adapted.glob("figures/*.svg")}


@pytest.mark.slow
def test_the_answer_and_the_tables_agree(twenty):
    def table(name):
        return pd.read_csv(twenty / f"tables/{name}.csv", index_col="system")

    text, scores = words(twenty), table("scores-ua")["jtes"]
    best = scores.idxmax()
    assert f"{table('ranks-ua').index[0]} ranks first of 20 systems on 3 corpora" in text
    low, high = table("intervals-ua").query("task == 'jtes'").loc[best, ["low", "high"]]
    assert f"jtes: {best}, with {scores[best]:.1f} (95% interval {low:.1f} to {high:.1f})" in text
    assert "How other speakers would fare on cmu-mosei and iemocap" in text
    assert text.count("20 upstreams + probe") == 1
    np.testing.assert_allclose(table("behind-best-ua")["jtes"], scores.max() - scores, atol=1e-9)
    np.testing.assert_allclose(table("recall-3").mean(axis="columns")[scores.index], scores)
    right = (
        table("confusions").query("task == 'jtes' and label == predicted").groupby("system")["clips"].sum()
    )
    np.testing.assert_allclose(right[scores.index] / 2, table("scores-wa")["jtes"])
    beside = table("published-3").loc["wavlm-large + probe"]
    assert (beside["published_ua"], beside["ua"]) == (78.25, scores["wavlm-large + probe"])


@pytest.mark.slow
def test_the_terminal_does_not_wait_for_matplotlib():
    code = "import sys, grid.terminal; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
def test_names_stay_text_in_figures(two):
    texts = list(ElementTree.parse(two / "figures/confusion-1.svg").getroot().itertext())
    assert {ODD_NAMES[0], ODD_NAMES[1]} < set(texts)
    assert "<b>&" not in (two / "index.html").read_text()


def test_a_pdf_borrows_the_letters_that_its_font_lacks_or_spells_them_out():
    drawn = []

    def draw(canvas, fit):
        drawn.append(canvas.text(0, 0, fit("a⌒\U0010fffd\x01b", 9)).get_text())

    picture = drawing.render(Chart("name", "", draw))
    assert drawn == ["a⌒\U0010fffd b", "a⌒<U+10FFFD> b"] and b"LastResort" not in picture.pdf


def test_names_stay_text_in_tables():
    table = Table.of("t", "x\ny", pd.DataFrame({"name": ["[a]_b|$&\\--%\n<i>"]}), {"name": "#1"})
    assert r"| \[a\]\_b\|\$\&\\--% \<i\> |" in markdown(table)
    expected = r"{[}a{]}\_b\textbar{}\$\&\textbackslash{}-{}-\% \textless{}i\textgreater{} \\"
    assert {"% x y", r"\#1 \\", expected} < set(latex(table).splitlines())


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_failures_are_named_and_not_ranked(tmp_path):
    def failed(upstream, task):
        return task == "dead" or (upstream, task) == ("c", "half")

    report = reported(
        invented_study(tmp_path, "abc", dict.fromkeys(["dead", "half", "system"], (2, 40)), failed=failed)
    )
    assert "Every system failed on dead, which the ranks leave out." in words(report)
    assert "Not ranked, for lack of a score on some task: c + probe." in words(report)
    assert "| c + probe | failed | failed | " in (report / "tables/scores-ua.md").read_text()
    assert pd.read_csv(report / "ranks.csv")["mean_rank"].isna().tolist() == [False, False, True]
    assert "Friedman p" not in words(report)


@pytest.mark.parametrize(
    ("lost", "answer"), [(False, "is the only ranked system"), (True, "there is no ranking")]
)
@pytest.mark.usefixtures("undrawn")
def test_a_lone_system(tmp_path, lost, answer):
    assert answer in words(reported(invented_study(tmp_path, "a", {"t": (2, 40)}, failed=lambda *_: lost)))


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_predictions_are_used_only_if_they_match_the_tracked_runs(tmp_path):
    study = invented_study(tmp_path, "ab", {"t": (2, 40)})
    path = tmp_path / "predictions.parquet"
    table = pd.read_parquet(path)
    assert study.comparison().predictions
    assert "server" in replace(study, folder=None).comparison().why_no_predictions
    for spoil, reason in [
        (lambda: table.query("seed == 0").to_parquet(path), "does not match"),
        (lambda: table.assign(predicted="sad").to_parquet(path), "does not match"),
        (lambda: path.write_text("torn"), "cannot be read"),
        (path.unlink, "There is no predictions.parquet"),
    ]:
        spoil()
        assert reason in study.comparison().why_no_predictions
    assert "Intervals Left out. There is no predictions.parquet" in words(reported(study))
    assert (tmp_path / "report/tables/recall-1.csv").exists()


@pytest.mark.parametrize("change", [{"algorithm": "sot"}, {"protocol": ""}, {"model": "whisper-base"}])
def test_published_scores_need_the_papers_method_split_and_upstream(tmp_path, change):
    study = invented_study(tmp_path, ["fbank"], {"jtes": (2, 40)})
    assert published_section(study.comparison())
    assert published_section(replace(study, finals=study.finals.assign(**change)).comparison()) is None


def test_each_hardware_has_its_own_figure(tmp_path):
    study = invented_study(tmp_path, "abc", {"t": (2, 40)}, seeds=1)
    costs = [None, study.finals["cost"][1], study.finals["cost"][2] | {"hardware": "H100"}]
    content = cost_section(replace(study, finals=study.finals.assign(cost=costs)).comparison())
    assert ["H100" in chart.caption for chart in content["charts"]] == [False, True]
    assert list(content["absent"]) == ["a + probe"]


@pytest.mark.usefixtures("undrawn")
def test_an_upstream_has_the_one_cost_of_its_longest_timing(tmp_path):
    study = invented_study(tmp_path, "ab", {"t": (2, 40)}, seeds=1)
    costs = [{"hardware": "H100", "seconds": 1, "audio_seconds": audio} for audio in (1800, 60)]
    study = replace(study, finals=study.finals.assign(cost=costs, upstream="a"))
    assert pd.read_csv(reported(study) / "tables/cost.csv")["seconds_per_hour"].tolist() == [2, 2]
    assert "a takes 2.0 seconds per hour of audio, on H100" in words(tmp_path / "report")
    assert not list(tmp_path.glob("report/figures/cost*"))


@pytest.mark.usefixtures("undrawn")
@pytest.mark.slow
def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    scores = pd.DataFrame(np.eye(3), index=list("abc"), columns=["=x", "y", "z"])
    write_report(Comparison("", scores), tmp_path)
    assert (tmp_path / "tables/scores.csv").read_text().startswith("system,'=x,")
    (tmp_path / "figures/critical-difference.svg").write_text("retouched")
    (tmp_path / "figures/mine.pdf").write_text("mine")
    write_report(Comparison("", scores[["y"]]), tmp_path)
    left = {path.name for path in (tmp_path / "figures").iterdir()}
    assert left == {"critical-difference.svg", "mine.pdf", "scores.svg", "scores.pdf"}
    with pytest.raises(FileExistsError, match="would overwrite"):
        write_report(Comparison("", scores), tmp_path)
    assert (tmp_path / "figures/critical-difference.svg").read_text() == "retouched"


@pytest.mark.slow
def test_only_figures_that_changed_are_drawn_again(tmp_path, monkeypatch):
    def drawn_for(scores):
        drawn.clear()
        write_report(Comparison("", scores), tmp_path)
        return drawn

    def render(chart):
        drawn.append(chart.name)
        return drawing.Picture(f"<svg>{chart.name}</svg>".encode(), b"%PDF", inches=len(chart.name))

    drawn, both = [], ["scores", "critical-difference"]
    monkeypatch.setattr(drawing, "render", render)
    scores = pd.DataFrame(np.arange(9.0).reshape(3, 3), index=list("abc"), columns=list("xyz"))
    assert drawn_for(scores) == both
    first = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert drawn_for(scores.copy()) == []
    (tmp_path / "figures/scores.svg").write_text("retouched")
    (tmp_path / "figures/critical-difference.pdf").unlink()
    assert drawn_for(scores) == both
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == first
    assert drawn_for(scores + 1) == ["scores"]
    monkeypatch.setattr(files, "_tools", lambda: "another release")
    assert drawn_for(scores + 1) == both


@pytest.mark.slow
def test_a_pdf_embeds_its_font_as_truetype(twenty):
    pdf = (twenty / "figures/scores-ua.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
