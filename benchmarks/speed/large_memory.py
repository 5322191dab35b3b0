"""Grows a taught memory to a given number of vectors, and prints as JSON how long recall and the vote then take.

Annotating so many images would take days, so the episodes are copies of the taught ones with noise on their vectors.
Only anchors and regions' vectors are counted, and the far more numerous samples of pixels are not.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.speed.rig import ImageSet
from insightseg import assembly
from insightseg.settings import Settings
from insightseg_core.agents.local.lessons import draw_lessons
from insightseg_core.data.arrays import unit
from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import read_picture
from insightseg_core.guidelines.reading import parse_policy, read_guidelines
from insightseg_core.learning.storage import write_evidence
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Learned
from insightseg_core.pipeline import Engine

_NOISE = 0.4  # of a vector's length
_generator = np.random.default_rng(0)


def shaken(vectors: np.ndarray) -> np.ndarray:
    noise = _NOISE * unit(_generator.standard_normal(vectors.shape, np.float32))
    return (unit(unit(vectors) + noise) * np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(vectors.dtype)


def copies(engine: Engine, taught: Memory) -> Iterator[tuple[Episode, Learned]]:
    """Endless variations on a memory's episodes, ready for `Memory.save`, at the times 0, 1, 2 and so on."""
    snapshot, originals = taught.snapshot(), []
    for stored in snapshot.episodes:
        episode = taught.episode(stored.origin.key)
        evidence = {
            "regions": write_evidence(snapshot.regions(stored)),
            "pixels": write_evidence(snapshot.pixels(stored)),
        }
        originals.append((episode, draw_lessons(engine.perception, episode, {}), evidence))
    for number, (episode, lessons, evidence) in enumerate(itertools.cycle(originals)):
        regions = {name: shaken(rows) if name == "looks" else rows for name, rows in evidence["regions"].items()}
        moved = [replace(x, patch_vector=shaken(x.patch_vector), image_vector=shaken(x.image_vector)) for x in lessons]
        # The stored image plays no part in the vote, and a whole one for each copy would take gigabytes.
        picture = replace(episode.picture, digest=f"{number:064x}", pixels=episode.picture.pixels[:8, :8])
        copy = replace(episode, picture=picture, origin=replace(episode.origin, key=f"copy-{number}", time=number))
        yield copy, Learned(engine.perception.encoder, tuple(moved), {**evidence, "regions": regions})


def grow(engine: Engine, taught: Memory, large: Memory, wanted: int) -> int:
    vectors = 0
    for episode, learned in copies(engine, taught):
        large.save(episode, learned)
        vectors += 2 * len(learned.lessons) + len(learned.evidence["regions"].get("looks", ()))
        if vectors >= wanted:
            break
    return vectors


def main(images: ImageSet, wanted: int, count: int) -> None:
    settings = Settings.load()
    database = settings.open_database()
    engine, large = assembly.build_engine(settings, database), Memory(database, "large")
    vectors = grow(engine, Memory(database, images.name), large, wanted)
    policy = parse_policy(images.labels, read_guidelines(images.guidelines))
    start = time.perf_counter()
    engine.fit(large, policy)
    fit, seconds = time.perf_counter() - start, []
    for path in images.images(count):
        picture = read_picture(path)
        engine.predict(picture, policy, large)  # with perception cached, what is left is recall and the vote
        start = time.perf_counter()
        engine.predict(picture, policy, large)
        seconds.append(time.perf_counter() - start)
    episodes = len(large.snapshot().episodes)
    print(json.dumps({"vectors": vectors, "episodes": episodes, "fit": fit, "seconds": statistics.mean(seconds)}))


if __name__ == "__main__":
    main(ImageSet(Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
