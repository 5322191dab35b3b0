"""Fitting, for each label, what the evidence says and how far each source of regions can be trusted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import InsightState
from insightseg_core.data.policy import label_key
from insightseg_core.learning.causes import Witness, code, spread
from insightseg_core.learning.companions import fit_companions
from insightseg_core.learning.edges import fit_edges
from insightseg_core.learning.evidence import DRAWN
from insightseg_core.learning.judge import PARTS, Meaning, with_prior
from insightseg_core.learning.proposals import fit_scene
from insightseg_core.learning.samples import prefixed
from insightseg_core.learning.vote import DESCRIPTION, Candidates, fit_vote, take
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.objects import ASKED

# A fit sees a bounded sample, so that learning costs the same in a large memory as in a small one.
_MOST_VOTERS = 600
_MOST_PIXEL_EPISODES = 48
_RECENT_EPISODES = 200

_GOOD_DETECTOR = 0.5  # with a held-out IoU above this, proposals are not worth fitting
_LEAST_TO_DOUBT = 5  # episodes that show a label, before a detector trained on its class can be found wanting


def fit_judge(snapshot: Snapshot, meanings: Mapping[str, Meaning]) -> Arrays:
    """The arrays for `Judge.of`."""
    idle = {insight.id for insight in snapshot.insights if insight.state is not InsightState.ACTIVE}
    muted = {code(name) for name in (*idle, *(old for old, new in snapshot.aliases.items() if new in idle))}
    stored = ((taught, snapshot.evidence(taught, "regions")) for taught in snapshot.episodes)
    witnesses = [Witness.of(taught, regions, muted) for taught, regions in stored if regions]
    candidates = Candidates(witnesses)
    fits = {label: _LabelFit(snapshot, witnesses, candidates, label, meaning) for label, meaning in meanings.items()}

    arrays: dict[str, NDArray[Any]] = {}
    wanting = [label for label, fit in fits.items() if fit.wants_proposals()]
    asked = [w for w in witnesses if any(w.position(label) is not None for label in wanting)]
    if episodes := _pixel_evidence(snapshot, asked, wanting, with_empty=True):
        weights, held_out = fit_scene(episodes, wanting)
        for column, label in enumerate(wanting, 1):
            fits[label].trust_proposals(held_out, column, [witness for witness, _ in episodes])
        arrays = {"scene_weights": weights, "scene_labels": np.array([list(fits).index(label) for label in wanting])}
    for index, fit in enumerate(fits.values()):
        arrays |= prefixed(fit.finish(), f"{index}/")
    return arrays


class _LabelFit:
    def __init__(
        self, snapshot: Snapshot, witnesses: Sequence[Witness], candidates: Candidates, label: str, meaning: Meaning
    ) -> None:
        self.snapshot, self.label = snapshot, label
        self.witnesses = [witness for witness in witnesses if witness.position(label) is not None]
        self.recent = self.witnesses[-_RECENT_EPISODES:]
        self.insights = [
            i for i in snapshot.insights if label_key(label) in map(label_key, (i.label, i.previous_label or i.label))
        ]
        self.active = {insight.kind for insight in self.insights if insight.state is InsightState.ACTIVE}
        self.unknown = all(name.startswith(ASKED) for name in meaning.classes)
        meant = [code(name) for name in meaning.classes]
        strangers = self._strangers(meant)
        self.kinds = [*meant, *strangers.tolist()]
        self.arrays: dict[str, NDArray[Any]] = {"strangers": strangers, "mounts": np.array([*meaning.mounts], int)}
        self.detector_iou = 0.0
        if rows := candidates.rows(self.witnesses, label, [*self.kinds, code(DRAWN)]):
            self._fit_vote(with_prior(self._since_flip(rows), self.arrays))

    def wants_proposals(self) -> bool:
        shown = sum(witness.position(self.label) in witness.regions["true_label"].tolist() for witness in self.recent)
        doubted = self.detector_iou < _GOOD_DETECTOR and (self.unknown or shown >= _LEAST_TO_DOUBT)
        return doubted and bool(self.active & {CorrectionKind.MISSED, CorrectionKind.RELABELLED})

    def trust_proposals(self, samples: Arrays, column: int, witnesses: Sequence[Witness]) -> None:
        """From held-out pixels, choose the detector, proposals, or proposals only where the detector sees nothing."""
        true, guessed, share = samples["target"] == column, samples["guess"] == column, samples["share"]
        hits, unions = (np.bincount(samples["episode"], share * pixels) for pixels in (true & guessed, true | guessed))
        shown = np.bincount(samples["episode"], true) > 0
        iou = float(np.mean(hits[shown] / unions[shown])) if shown.any() else 0.0
        unseen = guessed & ~self._in_candidates(samples, witnesses)
        if shown.sum() >= 3:
            alone = iou > self.detector_iou + 0.3 / np.sqrt(shown.sum()) or (
                self.unknown and iou > 0.1 > self.detector_iou
            )
            beside = share[unseen & true].sum() > 0.6 * share[unseen].sum() > 0
        else:  # judged on the images that it was fitted to, the fit looks better than it is
            alone, beside = iou > 0.3 and self.detector_iou < 0.15, iou > 0.3
        areas, reached = self._true("true_area", relative=True), self._true("true_reached")
        sides = self._true("true_side")
        near = samples["near"] & (true | guessed) & (samples["guess"] * samples["target"] * (true != guessed) == 0)
        sharpness = share[near & true & guessed].sum() / max(share[near].sum(), 1e-9)
        reached = reached[~np.isnan(reached)]
        settings = {
            "detect": not alone,
            "propose": alone or beside,
            "least_area": 0.6 * np.quantile(areas, 0.1) if areas.size else 0,
            "typical_side": np.median(sides) if sides.size and self._true("true_crowding").mean() > 1.15 else 0,
            "sharpen": reached.size > 0 and reached.mean() > sharpness,
        }
        self.arrays |= {name: np.array([value], np.float32) for name, value in settings.items()}

    def finish(self) -> Arrays:
        if not self.arrays.get("detect", [True])[0]:
            return self.arrays
        episodes = _pixel_evidence(self.snapshot, self.witnesses, [self.label], with_empty=False)
        edges = fit_edges(episodes, self.label, with_parts=bool(self.active & set(PARTS)))
        return (
            self.arrays | prefixed(edges, "edges/") | prefixed(fit_companions(self.recent, self.label), "companions/")
        )

    def _strangers(self, meant: Sequence[int]) -> NDArray[np.int64]:
        """Detector classes that the label does not mean, but whose objects annotators keep giving that label."""
        seen: Counter[int] = Counter()
        given: Counter[int] = Counter()
        images: Counter[int] = Counter()
        for witness in self.recent:
            if "kind" in (rows := witness.regions):
                own = (rows["label"] == witness.position(self.label)) & (witness.weight[rows["cause"]] > 0)
                seen.update(rows["kind"].tolist())
                given.update(rows["kind"][own].tolist())
                images.update(set(rows["kind"][own].tolist()))
        # A label that has a class of its own takes another only on much stronger evidence.
        least_images, least_share = (2, 0.08) if self.unknown else (3, 0.4)
        often = (k for k, count in images.items() if count >= least_images and given[k] >= least_share * seen[k])
        return np.array(sorted(set(often) - {*meant, code(DRAWN)}), np.int64)

    def _since_flip(self, rows: Arrays) -> Arrays:
        """Where most deletions have gone stale, what annotators merely did not add before then is outdated too."""
        deletions = [insight for insight in self.insights if insight.kind is CorrectionKind.FALSE]
        stale = {insight.id for insight in deletions if insight.state is InsightState.STALE}
        if 2 * sum(i.lessons for i in deletions if i.id in stale) <= sum(i.lessons for i in deletions):
            return rows
        last = max((i for i, w in enumerate(self.witnesses) if stale & set(w.taught.insight_of.values())), default=-1)
        return take(rows, rows["wanted"] | (rows["insight"] > 0) | (rows["episode"] > last))

    def _fit_vote(self, rows: Arrays) -> None:
        if not len(rows["prior"]):
            return
        votes = np.zeros(len(rows["prior"]), bool)
        votes[spread(len(votes), _MOST_VOTERS)] = True
        voters = take(rows, votes)
        say, held_out = fit_vote(voters)
        self.arrays |= prefixed(
            {**{name: voters[name] for name in (*DESCRIPTION, "wanted", "insight")}, "say": say}, "vote/"
        )
        if (edited := rows["insight"] > 0).any():
            self.arrays |= prefixed({name: rows[name][edited] for name in ("looks", "wanted", "insight")}, "edits/")

        whole = range(voters["episode"][-_MOST_VOTERS // 2] + 1 if not votes.all() else 0, len(self.witnesses))
        accepted = (held_out > 0) & (voters["kind"] != code(DRAWN))
        ious = []
        for episode in whole:
            regions, position = self.witnesses[episode].regions, self.witnesses[episode].position(self.label)
            if true := float(regions["true_area"][regions["true_label"] == position].sum()):
                own = accepted & (voters["episode"] == episode)
                hit = float((voters["hit"] * voters["wanted"])[own].sum())
                ious.append(min(hit, true) / (true + float(voters["area"][own].sum()) - hit))
        self.detector_iou = float(np.mean(ious)) if ious else 0.0

    def _true(self, name: str, *, relative: bool = False) -> Floats:
        """One of the values that evidence holds for each true region; `relative` to its image's area."""
        values = [
            w.regions[name][w.regions["true_label"] == w.position(self.label)]
            / (w.regions["image_area"] if relative else 1)
            for w in self.recent
        ]
        return np.concatenate(values)

    def _in_candidates(self, samples: Arrays, witnesses: Sequence[Witness]) -> NDArray[np.bool_]:
        inside = np.zeros(len(samples["episode"]), bool)
        for episode, witness in enumerate(witnesses):
            if "kind" in witness.regions:
                boxes = witness.regions["xyxy"][
                    np.isin(witness.regions["kind"], self.kinds) & ((witness.regions["prior"] > 0) | (not self.unknown))
                ]
                xy = samples["xy"][samples["episode"] == episode, None]
                inside[samples["episode"] == episode] = np.any(
                    np.all((xy >= boxes[:, :2]) & (xy < boxes[:, 2:]), axis=2), axis=1
                )
        return inside


def _pixel_evidence(
    snapshot: Snapshot, witnesses: Sequence[Witness], labels: Sequence[str], *, with_empty: bool
) -> list[tuple[Witness, Arrays]]:
    """A bounded sample of the episodes that show one of the labels, and if asked of those that do not."""
    shows = [not set(map(w.position, labels)).isdisjoint(w.regions["true_label"].tolist()) for w in witnesses]
    chosen: list[int] = []
    for wanted, limit in (
        (True, _MOST_PIXEL_EPISODES),
        (False, _MOST_PIXEL_EPISODES // 3 * (with_empty and any(shows))),
    ):
        pool = [index for index, shown in enumerate(shows) if shown is wanted]
        chosen += [pool[index] for index in spread(len(pool), limit)]
    stored = ((witnesses[index], snapshot.evidence(witnesses[index].taught, "pixels")) for index in sorted(chosen))
    return [(witness, pixels) for witness, pixels in stored if pixels]
