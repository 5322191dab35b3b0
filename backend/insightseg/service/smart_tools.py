"""What a prompt asks for, given the regions on the screen: a repair, a refined box, or the rest of a crowd."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.prompts import Prompt
from insightseg.label_studio.results import Encoded, encode
from insightseg.label_studio.screen import Screen, new_prefix
from insightseg.service.autosave import Recent
from insightseg_core.agents.local.alike import find_alike
from insightseg_core.agents.local.repair import repair
from insightseg_core.data.arrays import Floats
from insightseg_core.data.clicking import ANY_LABEL, Segment
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.regions import Prediction, Region

_BOX_REACH = 0.25  # of a smart box's side: a first click farther outside it is about another object
_ROOM_FOR_A_CROWD = 10  # times the box of an example: a smaller smart box is around one object
_WHOLE_IMAGE = 0.7  # of the image: a smart box of this size is seldom around one object
_LEAST_CROWD = 3  # alike objects in any other box, which may be around a thing that has a few alike parts
_MOST_EXAMPLES = 8  # the latest are enough, and each that is only a box costs a prompt


@dataclass(frozen=True)
class SmartTools:
    """For one prompt on one picture."""

    prompt: Prompt
    config: LabelConfig
    picture: Picture
    segment: Segment
    patches: Callable[[], Floats]
    guess_label: Callable[[Mask], str | None]

    def on(self, screen: Screen) -> Encoded | None:
        """The suggestions that follow from what is on the screen. None if the prompt is for a new object."""
        prompt = self.prompt
        if prompt.box:
            return None if prompt.points else self._find_the_rest(screen, prompt.box)
        if screen.box and self._refines(screen.box.box):
            return self._outline(replace(prompt, label=prompt.label or screen.box.label, box=screen.box.box))
        if repaired := repair(screen.repairable, prompt.points, self._label_of(prompt), self.segment):
            return Encoded(
                screen.suggest(repaired, prompt, self.config), Prediction(self.picture.shape, tuple(repaired))
            )
        return None

    def alone(self) -> Encoded:
        """The suggestion for a new object."""
        return self._outline(self.prompt)

    def expects_more(self, recent: Recent) -> bool:
        """Whether the prompt seems to be about something that is too new to have been saved."""
        if box := self.prompt.box:
            return self._is_whole_image(box) or (recent.suggested is not None and self._has_room(box, recent.suggested))
        return not self.prompt.points[0][2] or self._refines(recent.box)

    def _outline(self, prompt: Prompt) -> Encoded:
        shape, labels = self.picture.shape, self.config.labels
        if not prompt.box and not any(positive for *_, positive in prompt.points):
            return Encoded([], Prediction(shape))
        label = self._label_of(prompt)
        mask = self.segment(label or ANY_LABEL, prompt.box, prompt.points)
        label = label or (self.guess_label(mask) if mask else None) or labels[0]
        return encode(Prediction(shape, (Region(label, mask),)), self.config, new_prefix())

    def _find_the_rest(self, screen: Screen, box: Box) -> Encoded | None:
        """The examples are the annotator's own regions in the box; in a box around everything, any will do."""

        def fitting(regions: list[Region]) -> list[Region]:
            return [r for r in regions if self.prompt.label in (None, r.label) and self._has_room(box, r.mask.xyxy)]

        shape, whole = self.picture.shape, self._is_whole_image(box)
        known = fitting(screen.drawn) or fitting(list(reversed(screen.regions)) if whole else [])
        if not known:
            return None
        label = known[-1].label
        latest = [region for region in known if region.label == label][-_MOST_EXAMPLES:]
        outlined = (replace(r, mask=self.segment(label, r.mask.xyxy, ())) if r.box_only else r for r in latest)
        if not (examples := [region for region in outlined if region.mask]):
            return None
        area = Mask.from_box(shape, box)
        found = tuple(find_alike(self.picture, self.patches(), examples, screen.regions, area, self.segment))
        if len(found) < (1 if whole or self.prompt.label else _LEAST_CROWD):
            return None
        room = MAX_PAINTED - screen.count_painted(self.config)
        # The editor would give an active label to a suggested report, and submit that as a region with no shape.
        config = replace(self.config, has_report=False) if self.prompt.has_active_label else self.config
        return encode(Prediction(shape, found), config, new_prefix(), painted_room=room)

    def _label_of(self, prompt: Prompt) -> str | None:
        return prompt.label or (self.config.labels[0] if len(self.config.labels) == 1 else None)

    def _refines(self, box: Box | None) -> bool:
        if box is None:
            return False
        (x, y, _), (left, top, right, bottom) = self.prompt.points[0], box
        dx, dy = _BOX_REACH * (right - left), _BOX_REACH * (bottom - top)
        return left - dx <= x <= right + dx and top - dy <= y <= bottom + dy

    def _is_whole_image(self, box: Box) -> bool:
        return _area(box) >= _WHOLE_IMAGE * self.picture.shape[0] * self.picture.shape[1]

    @staticmethod
    def _has_room(box: Box, example: Box) -> bool:
        x, y = (example[0] + example[2]) / 2, (example[1] + example[3]) / 2
        return box[0] <= x <= box[2] and box[1] <= y <= box[3] and _area(box) >= _ROOM_FOR_A_CROWD * _area(example)


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])
