"""Deriving lessons and evidence from an episode: when it is new, and again after the models have changed."""

from collections.abc import Iterator, Mapping

from insightseg_core.agents.local.lessons import draw_lessons
from insightseg_core.data.episodes import Episode
from insightseg_core.data.insights import Directive
from insightseg_core.errors import InputError
from insightseg_core.learning.gathering import gather_evidence
from insightseg_core.learning.storage import write_evidence
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Learned
from insightseg_core.models.perception import Perception


def derive(
    perception: Perception,
    episode: Episode,
    written: Mapping[int, Directive],
    *,
    analysed: bool,
    pixels_only: bool = False,
) -> Learned:
    """`written` has the sentences that are known already, by the index of their corrections."""
    regions, pixels = gather_evidence(perception, episode, pixels_only=pixels_only)
    lessons = draw_lessons(perception, episode, written)
    return Learned(
        perception.encoder, lessons, {"regions": write_evidence(regions), "pixels": write_evidence(pixels)}, analysed
    )


def derive_outdated(perception: Perception, memory: Memory) -> Iterator[None]:
    """Redo what other models made, keeping each lesson's words. Yields after each image, and may be left there.

    A new text encoder needs no image. Images go newest first, since the newest decides which version is in use.
    """
    if not memory.outdated(perception.encoder):
        return
    memory.reembed_sentences(perception.encoder, perception.embed_texts)
    unanalysed, origins = memory.unanalysed(), memory.origins()
    for key in reversed(memory.outdated(perception.encoder)):
        try:
            episode = memory.episode(key)
        except InputError as error:
            task = origins[key].task if key in origins else key
            raise InputError(f"{error}; `insightseg insights purge` the task {task} to go on without it") from error
        if episode:
            learned = derive(perception, episode, memory.directives(key), analysed=key not in unanalysed)
            memory.relearn(episode.origin, learned)
        yield
