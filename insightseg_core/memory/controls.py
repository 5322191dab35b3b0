"""What people have decided about a memory: a team lead's controls, and overrides of single insights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import WrittenRule


@dataclass(frozen=True)
class Rename:
    old: str
    new: str
    time: float


@dataclass(frozen=True)
class Controls:
    paused: bool = False
    require_approval: bool = False
    excluded: tuple[str, ...] = ()
    """Annotators whose episodes are kept but do not count."""
    renames: tuple[Rename, ...] = ()
    names: dict[str, dict[str, str]] = field(default_factory=dict)
    """What people call the annotators whom episodes know by an id. Either one excludes them.

    An id means something only within its project, so they are listed by the start of its episodes' keys.
    """

    def name_of(self, teacher: str, key: str) -> str:
        """Of the teacher of the episode with this key."""
        return next((own.get(teacher, teacher) for start, own in self.names.items() if key.startswith(start)), teacher)

    def same_annotator(self, one: str, other: str) -> bool:
        given = {one.casefold(), other.casefold()}
        pairs = ({teacher.casefold(), name.casefold()} for own in self.names.values() for teacher, name in own.items())
        return len(given) == 1 or given in pairs

    def excludes(self, teacher: str) -> bool:
        return any(self.same_annotator(teacher, name) for name in self.excluded)

    def present_names(self, labels: Sequence[str], time: float) -> tuple[str, ...]:
        """What the labels of a policy that was in use at `time` are called now.

        A rename also covers later episodes, since a project's config may change some time after it. It does not
        where the old name has a new meaning: beside the new name, or given to another label since.
        """
        names = tuple(labels)
        for position, rename in enumerate(self.renames):
            old, new = label_key(rename.old), label_key(rename.new)
            keys = [label_key(name) for name in names]
            reused = any(label_key(later.new) == old and later.time < time for later in self.renames[position + 1 :])
            if not reused and (new == old or new not in keys):
                names = tuple(rename.new if key == old else name for key, name in zip(keys, names, strict=True))
        return names

    def renamed_since(self, label: str, time: float) -> str:
        for rename in self.renames:
            label = rename.new if rename.time > time and label_key(rename.old) == label_key(label) else label
        return label

    def former_names(self, label: str) -> list[str]:
        """What a label was called before, latest first."""
        names = [label]
        for rename in reversed(self.renames):
            if label_key(rename.new) == label_key(names[-1]):
                names.append(rename.old)
        return names[1:]

    def all_names(self, labels: Sequence[str], time: float) -> dict[str, list[str]]:
        """For each label of a policy that is in use at `time`, its present name and all its former ones."""
        present = zip(labels, self.present_names(labels, time), strict=True)
        return {label: [name, *self.former_names(name)] for label, name in present}

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "names" or value}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Controls:
        """A memory that was deleted has no data."""
        if not data:
            return cls()
        renames = tuple(Rename(**rename) for rename in data["renames"])
        return cls(data["paused"], data["require_approval"], tuple(data["excluded"]), renames, data.get("names", {}))


Action = Literal["edit", "merge", "split", "retire", "restore", "approve", "defer", "add", "propose", "write"]
"""The last three carry a rule: a new one, one that waits for approval, and new limits for an insight."""


@dataclass(frozen=True)
class Override:
    """One decision about an insight. Overrides are replayed in order over the present groups of lessons."""

    action: Action
    wordings: tuple[str, ...]
    """The id of every wording that the insight had, so that the decision follows its lessons into any regrouping.
    A written rule has its own id."""
    text: str = ""
    """For `edit`; empty brings back the lessons' own sentence. For `propose`, the guideline."""
    time: float = 0.0
    """Of the newest episode then. What overruled a restored insight up to this time is forgiven."""
    rule: WrittenRule | None = None
    made: float | None = None
    """By the clock, which says what renames came after its rule. Like the two below, it is not in format 1."""
    spared: tuple[str, ...] | None = None
    """The wordings of its labels' other insights then. Any further wording of its cause is covered too."""
    kept: int | None = None
    """For `merge`, how many of the wordings are those of the insight that the others are folded into."""

    def __post_init__(self) -> None:
        if self.action in ("add", "propose") and not (self.rule and self.wordings):
            raise ValueError("a new rule is missing")
        if self.rule:
            self.rule.check(taught=self.action == "write" and bool(self.rule.limits))

    def to_json(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return given | ({"rule": self.rule.to_json()} if self.rule else {})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Override:
        own: dict[str, Any] = {name: tuple(data[name]) for name in ("wordings", "spared") if name in data}
        own |= {"rule": WrittenRule.from_json(data["rule"])} if "rule" in data else {}
        return cls(**data | own)
