"""Build a study's tasks: choose their clips, split them into folds, and check that nothing leaks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pandas as pd

from grid.config.study import Study
from grid.planning.checked import read_checked
from grid.planning.folds import Fold, Task, are_predicted, make_fold
from grid.planning.sources import (
    absent_labels,
    describe_labels,
    labelled_sources,
    pooled,
    source_clips,
    spelled_as,
    split_column,
    with_split_column,
    with_validation,
)
from grid.planning.speech import heard, suits, unheard
from grid.planning.task_summary import (
    UNSUITED,
    compare_with_paper,
    describe_corpus,
    mismatch_notes,
    no_speakers_note,
    shares_words,
    speech_notes,
    transfer_notes,
)
from trainables.corpora import Corpus
from trainables.corpora.noise import NoiseFolder
from trainables.corpora.speech_index import SpeechIndex
from trainables.corpora.splits import Sides, assign_folds
from trainables.errors import InputError, InputErrors, error_list, raise_if_any


def build_task(
    name: str,
    study: Study,
    corpora: Mapping[str, Corpus],
    noise_folder: Callable[..., NoiseFolder] = NoiseFolder,
    here: Callable[[Path | str], Path] = Path,
    speech: SpeechIndex | None = None,
) -> Task:
    """Build the named task, or raise an `InputError` that lists its problems.

    `here` turns a path or URI of the study into a local path.
    """
    spec = study.tasks[name]
    labels = spec.labels or study.labels
    by = split_column(corpora[spec.sources[0]])
    sources = labelled_sources(spec.sources, labels, corpora)
    labelled = pd.concat(sources.values(), ignore_index=len(sources) > 1)
    notes = [note for each, clips in sources.items() for note in describe_corpus(each, corpora[each], clips)]
    errors, protocol, checked = InputErrors(), "", None
    speech = speech or SpeechIndex()
    detects = study.detect_speech and suits(sources.values(), speech)
    notes += [UNSUITED] * (study.detect_speech and not detects)
    # The tested corpus with the clips of other emotions, which `keep_other_emotions` adapts on.
    whole = unheard(spelled_as(labels, corpora[spec.tested].clips))
    if spec.target is not None:
        test = whole[whole["label"].isin([*labels, ""])]
        if test.empty:
            raise InputError(
                f"{spec.target} has no clip with the task's labels; {describe_labels(whole)}. "
                "If those are not labels, give the corpus `unlabelled: true`"
            )
        notes += describe_corpus(spec.target, corpora[spec.target], test)
        seen = whole if spec.keep_other_emotions else test
        if detects:
            seen = heard(spec.target, seen, speech)
        else:
            raise_if_any(
                f"some audio cannot be used; fix it, or give {spec.target} `skip_unusable: true`",
                [f"{sound}: silent" for sound in seen["sound"][seen["seconds"] == 0]],
            )
        if not seen["speech"][test.index].any():
            raise InputError(
                f"no speech is heard in {spec.target}. To label its clips anyway, give the study "
                "`detect_speech: false`"
            )
        if spec.checked is not None:
            checked = read_checked(here(spec.checked), corpora[spec.target], seen.loc[test.index], labels)
            # Someone who listened to a clip and heard an emotion in it outranks the detector.
            seen = seen.assign(speech=seen["speech"] | checked.confirms(seen))
        test = seen.loc[test.index]
        splits = [(pooled(sources, test, spec, corpora), seen)]
        notes += transfer_notes(spec, labelled, whole, test) + speech_notes(seen)
        notes += [checked.words] if checked else []
    elif spec.split is not None:
        split = corpora[spec.tested].split(spec.split, labelled)
        splits = [(split.sides(labelled, part), whole[whole["part"] == part]) for part in split.tests]
        notes.append(split.description)
        if split.published:
            remark, as_published = compare_with_paper(split, splits[0][0], labelled, labels)
            notes.append(remark)
            if as_published and not (spec.degraded or spec.adapt_on or study.corpora[spec.tested].label_map):
                protocol = study.corpora[spec.tested].reader
    else:
        assert spec.folds is not None
        fold_of = assign_folds(labelled[by], spec.folds)
        each = [Sides(labelled[fold_of != n], labelled[fold_of == n]) for n in range(spec.folds)]
        whole = with_split_column(whole, corpora[spec.tested])
        folds_of_all = whole[by].map(dict(zip(labelled[by].tolist(), fold_of.tolist(), strict=True)))
        splits = [(sides, whole[folds_of_all == n]) for n, sides in enumerate(each)]
        notes.append(f"{spec.folds} {'speaker-disjoint' if by == 'speaker' else 'random'} folds.")
    notes += [no_speakers_note(each, spec) for each in sources if corpora[each].options.no_speakers]
    if spec.validation_by == "clip":
        notes.append("Validation uses the training speakers, so the probabilities are too confident.")
    if shares := spec.class_shares(labels):
        notes.append(f"The tested classes' shares are stated to be {shares_words(labels, shares)}.")
    noise = noise_folder(spec.noise.path, tuple(spec.noise.kinds or ())) if spec.noise else None
    folds = []
    shared = _shared_audio(*sources.values()) if len(sources) > 1 else set()
    for number, (sides, all_emotions) in enumerate(splits):
        if absent := absent_labels(labels, sides.train):
            errors.add(f"fold {number} leaves out of training every {by} with the label {absent}")
            continue
        with errors.gathered():
            sides = with_validation(sides, spec, by)
            seen = all_emotions if spec.keep_other_emotions else all_emotions.loc[sides.test.index]
            shared |= _shared_audio(sides.train, sides.validation, seen)
            folds.append(make_fold(number, sides, seen, labels, spec, noise, checked))
    if shared:
        where = "on both sides of a split" + ", or in two sources" * (len(sources) > 1)
        errors.add(error_list(f"the same audio is {where}", sorted(shared)))
    if noise:
        with errors.gathered():
            noise.require_usable()
    errors.raise_if_any()
    notes += mismatch_notes(spec, noise)
    mismatched = spec.degraded or spec.target is not None
    tests = (all_emotions.loc[sides.test.index] for sides, all_emotions in splits)
    tested = frozenset().union(*(clips["samples"][are_predicted(clips)].tolist() for clips in tests))
    return Task(
        name,
        spec.sources,
        spec.tested,
        labels,
        folds,
        notes,
        mismatched,
        protocol,
        noise,
        checked,
        tested,
        detects_speech=detects,
    )


def in_blocks(tasks: list[Task]) -> list[Task]:
    """Put tasks that test on the same corpus or the same audio in one block: they are not independent."""
    block = {task.target: task.target for task in tasks}
    for first, second in combinations(tasks, 2):
        pair = block[first.target], block[second.target]
        if pair[0] != pair[1] and not first.tested_audio.isdisjoint(second.tested_audio):
            block = {corpus: min(pair) if old in pair else old for corpus, old in block.items()}
    return [replace(task, block=block[task.target]) for task in tasks]


def all_speakers(task: Task, study: Study, corpora: Mapping[str, Corpus]) -> Fold:
    """Return a fold that trains and adapts on the whole corpus, for an export. Its scores mean nothing."""
    spec = study.tasks[task.name].model_copy(update={"adapt_on": None})
    source, by = source_clips(task.labels, corpora[task.target]), split_column(corpora[task.target])
    labelled = source[source["label"].isin(task.labels)]
    seen = unheard(source if spec.keep_other_emotions else labelled)
    sides = with_validation(Sides(labelled, labelled), spec, by)
    return make_fold(len(task.folds), sides, seen, task.labels, spec, task.noise)


def _shared_audio(*sides: pd.DataFrame) -> set[str]:
    """Name each set of clips that have the same samples and lie on different sides."""
    clips = pd.concat([side.drop_duplicates("samples") for side in sides])
    shared = clips[clips["samples"].duplicated(keep=False)].groupby("samples")["sound"]
    return {" and ".join(sorted(map(str, same))) for _, same in shared}
