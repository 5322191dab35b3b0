"""Field types for replies, the plain JSON schema that every provider takes, and validation."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import CoreSchema, core_schema

from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.errors import VlmMalformedError
from insightseg_core.agents.vlm.provider import excerpt
from insightseg_core.data.masks import Box
from insightseg_core.data.policy import Policy

Answer = TypeVar("Answer", bound=BaseModel)

_MOST_CHOICES = 60  # Gemini rejects a schema with a long enum; labels are checked here in any case
_MOST_CHARACTERS = 500


@dataclass(frozen=True)
class Scope:
    """What a reply may refer to."""

    view: View
    policy: Policy
    counts: Mapping[str, int] = field(default_factory=dict)
    """How many numbered things of each kind the prompt lists."""


def _scope(info: ValidationInfo) -> Scope:
    assert isinstance(info.context, Scope)
    return info.context


def _known_label(label: str, info: ValidationInfo) -> str:
    if (own := _scope(info).policy.find(label)) is None:
        raise ValueError(f"{label!r} is not one of the labels")
    return own


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_MOST_CHARACTERS]


def _in_view(numbers: tuple[int, ...], info: ValidationInfo) -> Box:
    return _scope(info).view.read(numbers)


@dataclass(frozen=True)
class Numbered:
    """Marks an integer as the number of a thing that the prompt lists. With `least=0`, 0 stands for none."""

    kind: str
    least: int = 1

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {"type": "numbered", "kind": self.kind, "least": self.least}

    def _check(self, number: int, info: ValidationInfo) -> int:
        if not self.least <= number <= _scope(info).counts[self.kind]:
            raise ValueError(f"no {self.kind} with the number {number} was given")
        return number


def _whole(numbers: Box) -> tuple[int, ...]:
    if not all(abs(number) < 1e6 for number in numbers) or (max(numbers) <= 1 and any(n % 1 for n in numbers)):
        raise ValueError(f"{list(numbers)} is not a box in whole numbers")
    return tuple(round(number) for number in numbers)


Label = Annotated[str, AfterValidator(_known_label), WithJsonSchema({"type": "label"})]
Line = Annotated[str, AfterValidator(_one_line)]
RuleNumber = Annotated[int, Numbered("rule", least=0)]
AnyBox = Annotated[Box, AfterValidator(_whole), AfterValidator(_in_view), WithJsonSchema({"type": "box"})]
"""Written in the model's convention; once validated, xyxy in the picture's working pixels."""
OwnBox = Annotated[AnyBox, Field(validation_alias=AliasChoices("box", "box_2d", "bbox_2d"))]
"""For a field named `box`, which the schema calls by the model family's own name."""


def plain_schema(answer: type[BaseModel], scope: Scope) -> dict[str, Any]:
    """Inlined and with every field required, which is what OpenAI's strict mode and llama.cpp's grammars need."""
    full = answer.model_json_schema()
    labels = {"enum": list(scope.policy.labels)} if len(scope.policy.labels) <= _MOST_CHOICES else {}
    coordinate = {"type": "integer", "minimum": 0, "maximum": max(scope.view.extent)}

    def an_object(node: dict[str, Any]) -> dict[str, Any]:
        key = scope.view.convention.key
        fields = {key if name == "box" else name: plain(child) for name, child in node["properties"].items()}
        # A list that can only be empty is not asked for, since some models reject `maxItems: 0`.
        fields = {name: child for name, child in fields.items() if child.get("maxItems") != 0}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    def a_number(node: dict[str, Any]) -> dict[str, Any]:
        """Bounded, so that a server which enforces the schema keeps even a small model to what it was given."""
        return {"type": "integer", "minimum": node["least"], "maximum": max(scope.counts[node["kind"]], node["least"])}

    def an_array(node: dict[str, Any]) -> dict[str, Any]:
        limit = {"maxItems": scope.counts[node["items"]["kind"]]} if "kind" in node["items"] else {}
        return {"type": "array", "items": plain(node["items"]), **limit}

    special: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
        "object": an_object,
        "array": an_array,
        "numbered": a_number,
        "label": lambda _: {"type": "string", **labels},
        "box": lambda _: {"type": "array", "items": coordinate, "minItems": 4, "maxItems": 4},
    }

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        node = full["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        if node["type"] in special:
            return special[node["type"]](node)
        return {word: node[word] for word in ("type", "enum", "minimum", "maximum") if word in node}

    return plain(full)


def parse(text: str, answer: type[Answer], scope: Scope) -> Answer:
    """Validate a reply. A code fence around it, or a model's thinking before it, is no fault."""
    # The opening tag may be part of the chat template, and so not of the reply.
    bare = text if text.lstrip().startswith(("{", "```")) else text.split("</think>", 1)[-1]
    bare = re.sub(r"\A```(?:json)?|```\Z", "", bare.strip())
    if not bare.strip():
        raise VlmMalformedError("the reply is empty")
    try:
        return answer.model_validate_json(bare, context=scope)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "json_invalid":
            raise VlmMalformedError(f"the reply is not JSON: {excerpt(text)}") from None
        where = ".".join(map(str, problem["loc"])) or "its top level"
        cause = excerpt(problem["msg"].removeprefix("Value error, "))
        raise VlmMalformedError(f"the reply does not fit the schema at {where}: {cause}") from None
