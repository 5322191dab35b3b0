"""The InsightSeg engine. The names below are its public API; each is imported when first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from insightseg_core.api import Labeller
    from insightseg_core.data.masks import Mask
    from insightseg_core.data.regions import Prediction, Region
    from insightseg_core.errors import InsightSegError

__all__ = ["InsightSegError", "Labeller", "Mask", "Prediction", "Region"]

_MODULES = dict(zip(__all__, ("errors", "api", "data.masks", "data.regions", "data.regions"), strict=True))


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
