import re
from dataclasses import fields

import pytest

from grid.study import NoiseSpec, SearchSpec, Study, TaskSpec
from grid.study_file import load_study
from tests.support import ROOT
from trainables.corpora import READERS
from trainables.methods import METHODS


@pytest.mark.parametrize("page", ["README.md", "docs/study.md"])
def test_the_example_study_is_valid(page, tmp_path):
    (tmp_path / "s.yaml").write_text(
        re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[0]
    )
    assert "to-calls" in load_study(tmp_path / "s.yaml").tasks


def test_every_key_and_setting_is_documented():
    words = set(
        re.findall(r"\w+", "".join((ROOT / f"docs/{page}.md").read_text() for page in ("study", "methods")))
    )
    keys = {key for section in (Study, TaskSpec, NoiseSpec, SearchSpec) for key in section.model_fields}
    assert not (keys | {field.name for method in METHODS.values() for field in fields(method)}) - words


def test_every_reader_is_documented_with_its_published_counts():
    page = (ROOT / "docs/corpora.md").read_text()
    for name, reader in READERS.items():
        counts = [
            reader.published_clips,
            *(n for split in reader.splits.values() for n in split.published or ()),
        ]
        rows = "".join(line for line in page.splitlines() if line.startswith(f"| `{name}`"))
        assert rows and all(f"{count:,}" in rows for count in counts if count), name
