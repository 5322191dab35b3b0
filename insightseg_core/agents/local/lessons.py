"""From corrections to lessons: a directive for each, anchored to the patches where it was made."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from insightseg_core.agents.local.analyzer import LocalAnalyzer
from insightseg_core.data.corrections import Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import encode_jpeg, resize
from insightseg_core.data.insights import Directive, Lesson
from insightseg_core.data.views import views_of
from insightseg_core.models.encoders import pool
from insightseg_core.models.perception import Perception

_CROP_SIDE = 224


def draw_lessons(perception: Perception, episode: Episode, written: Mapping[int, Directive]) -> tuple[Lesson, ...]:
    """One lesson for each correction but boundary edits. The local Meta-Analyzer words those that are not `written`."""
    left = {index: edit for index, edit in enumerate(episode.corrections) if edit.kind is not CorrectionKind.BOUNDARY}
    lessons: list[Lesson] = []
    views = list(views_of(episode)) if left else []
    for owners_only in (True, False):  # a correction belongs to the tile at its centre, unless it bends round that
        for view in views:
            pairs = zip(view.indexes, view.episode.corrections, strict=True)
            own = {i: edit for i, edit in pairs if i in left and (view.tile.owns(left[i].mask.xyxy) or not owners_only)}
            drawn = _draw(perception, view.episode, own, written) if own else ()
            lessons += (replace(lesson, xyxy=left.pop(lesson.index).mask.xyxy) for lesson in drawn)
    return tuple(sorted(lessons, key=lambda lesson: lesson.index))


def _draw(
    perception: Perception, view: Episode, edits: Mapping[int, Correction], written: Mapping[int, Directive]
) -> Iterator[Lesson]:
    picture, analyzer = view.picture, LocalAnalyzer(perception, view)
    grid = perception.grid(picture)
    for index, edit in edits.items():
        directive = written.get(index) or analyzer.directive(edit)
        if index in written and directive.is_local:  # decisions are tied to the words, so those stay
            directive = replace(directive, rule=analyzer.directive(edit).rule)
        crop = picture.crop(picture.surround(edit.mask.xyxy, 1.4, least=48))
        scale = _CROP_SIDE / max(crop.shape)
        yield Lesson(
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
