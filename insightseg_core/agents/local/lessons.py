"""From corrections to lessons: a directive for each, anchored to the patches where it was made."""

from collections.abc import Mapping
from dataclasses import replace

from insightseg_core.agents.local.analyzer import LocalAnalyzer
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import encode_jpeg, resize
from insightseg_core.data.insights import Directive, Lesson
from insightseg_core.models.encoders import pool
from insightseg_core.models.perception import Perception

_CROP_SIDE = 224


def draw_lessons(perception: Perception, episode: Episode, written: Mapping[int, Directive]) -> tuple[Lesson, ...]:
    """One lesson for each correction but boundary edits. The local Meta-Analyzer words those that are not `written`."""
    edits = [
        (index, edit) for index, edit in enumerate(episode.corrections) if edit.kind is not CorrectionKind.BOUNDARY
    ]
    if not edits:
        return ()
    picture, analyzer = episode.picture, LocalAnalyzer(perception, episode)
    grid = perception.grid(picture)
    lessons = []
    for index, edit in edits:
        directive = written.get(index) or analyzer.directive(edit)
        crop = picture.crop(picture.surround(edit.mask.xyxy, 1.4, least=48))
        scale = _CROP_SIDE / max(crop.shape)
        lesson = Lesson(
            index=index,
            kind=edit.kind,
            label=edit.label,
            previous_label=edit.previous_label,
            directive=replace(directive, reason=edit.note or directive.reason),
            xyxy=edit.mask.xyxy,
            text_vector=perception.embed_texts([directive.text])[0],
            patch_vector=pool(grid.patches, edit.mask.shape, edit.mask.xyxy),
            image_vector=grid.cls,
            crop=encode_jpeg(
                resize(crop, (max(round(crop.shape[0] * scale), 1), max(round(crop.shape[1] * scale), 1))), 85
            ),
        )
        lessons.append(lesson)
    return tuple(lessons)
