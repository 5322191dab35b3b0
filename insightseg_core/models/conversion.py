"""Converting a model for OpenVINO. It runs as a process of its own: `KIND MODEL STEM QUANTISE`."""

from __future__ import annotations

import json
import logging
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from insightseg_core.data.atomic import drafting
from insightseg_core.data.images import decode_picture
from insightseg_core.errors import ModelError
from insightseg_core.models.loading import loading
from insightseg_core.models.networks import BUILDERS, Quantisation
from insightseg_core.models.openvino_runtime import files_of, import_openvino

# Pictures of many kinds that come with scikit-image. The activations' ranges are measured on them, and not on users'
# images, so that every machine computes the same.
_CALIBRATION = (
    "astronaut.png", "camera.png", "cell.png", "chelsea.png", "coffee.png", "coins.png", "gravel.png",
    "hubble_deep_field.jpg", "ihc.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg",
)  # fmt: skip
_SMOOTHING = 0.6  # SmoothQuant's alpha. At NNCF's 0.95, DINOv2's patches keep a cosine of 0.97 and not 0.99


def convert(kind: str, model: str, stem: Path, *, quantise: bool) -> None:
    """Also the other kinds that are made of the same model, since starting this process is half of the cost."""
    openvino = import_openvino()
    with loading(model or kind):
        stem.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{stem}.lock"), loading(model or kind):
        for each in (name for name in BUILDERS if name.partition("-")[0] == kind.partition("-")[0]):
            graph, facts = files_of(stem, each)
            if facts.exists():
                continue
            blueprint = BUILDERS[each](model)
            if blueprint.example:
                with torch.no_grad():
                    converted = openvino.convert_model(blueprint.module, example_input=blueprint.example)
                if quantise and blueprint.quantisation:
                    converted = _quantised(converted, blueprint.quantisation)
                openvino.save_model(converted, graph, compress_to_fp16=False)
            with drafting(facts) as draft:
                draft.write_text(json.dumps(blueprint.facts), encoding="utf-8")


def _quantised(graph: Any, how: Quantisation) -> Any:
    """With 8-bit weights and activations in its linear layers or its convolutions. Attention gains nothing by that."""
    import nncf

    nncf.set_log_level(logging.ERROR)
    folder = files("skimage.data")
    pictures = [decode_picture(folder.joinpath(name).read_bytes(), name).pixels for name in _CALIBRATION]
    spared = ["ScaledDotProductAttention", "Convolution" if how.is_transformer else "MatMul"]
    return nncf.quantize(
        graph,
        nncf.Dataset(pictures, lambda pixels: list(how.inputs(pixels))),
        subset_size=len(pictures),
        model_type=nncf.ModelType.TRANSFORMER if how.is_transformer else None,
        ignored_scope=nncf.Scope(types=spared, patterns=list(how.spared), validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=_SMOOTHING),
            overflow_fix=nncf.OverflowFix.ENABLE,  # or sums would saturate on a processor without VNNI
        ),
    )


if __name__ == "__main__":
    try:
        convert(sys.argv[1], sys.argv[2], Path(sys.argv[3]), quantise=sys.argv[4] == "True")
    except ModelError as error:
        sys.exit(str(error))
