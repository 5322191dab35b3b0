"""The loop: perceive, recall, let the Worker predict; then turn a submission into corrections, lessons and evidence."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from insightseg_core.agents.adapting import train_adapters
from insightseg_core.agents.deriving import derive, derive_outdated
from insightseg_core.agents.detector_use import DetectorUse
from insightseg_core.agents.local.coverage import GuidelineUse, guideline_uses
from insightseg_core.agents.local.following import overlapping
from insightseg_core.agents.local.lessons import draw_lessons
from insightseg_core.agents.local.prompted import PromptAnswerer
from insightseg_core.agents.local.rules import mounts
from insightseg_core.agents.local.worker import LocalWorker
from insightseg_core.agents.local.zooming import Points, answer_prompt
from insightseg_core.agents.protocols import MetaAnalyzer, Refinement, Refiner, Worker
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.data.clicking import ANY_LABEL
from insightseg_core.data.corrections import issue_count, passes_gate
from insightseg_core.data.episodes import Episode, Origin, Source, Submission, image_key
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction
from insightseg_core.data.submissions import build_episode, check_submission
from insightseg_core.data.tiles import tiles_for
from insightseg_core.errors import InputError
from insightseg_core.learning.selection import SOURCES, Fit, fit_sources
from insightseg_core.learning.sources import RegionSource
from insightseg_core.learning.training import LabelPrior
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.fits import Fits
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Learned, Snapshot
from insightseg_core.memory.recall import RecallMode, Recollection
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.track_record import calibrated
from insightseg_core.models.catalogue import image_version, thresholds_for
from insightseg_core.models.key_points import objects_at_points
from insightseg_core.models.perception import Perception

logger = logging.getLogger(__name__)


class Engine:
    """Safe to call from several threads. Masks, boxes and points are in the pixels of the full-size picture."""

    def __init__(
        self,
        perception: Perception,
        *,
        worker: Worker | None = None,
        analyzer: MetaAnalyzer | None = None,
        refiner: Refiner | None = None,
        sources: Sequence[type[RegionSource]] = SOURCES,
    ) -> None:
        self.perception = perception
        self._local = LocalWorker(perception)
        self._answerer = PromptAnswerer(perception)
        self._worker, self._analyzer, self._refiner = worker, analyzer, refiner
        self._sources, self._fits = sources, Fits(perception.cache, sources)
        self._detector_use = DetectorUse(self._fits, sources)

    @property
    def name(self) -> str:
        """Changes with any setting that changes predictions."""
        return f"{(self._worker or self._local).name} {self.perception.encoder}"

    @property
    def reads_sentences(self) -> bool:
        """Whether first passes come from a VLM, which reads the guidelines and the insights' words."""
        return self._worker is not None

    def predict(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, *, recall: RecallMode = "patch"
    ) -> Prediction:
        """The first pass: regions, best first, that overlap only where the team's do."""
        first = self._first_pass(picture, policy, self._recall(picture, policy, memory, recall), self._worker)
        return calibrated(first, memory.view() if memory else None).resized(picture.shape)

    def predictor(self, memory: Memory, policy: Policy, retired: Collection[str]) -> Callable[[Picture], Prediction]:
        """The local Worker's first pass as it would be with some insights retired. It uses no adapters."""
        snapshot, present, fit = self._consult(memory, policy)
        lighter, rules = snapshot and snapshot.without(retired), memory.snapshot().without(retired).written_rules
        if lighter and retired:
            priors = {label: own.prior for label, own in fit.detector.fits.items()}
            fit = fit_sources(lighter.training_set(priors), others=self._sources)

        def predict(picture: Picture) -> Prediction:
            recalled = replace(self._recall(picture, policy), snapshot=lighter, policy=present, fit=fit, rules=rules)
            return self._first_pass(picture, policy, recalled, None)

        return predict

    def guideline_uses(self, policy: Policy, memory: Memory) -> list[GuidelineUse]:
        """What the local Worker makes of each guideline. Models are loaded only if one could be followed unaided."""
        could = any(mounts(label, policy.rules_for(label)) for label in policy.labels)
        unaided = self._local.guidelines(*self._consult(memory, policy)[1:]) if could else []
        return guideline_uses(policy, unaided, memory.snapshot().insights)

    def refine(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, *, recall: RecallMode = "patch"
    ) -> Refinement:
        """The first pass and the Supervisor's passes over it. If they pass the gate, they teach the memory."""
        if self._refiner is None:
            raise InputError("refinement needs a VLM: name one with --vlm or INSIGHTSEG_VLM")
        recalled = self._recall(picture, policy, memory, recall)
        first = self._first_pass(picture, policy, recalled, self._worker).resized(picture.working_shape)
        passes = self._refiner.refine(picture, policy, first, recalled)
        allowed = recalled.fit.conventions.overlapping(dict(zip(recalled.policy.labels, policy.labels, strict=True)))
        allowed |= overlapping(recalled.rules, policy)
        first, best = passes.first.resized(picture.shape), passes.best.without_overlaps(allowed).resized(picture.shape)
        if memory and passes.issue_counts and passes_gate(passes.issue_counts[: passes.best_pass + 1]):
            key = image_key("supervisor-", picture, policy)
            origin = Origin(key, time.time(), "Supervisor", Source.SUPERVISOR, picture.name)
            try:
                self.learn(Submission(origin, picture, policy, best.regions, first), memory)
            except VlmError as error:  # the episode is stored and will be analysed later; the passes are paid for
                if error.stops_batch:
                    raise
                logger.warning("%s", error)
        return replace(passes, first=first, best=best)

    def segment(
        self,
        picture: Picture,
        *,
        box: Box | None = None,
        points: Points = (),
        label: str | None = None,
        policy: Policy | None = None,
        memory: Memory | None = None,
    ) -> Mask:
        """The object in a box, or at points that are inside (True) or outside it.

        With a memory and a label of the policy, or ANY_LABEL, it is drawn as the team draws. The memory also says
        whether a large image's objects are small enough for tiles.
        """
        if box is None and not points:
            raise InputError(f"{picture.name}: give a box or at least one point")
        if memory is None or policy is None:
            return answer_prompt(self._answerer.plain_mask, picture, box, points)

        def first_pass(seen: Picture) -> Prediction:
            recalled = self._recall(seen, policy, memory)
            return recalled.fit.conventions.arrange(self._local.propose(seen, recalled.policy, recalled))

        view = memory.view()
        snapshot, labels = self._usable(view), view.controls.present_names(policy.labels, time.time())
        names = dict(zip(policy.labels, labels, strict=True))
        if label != ANY_LABEL:
            label = names.get(policy.find(label or "") or "")
        elif snapshot and not snapshot.adapters.knows(labels):
            label = None
        across = self._answerer.tiles_across(snapshot, labels, picture)
        return answer_prompt(partial(self._answerer.mask, snapshot, label, first_pass), picture, box, points, across)

    def embed(self, picture: Picture) -> None:
        """Do the slow half of `segment` now."""
        self.perception.outliner(picture).embed()

    def learn(self, submission: Submission, memory: Memory) -> Episode | None:
        """Store a submission with all that it teaches. None if this revision is known, deleted or purged."""
        check_submission(submission)
        if not memory.accepts(submission.origin):
            return None
        if pixels_only := not self._needs_detectors(memory, submission.policy):
            submission = replace(submission, served=submission.served or Prediction(submission.picture.shape))
        return self.store(self.episode_of(submission), memory, pixels_only=pixels_only)

    def episode_of(self, submission: Submission) -> Episode:
        """A submission with its corrections."""
        picture, policy, served = submission.picture, submission.policy, submission.served
        across = tiles_for(picture, submission.submitted or (served.regions if served else ()))
        if served is None:
            recalled = self._recall(picture, policy)
            served = self._local.propose_in_tiles(picture, policy, recalled, across)
            served = self._local.follow(picture, recalled, served, guidelines=True).without_overlaps()
        ignored = (*submission.ignored, *objects_at_points(self.perception, submission, served))
        stored = picture.in_detail() if across > 1 else picture
        return build_episode(replace(submission, picture=stored, ignored=ignored), served)

    def store(self, episode: Episode, memory: Memory, *, pixels_only: bool = False) -> Episode | None:
        """The episode is stored before a VLM is asked about it, so a failure there loses nothing."""
        learned = self._derive(episode, pixels_only=pixels_only)
        if not memory.save(episode, learned):
            return None
        if not learned.analysed and episode.origin.key in memory.unanalysed():
            self._analyse(episode, learned, memory)
        return episode

    def retry_analyses(self, memory: Memory) -> int:
        """Ask the VLM Meta-Analyzer again about the episodes on which it failed. Returns how many there were.

        An episode that fails again holds up no other: its error is raised at the end.
        """
        count, failure = 0, None
        for episode in filter(None, map(memory.episode, memory.unanalysed() if self._analyzer else ())):
            try:
                count += self._analyse(episode, self._derive(episode), memory)
            except VlmError as error:
                failure = failure or error
                if error.stops_batch:
                    raise
        if failure:
            raise failure
        return count

    def update(self, memory: Memory) -> None:
        """Derive anew what other models made. Until then, predictions do without those episodes."""
        for _ in derive_outdated(self.perception, memory):
            pass

    def adapting(self, memory: Memory) -> Iterator[None]:
        """Train the memory's adapters if they are due, which takes minutes on a CPU. Yields several times a second."""
        return train_adapters(self.perception, memory, self._local.prior)

    def adapt(self, memory: Memory) -> None:
        """All of `adapting`."""
        for _ in self.adapting(memory):
            pass

    def fit(self, memory: Memory, policy: Policy) -> Fit:
        """What the memory knows of these labels. It is kept, so the next prediction does not wait for it."""
        return self._consult(memory, policy)[2]

    def warm(self, memory: Memory, policy: Policy) -> None:
        """Fit the memory, and load the models that it needs."""
        self.perception.prepare(self.fit(memory, policy).detector.classes(()))

    def _first_pass(
        self, picture: Picture, policy: Policy, recalled: Recollection, worker: Worker | None
    ) -> Prediction:
        """At the picture's working resolution, or in its detail if it was seen in tiles."""
        present = recalled.policy
        if worker is None:
            prediction = self._local.propose_in_tiles(picture, present, recalled, recalled.fit.tiling.across(picture))
        else:
            prediction = self._local.check(picture, recalled, worker.propose(picture, present, recalled))
        prediction = self._local.follow(picture, recalled, prediction, guidelines=worker is None)
        arranged = recalled.fit.conventions.arrange(prediction, overlapping(recalled.rules, present))
        return arranged.relabelled(dict(zip(present.labels, policy.labels, strict=True)))

    def _recall(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, mode: RecallMode = "patch"
    ) -> Recollection:
        snapshot, policy, fit = self._consult(memory, policy)
        return Recollection(
            memory_name=memory.name if memory else "",
            snapshot=snapshot,
            policy=policy,
            fit=fit,
            thresholds=thresholds_for(self.perception.encoder),
            mode=mode,
            grid=lambda: self.perception.grid(picture),
            crop=memory.crop if memory else lambda _: b"",
            rules=memory.snapshot().written_rules if memory else (),
        )

    def _consult(self, memory: Memory | None, policy: Policy) -> tuple[Snapshot | None, Policy, Fit]:
        """A memory's snapshot if these models can use it, the policy under its labels' present names, and the fit."""
        view = memory.view() if memory else None
        snapshot = self._usable(view) if view else None
        policy, priors = self._priors(view.controls if view else Controls(), policy)
        return snapshot, policy, self._fits.of(memory.name if memory else "", snapshot, priors)

    def _priors(self, controls: Controls, policy: Policy) -> tuple[Policy, dict[str, LabelPrior]]:
        policy = policy.renamed(controls.present_names(policy.labels, time.time()))
        return policy, {
            label: self._local.prior(label, controls.former_names(label)) for label in sorted(policy.labels)
        }

    def _usable(self, view: MemoryView) -> Snapshot | None:
        return view.snapshot if view.snapshot.image_version == image_version(self.perception.encoder) else None

    def _needs_detectors(self, memory: Memory, policy: Policy) -> bool:
        """For learning. A VLM Worker's regions are checked by their evidence."""
        priors = self._priors(memory.controls(), policy)[1]
        return self._worker is not None or self._detector_use.is_needed(memory, self.perception.encoder, priors)

    def _derive(self, episode: Episode, *, pixels_only: bool = False) -> Learned:
        learned = derive(self.perception, episode, {}, analysed=True, pixels_only=pixels_only)
        gated = passes_gate((issue_count(edit.kind for edit in episode.corrections), 0))
        return replace(learned, analysed=not (self._analyzer and gated and learned.lessons))

    def _analyse(self, episode: Episode, learned: Learned, memory: Memory) -> bool:
        if self._analyzer:
            lessons = draw_lessons(self.perception, episode, self._analyzer.analyse(episode, memory.name).directives)
            memory.relearn(episode.origin, replace(learned, lessons=lessons, analysed=True))
        return self._analyzer is not None
