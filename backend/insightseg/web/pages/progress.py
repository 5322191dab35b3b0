"""What the page says of a project's progress. `progress.html` shows it."""

from typing import Any

from insightseg.web.pages.chart import edits_chart
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView


def progress_of(memory: Memory, view: MemoryView) -> dict[str, Any]:
    return {"chart": edits_chart(view)}
