"""Annotations that `accept` makes of predictions, and how they are recognised.

The mark is the annotation's `import_id`, which Label Studio stores, sends and exports untouched. It is a negative
checksum of the regions, so it is no real id, and it also tells whether they have been changed since.
"""

import json
import uuid
import zlib
from typing import Any

from insightseg.label_studio import remarks
from insightseg.label_studio.results import Result

NOTE = "Accepted unseen."


def mark_of(result: Result) -> int:
    """Labels are left out, since renaming one in bulk is no review."""
    shapes = [
        (entry.get("id"), {name: it for name, it in value.items() if not name.endswith("labels")})
        for entry in result
        if isinstance(value := entry.get("value"), dict)
    ]
    return -1 - zlib.crc32(json.dumps(shapes, sort_keys=True).encode())


def as_annotation(project: str, task: int, prediction: int, result: Result) -> dict[str, Any]:
    """The body that creates it. Label Studio refuses a second with its `unique_id`, so two runs cannot both."""
    noted = [
        {**entry, "meta": remarks.with_line(entry.get("meta") or {}, NOTE)} if "score" in entry else entry
        for entry in result
    ]
    unique = uuid.uuid5(uuid.NAMESPACE_URL, f"insightseg:accept/{project}/{task}")
    return {"result": noted, "parent_prediction": prediction, "import_id": mark_of(noted), "unique_id": str(unique)}
