import json
from contextlib import nullcontext

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid import InputError
from grid.config.loading import load_study, save_study
from grid.config.schema import study_schema
from grid.config.study import CorpusSpec, SearchSpec, Study, TaskSpec
from grid.planning.plan import make_plan
from search_spaces import STUDIES, read_yaml
from tests.helpers.support import edited_corpus, write_noise
from trainables.methods import METHODS

TEXT = """\
corpora:
  emodb: {path: data/emodb}
  ravdess:
tasks:
  within: {source: emodb}
  2024: {source: ravdess, target: emodb, labels: [no, yes]}
upstreams: [fbank, openai/whisper-base, {name: padded, model: whisper-base, pad: true}]
methods:
  probe: &shared {lr: 1e-3}
  source: *shared
  tuned: {method: sot, encoder: mlp, search: {trials: 5}}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mine.yaml").write_text(TEXT)
    return tmp_path / "mine.yaml"


def test_defaults_and_paths(path, monkeypatch, tmp_path):
    monkeypatch.setenv("SERGRID_DATA", str(tmp_path / "elsewhere"))
    study = load_study(path)
    assert (study.name, study.seeds, study.tasks["within"].folds) == ("mine", [0, 1, 2], 5)
    assert study.corpora["emodb"].path == tmp_path / "data/emodb"
    assert study.corpora["ravdess"].path == tmp_path / "elsewhere/ravdess"
    assert study.tasks["2024"].labels == ["no", "yes"]
    assert study.methods["probe"].settings.lr == 0.001
    assert study.methods["tuned"].search.space == "sot"


def test_the_saved_study_loads_as_the_same_study(path, tmp_path):
    study = load_study(path)
    save_study(study, tmp_path / "out/study.yaml")
    assert load_study(tmp_path / "out/study.yaml") == study
    assert "weight_decay" in (tmp_path / "out/study.yaml").read_text()


def test_an_override_changes_one_place(path):
    study = load_study(path, ["methods.probe.lr=0.5", "seeds=[7]", "upstreams=[fbank]"])
    assert [study.methods[name].settings.lr for name in ("probe", "source")] == [0.5, 0.001]
    assert (study.seeds, len(study.upstreams)) == ([7], 1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=3", "seed: unknown key 'seed'; did you mean 'seeds'"),
        ("tasks.within.fold=3", "tasks.within.fold: unknown key 'fold'; did you mean 'folds'"),
        ("tasks.within.source=emo-db", "tasks.within.source: unknown corpus 'emo-db'; did you mean 'emodb'"),
        ("corpora.emodb.reader=cvs", "corpora.emodb.reader: unknown reader 'cvs'; did you mean 'csv'"),
        ("upstreams=[fbank, wisper-base]", "upstreams.1.*did you mean 'whisper-base'"),
        ("upstreams=[./gone]", "there is no folder .*gone"),
        ("upstreams=[fbank, fbank]", "'fbank' appears twice"),
        ("methods.prob={}", "methods.prob.*unknown method 'prob'; did you mean 'probe'"),
        ("methods.tuned.etaa=1", "methods.tuned.etaa: unknown key 'etaa'; did you mean 'eta'"),
        ("methods.tuned.encoder=ecpa", "methods.tuned.*did you mean 'ecapa'"),
        ("methods.tuned.margin=sofft", "methods.tuned.margin: .*'soft'"),
        ("methods.tuned.search.trails=3", "methods.tuned.search.trails: .*did you mean 'trials'"),
        ("methods.tuned.search.space=sott", "methods.tuned.search.space: .*did you mean 'sot'"),
        ("methods.tuned.recipe=papr", "methods.tuned.recipe: .*did you mean 'paper'"),
        ("methods.probe.steps=0", "methods.probe.steps: .*greater than or equal to 1, not 0"),
        ("methods.probe.lr=.nan", "methods.probe.lr: "),
        ("tasks.within.target=emodb", "tasks.within: .*another corpus"),
        ("seeds=1000000000", "seeds: .*1000"),
        ("labels=[sad, Sad]", "'Sad' appears twice"),
        ("device=gpu", "did you mean 'cuda'"),
        ("seeds", "expected KEY=VALUE"),
    ],
)
def test_a_mistake_gives_its_place_and_the_nearest_name(path, override, message):
    with pytest.raises(InputError, match=message):
        load_study(path, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "tasks: {}\n", "line 12.*duplicate key"),
        ("a:\n\tb: 1", "line 2"),
        ("a:\xa01\nb: 2", "line 1 has a no-break space"),
        ("", "expected lines"),
    ],
)
def test_faulty_yaml(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(path)


KEYS = [
    "corpora",
    "tasks",
    "methods",
    "upstreams",
    "seeds",
    "method",
    "search",
    "model",
    "name",
    "source",
    "sot",
    "path",
]
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_subnormal=False)
    | st.text(max_size=5)
    | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@given(st.fixed_dictionaries(dict.fromkeys(KEYS[:5], anything)))
def test_any_content_is_a_clear_error(content):
    with pytest.raises(InputError, match="is not a valid study"):
        load_study(content)


@pytest.mark.parametrize("name", STUDIES)
def test_ready_studies_load(name):
    assert load_study(name).name == name


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if kind.recipes])
def test_a_recipe_gives_its_settings_unless_the_study_has_its_own(path, validator, method):
    for name, recipe in METHODS[method].recipes.items():
        content = read_yaml(path) | {"tasks": {"t": {"source": "emodb"}}}
        key, value = next((key, value) for key, value in recipe.items() if type(value) is float)
        content["methods"] = {method: {key: value / 2, "recipe": name}}
        assert load_study(content).methods[method].settings == METHODS[method](**recipe | {key: value / 2})
        validator.validate(content)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.drop(columns="speaker"), "need a speaker"),
        (lambda table: table.replace({"angry": "anger"}), "no clip labelled angry; its labels are: anger"),
        (lambda table: table.assign(speaker="one"), "2 folds need 2 speakers"),
        (
            lambda table: table[(table.label != "sad") | (table.speaker == "studio0")],
            "every speaker with the label sad",
        ),
    ],
)
def test_a_corpus_that_cannot_be_split_says_why(study, tmp_path, edit, message):
    study["corpora"]["studio"] = edited_corpus(study["corpora"]["studio"], tmp_path, edit)
    with pytest.raises(InputError, match=f"tasks.within: .*{message}"):
        make_plan(load_study(study))


def test_a_corpus_that_lacks_clips_shows_found_dropped_and_expected(study, tmp_path):
    for seed, name in enumerate(["03a01Wa", "03a01Ta", "03a01La"]):
        write_noise(tmp_path / f"{name}.wav", seed=seed)
    study["corpora"]["phone"] = {"reader": "emodb", "path": tmp_path}
    summary = make_plan(load_study(study, methods=["probe"])).tasks[1].summary
    assert "1 more are left out (boredom 1); 3 were found where 535 are expected" in summary


def test_the_same_audio_as_source_and_target_is_refused(study):
    study["corpora"]["phone"] = study["corpora"]["studio"]
    with pytest.raises(InputError, match="same audio is on both sides"):
        make_plan(load_study(study))


def test_ids_dates_and_truths_stay_as_they_are_typed(path):
    study = load_study(path, ["labels=[007, 7, true, 2024-05-01, 1_0]", "corpora.emodb.label_map={01: 02}"])
    assert study.labels == ["007", "7", "true", "2024-05-01", "1_0"]
    assert study.corpora["emodb"].label_map == {"01": "02"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "#" * 1_000_000, "larger than 1,000,000 bytes"),
        ("a: " + "[" * 100_000, "line 1: nested over 20 deep"),
        (CHAIN, "nested over 20 deep"),
        (BOMB, "aliases expand past"),
        ("a: &a [*a]", "aliases expand past"),
        ("name: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        (TEXT.replace("trials: 5", "trials: 100000"), "1,800,162 runs and trials, and the most is 1,000,000"),
        (TEXT + 'name: "a\\e[31m"', "name: .*control character"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_study_beyond_the_limits(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("reader: emodb, split_pattern: '(a)'", "the `emodb` reader takes no `split_pattern`"),
        ("reader: folder, sheet: a", "the `folder` reader takes no `sheet`"),
        ("reader: csv, columns: {lable: a}", "columns.lable: .*did you mean 'label'"),
        ("reader: csv, speaker_pattern: '(a'", "not a regular expression"),
        ("reader: csv, speaker_pattern: 'a'", "one pair of brackets"),
        ("reader: csv, speaker_pattern: '(a)', no_speakers: true", "either"),
        ("cut_at_pauses: true", "the `emodb` reader takes no `cut_at_pauses`"),
        ("reader: csv, channels_as_speakers: true", "needs `cut_at_pauses: true`"),
        ("reader: csv, cut_at_pauses: true, channels_as_speakers: true, no_speakers: true", "either"),
        ("reader: csv, label_map: {a: x, A: y}", "'A' appears twice"),
    ],
)
def test_a_corpus_key_that_does_not_fit(path, keys, message):
    with pytest.raises(InputError, match=message):
        load_study(path, [f"corpora.emodb={{{keys}}}"])


def places(section, prefix):
    return [f"{prefix}{key}" for key in section.model_fields]


PLACES = [
    *places(Study, ""),
    *places(CorpusSpec, "corpora.emodb."),
    *places(TaskSpec, "tasks.within."),
    *places(SearchSpec, "methods.tuned.search."),
    "methods.tuned.method",
]
PIECES = [
    *"[]{},:&*!|>'\"#~?-\n\t\0 0a",
    "!!int ",
    "!!bool ",
    "!!set ",
    "<<: ",
    "%YAML 1.9\n---\n",
    "://[",
    "~x/",
    "0x",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from(PLACES),
    anything.map(json.dumps) | scraps,
    st.integers(0, len(TEXT)),
    st.just("") | scraps,
)
def test_any_slip_gives_a_study_that_can_be_saved_or_a_clear_error(tmp_path_factory, key, value, at, slip):
    file = tmp_path_factory.getbasetemp() / "slipped.yaml"
    file.write_text(TEXT[:at] + slip + TEXT[at:])
    try:
        study = load_study(file, [f"{key}={value}"])
    except InputError as error:
        assert "slipped.yaml" in str(error) or "--set" in str(error)
    else:
        save_study(study, file)
        assert load_study(file) == study


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft202012Validator.check_schema(study_schema())
    return jsonschema.Draft202012Validator(study_schema())


@pytest.mark.parametrize("name", STUDIES)
def test_ready_studies_fit_the_schema_as_written_and_as_saved(validator, name):
    validator.validate(read_yaml(STUDIES[name]))
    validator.validate(load_study(name).model_dump(mode="json", exclude_none=True))


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({}, True),
        ({"methods": ["probe"], "corpora": ["emodb", "ravdess"], "seeds": [4], "labels": [0, 1]}, True),
        ({"methods": {"probe": None, "sot": {"method": "linear", "shrinkage": 2}}}, True),
        ({"methods": {"probe": {"eta": 1}}}, False),
        ({"methods": {"probe": {"steps": 0}}}, False),
        ({"methods": {"mine": {"steps": 1}}}, False),
        ({"methods": {"mine": {"method": "sot", "search": {"trails": 1}}}}, False),
        ({"methods": {"sot": {"recipe": "mine"}}}, False),
        ({"methods": {"sot": {"search": {"space": ["eta", "mu"]}}}}, True),
        ({"methods": {"dat": {"recipe": "paper", "search": {"space": ["crop_seconds"]}}}}, True),
        ({"methods": {"sot": {"normalize": "voices"}}}, False),
        ({"methods": {"sot": {"search": {"space": []}}}}, False),
        ({"methods": {"sot": {"search": {"space": {}}}}}, False),
        ({"methods": {"sot": {"search": {"space": {"eta": {"low": 1, "high": 2.5, "log": True}}}}}}, True),
        ({"methods": {"sot": {"search": {"space": {"include": "sot", "b": {"choices": [1]}}}}}}, True),
        ({"methods": {"sot": {"search": {"space": {"include": "sott"}}}}}, False),
        ({"methods": {"sot": {"search": {"space": {"eta": {"low": 1}}}}}}, False),
        ({"methods": {"sot": {"search": {"space": {"eta": {"choices": [1], "log": True}}}}}}, False),
        ({"corpora": {"emodb": {"reader": "cvs"}, "ravdess": None}}, False),
        ({"seed": 3}, False),
        ({"seeds": 0}, False),
        ({"device": "tpu"}, False),
        ({"upstreams": ["mine:Upstream", {"embeddings": "v.csv"}, {"name": "fbank"}]}, True),
        ({"upstreams": [{"modle": "fbank"}]}, False),
        ({"corpora": {"emodb": {"skip_unusable": "perhaps"}, "ravdess": None}}, False),
    ],
)
def test_the_schema_and_the_loader_agree(validator, path, change, valid):
    content = json.loads(json.dumps(read_yaml(path) | change))
    assert validator.is_valid(content) == valid
    with nullcontext() if valid else pytest.raises(InputError):
        load_study(content)
