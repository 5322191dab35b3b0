"""From a guideline file to a policy."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from charset_normalizer import from_bytes

from insightseg_core.data.limits import MAX_GUIDELINE_BYTES
from insightseg_core.data.policy import Policy, Rule
from insightseg_core.errors import InputError, LimitError
from insightseg_core.guidelines.outline import read_outline
from insightseg_core.guidelines.rules import split_rules

_OTHER_DOCUMENTS = (".doc", ".docx", ".json", ".mht", ".mhtml", ".odt", ".pdf", ".rtf")


def parse_policy(labels: Iterable[str], guidelines: str = "", hints: Mapping[str, str] | None = None) -> Policy:
    """From guidelines in Markdown, plain text or HTML, and a hint for each label."""
    if len(guidelines) > MAX_GUIDELINE_BYTES:
        raise LimitError(f"guidelines are limited to {MAX_GUIDELINE_BYTES >> 20} MiB")
    bare = Policy(tuple(labels))
    written = (Rule(text, label) for text, label in split_rules(read_outline(guidelines, bare.find)))
    hinted = (Rule(hint.strip(), label) for label, hint in (hints or {}).items() if hint.strip())
    return Policy(bare.labels, tuple(dict.fromkeys((*written, *hinted))))


def read_guidelines(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_GUIDELINE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_GUIDELINE_BYTES:
        raise LimitError(f"{path}: guidelines are limited to {MAX_GUIDELINE_BYTES >> 20} MiB")
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text) or path.suffix.lower() in _OTHER_DOCUMENTS:
        raise InputError(f"{path} is not text that can be read; save the guidelines as Markdown, plain text or HTML")
    return str(text)
