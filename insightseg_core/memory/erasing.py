"""Erasing images, or a whole memory, from the store."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import ColumnElement, update

from insightseg_core.memory import schema
from insightseg_core.memory.controls import Override
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.writer import Writer


def purge_images(writer: Writer, view: MemoryView, images: Collection[str]) -> int:
    """Remove the episodes of images, given by digest, and refuse them from now on. Gives the number of episodes."""
    gone = {row["id"] for row in writer.rows(schema.wordings) if row["image"] in images}
    hand_on_decisions(writer, view, {it.origin.key for it in view.records if it.image in images}, purged=gone)
    count = 0
    for image in images:
        for row in writer.rows(schema.episodes, schema.episodes.c.image == image):
            writer.bury(row["key"])
            count += 1
        writer.remove(schema.wordings, schema.wordings.c.image == image)
        writer.add(schema.purged, digest=image)
        _forget_replies(writer, schema.vlm_usage.c.memory.in_((writer.name, "")) & (schema.vlm_usage.c.image == image))
    return count


def erase_memory(writer: Writer) -> None:
    """Only its row in `memories` stays, without controls, so that other processes see the revision go on rising."""
    for table in schema.metadata.sorted_tables:
        if table not in (schema.memories, schema.vlm_usage):
            writer.remove(table)
    _forget_replies(writer, schema.vlm_usage.c.memory == writer.name)
    writer.connection.execute(update(schema.memories).where(schema.memories.c.name == writer.name).values(controls={}))


def _forget_replies(writer: Writer, which: ColumnElement[bool]) -> None:
    """The rows stay, because they add up to the spending cap."""
    writer.connection.execute(update(schema.vlm_usage).where(which).values(reply=None, task=""))


def hand_on_decisions(
    writer: Writer, view: MemoryView, keys: Collection[str], purged: Collection[str] | None = None
) -> None:
    """A decision names the wordings that its insight had then. Let it also name those that outlast some episodes.

    For a purge, `purged` has the wordings that were kept from earlier episodes of those images.
    """
    staying = {lesson.wording.id for it in view.records if it.origin.key not in keys for lesson in it.lessons}
    going = {lesson.wording.id for it in view.records if it.origin.key in keys for lesson in it.lessons}
    going = going.union(purged or ()) - staying
    successors = {name: _successors(view, name, staying) for name in going}
    for row in writer.rows(schema.overrides):
        override = Override.from_json(row["override"])
        if going.isdisjoint(override.wordings):
            continue
        wordings = _handed_on(override.wordings, successors)
        writer.remove(schema.overrides, schema.overrides.c.position == row["position"])
        describes_them = override.action == "edit" and override.text and going.issuperset(wordings)
        if purged is None or not describes_them:
            kept = override.kept and len(_handed_on(override.wordings[: override.kept], successors))
            handed_on = replace(override, wordings=wordings, kept=kept)
            writer.add(schema.overrides, position=row["position"], override=handed_on.to_json())


def _handed_on(wordings: Sequence[str], successors: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for name in wordings for each in (name, *successors.get(name, ()))))


def _successors(view: MemoryView, wording: str, staying: Collection[str]) -> list[str]:
    """The wordings in a wording's groups, and those that will join them when their episodes count."""
    groups, counted = view.heirs.get(wording, ()), set(view.counted)
    found = [name for group in groups for name in group.wordings]
    waiting = [lesson.wording for it in view.records if it not in counted for lesson in it.lessons]
    for decided in view.decided.values():
        for group in (group for group in decided.groups if group in groups):
            first = group.first.wording
            same = (it for it in waiting if (it.kind, it.label) == (first.kind, first.label))
            found += [it.id for it in same if group.grouping.nearest(it) is group]
    return [name for name in found if name in staying]
