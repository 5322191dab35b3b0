"""The regions on an annotator's screen, and the suggestions that replace them.

The editor sends only the prompt. The rest is known from the draft, which it saves up to five seconds after a change.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from insightseg.label_studio.annotations import Entries, group_by_region, stored_labels, well_formed
from insightseg.label_studio.config import PAINTED, LabelConfig
from insightseg.label_studio.messages import Task
from insightseg.label_studio.prompts import Prompt, waiting_box
from insightseg.label_studio.results import Result, encode
from insightseg.label_studio.shapes import can_redraw, has_area, is_painted, is_rectangle, read_mask, redraw
from insightseg.label_studio.strokes import with_strokes
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import Prediction, Region

_CACHED_MASKS = 96  # the painted regions of a few open tasks, which would otherwise be decoded at every click


@dataclass(frozen=True)
class Screen:
    regions: tuple[Region, ...] = ()
    """In the order in which they were made."""
    box: Prompt | None = None
    """A smart box whose suggestion is still open."""
    entries: Mapping[str, Entries] = field(default_factory=dict, compare=False)
    """By region id. Empty if the regions are known only from what was served."""

    @property
    def repairable(self) -> list[Region]:
        return [r for r in self.regions if r.id and not r.box_only and all(map(_is_editable, self._entries(r)))]

    @property
    def drawn(self) -> list[Region]:
        """Those that the annotator made or changed."""
        return [r for r in self.regions if any(e.get("origin", "prediction") != "prediction" for e in self._entries(r))]

    def count_painted(self, config: LabelConfig) -> int:
        outlined = {r.id for r in self.regions if any("points" in entry["value"] for entry in self._entries(r))}
        return sum(config.outputs[r.label].tool in PAINTED and r.id not in outlined for r in self.regions)

    def suggest(self, repaired: Sequence[Region], prompt: Prompt, config: LabelConfig) -> Result:
        """Suggestions that take the place of regions, and keep their labels and notes.

        The editor goes blank if a suggestion has the id of a selected region. Where one may be, they are copies.
        """
        return [
            entry
            for region in repaired
            for entry in self._redrawn(region, new_prefix() if prompt.has_active_label else region.id, config)
        ]

    def _redrawn(self, region: Region, identity: str, config: LabelConfig) -> Result:
        """A polygon may fall into several, of which the largest gets the id."""
        entries = self._entries(region)
        if not entries:
            result = encode(Prediction(region.mask.shape, (region,)), config, prefix := new_prefix()).result
            return [{**entry, "id": identity} if entry["id"] == f"{prefix}-0" else entry for entry in result]
        shapes = redraw(next(entry["value"] for entry in entries if _has_shape(entry)), region.mask)
        return [
            {**entry, "id": own, "value": _without_strokes(entry["value"]) | shape, "origin": _origin(entry)}
            for shape, own in zip(shapes, [identity, *(new_prefix() for _ in shapes[1:])], strict=True)
            for entry in entries
        ]

    def _entries(self, region: Region) -> Entries:
        return self.entries.get(region.id, ())


def new_prefix() -> str:
    """For a new region's id. A suggestion whose id is in use replaces that region when it is accepted."""
    return f"smart_{secrets.token_hex(5)}"


def draft_with(prompt: Prompt, drafts: Sequence[Mapping[str, Any]]) -> Entries | None:
    """The draft that was saved after the prompt began, and so has every change that came before it."""
    with well_formed("the draft"):
        results = (draft.get("result") or [] for draft in drafts)
        return next((result for result in results if any(entry.get("id") == prompt.id for entry in result)), None)


def last_saved(task: Task) -> Entries | None:
    """What the editor most likely shows: the latest draft, or else annotation, or else prediction."""
    if task.drafts:
        return max(reversed(task.drafts), key=lambda draft: str(draft.get("updated_at", ""))).get("result") or []
    if annotations := [annotation for annotation in task.annotations if not annotation.was_cancelled]:
        return max(annotations, key=lambda annotation: annotation.time).result
    return max(task.predictions, key=lambda prediction: prediction.id).result if task.predictions else None


def read_screen(result: Entries, prompt: Prompt, config: LabelConfig, shape: Shape) -> Screen:
    """Without the prompt itself, which may be drawn with the control that regions have."""
    regions, entries = [], {}
    controls = {output.control for output in config.outputs.values()}
    with well_formed("the draft"):
        groups = group_by_region(result, config)
        check_regions(len(groups), "the draft")
        for group in groups:
            drawn = next((entry for entry in group if _has_shape(entry)), None)
            stored = stored_labels([entry for entry in group if entry.get("type") != "keypointlabels"])
            label = next(filter(None, (config.meaning(*key) for key in stored)), None)
            if drawn is None or label is None or drawn.get("id") == prompt.id:
                continue
            value, identity = drawn["value"], str(drawn.get("id", ""))
            if is_rectangle(value) and drawn.get("from_name") not in controls:
                continue
            if mask := _read_painted(json.dumps(value), shape) if is_painted(value) else read_mask(value, shape):
                regions.append(Region(label, mask, id=identity, box_only=is_rectangle(value)))
                entries[identity] = group
    return Screen(tuple(regions), waiting_box(result, config, shape), entries)


@lru_cache(maxsize=_CACHED_MASKS)
def _read_painted(as_json: str, shape: Shape) -> Mask:
    value = json.loads(as_json)
    mask = read_mask(value, shape) if has_area(value) else Mask.empty(shape)
    return with_strokes(mask, value["touches"]) if value.get("touches") else mask


def _has_shape(entry: Mapping[str, Any]) -> bool:
    return has_area(entry["value"]) or is_painted(entry["value"])


def _without_strokes(value: Mapping[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if key != "touches"}


def _is_editable(entry: Mapping[str, Any]) -> bool:
    return not entry.get("readonly") and (can_redraw(entry["value"]) or not _has_shape(entry))


def _origin(entry: Mapping[str, Any]) -> str:
    return "manual" if entry.get("origin") == "manual" else "prediction-changed"
