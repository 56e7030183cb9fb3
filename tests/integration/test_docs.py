"""Run the manual's commands and study files in this process, on generated audio and with few steps.

Commands that need a server, a cluster or a download are only parsed here. Other test modules run them.
"""

import re
import shlex
import shutil
from dataclasses import fields, is_dataclass, replace
from io import StringIO
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

import grid
from grid import cli
from grid.config import loading
from grid.config.study import CorpusSpec, SearchSpec, Study, UpstreamSpec
from grid.config.task import NoiseSpec, TaskSpec
from search_spaces import parse_yaml
from search_spaces.space import Space
from tests.helpers import miniatures
from tests.helpers.checkpoints import tiny_model
from tests.helpers.support import ROOT, fill_in, predictions
from trainables.corpora import READERS
from trainables.methods import METHODS
from trainables.upstreams.registry import CHECKPOINTS, HubModel

PAGES = ["README.md", "CHANGELOG.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(text):
    lines = re.findall(r"(?:^|-- )sergrid (.*)", text, re.MULTILINE)
    return [
        shlex.split(line.partition(" > ")[0].removesuffix("'" * (line.count("'") % 2)), True)
        for line in lines
    ]


def write_corpus(folder, speakers, takes):
    """Write short tones in place of speech, and return the path of their table."""
    rows = []
    for number, label, take in product(range(speakers), miniatures.FOUR, range(takes)):
        speaker = f"{folder}{number}"
        rows.append({"path": f"{speaker}_{label}_{take}.wav", "label": label, "speaker": speaker})
        miniatures.write_clip(folder / rows[-1]["path"], label)
    pd.DataFrame(rows).to_csv(folder / "clips.csv", index=False)
    return folder / "clips.csv"


@pytest.fixture
def laptop(tmp_path, monkeypatch, in_process):
    """A working folder, where whisper-base is tiny and every study is short."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        CHECKPOINTS, "whisper-base", HubModel(tiny_model("whisper-base", tmp_path / "w"), 3, 16)
    )

    def shortened(*arguments, load=loading.load_study, **only):
        study = load(*arguments, **only)
        study.seeds = study.seeds[:1]
        for spec in study.methods.values():
            small = {key: 4 for key in ("steps", "batch_size") if hasattr(spec.settings, key)}
            spec.settings = replace(spec.settings, **small)
            spec.search = spec.search and spec.search.model_copy(update={"trials": 1, "prune": False})
        return study

    monkeypatch.setattr(loading, "load_study", shortened)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/own-data.md"])
def test_a_newcomers_commands_label_the_new_recordings(page, laptop, capsys):
    [steps] = [commands(block) for block in blocks(page, "sh") if "sergrid init" in block]
    *sources, _, target = steps[0][1:]
    for source in sources:
        write_corpus(Path(source), speakers=3, takes=1 if len(sources) > 1 else 2)
    write_corpus(Path(target), speakers=2, takes=4).unlink()  # `sample` needs more than thirty clips.
    for arguments in steps:
        capsys.readouterr()
        # The manual exports whisper-base. test_init.py runs such a study on fbank.
        narrowed = ["--upstreams", "whisper-base"] * (arguments[0] == "run")
        assert cli.main(arguments + narrowed) == 0, capsys.readouterr().err
        if arguments[0] == "sample":
            fill_in(Path(arguments[-1]))
    assert len(pd.read_csv(StringIO(capsys.readouterr().out))["predicted"].dropna()) == 32


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/study.md"])
def test_the_example_study_runs_and_exports(page, laptop):
    for name in ("emodb", "ravdess"):
        miniatures.BUILDERS[name](Path("data", name))
    write_corpus(Path("calls"), speakers=2, takes=1)
    Path("study.yaml").write_text(blocks(page, "yaml")[0])
    # The miniatures have few speakers.
    folds = f"tasks.{next(iter(parse_yaml(blocks(page, 'yaml')[0], page)['tasks']))}.folds=2"
    results = grid.run("study.yaml", "results/mine", overrides=[folds])
    assert results["ua"].notna().all() and set(results["upstream"]) == {"fbank", "whisper-base"}
    if page == "README.md":
        grid.run("study.yaml", "results/mine", overrides=[folds], upstreams=["whisper-base"])
        shutil.copytree("calls", "new-calls")
        shutil.copy(next(Path("calls").glob("*.wav")), "one.wav")
        for arguments in commands("".join(blocks("docs/export.md", "sh"))):
            assert cli.main(arguments) == 0
        assert predictions(Path("again")).equals(predictions(Path("calls-model")))


def test_parts_of_a_study_fit_into_one(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models/tera").mkdir(parents=True)
    study["corpora"]["ravdess"] = {}
    for page in (
        "docs/study.md",
        "docs/corpora.md",
        "docs/upstreams.md",
        "docs/own-data.md",
        "docs/targets.md",
    ):
        for part in (parse_yaml(block, page) for block in blocks(page, "yaml")):
            if "eta" in part:
                assert Space(part, {"eta": 1.0, "margin": "soft"}).propose([], 2, 0)
            else:
                merged = study | part | {"corpora": study["corpora"] | part.get("corpora", {})}
                assert loading.load_study(merged).model_fields_set >= part.keys()


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for arguments in commands("".join(blocks(page, "sh"))):
        assert cli._parser().parse_args(arguments).action
    for file, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def keys_shown(text):
    """Return the keys in code format: `key`, `key: ...` inline or in YAML, or `key = ...` in a block."""
    examples = [re.sub(r"#.*", "", block) for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    defaults = re.findall(r"(\w+) = ", "".join(re.findall(r"```.*?```", text, re.DOTALL)))
    return {*spans, *defaults, *re.findall(r"(\w+):(?:\s|$)", "\n".join([*spans, *examples]))}


def test_a_word_in_prose_or_in_a_comment_documents_no_key():
    text = "The seeds: many. `lr`, `noise: {path: x}`, `the steps`\n```yaml\nfolds: 2  # trials: 3\n```"
    candidates = {"seeds", "lr", "noise", "path", "x", "steps", "folds", "trials"}
    assert keys_shown(text) & candidates == {"lr", "noise", "path", "folds"}


@pytest.mark.parametrize(
    ("page", "sections"),
    [
        ("study", [Study, CorpusSpec, TaskSpec, NoiseSpec, SearchSpec]),
        ("upstreams", [UpstreamSpec]),
        ("methods", METHODS.values()),
    ],
)
def test_every_key_is_documented_on_its_page(page, sections):
    keys = {
        key
        for section in sections
        for key in (
            [each.name for each in fields(section)] if is_dataclass(section) else section.model_fields
        )
    }
    assert keys - keys_shown((ROOT / f"docs/{page}.md").read_text()) == set()


def test_every_reader_is_documented_with_its_published_counts():
    page = (ROOT / "docs/corpora.md").read_text()
    for name, reader in READERS.items():
        counts = [
            reader.published_clips,
            *(n for split in reader.splits.values() for n in split.published or ()),
        ]
        rows = "".join(line for line in page.splitlines() if line.startswith(f"| `{name}`"))
        assert rows and all(f"{count:,}" in rows for count in counts if count), name
