import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insightseg_core.data.corrections import (
    CorrectionKind,
    find_corrections,
    issue_count,
    passes_gate,
)
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region

SHAPE = (200, 200)
A, B = (10, 10, 60, 110), (60, 10, 110, 110)
APART = (70, 10, 120, 110)  # from A, like a second polygon of the same region


def apply_corrections(shape, served, corrections):
    """Each label's pixels once the corrections are made: the inverse of `find_corrections`."""
    labels = {region.label for region in served}
    before = {label: Mask.union(shape, (r.mask for r in served if r.label == label)) for label in labels}
    after, nothing = dict(before), Mask.empty(shape)
    for edit in corrections:
        old = before.get(edit.label, nothing)
        if edit.kind in (CorrectionKind.FALSE, CorrectionKind.PART_ERASED, CorrectionKind.BOUNDARY):
            after[edit.label] = after.get(edit.label, nothing) - (edit.mask & old)
        if edit.kind not in (CorrectionKind.FALSE, CorrectionKind.PART_ERASED):
            after[edit.label] = after.get(edit.label, nothing) | (edit.mask - old)
        if edit.previous_label is not None and edit.previous_mask is not None:
            after[edit.previous_label] -= edit.previous_mask
    return {label: mask for label, mask in after.items() if mask}


def region(*boxes, label="a", **fields):
    return Region(label, Mask.union(SHAPE, (Mask.from_box(SHAPE, box) for box in boxes)), **fields)


@pytest.mark.parametrize(
    ("served", "submitted", "kinds"),
    [
        ([], [], []),
        ([region(A)], [region(A)], []),
        ([], [region(A)], [CorrectionKind.MISSED]),
        ([region(A)], [], [CorrectionKind.FALSE]),
        ([region(A)], [region(A, label="b")], [CorrectionKind.RELABELLED]),
        ([region(A)], [region((10, 10, 60, 130))], [CorrectionKind.PART_ADDED]),
        ([region((10, 10, 60, 45), id="x")], [region(A, id="x")], [CorrectionKind.MISSED]),
        ([region(A)], [region((10, 10, 60, 90))], [CorrectionKind.PART_ERASED]),
        ([region(A, id="x")], [region((10, 10, 60, 30), id="x")], [CorrectionKind.PART_ERASED]),
        ([region(A, id="x")], [region((10, 10, 12, 14), id="x")], [CorrectionKind.FALSE]),
        ([region(A, id="x")], [region((11, 11, 61, 111), id="redrawn")], [CorrectionKind.BOUNDARY]),
        ([region(A), region(B)], [region(A, B)], [CorrectionKind.MERGED]),
        ([region(A, B)], [region(A), region(B)], [CorrectionKind.SPLIT]),
        ([region(A), region(B)], [region(A), region(B)], []),
        ([region(A), region(APART)], [region(A, APART)], []),
        ([region(A, APART)], [region(A), region(APART)], []),
        ([region(A)], [region(A), region(A)], []),
        ([region(A)], [region((10, 10, 60, 107)), region((10, 107, 60, 110))], []),
        (
            [region(A, box_only=True)],
            [region(b, box_only=True) for b in (A, (20, 70, 40, 110))],
            [CorrectionKind.MISSED],
        ),
        ([region(A)], [region(B)], [CorrectionKind.MISSED, CorrectionKind.FALSE]),
    ],
)
def test_kinds(served, submitted, kinds):
    assert [edit.kind for edit in find_corrections(SHAPE, served, submitted)] == kinds


def test_a_note_is_kept_as_the_reason():
    (edit,) = find_corrections(SHAPE, [region(A)], [region((10, 10, 60, 90), note="a shadow")])
    assert edit.note == "a shadow"


corners = st.tuples(st.integers(0, 120), st.integers(0, 120), st.integers(1, 80), st.integers(1, 80))
regions = st.lists(
    st.builds(
        lambda c, label: region((c[0], c[1], c[0] + c[2], c[1] + c[3]), label=label), corners, st.sampled_from("ab")
    ),
    max_size=5,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(regions, regions)
def test_corrections_turn_the_served_into_the_submitted(served, submitted):
    wanted = {r.label: Mask.union(SHAPE, (o.mask for o in submitted if o.label == r.label)) for r in submitted}
    assert apply_corrections(SHAPE, served, find_corrections(SHAPE, served, submitted)) == wanted


@pytest.mark.parametrize(
    ("counts", "teaches"),
    [((0, 0), False), ((0.9, 0), False), ((1, 0), True), ((3, 3.5, 2), True), ((3, 3.6, 0), False), ((2,), False)],
)
def test_gate(counts, teaches):
    assert passes_gate(counts) is teaches


def test_ten_boundary_edits_count_as_one_issue():
    assert issue_count([CorrectionKind.BOUNDARY] * 10) == issue_count([CorrectionKind.RELABELLED]) == 1
