"""Reading the text and JSON files that hold labels."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from insightseg_core.errors import InputError, LimitError

MAX_ANNOTATION_BYTES = 2**30  # COCO's own training set takes 450 MiB


def read_text(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        if (size := path.stat().st_size) > limit:
            raise LimitError(f"{path} is {size >> 20} MiB; the limit is {limit >> 20} MiB, so split it")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content), "surrogatepass")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from error


def read_json(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> Any:
    try:
        return json.loads(read_text(path, limit))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
