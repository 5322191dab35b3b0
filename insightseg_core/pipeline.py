"""The loop: perceive, recall, let the Worker predict; then turn a review into corrections, lessons and evidence."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from insightseg_core.agents.local.lessons import draw_lessons
from insightseg_core.agents.local.worker import LocalWorker
from insightseg_core.agents.protocols import MetaAnalyzer, Refinement, Refiner, Worker
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.data.corrections import issue_count, passes_gate
from insightseg_core.data.episodes import Episode, Origin, Source, Submission, image_key
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction
from insightseg_core.data.submissions import build_episode, check_submission
from insightseg_core.errors import InputError
from insightseg_core.learning.evidence import gather_evidence
from insightseg_core.learning.fitting import fit_judge
from insightseg_core.learning.judge import Judge
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Learned
from insightseg_core.memory.recall import RecallMode, Recollection
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.models.cache import fits_subject
from insightseg_core.models.catalogue import thresholds_for
from insightseg_core.models.key_points import objects_at_points
from insightseg_core.models.perception import Perception

_MOST_JUDGES = 16  # kept in RAM, one for each memory and set of labels in use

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
    ) -> None:
        # The fits are small, and BLAS threads that spin between them would take the cores from the models.
        threadpool_limits(1, "blas")
        self.perception = perception
        self._local = LocalWorker(perception)
        self._worker, self._analyzer, self._refiner = worker, analyzer, refiner
        self._judges: dict[str, tuple[str, Judge]] = {}
        self._fitting, self._reencoding = threading.Lock(), threading.Lock()

    @property
    def name(self) -> str:
        """Changes with any setting that changes predictions."""
        return f"{(self._worker or self._local).name} {self.perception.encoder}"

    def predict(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, *, recall: RecallMode = "patch"
    ) -> Prediction:
        """The first pass: regions that do not overlap, best first."""
        return self._first_pass(picture, policy, self._recall(picture, policy, memory, recall)).resized(picture.shape)

    def refine(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, *, recall: RecallMode = "patch"
    ) -> Refinement:
        """The first pass and the Supervisor's passes over it. If they pass the gate, they teach the memory."""
        if self._refiner is None:
            raise InputError("refinement needs a VLM: name one with --vlm or INSIGHTSEG_VLM")
        recalled = self._recall(picture, policy, memory, recall)
        passes = self._refiner.refine(picture, policy, self._first_pass(picture, policy, recalled), recalled)
        first, best = passes.first.resized(picture.shape), passes.best.without_overlaps().resized(picture.shape)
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
        self, picture: Picture, *, box: Box | None = None, points: Sequence[tuple[float, float, bool]] = ()
    ) -> Mask:
        """The object in a box, or at points that are inside (True) or outside it."""
        if box is None and not points:
            raise InputError(f"{picture.name}: give a box or at least one point")
        sy, sx = (working / full for working, full in zip(picture.working_shape, picture.shape, strict=True))
        box = box and (box[0] * sx, box[1] * sy, box[2] * sx, box[3] * sy)
        scaled = [(x * sx, y * sy, inside) for x, y, inside in points]
        return self.perception.prompted(picture, box, scaled).resized(picture.shape)

    def embed(self, picture: Picture) -> None:
        """Do the slow half of `segment` now."""
        self.perception.embed(picture)

    def learn(self, review: Submission, memory: Memory) -> Episode | None:
        """Store a review with all that it teaches. None if this revision is known, deleted or purged."""
        check_submission(review)
        if not memory.accepts(review.origin):
            return None
        self._reencode(memory)
        return self.store(self.episode_of(review), memory)

    def episode_of(self, review: Submission) -> Episode:
        """A review with its corrections."""
        picture, policy = review.picture, review.policy
        served = review.served or self._local.propose(picture, policy, self._recall(picture, policy)).without_overlaps()
        ignored = (*review.ignored, *objects_at_points(self.perception, review, served))
        return build_episode(replace(review, ignored=ignored), served)

    def store(self, episode: Episode, memory: Memory) -> Episode | None:
        """The episode is stored before a VLM is asked about it, so a failure there loses nothing."""
        learned = self._derive(episode)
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

    def warm(self, memory: Memory, policy: Policy | None = None, *, models: bool = True) -> None:
        """Do now what the next prediction would wait for: refit the evidence and, given a policy, load its models."""
        account = self._account(memory)
        if policy:
            judges = self._judge(memory.name, account, _as_named_now(policy, account)).labels.values()
            if models:
                self.perception.prepare([name for judge in judges for name in judge.classes(())])
        elif account.snapshot.episodes and (latest := memory.episode(account.snapshot.episodes[-1].origin.key)):
            self._judge(memory.name, account, _as_named_now(latest.policy, account))

    def _first_pass(self, picture: Picture, policy: Policy, recalled: Recollection) -> Prediction:
        present = recalled.policy
        if self._worker is None:
            prediction = self._local.propose(picture, present, recalled)
        else:
            prediction = self._local.check(picture, present, recalled, self._worker.propose(picture, present, recalled))
        return prediction.without_overlaps().relabelled(dict(zip(present.labels, policy.labels, strict=True)))

    def _recall(
        self, picture: Picture, policy: Policy, memory: Memory | None = None, mode: RecallMode = "patch"
    ) -> Recollection:
        name, account = (memory.name, self._account(memory)) if memory else ("", None)
        policy = _as_named_now(policy, account) if account else policy
        return Recollection(
            memory_name=name,
            snapshot=account.snapshot if account else None,
            policy=policy,
            judge=self._judge(name, account, policy),
            thresholds=thresholds_for(self.perception.encoder),
            mode=mode,
            grid=lambda: self.perception.grid(picture),
            crop=memory.crop if memory else lambda _: b"",
        )

    def _account(self, memory: Memory) -> MemoryView:
        self._reencode(memory)
        return memory.account()

    def _judge(self, memory_name: str, account: MemoryView | None, policy: Policy) -> Judge:
        """The evidence, fitted once for each state of a memory and shared with other processes through the cache."""
        controls = account.controls if account else Controls()
        meanings = {
            label: self._local.meaning(policy, label, controls.former_names(label)) for label in sorted(policy.labels)
        }
        if account is None or not account.snapshot.episodes:
            return Judge.of({}, meanings)
        subject, snapshot = f"judge {memory_name} {meanings}", account.snapshot
        digest, judge = self._judges.get(subject, ("", None))
        if judge and digest == snapshot.digest:
            return judge
        with self._fitting:
            key = fits_subject(memory_name), meanings, self.perception.encoder
            arrays = self.perception.cache.read(key)
            if arrays is None or arrays["digest"].tobytes() != snapshot.digest.encode():
                arrays = {**fit_judge(snapshot, meanings), "digest": np.frombuffer(snapshot.digest.encode(), np.uint8)}
                self.perception.cache.write(key, arrays)
            if len(self._judges) >= _MOST_JUDGES:
                self._judges.clear()
            judge = Judge.of(arrays, meanings)
            self._judges[subject] = snapshot.digest, judge
            return judge

    def _derive(self, episode: Episode) -> Learned:
        gated = passes_gate((issue_count(edit.kind for edit in episode.corrections), 0))
        lessons = draw_lessons(self.perception, episode, {})
        waits = bool(self._analyzer and gated and lessons)
        return Learned(self.perception.encoder, lessons, gather_evidence(self.perception, episode), not waits)

    def _analyse(self, episode: Episode, learned: Learned, memory: Memory) -> bool:
        if self._analyzer:
            lessons = draw_lessons(self.perception, episode, self._analyzer.analyse(episode, memory.name).directives)
            memory.relearn(episode.origin, replace(learned, lessons=lessons, analysed=True))
        return self._analyzer is not None

    def _reencode(self, memory: Memory) -> None:
        """Recompute the vectors that other models made, keeping each lesson's words."""
        encoder = self.perception.encoder
        if not memory.outdated(encoder):
            return
        with self._reencoding:
            for episode in filter(None, map(memory.episode, memory.outdated(encoder))):
                key = episode.origin.key
                lessons = draw_lessons(self.perception, episode, memory.directives(key))
                evidence = gather_evidence(self.perception, episode)
                memory.relearn(episode.origin, Learned(encoder, lessons, evidence, key not in memory.unanalysed()))


def _as_named_now(policy: Policy, account: MemoryView) -> Policy:
    """A project's config may go on using a label's old name after the memory's was changed."""
    return policy.renamed(account.controls.present_names(policy.labels, time.time()))
