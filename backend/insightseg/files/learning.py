"""Teaching a memory from finished labels."""

from __future__ import annotations

import math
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
        engine.warm(memory)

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
    key = f"image:{picture.digest}"
    stored = bench.memory.episode(key)
    if stored and _unchanged(stored, example, policy, truth):
        return "already known"
    when = example.time or time.time()
    if stored:  # changed labels replace the stored ones, whatever their date says
        when = max(when, math.nextafter(stored.origin.time, math.inf))
    origin = Origin(key, when, example.teacher, task=plain(example.name), ground_truth=example.ground_truth)
    if not bench.engine.learn(Review(origin, picture, policy, truth.regions, ignored=truth.ignored), bench.memory):
        return "left out because they were purged from this memory"
    if stored and (dropped := sorted({r.label for r in stored.submitted if not policy.find(r.label)})):
        return plain(f"with changed labels, which no longer teach {', '.join(dropped)}")
    return "with changed labels or guidelines" if stored else "new"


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
