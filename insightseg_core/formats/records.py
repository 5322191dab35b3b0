"""Checking parsed JSON against a model, with errors that name the field."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from insightseg_core.errors import InputError


class Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


_R = TypeVar("_R", bound=Record)


def parse(model: type[_R], data: Any, *where: str) -> _R:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = "Should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{'.'.join(map(str, (*where, *problem['loc'])))}: {cause}") from None
