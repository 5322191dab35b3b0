"""Teaching a memory from finished labels."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from insightseg.batch.running import Failures, ahead, resumable
from insightseg.batch.workbench import Workbench
from insightseg.terminal import err, out, plain, progress, warn
from insightseg.wording import count
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.data.episodes import Episode, Origin, Submission
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import InsightState
from insightseg_core.data.policy import Policy
from insightseg_core.formats.labelled import Example, Truth
from insightseg_core.pipeline import Engine
from insightseg_core.teaching import earlier_answers, teach


def learn(bench: Workbench, examples: Sequence[Example], policy: Policy, failures: Failures) -> None:
    """Each image is saved as it is learned, so a run that was stopped goes on where it was."""
    engine, memory = bench.engine, bench.memory
    bench.update_memory()
    outcomes: Counter[str] = Counter()
    with resumable(), progress() as bar, closing(ahead(partial(Example.load, policy=policy), examples)) as loaded:
        for example, future in bar.track(loaded, len(examples), description="Learning"):
            with failures.guard(example.name):
                try:
                    outcomes[_teach(bench, example, policy, *future.result())] += 1
                except VlmError:
                    outcomes["learned, with plain sentences until the VLM answers"] += 1
                    raise
    if bench.settings.vlm and not failures.messages:
        with failures.guard("the Meta-Analyzer"):
            engine.retry_analyses(memory)
    bench.train_adapters()
    with err.status("Fitting the memory"):
        engine.fit(memory, policy)

    snapshot = memory.snapshot()
    active = sum(insight.state is InsightState.ACTIVE for insight in snapshot.insights)
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in outcomes.items())
    out.print(f"Read {count(outcomes.total(), 'image')}{f': {kinds}' if kinds else ''}.")
    held = f"{count(len(snapshot.episodes), 'episode')} and {count(active, 'active insight')}"
    out.print(plain(f"The memory {memory.name} has {held}."))
    if pending := sum(insight.state is InsightState.PENDING for insight in snapshot.insights):
        warn(f"{count(pending, 'insight')} will steer predictions only once approved; see `insightseg insights list`")
    if memory.controls().paused:
        warn("learning is paused in this memory: these labels are stored, and will count once it is resumed")


def _teach(bench: Workbench, example: Example, chosen: Policy, picture: Picture, truth: Truth) -> str:
    if (policy := truth.asked(chosen)) is None:
        return "left out because they are older than these labels"
    origin = Origin("", example.time or time.time(), example.teacher, task=plain(example.name))
    origin = replace(origin, ground_truth=example.ground_truth)
    truth = truth.under(policy)
    submission = Submission(origin, picture, policy, truth.regions, None, truth.ignored, truth.points)
    earlier = [episode for episode, _ in earlier_answers(bench.memory, picture, policy)]
    if len(earlier) == 1 and _unchanged(bench.engine, earlier[0], submission):
        return "already known"
    if not teach(bench.engine, bench.memory, submission):
        return "left out because they were purged from this memory"
    return "with changed labels or guidelines" if earlier else "new"


def _unchanged(engine: Engine, stored: Episode, submission: Submission) -> bool:
    def essence(episode: Episode) -> tuple[object, ...]:
        regions, origin = (episode.submitted, episode.ignored), episode.origin
        marks = [Counter((r.label, r.mask, r.box_only, r.note) for r in group) for group in regions]
        return marks, episode.policy, episode.picture.checksum, origin.teacher, origin.ground_truth

    return essence(stored) == essence(engine.episode_of(replace(submission, served=stored.served)))
