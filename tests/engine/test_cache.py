import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from insightseg_core.models.cache import Cache
from insightseg_core.models.outlines import crop_logits, sample_logits, window_around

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


@given(st.data())
@settings(derandomize=True, deadline=None)
def test_the_logits_that_are_kept_for_a_box_give_the_same_mask_as_all_of_them(data):
    shape = data.draw(st.tuples(st.integers(20, 1344), st.integers(20, 1344)))
    left, top = (data.draw(st.integers(0, side - 1)) for side in shape[::-1])
    part = left, top, data.draw(st.integers(left + 1, shape[1])), data.draw(st.integers(top + 1, shape[0]))
    window = window_around(np.array([part], np.float32), shape)
    logits = np.random.default_rng(0).normal(size=((window[3] - window[1]) // 4, (window[2] - window[0]) // 4))
    kept = sample_logits(*crop_logits(logits, window, shape, part), shape, part)
    assert np.allclose(kept, sample_logits(logits, window, shape, part), atol=0.01)
