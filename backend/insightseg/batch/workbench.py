"""The policy, engine and memory that one command works with."""

from __future__ import annotations

import csv
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from insightseg import assembly
from insightseg.batch.running import resumable
from insightseg.settings import Settings
from insightseg.terminal import err, out, plain, progress
from insightseg.vlm import describe_usage, spent
from insightseg.wording import count
from insightseg_core.agents.adapting import adapters_due
from insightseg_core.agents.deriving import derive_outdated
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.errors import InputError
from insightseg_core.guidelines.reading import parse_policy, read_guidelines
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine


@dataclass(frozen=True)
class Workbench:
    settings: Settings
    engine: Engine
    memory: Memory

    def update_memory(self) -> None:
        """Derive the lessons that were imported, or made with other models."""
        perception = self.engine.perception
        if outdated := self.memory.outdated(perception.encoder):
            with resumable(), progress() as bar:
                for _ in bar.track(derive_outdated(perception, self.memory), len(outdated), description="Relearning"):
                    pass

    def report_rules(self, policy: Policy) -> None:
        """Which guidelines are followed, and which written rules cannot act."""
        present = policy.renamed(self.memory.controls().present_names(policy.labels, time.time()))
        for rule in self.memory.snapshot().written_rules:
            if missing := sorted(label for label in rule.labels if not present.find(label)):
                err.print(plain(f"Rule {rule.id} does not act, because {missing[0]!r} is not among these labels."))
        if policy.rules and not self.engine.reads_sentences:
            counts = Counter(use.status for use in self.engine.guideline_uses(policy, self.memory))
            shares = ", ".join(f"{counts[status]:,} {status}" for status in ("followed", "only cited", "not followed"))
            err.print(f"Guidelines without a VLM: {shares}. `insights guidelines` says which.")

    def train_adapters(self) -> None:
        if adapters_due(self.engine.perception, self.memory):
            with resumable(), err.status("Training the adapters (a few minutes on a CPU)"):
                self.engine.adapt(self.memory)


@contextmanager
def workbench(
    memory_name: str, vlm: str | None, *, refine: bool = False, all_clicked: bool = False
) -> Iterator[Workbench]:
    """However the command ends, it says what the VLM cost."""
    settings = Settings.load(vlm=vlm)
    if refine and not settings.vlm:
        raise InputError("--refine needs a VLM as the Supervisor; name one with --vlm or INSIGHTSEG_VLM")
    start = time.time()
    with closing(settings.open_database()) as database:
        engine = assembly.build_engine(settings, database, all_clicked=all_clicked)
        bench = Workbench(settings, engine, Memory(database, memory_name))
        try:
            yield bench
        finally:
            if settings.vlm:
                # A prediction with no memory, which is the baseline of `evaluate`, is charged to no name.
                out.print(describe_usage(spent(database, memory_name, start) + spent(database, "", start)))


def split_labels(flag: str, known: Iterable[str] = ()) -> list[str]:
    """Split at commas, as in CSV. A `known` label with commas needs no quotes, unless each of its parts is one too."""
    pieces = [piece.strip() for row in csv.reader(flag.splitlines(), skipinitialspace=True) for piece in row]
    spellings = {tuple(map(label_key, label.split(","))): label for label in known}
    wholes = sorted((key for key in spellings if not all((part,) in spellings for part in key)), key=len, reverse=True)
    labels = []
    while pieces:
        whole = next((key for key in wholes if tuple(map(label_key, pieces[: len(key)])) == key), ())
        labels.append(spellings[whole] if whole else pieces[0])
        del pieces[: len(whole) or 1]
    return [label for label in labels if label]


def read_policy(labels: Iterable[str], guidelines: Path | None) -> Policy:
    policy = parse_policy(labels, read_guidelines(guidelines) if guidelines else "")
    if guidelines:
        scopes = Counter(rule.label or "every label" for rule in policy.rules)
        shares = ", ".join(f"{number:,} for {label}" for label, number in scopes.most_common(20))
        err.print(plain(f"{guidelines} has {count(len(policy.rules), 'rule')}{f': {shares}' if shares else ''}."))
    return policy
