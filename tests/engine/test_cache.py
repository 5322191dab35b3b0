import numpy as np

from insightseg_core.perception.cache import Cache

BLOCK = {"values": np.zeros(50_000, np.uint8)}


def test_the_folder_stays_within_its_limit_and_keeps_the_latest(tmp_path):
    cache = Cache(tmp_path, 1_000_000)
    for index in range(100):
        cache.put((index,), BLOCK)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1_000_000
    other_process = Cache(tmp_path, 1_000_000)
    assert other_process.get((99,)) is not None
    assert other_process.get((0,)) is None


def test_a_damaged_entry_is_computed_again(tmp_path):
    Cache(tmp_path, 10**6).put(("a",), BLOCK)
    next(tmp_path.iterdir()).write_bytes(b"cut")
    assert Cache(tmp_path, 10**6).fetch(("a",), lambda: {"values": np.ones(1)})["values"].tolist() == [1]


def test_forgetting_an_image_leaves_the_others(tmp_path):
    cache = Cache(tmp_path, 10**6)
    for key in (("a", 1), ("a", 2), ("b", 1)):
        cache.put(key, BLOCK)
    cache.forget("a")
    assert [cache.get(key) is not None for key in (("a", 1), ("a", 2), ("b", 1))] == [False, False, True]
