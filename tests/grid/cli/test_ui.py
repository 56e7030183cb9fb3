"""The links that `sergrid ui` prints, in a browser that has never seen MLflow."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from grid.config.loading import load_study
from grid.execution.state import StudyState
from grid.planning.plan import make_plan
from grid.storage.folder import StudyFolder
from grid.tracking import tracking
from tests.helpers.servers import free_port, serving
from tests.helpers.studies import ACROSS, finish, small
from tests.helpers.support import SERGRID, tracked

pytestmark = pytest.mark.browser
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 120_000
LAPTOP = {"width": 1536, "height": 730}  # What a browser leaves of a full-HD screen at 125%.
SIX, TRIALS = ["b", "scale", "eta", "mu", "alpha", "beta"], 8
ODD_NAME = """it's "sot" <b>&#100%"""
# By row and column, the text of each cell that is not cut off, covered or scrolled out of sight.
CELLS_IN_SIGHT = """() => {
    const rows = {};
    for (const cell of document.querySelectorAll(".ag-cell")) {
        const {left, right, top, bottom} = cell.getBoundingClientRect();
        const corners = [[left + 2, top + 2], [right - 2, bottom - 2]];
        if (corners.every(corner => cell.contains(document.elementFromPoint(...corner)))) {
            const row = rows[cell.closest(".ag-row").getAttribute("row-index")] ??= {};
            const column = cell.getAttribute("col-id").replace(/.*`(.*)`/, "$1");
            row[column] = (cell.querySelector("a") ?? cell).innerText;
        }
    }
    return Object.values(rows);
}"""


@pytest.fixture(scope="module")
def served(chromium, corpora, tmp_path_factory):
    """A study with two probes and a search, which is served after its folder has moved."""
    probe, home = {"method": "probe", "steps": 20}, tmp_path_factory.mktemp("ui")
    methods = {"slow": probe | {"lr": 0.0001}, "quick": probe | {"lr": 0.03}}
    methods[ODD_NAME] = {"method": "sot", "channels": 16, "embedding": 8, "steps": 8, "batch_size": 8}
    methods[ODD_NAME]["search"] = {"space": SIX, "trials": TRIALS}
    study = small(corpora, ACROSS, methods, name="sweep")
    state = StudyState(make_plan(load_study(study)), StudyFolder(finish(study, home / "old")))
    with tracking(state, home / "old"):
        trials = state.searches[0].trials
    folder, port = (home / "old").rename(home / "moved"), free_port()
    command = [*SERGRID, "ui", folder, "--port", str(port)]
    with (home / "printed").open("w") as printed, serving(command, port, stdout=printed):
        groups = re.findall(r"(.+)\n((?:  .+\n)+)", (home / "printed").read_text())
        links = {title: re.findall(r"http\S+", lines) for title, lines in groups}
        yield SimpleNamespace(folder=folder, links=links, trials=trials)


@pytest.fixture(scope="module")
def page(served, chromium):
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=FLAGS) as browser,
    ):
        page = browser.new_page(viewport=LAPTOP)
        page.set_default_timeout(PATIENCE_MS)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield page


def cells_in_sight(page, rows, column):
    page.wait_for_function(f"({CELLS_IN_SIGHT})().filter(row => row.{column}).length == {rows}")
    return page.evaluate(CELLS_IN_SIGHT)


def test_the_first_screen_has_the_six_values_and_the_objective_of_every_trial(served, page):
    table, plot = served.links[f"Trials of fbank + {ODD_NAME} on t"]
    page.goto(table)
    rows = cells_in_sight(page, TRIALS, "beta")
    shown = {
        row["Run Name"].split(" · ")[0]: [float(row[name]) for name in [*SIX, "common_objective"]]
        for row in rows
    }
    assert any(trial.pruned for trial in served.trials)
    assert shown == {
        f"trial {trial.number}": [
            *map(trial.values.get, SIX),
            max(0, trial.screened) * (trial.objective >= 0),
        ]
        for trial in served.trials
    }
    assert list(shown) == sorted(shown, key=lambda trial: -shown[trial][-1])

    for row in (0, TRIALS - 1):
        page.locator(f".ag-row[row-index='{row}']").get_by_label("row selection").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator(".js-plotly-plot .axis-title").last).to_have_text("common_objective")

    page.goto(plot)
    axes = page.locator(".parcoords .dimension")
    expect(axes).to_have_text([*(re.compile(rf"{name}\b") for name in SIX), re.compile("common")])
    expect(axes.last).to_be_in_viewport(ratio=0.5)


def test_final_runs_show_their_scores_and_two_are_compared(served, page):
    runs = tracked(served.folder, "tags.kind = 'final' and params.algorithm = 'probe'")
    page.goto(served.links["Final runs"][0])
    shown = {row["Run Name"]: float(row["ua"]) for row in cells_in_sight(page, 3, "ua")}
    assert shown == {
        run.info.run_name: run.data.metrics["ua"] for run in tracked(served.folder, "tags.kind = 'final'")
    }
    for run in runs:
        page.locator(".ag-row", has_text=run.info.run_name).get_by_label("row selection").check()
    page.get_by_role("button", name="Compare", exact=True).click()

    rates = page.locator("tr", has=page.get_by_text("lr", exact=True)).locator("td")
    expect(rates).to_have_count(2)
    assert sorted(rates.all_inner_texts()) == ["0.0001", "0.03"]
    # The table of metrics is laid out by column, so a row is what stands at one height.
    name = page.get_by_role("link", name="curve/loss").bounding_box()
    losses = {f"{round(run.data.metrics['curve/loss'], 3):g}" for run in runs}
    assert len(losses) == 2
    for loss in losses:
        expect((cells := page.get_by_text(loss, exact=True)).first).to_be_visible()
        # Another metric, such as `seconds`, may have the same value.
        heights = [box["y"] for cell in cells.all() if (box := cell.bounding_box())]
        assert pytest.approx(name["y"], abs=name["height"]) in heights

    page.get_by_role("link", name=runs[0].info.run_id).first.click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("confusion-matrix.html").click()
    expect(page.frame_locator("iframe").get_by_role("row").first).to_have_text(re.compile("neutral.*sad"))
