"""Writing a file whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A name to write under. If the block succeeds and leaves a file there, that replaces `path`.

    Whatever is written beside it is removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, "part")
        yield draft
        if draft.exists():
            draft.replace(path)
