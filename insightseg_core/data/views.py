"""An episode as the models see it: whole, or tile by tile if it was stored in detail."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import WORKING_SIDE
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.data.tiles import Tile, tiles_for, tiles_of


@dataclass(frozen=True)
class EpisodeView:
    tile: Tile
    episode: Episode
    """What lies in the tile, as an episode of the tile's picture. An object that is mostly outside it is ignored."""
    indexes: tuple[int, ...]
    """For each of its corrections, the index in the whole episode, by which lessons and causes name it."""


def views_of(episode: Episode) -> Iterator[EpisodeView]:
    """No view's picture is longer than `WORKING_SIDE`. An episode that is not in detail is its own only view."""
    picture = episode.picture
    if max(picture.working_shape) <= WORKING_SIDE:
        yield EpisodeView(tiles_of(picture, 1)[0], episode, tuple(range(len(episode.corrections))))
    else:
        tiles = tiles_of(picture, tiles_for(picture, episode.submitted or episode.served.regions))
        yield from (_view(episode, tile) for tile in tiles)


def _view(episode: Episode, tile: Tile) -> EpisodeView:
    window = Mask.from_box(episode.picture.working_shape, tile.window)

    def taken(regions: Iterable[Region]) -> tuple[Region, ...]:
        return tuple(replace(region, mask=tile.take(region.mask)) for region in regions if region.mask.overlap(window))

    def is_sliver(region: Region) -> bool:
        """Of an object that another tile holds; one that is larger than a tile is a sliver of none."""
        small = 2 * max(region.mask.pixels.shape) < max(window.pixels.shape)
        return small and 2 * region.mask.overlap(window) < region.mask.area

    edits = {
        index: replace(
            edit, mask=tile.take(edit.mask), previous_mask=edit.previous_mask and tile.take(edit.previous_mask)
        )
        for index, edit in enumerate(episode.corrections)
        if edit.mask.overlap(window)
    }
    suppressed = tuple(
        replace(it, xyxy=tile.take_box(it.xyxy)) for it in episode.served.suppressed if tile.meets(it.xyxy)
    )
    served = replace(
        episode.served, shape=tile.picture.working_shape, regions=taken(episode.served.regions), suppressed=suppressed
    )
    submitted = taken(region for region in episode.submitted if not is_sliver(region))
    ignored = taken((*episode.ignored, *filter(is_sliver, episode.submitted)))
    own = Episode(episode.origin, tile.picture, episode.policy, served, submitted, ignored, tuple(edits.values()))
    return EpisodeView(tile, own, tuple(edits))
