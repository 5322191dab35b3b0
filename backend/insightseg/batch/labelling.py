"""Pre-labelling a folder."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.metadata import version
from pathlib import Path

from insightseg.batch.first_release import adopt_coco
from insightseg.batch.journal import Journal, open_journal
from insightseg.batch.per_image import Folders
from insightseg.batch.running import Failures, ahead, resumable
from insightseg.batch.tasks_file import TasksFile
from insightseg.batch.workbench import Workbench
from insightseg.batch.written import WrittenFiles
from insightseg.terminal import out, plain, progress, warn
from insightseg.vlm import vlm_concurrency
from insightseg.wording import count
from insightseg_core.data.episodes import Source
from insightseg_core.data.images import Picture, read_picture
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InsightSegError
from insightseg_core.formats.coco import write_coco
from insightseg_core.formats.labelled import ImageFolder
from insightseg_core.memory.decisions import Decided
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.records import fingerprint

WRITER = "`label`"

_IMAGES_PER_DECODER = 4  # of those that are predicted at once


@dataclass(frozen=True)
class Outputs:
    coco: Path
    tasks: TasksFile | None
    folders: Folders


@dataclass(frozen=True)
class _Outcome:
    picture: Picture
    key: str
    prediction: Prediction | None
    """None if the journal has it already."""
    passes: int = 0


def known_labels(memory: Memory) -> list[str]:
    return list(dict.fromkeys(label for episode in memory.snapshot().episodes for label in episode.labels))


class Labelling:
    """One run of `label`."""

    def __init__(self, bench: Workbench, policy: Policy, outputs: Outputs, *, refine: bool) -> None:
        self._bench, self._policy, self._outputs, self._refine = bench, policy, outputs, refine
        self._setup = fingerprint(
            version("insightseg"), bench.engine.name, policy.to_json(), refine and bench.settings.vlm
        )
        self._record = WrittenFiles(outputs.coco.parent, WRITER)
        self._keys: dict[str, str] = {}
        self._insights: dict[str, str] = {}
        self._totals: Counter[str] = Counter()

    def run(self, folder: ImageFolder, failures: Failures) -> None:
        """Whatever stops the run, what has succeeded is kept for the next one."""
        files = self._outputs.folders.originals(folder.root, folder.files)
        adopt_coco(self._record, self._outputs.coco.name, self._outputs.folders)
        self._record.claim(self._outputs.coco)
        names = {file: folder.name_of(file) for file in files}
        self._outputs.folders.claim(names.values(), self._policy.labels)
        self._warn_of_unused_memory()
        with open_journal(self._bench.settings.home, self._outputs.coco) as journal:
            self._bench.update_memory()
            self._bench.train_adapters()
            try:
                self._label(names, journal, failures)
            except InsightSegError:
                self._write(journal, len(files))
                raise
            self._write(journal, len(files))
            if not failures.messages:
                journal.discard()

    def _label(self, names: dict[Path, str], journal: Journal, failures: Failures) -> None:
        """Decoding, inference and writing each have their threads, so that the models never wait for a file."""
        engine = self._bench.engine
        threads = vlm_concurrency() if engine.reads_sentences else engine.perception.runtime.images_at_once
        if self._refine:  # each image should profit from what the last one taught
            threads = 1

        def predict(decoded: tuple[Path, Future[Picture]]) -> _Outcome:
            return self._predict(decoded[1].result(), journal)

        with (
            resumable(),
            progress() as bar,
            closing(ahead(read_picture, names, math.ceil(threads / _IMAGES_PER_DECODER))) as pictures,
            closing(ahead(predict, pictures, threads)) as outcomes,
        ):
            task = bar.add_task("Loading the models (the first run downloads and converts them)", total=len(names))
            for (file, _), future in outcomes:
                with failures.guard(str(file)):
                    outcome = future.result()
                    prediction = outcome.prediction or journal[outcome.key]
                    if outcome.prediction:
                        journal.add(outcome.key, prediction)
                    self._outputs.folders.write(names[file], outcome.picture, prediction, self._policy.labels)
                    self._note(names[file], outcome, prediction)
                bar.update(task, advance=1, description="Labelling")

    def _predict(self, picture: Picture, journal: Journal) -> _Outcome:
        engine, memory = self._bench.engine, self._bench.memory
        key = fingerprint(self._setup, self._memory_state(), picture.digest, picture.checksum)
        if key in journal:
            return _Outcome(picture, key, None)
        if self._refine:
            refined = engine.refine(picture, self._policy, memory)
            return _Outcome(picture, key, refined.best, len(refined.issue_counts))
        return _Outcome(picture, key, engine.predict(picture, self._policy, memory))

    def _memory_state(self) -> object:
        """A refining run teaches the memory as it goes, so there only what people put in counts as a change."""
        view = self._bench.memory.view()
        if not self._refine:
            return view.snapshot.digest
        taught = [record.digest for record in view.counted if record.origin.source is Source.PERSON]
        touched = sorted({repr((it.treatment, it.merged)) for it in (Decided(), *view.decided.values())})
        return self._bench.memory.name, taught, view.controls.to_json(), touched, view.snapshot.adapters_id

    def _note(self, name: str, outcome: _Outcome, prediction: Prediction) -> None:
        self._keys[name] = outcome.key
        self._totals.update(
            regions=len(prediction.regions),
            suppressed=len(prediction.suppressed),
            reused=outcome.prediction is None,
            passes=outcome.passes,
        )
        cited = {
            key for group in (prediction.regions, prediction.suppressed) for item in group for key in item.insights
        }
        if cited := cited - self._insights.keys():
            snapshot = self._bench.memory.snapshot()
            sentences = {insight.id: insight.sentence for insight in snapshot.insights}
            self._insights |= {key: sentences.get(snapshot.aliases.get(key, key), "") for key in sorted(cited)}

    def _write(self, journal: Journal, wanted: int) -> None:
        coco, tasks, totals, done = self._outputs.coco, self._outputs.tasks, self._totals, len(self._keys)
        if not done:
            out.print(plain(f"No image was labelled, and {coco} was not written."))
            return

        def results() -> Iterator[tuple[str, Prediction]]:
            return ((name, journal[key]) for name, key in self._keys.items())

        with self._record.replacing(coco.name) as file:
            write_coco(file, self._policy.labels, results, self._insights)
        if tasks:
            tasks.write(results(), self._insights)
        share = count(done, "image") if done == wanted else f"{done:,} of {wanted:,} images"
        found = f"{count(totals['regions'], 'region')}, {totals['suppressed']:,} suppressed"
        out.print(plain(f"Labelled {share}: {found}. Wrote {coco}."))
        if totals["reused"]:
            out.print(f"Reused {count(totals['reused'], 'result')} from an unfinished run or an identical file.")
        if totals["passes"]:
            out.print(f"The Supervisor made {totals['passes'] / (done - totals['reused']):.2f} passes an image.")

    def _warn_of_unused_memory(self) -> None:
        """A misspelt memory or label would otherwise pass for a model that has learned nothing."""
        memory = self._bench.memory
        known = {label_key(label): label for label in known_labels(memory)}
        asked = memory.view().controls.present_names(self._policy.labels, time.time())
        unknown = [label for label in asked if label_key(label) not in known]
        if not known and memory.name != "default":
            warn(f"the memory {memory.name} is empty; `insightseg memories` lists the others")
        elif known and len(unknown) == len(asked):
            warn(f"the memory {memory.name} knows none of these labels, only {', '.join(sorted(known.values())[:20])}")
        else:
            for label in unknown:
                for close in get_close_matches(label_key(label), known, 1, 0.8):
                    warn(f"the memory {memory.name} knows {known[close]}, but not {label}")
