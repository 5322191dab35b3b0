"""The transformers models as modules of tensors in and tensors out, the form that every runtime can run.

Images are batch x height x width x RGB, in bytes. Only a runtime imports this file, and only to build a module.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from insightseg_core.models.runtime import pretrained

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Blueprint:
    module: nn.Module
    example: tuple[Tensor, ...]
    facts: dict[str, Any] = field(default_factory=dict)


class _Wrapper(nn.Module):
    def __init__(self, model: Any, statistics: tuple[Any, Any] = _IMAGENET) -> None:
        super().__init__()
        self.model: Any = model
        self.mean, self.spread = (nn.Buffer(255 * torch.tensor(values).view(1, 3, 1, 1)) for values in statistics)
        self.eval()

    def normalise(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.spread


class _Detector(_Wrapper):
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits, and boxes as centre and size from 0 to 1, for each query."""
        found = self.model(pixel_values=self.normalise(images))
        return found.logits, found.pred_boxes


class _Patches(_Wrapper):
    def forward(self, images: Tensor) -> tuple[Tensor]:
        """The CLS token, any registers, then the patches row by row."""
        return (self.model(pixel_values=self.normalise(images)).last_hidden_state,)


class _Text(_Wrapper):
    def forward(self, ids: Tensor, attention: Tensor) -> tuple[Tensor]:
        return (self.model(input_ids=ids, attention_mask=attention).last_hidden_state,)


class _SamEncoder(_Wrapper):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        side = model.config.prompt_encoder_config.image_size // 4
        self.positions = nn.Buffer(model.vision_encoder.backbone._get_pos_embed((side, side)).detach())

    def forward(self, window: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features at strides 4, 8 and 16 of a window of the canvas, whose stride-4 cells are `rows` x `columns`."""
        vision, decoder = self.model.vision_encoder, self.model.mask_decoder
        hidden = vision.backbone.patch_embed(self.normalise(window))
        hidden = hidden + self.positions.index_select(1, rows).index_select(2, columns)
        stages = []
        for index, block in enumerate(vision.backbone.blocks):
            hidden = block(hidden)
            if index in vision.backbone.stage_ends:
                stages.append(hidden)
        fine, middle, coarse = vision.neck(stages)[0][::-1][:3]
        return decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + self.model.no_memory_embedding.view(1, -1, 1, 1)


class _SamDecoder(_Wrapper):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.positions = nn.Buffer(model.get_image_wide_positional_embeddings().detach())

    def forward(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, rows: Tensor, columns: Tensor, points: Tensor, roles: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Stride-4 logits and SAM's own IoU estimate for each prompt, in a window whose stride-16 cells are given.

        `points` is prompts x points x (x, y) on the whole canvas. A role is 0 for outside, 1 for inside, and 2 and 3
        for the corners of a box.
        """
        prompts = self.model.prompt_encoder
        logits, quality, *_ = self.model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=self.positions.index_select(2, rows).index_select(3, columns),
            sparse_prompt_embeddings=prompts._embed_points(points[None], roles[None], pad=True),
            dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
            multimask_output=False,
            high_resolution_features=[fine, middle],
        )
        return logits[0, :, 0], quality[0, :, 0]


class _AdaptedDecoder(_Wrapper):
    """SAM's decoder with learned prompt tokens, on any subset of the canvas's stride-16 cells.

    Cells meet only through attention to the tokens. So a weighted sample stands in well for the whole canvas, at a
    tenth of the cost, in a fit and in a first pass alike.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.positions = nn.Buffer(model.get_image_wide_positional_embeddings().detach()[0].flatten(1).T.clone())

    def forward(
        self,
        fine: Tensor,
        middle: Tensor,
        cells: Tensor,
        places: Tensor,
        log_weights: Tensor,
        points: Tensor,
        roles: Tensor,
        tokens: Tensor,
    ) -> tuple[Tensor]:
        """Stride-4 logits of the first cells, as many as `fine` and `middle` cover. Each prompt has its own inputs.

        `cells` is prompts x cells x depth. `places` numbers them on the canvas, row by row, and `log_weights` says
        how many each stands for. `tokens`, prompts x tokens x depth, are added to the padding point's vector.
        """
        prompts, decoder = self.model.prompt_encoder, self.model.mask_decoder
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        clicked = prompts._embed_points(points[None], roles[None], pad=False)[0]
        given = [outputs.expand(cells.shape[0], -1, -1), clicked, tokens + prompts.not_a_point_embed.weight]
        queries = asked = torch.cat(given, dim=1)[:, None]
        keys, where = (cells + prompts.no_mask_embed.weight)[:, None], self.positions[places][:, None]
        bias, transformer = log_weights[:, None, None], decoder.transformer
        for layer in transformer.layers:
            queries, keys, _ = layer(queries, keys, asked, where, attention_similarity=bias)
        queries = queries + transformer.final_attn_token_to_image(queries + asked, keys + where, keys, bias)[0]
        kernel = decoder.output_hypernetworks_mlps[0](transformer.layer_norm_final_attn(queries)[:, 0, 2])

        rows, columns = middle.shape[2] // 2, middle.shape[3] // 2
        image = keys[:, 0, : rows * columns].reshape(-1, rows, columns, decoder.hidden_size).permute(0, 3, 1, 2)
        image = decoder.activation(decoder.upscale_layer_norm(decoder.upscale_conv1(image) + middle))
        image = decoder.activation(decoder.upscale_conv2(image) + fine)
        return ((image * kernel[:, :, None, None]).sum(dim=1),)


def _images(count: int, height: int, width: int) -> Tensor:
    return torch.randint(256, (count, height, width, 3), dtype=torch.uint8)


def _detector(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModelForObjectDetection, name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else ((0.0,) * 3, (1.0,) * 3)
    size = dict(processor.size)
    shape = [size["height"], size["width"]] if size.get("height") else None
    classes = [model.config.id2label[index] for index in range(model.config.num_labels)]
    example = _images(1, *(shape or (320, 416)))
    return Blueprint(_Detector(model, statistics), (example,), {"classes": classes, "shape": shape})


def _patches(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModel, name)
    patch = model.config.patch_size
    return Blueprint(_Patches(model), (_images(2, 8 * patch, 10 * patch),), {"patch": patch})


def _text(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModel, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    example = torch.ones(2, 5, dtype=torch.int64), torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    return Blueprint(_Text(model), example, {"tokenizer": tokenizer.backend_tokenizer.to_str()})


def _sam_encoder(name: str) -> Blueprint:
    model = pretrained(transformers.Sam2Model, name)
    return Blueprint(_SamEncoder(model), (_images(1, 256, 320), torch.arange(64), torch.arange(80)))


def _sam_decoder(name: str) -> Blueprint:
    model = pretrained(transformers.Sam2Model, name)
    depth = model.mask_decoder.hidden_size
    features = (torch.rand(1, depth // fewer, 16 * finer, 20 * finer) for fewer, finer in ((8, 4), (4, 2), (1, 1)))
    prompts = torch.rand(2, 3, 2), torch.tensor([[2, 3, 1], [2, 3, 0]])
    return Blueprint(_SamDecoder(model), (*features, torch.arange(16), torch.arange(20), *prompts))


def _sam_adapted_decoder(name: str) -> Blueprint:
    model = pretrained(transformers.Sam2Model, name)
    del model.vision_encoder  # a fit holds this module for minutes
    depth = model.mask_decoder.hidden_size
    features = torch.rand(1, depth // 8, 16, 20), torch.rand(1, depth // 4, 8, 10), torch.rand(1, 30, depth)
    prompts = torch.rand(1, 3, 2), torch.tensor([[2, 3, 1]]), torch.rand(1, 4, depth)
    return Blueprint(_AdaptedDecoder(model), (*features, torch.arange(30)[None], torch.rand(1, 30), *prompts))


BUILDERS: dict[str, Callable[[str], Blueprint]] = {
    "detector": _detector,
    "patches": _patches,
    "text": _text,
    "sam-encoder": _sam_encoder,
    "sam-decoder": _sam_decoder,
    "sam-adapted-decoder": _sam_adapted_decoder,
}
