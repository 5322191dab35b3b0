"""Evidence and fits as named arrays, for the database and the cache. No pickle is involved."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays
from insightseg_core.learning import evidence
from insightseg_core.learning.evidence import PixelEvidence, RegionEvidence
from insightseg_core.learning.table import Table

_T = TypeVar("_T", bound=Table)
_C = TypeVar("_C", bound=type)

# Users' databases hold these names: each table's prefix, and the columns that are not stored under their own name.
# A new table needs a prefix of its own.
_PREFIXES: dict[type, str] = {
    RegionEvidence: "",
    evidence.Causes: "cause_",
    evidence.Features: "",
    evidence.Candidates: "",
    evidence.TrueRegions: "true_",
    evidence.Companions: "companion_",
    evidence.Overlaps: "overlap_",
    evidence.Contacts: "contact_",
    evidence.Extents: "extent_",
    evidence.Boxes: "box_",
    evidence.Inventory: "inventory_",
    evidence.EdgeSamples: "edge_",
    evidence.SceneSamples: "scene_",
}
_COLUMNS = {
    "class_hash": "kind",
    "embedding": "looks",
    "overlap": "hit",
    "segmenter_iou": "reached",
    "served_under": "shapers",
}

_CACHEABLE: dict[str, type] = {"Features": evidence.Features}


def write_evidence(part: RegionEvidence | PixelEvidence | Table) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for name, value in vars(part).items():
        if isinstance(value, Table):
            arrays |= write_evidence(value)
        elif value is not None:
            arrays[_stored_name(type(part), name)] = value
    return arrays


def read_regions(arrays: Arrays) -> RegionEvidence:
    """Raises KeyError for evidence of another layout."""
    candidates = None
    if "kind" in arrays:
        candidates = _read_table(evidence.Candidates, arrays, features=_read_table(evidence.Features, arrays))
    inventory = None
    if "box_shapers" in arrays:
        inventory = _read_table(evidence.Inventory, arrays, boxes=_read_table(evidence.Boxes, arrays))
    return RegionEvidence(
        _read_table(evidence.Causes, arrays),
        arrays["correction_label"],
        _read_table(evidence.TrueRegions, arrays),
        arrays["image_area"],
        candidates,
        _read_table(evidence.Companions, arrays) if "companion_kind" in arrays else None,
        _read_table(evidence.Overlaps, arrays) if "overlap_cause" in arrays else None,
        _read_table(evidence.Contacts, arrays) if "contact_cause" in arrays else None,
        _read_table(evidence.Extents, arrays) if "extent_cause" in arrays else None,
        inventory,
        arrays.get("pixels_only"),
    )


def read_pixels(arrays: Arrays) -> PixelEvidence:
    edges = _read_table(evidence.EdgeSamples, arrays) if "edge_cues" in arrays else None
    return PixelEvidence(_read_table(evidence.SceneSamples, arrays), edges)


def cacheable(cls: _C) -> _C:
    """Lets a dataclass be part of a cached fit. Its fields hold arrays, numbers, text, tuples, mappings or others."""
    _CACHEABLE[cls.__name__] = cls
    return cls


def write_fit(fit: object) -> Arrays:
    arrays: dict[str, NDArray[Any]] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            return {"names": value.tolist()}
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, np.generic):
            return value.item()
        if is_dataclass(value):
            if type(value).__name__ not in _CACHEABLE:
                raise TypeError(f"{type(value).__name__} is part of a fit, and must be marked @cacheable")
            return {"type": type(value).__name__, "fields": [encode(getattr(value, f.name)) for f in fields(value)]}
        if isinstance(value, Mapping):
            return {"items": encode(tuple(value.items()))}
        return [encode(item) for item in value] if isinstance(value, tuple) else value

    layout = json.dumps(encode(fit)).encode()
    return {**arrays, "layout": np.frombuffer(layout, np.uint8)}


def read_fit(arrays: Arrays) -> Any:
    def decode(value: Any) -> Any:
        match value:
            case {"names": names}:
                return np.array(names, str)
            case {"array": name}:
                return arrays[name]
            case {"type": name, "fields": values}:
                return _CACHEABLE[name](*decode(values))
            case {"items": items}:
                return dict(decode(items))
        return tuple(map(decode, value)) if isinstance(value, list) else value

    return decode(json.loads(arrays["layout"].tobytes()))


def _read_table(table: type[_T], arrays: Arrays, **given: Table) -> _T:
    stored = {f.name: arrays[_stored_name(table, f.name)] for f in fields(table) if f.name not in given}
    return table(**stored, **given)


def _stored_name(table: type, column: str) -> str:
    return _PREFIXES[table] + _COLUMNS.get(column, column)
