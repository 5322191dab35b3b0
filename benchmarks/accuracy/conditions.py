"""Each function measures one condition on one data set, and gives its rows as {name: cell}."""

import itertools
import random
import statistics
import time
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.trial import Labelled, Trial
from benchmarks.speed.large_memory import copies
from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import InsightState
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Region
from insightseg_core.formats.labelled import Truth
from insightseg_core.memory.memory import Memory

_FEW, _ORDERS = (1, 5, 10), 3
_EARLY = 5
_NOISE = 0.1
_FLIP_IMAGES = 15
_SIZES, _TIMED = (100, 2000), 5


def cell(figures: dict[str, float]) -> str:
    return f"{figures['giou']:.1f} / {figures['fixes']:.2f}"


def actions(trial: Trial, images: int | None = None) -> dict[str, str]:
    """The headline: an annotator's work once the teach set is learned, before and after its adapters are trained."""
    memory = trial.learn(trial.new_memory(), trial.teach[:images])
    before, start = _work(trial, memory), time.perf_counter()
    trial.adapted(memory)
    seconds, after = time.perf_counter() - start, _work(trial, memory)
    rows = {title: f"{before[title]} \N{RIGHTWARDS ARROW} {after[title]}" for title in before}
    return {**rows, "Seconds to train the adapters": f"{seconds:.0f}"}


def early(trial: Trial) -> dict[str, str]:
    return {f"{title}, after {_EARLY} images": value for title, value in actions(trial, _EARLY).items()}


def taught(trial: Trial) -> dict[str, str]:
    """Without adapters: how quickly memory learns, and how much survives bad labels."""
    memory = trial.learn(trial.new_memory(), trial.teach)
    empty, full = trial.figures(None), trial.figures(memory)
    unguided = [trial.engine.predict(picture, Policy(trial.policy.labels)).regions for picture, _ in trial.test]
    rows = {
        "Empty memory, no guidelines: gIoU / edits": cell(trial.score(unguided)),
        "Empty memory: gIoU / edits": cell(empty),
        "**All teach images: gIoU / edits**": f"**{cell(full)}**",
        "Edits left: missed, false, parts, merged": ", ".join(
            f"{full[k]:.2f}" for k in ("missed", "false", "parts", "merged")
        ),
    }
    curves = []
    for seed in range(_ORDERS):
        order, growing = random.Random(seed).sample(trial.teach, max(_FEW)), trial.new_memory()
        steps = itertools.pairwise((0, *_FEW))
        curves.append([trial.figures(trial.learn(growing, order[start:stop]))["giou"] for start, stop in steps])
    for count, gious in zip(_FEW, np.transpose(curves), strict=True):
        rows[f"gIoU after {count}: mean (worst) of {_ORDERS} orders"] = f"{gious.mean():.1f} ({gious.min():.1f})"
    gain = full["giou"] - empty["giou"]
    noisy = trial.figures(trial.learn(trial.new_memory(), _spoilt(trial)))["giou"]
    rows["Share of the gain after 10"] = _share(np.mean(curves, axis=0)[-1] - empty["giou"], gain)
    rows["With 10% bad images: gIoU (share of the gain)"] = f"{noisy:.1f} ({_share(noisy - empty['giou'], gain)})"
    return rows


def ceiling(trial: Trial) -> dict[str, str]:
    masked = [
        [Region(r.label, trial.engine.segment(picture, box=r.mask.xyxy)) for r in truth.regions]
        for picture, truth in trial.teach
    ]
    return {"SAM from the true boxes, teach set: gIoU / edits": cell(trial.score(masked, trial.teach))}


def flipped(trial: Trial) -> dict[str, str]:
    """After the teach set, all that the detector serves is wanted. The newly wanted regions are model-labelled."""
    memory = trial.learn(trial.new_memory(), trial.teach)
    extras = [_unwanted(trial, one) for one in trial.test]
    wanted = [(p, replace(t, regions=(*t.regions, *more))) for (p, t), more in zip(trial.test, extras, strict=True)]

    def served() -> str:
        hits = [
            ious(stack(r.mask.xyxy for r in more), stack(r.mask.xyxy for r in p.regions)).max(axis=1, initial=0) > 0.5
            for p, more in zip(trial.predict(memory, wanted[_FLIP_IMAGES:]), extras[_FLIP_IMAGES:], strict=True)
        ]
        return f"{np.concatenate(hits).mean():.0%}"

    if sum(map(len, extras)) < len(extras):  # under one an image: this set's policy has nothing to flip
        return {}
    before, old = served(), {i.id: i.lessons for i in memory.snapshot().insights if i.kind is CorrectionKind.FALSE}
    trial.learn(memory, wanted[:_FLIP_IMAGES], live=True)
    stale = sum(old.get(insight.id, 0) for insight in memory.snapshot().insights if insight.state is InsightState.STALE)
    return {
        f"Flip: newly wanted objects served, before and after {_FLIP_IMAGES}": f"{before}, {served()}",
        "Flip: old deletions whose insight retired itself": f"{stale} of {sum(old.values())}",
    }


def bounded(trial: Trial) -> dict[str, str]:
    """The memory grows by copies of the teach episodes with noise on their vectors; real images are timed."""
    source, memory = copies(trial.engine, trial.learn(trial.new_memory(), trial.teach)), trial.new_memory()
    timed, seconds = trial.test[:_TIMED], []
    trial.learn(trial.new_memory(), timed)  # so that perception is cached at both sizes
    for size in _SIZES:
        for episode, learned in itertools.islice(source, size - len(memory.origins())):
            memory.save(episode, learned)
        trial.engine.warm(memory, trial.policy)
        times = []
        for one in timed:
            start = time.perf_counter()
            trial.engine.warm(trial.learn(memory, [one]), trial.policy)
            times.append(time.perf_counter() - start)
        seconds.append(statistics.median(times))
    return {
        "Learning one more at 100 and 2,000 episodes": ", ".join(f"{value:.2f} s" for value in seconds),
        "Insights at 2,000 episodes": str(len(memory.snapshot().insights)),
    }


def cross_validated(trial: Trial) -> dict[str, str]:
    """For choosing settings without the test set. Folds are runs of neighbours, which may be frames of one scene."""
    folds = np.arange(len(trial.teach)) * 8 // len(trial.teach) % 4
    held, regions = [], []
    for fold in range(4):
        own, rest = (list(itertools.compress(trial.teach, chosen)) for chosen in (folds == fold, folds != fold))
        memory = trial.adapted(trial.learn(trial.new_memory(), rest))
        regions += [prediction.regions for prediction in trial.predict(memory, own)]
        held += own
    return {
        "Teach set, empty memory: gIoU / edits": cell(trial.figures(None, trial.teach)),
        "Teach set, 4-fold: gIoU / edits": cell(trial.score(regions, held)),
    }


def _work(trial: Trial, memory: Memory) -> dict[str, str]:
    predictions = trial.predict(memory)
    (one, each), figures = trial.clicks(memory, predictions), trial.score([it.regions for it in predictions])
    return {
        "IoU after one click": f"{one:.1f}",
        "Actions an object": f"{each:.2f}",
        "First-pass gIoU": f"{figures['giou']:.1f}",
        "Edits an image": f"{figures['fixes']:.2f}",
    }


def _share(part: float, gain: float) -> str:
    return f"{part / gain:.0%}" if gain >= 1 else "no gain"


def _unwanted(trial: Trial, labelled: Labelled) -> list[Region]:
    picture, truth = labelled
    marked = Mask.union(picture.shape, (region.mask for region in (*truth.regions, *truth.ignored)))
    return [r for r in trial.predict(None, [labelled])[0].regions if 2 * r.mask.overlap(marked) < r.mask.area]


def _spoilt(trial: Trial) -> list[Labelled]:
    """Half of the bad images are approved as served. The others get wrong labels, or with one label lose all."""
    teach, labels = list(trial.teach), trial.policy.labels
    for turn, index in enumerate(random.Random(0).sample(range(len(teach)), round(_NOISE * len(teach)))):
        picture, truth = teach[index]
        wrong = tuple(replace(r, label=labels[labels.index(r.label) - 1]) for r in truth.regions if len(labels) > 1)
        teach[index] = picture, Truth(wrong if turn % 2 else trial.predict(None, [teach[index]])[0].regions)
    return teach
