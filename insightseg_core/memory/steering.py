"""What a person can do to a memory. The next snapshot, in any process, follows."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import Insight, InsightState
from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import WrittenRule
from insightseg_core.errors import InputError, LimitError
from insightseg_core.learning.sources import ADDS
from insightseg_core.memory import schema
from insightseg_core.memory.bundling import family
from insightseg_core.memory.controls import Action, Override, Rename
from insightseg_core.memory.erasing import erase_memory, purge_images
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.records import ID_LENGTH, fingerprint
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.writer import writing

MAX_SENTENCE = 1_000
MAX_RULES = 500
_LEAST_PREFIX = 4


def find_insight(view: MemoryView, name: str) -> Insight:
    """By its id, an id that it had before, or the start of either."""
    aliases, name = view.snapshot.aliases, name.strip().lower()
    if len(name) < _LEAST_PREFIX:
        raise InputError(f"there is no insight {name!r}; give at least {_LEAST_PREFIX} characters of an id")
    found = {now for alias, now in aliases.items() if alias.startswith(name)}
    if len(found) != 1:
        raise InputError(f"there is {'more than one' if found else 'no'} insight {name[:40]!r} in this memory")
    return next(insight for insight in view.snapshot.insights if insight.id in found)


def can_merge(a: Insight, b: Insight) -> bool:
    return a is not b and a.lessons > 0 and b.lessons > 0 and (family(a.kind), a.label) == (family(b.kind), b.label)


def can_limit(insight: Insight) -> bool:
    """How regions are outlined is learned for all of a label's at once."""
    return not insight.lessons or insight.kind in (*ADDS, CorrectionKind.FALSE)


class Steering:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def edit(self, name: str, text: str) -> None:
        """Give an insight another sentence, or with no text its own again."""
        if len(text) > MAX_SENTENCE:
            raise LimitError(f"the sentence has {len(text)} characters; the limit is {MAX_SENTENCE}")
        if text and not text.split():
            raise InputError("the sentence is blank")
        self._override("edit", [name], " ".join(text.split()))

    def add(self, rule: WrittenRule, guideline: str = "", *, proposed: bool = False) -> str:
        """Make a rule that acts from the next image, or if `proposed` once it is approved. Gives its id.

        `guideline` is the text that it stands for. Adding a rule that is there already makes that one active.
        """
        rule.check()
        if len(guideline) > MAX_SENTENCE:
            raise LimitError(f"the guideline has {len(guideline)} characters; the limit is {MAX_SENTENCE}")
        view = self.memory.view()
        written = {it.written: it.id for it in view.snapshot.insights if not it.lessons}
        if rule not in written and len(written) >= MAX_RULES:
            raise LimitError(f"a memory has at most {MAX_RULES} written rules; change one that is retired instead")
        name = written.get(rule) or fingerprint(rule.to_json(), len(written))[:ID_LENGTH]
        with writing(self.memory.database, self.memory.name) as writer:
            writer.add_override(
                Override("propose" if proposed else "add", (name,), guideline, _newest(view), rule, time.time())
            )
        return name

    def rewrite(self, name: str, rule: WrittenRule | None, guideline: str = "") -> None:
        """Change a written rule, or hold a learned insight to a rule's limits. None leaves it to its evidence again."""
        insight = find_insight(self.memory.view(), name)
        if not can_limit(insight):
            raise InputError(f"insight {insight.id} is about how regions are drawn, and has no limits to change")
        if rule is None and not insight.lessons:
            raise InputError(f"insight {insight.id} is a written rule; retire it instead")
        if rule and insight.lessons:
            own = insight.kind, label_key(insight.label), label_key(insight.previous_label or ""), None
            if (rule.kind, label_key(rule.label), label_key(rule.previous_label or ""), rule.thing) != own:
                raise InputError(f"only the limits of learned insight {insight.id} can change; add a rule instead")
        if rule:
            rule.check(taught=insight.lessons > 0)
        self._override("write", [name], guideline[:MAX_SENTENCE], rule)

    def merge(self, target: str, others: Sequence[str]) -> None:
        """Fold insights into `target`, which keeps its id, sentence and state."""
        view = self.memory.view()
        kept = find_insight(view, target)
        for other in (find_insight(view, name) for name in others):
            if other is kept:
                raise InputError(f"insight {kept.id} cannot be merged with itself")
            if not can_merge(kept, other):
                raise InputError(f"insights {kept.id} and {other.id} differ in label or kind, so they cannot be merged")
        self._override("merge", [target, *others])

    def split(self, name: str) -> None:
        """Undo the merges that made an insight."""
        view = self.memory.view()
        if not view.decided[find_insight(view, name).id].merged:
            raise InputError(f"insight {name} was not made by a merge")
        self._override("split", [name])

    def retire(self, *names: str) -> None:
        self._override("retire", names)

    def restore(self, *names: str) -> None:
        """Make retired or stale insights active, until people overrule them anew."""
        self._override("restore", names)

    def approve(self, *names: str) -> None:
        view = self.memory.view()
        for insight in (find_insight(view, name) for name in names):
            if insight.state in (InsightState.RETIRED, InsightState.STALE):
                raise InputError(f"insight {insight.id} is {insight.state}, not pending; restore it instead")
        self._override("approve", names)

    def pause(self, paused: bool = True) -> None:
        """Episodes that arrive while learning is paused are stored, and count once it resumes."""
        with writing(self.memory.database, self.memory.name) as writer:
            writer.set_controls(replace(writer.controls, paused=paused))
            if not paused:
                writer.change_episodes(schema.episodes.c.held, held=False)

    def require_approval(self, required: bool = True) -> None:
        """The insights that exist now count as approved, except those that were pending when it was switched off."""
        view = self.memory.view()
        insights = [insight for insight in view.snapshot.insights if insight.lessons]
        with writing(self.memory.database, self.memory.name) as writer:
            if required and not writer.controls.require_approval:
                if present := [insight for insight in insights if not view.decided[insight.id].deferred]:
                    writer.add_override(Override("approve", _wordings(view, present), time=_newest(view)))
            elif not required and (
                pending := [insight for insight in insights if insight.state is InsightState.PENDING]
            ):
                writer.add_override(Override("defer", _wordings(view, pending), time=_newest(view)))
            writer.set_controls(replace(writer.controls, require_approval=required))

    def exclude(self, teacher: str) -> int:
        """Stop counting an annotator's episodes, past and future. Gives how many are stored."""
        if not (teacher := teacher.strip()):
            raise InputError("name the annotator to exclude")
        with writing(self.memory.database, self.memory.name) as writer:
            if not writer.controls.excludes(teacher):
                writer.set_controls(replace(writer.controls, excluded=(*writer.controls.excluded, teacher)))
        return sum(writer.controls.same_annotator(teacher, it.origin.teacher) for it in self.memory.view().records)

    def name(self, teacher: str, name: str, keys: str) -> None:
        """Show an annotator under a name, in place of their id in the episodes whose keys start with `keys`."""
        with writing(self.memory.database, self.memory.name) as writer:
            names = writer.controls.names
            names = {**names, keys: {**names.get(keys, {}), teacher: name}}
            writer.set_controls(replace(writer.controls, names=names))

    def include(self, teacher: str) -> None:
        with writing(self.memory.database, self.memory.name) as writer:
            same = writer.controls.same_annotator
            rest = tuple(name for name in writer.controls.excluded if not same(name, teacher.strip()))
            if rest == writer.controls.excluded:
                raise InputError(f"{teacher!r} is not excluded")
            writer.set_controls(replace(writer.controls, excluded=rest))

    def rename_label(self, old: str, new: str) -> None:
        view, new = self.memory.view(), new.strip()
        policies = {view.controls.present_names(it.labels, it.origin.time) for it in view.records}
        with_old = [keys for labels in policies if label_key(old) in (keys := set(map(label_key, labels)))]
        if not new:
            raise InputError("give the label's new name")
        if not with_old:
            known = ", ".join(sorted({label for labels in policies for label in labels})) or "none yet"
            raise InputError(f"memory {self.memory.name!r} has no label {old!r}; its labels are: {known}")
        if label_key(new) != label_key(old) and all(label_key(new) in keys for keys in with_old):
            raise InputError(f"{new!r} is already a label beside {old!r}, and renaming does not join two labels")
        with writing(self.memory.database, self.memory.name) as writer:
            renames = (*writer.controls.renames, Rename(old.strip(), new, time.time()))
            writer.set_controls(replace(writer.controls, renames=renames))

    def find_image(self, task: str) -> str:
        """The digest of the stored image that has this task, as insights list it, or this digest."""
        records = self.memory.view().records
        found = sorted({record.image for record in records if task in (*_spellings(record.origin.task), record.image)})
        if not found:
            raise InputError(f"memory {self.memory.name!r} has no episode of task or file {task!r}")
        if len(found) > 1:
            raise InputError(f"{task!r} stands for several images; give one of these digests: {', '.join(found)}")
        return found[0]

    def purge(self, image: str) -> int:
        """Erase an image, by its digest, with all that came from it, for good. Gives the number of episodes."""
        view = self.memory.view()
        with writing(self.memory.database, self.memory.name) as writer:
            count = purge_images(writer, view, {image})
        self.memory.database.scrub()
        return count

    def delete(self) -> None:
        """Erase the whole memory, for good. Its name can be used again."""
        with writing(self.memory.database, self.memory.name) as writer:
            erase_memory(writer)
        self.memory.database.scrub()

    def _override(self, action: Action, names: Sequence[str], text: str = "", rule: WrittenRule | None = None) -> None:
        view = self.memory.view()
        if chosen := [find_insight(view, name) for name in names]:
            labels = {insight.label for insight in chosen}
            spared = _wordings(view, [it for it in view.snapshot.insights if it.label in labels and it not in chosen])
            kept = len(_wordings(view, chosen[:1])) if action == "merge" else None
            override = Override(action, _wordings(view, chosen), text, _newest(view), rule, time.time(), spared, kept)
            with writing(self.memory.database, self.memory.name) as writer:
                writer.add_override(override)


def _newest(view: MemoryView) -> float:
    return view.records[-1].origin.time if view.records else 0


def _spellings(task: str) -> tuple[str, ...]:
    """A live project's task is "12", and one that was learned from an export "task 12 (a.jpg)"."""
    match = re.fullmatch(r"(?:task )?(\d+)(?: \((.+)\))?", task)
    return (task, match[1], f"task {match[1]}", match[2] or task) if match else (task,)


def _wordings(view: MemoryView, insights: Sequence[Insight]) -> tuple[str, ...]:
    def names(insight: Insight) -> list[str]:
        return [wording for group in view.decided[insight.id].groups for wording in group.wordings] or [insight.id]

    return tuple(name for insight in insights for name in names(insight))
