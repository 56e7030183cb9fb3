import pytest

from grid import InputError
from grid.config.loading import load_study, save_study
from grid.planning.plan import make_plan
from grid.planning.spaces import resolve_space
from grid.search.generations import Search
from search_spaces import SPACES, read_space


def space_of(study, space, *settings):
    overrides = [f"methods.sot.{each}" for each in (f"search.space={space}", *settings)]
    spec = load_study(study, overrides).methods["sot"]
    return resolve_space(spec.settings, spec.search)


def test_a_list_takes_those_ready_ranges_and_widens_them(study):
    ready = read_space("sot")
    space = space_of(study, "[mu, eta]", "eta=1e6", f"mu={ready['mu']['low']}")
    assert space.ranges == {"mu": ready["mu"], "eta": ready["eta"] | {"high": 1e6}}
    assert space.propose([], 1, 0) == [{"eta": 1e6, "mu": ready["mu"]["low"]}]


@pytest.mark.parametrize("space", ["sot", "[eta, lr]", "{include: sot}"])
def test_the_papers_recipe_has_its_own_ready_ranges_in_any_form(study, space):
    ranges, paper = space_of(study, space, "recipe=paper").ranges, read_space("sot", "paper")
    assert ranges.items() <= paper.items() and ranges["eta"] == {"low": 0.02, "high": 1, "log": True}


@pytest.mark.parametrize(
    ("setting", "given", "first"),
    [
        ("eta=10", "{low: 0.01, high: 3, log: true}", 3.0),
        ("eta=0", "{low: 1, high: 3, log: true}", 1.0),
        ("eta=2", "{low: 1, high: 3}", 2.0),
        ("steps=20", "{low: 30, high: 90}", 30),
        ("eta=0", "{low: '0', high: '3', log: no}", 0.0),
        ("eta=10", "{choices: [0.1, 7.0, 20.0]}", 7.0),
        ("margin=soft", "{choices: [none, hard]}", "none"),
        ("adabn=false", "{choices: [true]}", True),
    ],
)
def test_a_range_of_ones_own_stays_and_the_first_trial_is_nearest(study, setting, given, first):
    name = setting.partition("=")[0]
    space = space_of(study, f"{{{name}: {given}}}", setting)
    values, written = [trial[name] for trial in space.propose([], 5, 0)], space.ranges[name]
    assert values[0] == first and {type(value) for value in values} == {type(first)}
    for value in values:
        assert (
            value in written["choices"] if "choices" in given else written["low"] <= value <= written["high"]
        )


def test_a_file_is_read_as_inline_ranges_are_and_overrides_what_it_includes(study, tmp_path):
    text = "{include: sot-weights, mu: {choices: [0.5]}}"
    (tmp_path / "space.yaml").write_text(text)
    space = space_of(study, tmp_path / "space.yaml", "eta=1e6")
    assert space == space_of(study, text, "eta=1e6")
    assert space.ranges == {"eta": read_space("sot-weights")["eta"] | {"high": 1e6}, "mu": {"choices": [0.5]}}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{etta: {low: 0.1, high: 2}}", "did you mean 'eta'"),
        ("{eta: {low: 3, high: 2}}", "eta: `low`, 3, is above `high`, 2"),
        ("{eta: {low: 0, high: 2, log: true}}", "eta: .*must be above 0"),
        ("{eta: {low: 0, hihg: 2}}", "eta.hihg: .*did you mean 'high'"),
        ("{eta: {low: 0, high: .inf}}", "eta.high: .*finite"),
        ("{eta: {low: 1, high: 2, log: perhaps}}", "eta.log: .*boolean"),
        ("{eta: {low: -1, high: 3}}", "eta: .*greater than or equal to 0"),
        ("{eta: {choices: []}}", "eta.choices: .*at least 1"),
        ("{eta: [1, 2]}", "eta: expected {low"),
        ("{steps: {low: 1.5, high: 9}}", "steps: .*integer"),
        ("{margin: {low: 0, high: 1}}", "not a number, so it takes {choices"),
        ("{adabn: {choices: [no, yes]}}", "write 'no' as false"),
        ("{include: sorce}", "unknown space 'sorce'; did you mean 'source'"),
        ("{encoder: {choices: [mlp, ecapa]}}", "cannot be searched"),
    ],
)
def test_faulty_ranges_are_refused_inline_and_in_a_file(study, tmp_path, space, message):
    (tmp_path / "space.yaml").write_text(space)
    for given in (space, tmp_path / "space.yaml"):
        with pytest.raises(InputError, match=message):
            space_of(study, given)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["search.space=[etta]"], "did you mean 'eta'"),
        (["search.space=[embedding]"], "`embedding` has no ready range"),
        (["search.space=[eta, eta]"], "'eta' appears twice"),
        (["search.space=7"], "expected a ready space, a list"),
        (["crop_seconds=null", "search.space={crop_seconds: {low: 1, high: 3}}"], "crop_seconds is not set"),
        (["search.space=[eta]", "search.hold=[eta]"], "leaves nothing"),
        (["search.space=sot-weights", "eta=0"], r"keep that value with `hold: \[eta\]`"),
    ],
)
def test_a_faulty_search_is_refused_before_any_trial(study, changes, message):
    with pytest.raises(InputError, match=f"(?s)methods.sot.search.*{message}"):
        make_plan(load_study(study, [f"methods.sot.{change}" for change in changes]))


@pytest.mark.parametrize("change", ["layers=1", "search.space={layers: {choices: [mean, 1]}}"])
def test_a_layer_that_the_upstream_lacks_is_refused(study, change):
    with pytest.raises(InputError, match=r"methods.sot on fbank: there is no layer 1"):
        make_plan(load_study(study, [f"methods.sot.{change}"]))


def test_the_saved_study_continues_its_searches_without_the_ready_spaces_or_a_file(
    study, tmp_path, monkeypatch
):
    def searches(plan):
        return [
            (Search(each, tmp_path, {}.get).key, each.search[1].propose([], 2, 0)) for each in plan.systems
        ]

    text = "eta: {low: 1e-6, high: 3, log: true}\nsteps: {low: 1, high: 4}\nmargin: {choices: [none, hard]}"
    (tmp_path / "space.yaml").write_text(text)
    forms = [{"hold": ["mu"]}, {"space": ["eta", "b"]}, {"space": str(tmp_path / "space.yaml")}]
    methods = {f"m{n}": {"method": "sot", "eta": 1e6, "search": form} for n, form in enumerate(forms)}
    plan = make_plan(load_study(study | {"methods": methods}, tasks=["across"]))
    save_study(plan.study, tmp_path / "study.yaml")
    (tmp_path / "space.yaml").unlink()
    monkeypatch.setitem(SPACES, "sot", SPACES["source"])
    assert searches(make_plan(load_study(tmp_path / "study.yaml"))) == searches(plan)
