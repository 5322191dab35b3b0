"""What `studio` remembers from one run to the next."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from insightseg.launcher.instance import Login
from insightseg_core.data.atomic import drafting
from insightseg_core.errors import InputError


class Imported(BaseModel):
    """A project that `studio` made."""

    id: int
    source: str
    """The folder or file that its images come from."""
    labels: list[str]
    digests: set[str] = set()
    """Of the images imported so far. One whose task was deleted is not brought back."""
    tasks: dict[str, int] = {}
    """The task that each image became, by its digest."""
    loaded: set[str] = set()
    """The digests of the images that were given an annotation. One that was deleted is not brought back."""
    masks: set[Path] = set()
    """Files among the images that were loaded as labels, and so are no tasks."""
    control_chosen: bool = False
    """By the user, so no other is added."""


class StudioState(BaseModel):
    login: Login = Field(default_factory=Login)
    projects: list[Imported] = []
    """The one opened last comes last."""

    @classmethod
    def read(cls, path: Path) -> StudioState:
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise InputError(f"{path} is damaged; restore it, or move its folder away to start afresh") from None

    def write(self, path: Path) -> None:
        with drafting(path) as draft:
            draft.touch(mode=0o600)
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")
