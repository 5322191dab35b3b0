"""Loading models through transformers."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from insightseg_core.errors import ModelError


@contextlib.contextmanager
def loading(model: str) -> Iterator[None]:
    """Quieten transformers, and name the model in whatever goes wrong."""
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if model.startswith((".", "/")) and not Path(model).is_dir():
            cause = "there is no such folder"
        raise ModelError(f"cannot load the model {model}: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def pretrained(architecture: Any, model: str) -> Any:
    """A transformers model in float32. Where a checkpoint lacks weights, transformers would use random ones."""
    import torch

    module, report = architecture.from_pretrained(model, dtype=torch.float32, output_loading_info=True)
    weights = {name for name, _ in module.named_parameters() if not name.startswith("pooler.")}  # which is never run
    if weights.intersection(report["missing_keys"]):
        raise ValueError(f"it lacks the weights of a {type(module).__name__}, so it is another kind of model")
    return module
