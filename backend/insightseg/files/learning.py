"""Teaching a memory from finished labels."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from insightseg.cli.terminal import err, out, plain, progress, warn
from insightseg.files.batch import Failures, ahead, resumable
from insightseg.files.workbench import Workbench
from insightseg.wording import count
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.episodes import Episode, Origin, Review
from insightseg_core.guidelines import Policy
from insightseg_core.images import Picture
from insightseg_core.labelled import Example, Truth
from insightseg_core.memory.model import State
from insightseg_core.regions import Region
from insightseg_core.teaching import earlier_answers, teach


def learn(bench: Workbench, examples: Sequence[Example], policy: Policy, failures: Failures) -> None:
    """Each image is saved as it is learned, so a run that was stopped goes on where it was."""
    engine, memory = bench.engine, bench.memory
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
    with err.status("Fitting the memory"):
        engine.warm(memory, policy, models=False)

    snapshot = memory.snapshot()
    active = sum(insight.state is State.ACTIVE for insight in snapshot.insights)
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in outcomes.items())
    out.print(f"Read {count(outcomes.total(), 'image')}{f': {kinds}' if kinds else ''}.")
    held = f"{count(len(snapshot.episodes), 'episode')} and {count(active, 'active insight')}"
    out.print(plain(f"The memory {memory.name} has {held}."))
    if pending := sum(insight.state is State.PENDING for insight in snapshot.insights):
        warn(f"{count(pending, 'insight')} will steer predictions only once approved; see `insightseg insights list`")
    if memory.controls().paused:
        warn("learning is paused in this memory: these labels are stored, and will count once it is resumed")


def _teach(bench: Workbench, example: Example, policy: Policy, picture: Picture, truth: Truth) -> str:
    earlier = [episode for episode, _ in earlier_answers(bench.memory, picture, policy)]
    if [it.picture.checksum for it in earlier] == [picture.checksum] and _unchanged(earlier[0], example, policy, truth):
        return "already known"
    when, task = example.time or time.time(), plain(example.name)
    origin = Origin("", when, example.teacher, task=task, ground_truth=example.ground_truth)
    if not teach(bench.engine, bench.memory, Review(origin, picture, policy, truth.regions, ignored=truth.ignored)):
        return "left out because they were purged from this memory"
    return "with changed labels or guidelines" if earlier else "new"


def _unchanged(stored: Episode, example: Example, policy: Policy, truth: Truth) -> bool:
    def essence(regions: Sequence[Region]) -> Counter[object]:
        shape = stored.picture.working_shape
        return Counter((r.label, r.mask.resized(shape), r.box_only, r.note) for r in regions)

    return (
        (stored.policy, stored.origin.teacher, stored.origin.ground_truth)
        == (policy, example.teacher, example.ground_truth)
        and essence(stored.submitted) == essence(truth.regions)
        and essence(stored.ignored) == essence(truth.ignored)
    )
