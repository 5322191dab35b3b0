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

from insightseg_core.data.images import resize
from insightseg_core.models import head_network
from insightseg_core.models.detectors import OWL_CUTS
from insightseg_core.models.loading import pretrained
from insightseg_core.models.roles import Pixels
from insightseg_core.models.runtime import Tensors
from insightseg_core.models.segmenter import CANVAS, CELL, places_in

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Quantisation:
    inputs: Callable[[Pixels], Tensors]
    """The module's, for a picture on which its activations are measured."""
    is_transformer: bool = True
    spared: tuple[str, ...] = ()
    """Patterns for the names of layers that keep their precision."""


@dataclass(frozen=True)
class Blueprint:
    module: nn.Module
    example: tuple[Tensor, ...]
    """Inputs to trace it with. There are none if only the facts are wanted."""
    facts: dict[str, Any] = field(default_factory=dict)
    quantisation: Quantisation | None = None
    batches: bool = True
    """The first axis of every input and output counts independent items."""
    gives_features: bool = False
    """Its outputs are mostly passed on to other networks."""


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


class _OwlImage(_Wrapper):
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each patch, a vector and a shift that turn a phrase's vector into a logit; and a box, as `_Detector`."""
        grid, head = self.model.image_embedder(self.normalise(images))[0], self.model.class_head
        patches = grid.flatten(1, 2)
        scale = head.elu(head.logit_scale(patches)) + 1
        vectors = nn.functional.normalize(head.dense0(patches), dim=-1)
        return vectors * scale, head.logit_shift(patches) * scale, self.model.box_predictor(patches, grid)


class _OwlText(_Wrapper):
    def forward(self, ids: Tensor) -> tuple[Tensor]:
        """Before their length is made 1."""
        return (self.model.text_projection(self.model.text_model(input_ids=ids).pooler_output),)


class _Patches(_Wrapper):
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The CLS token, any registers, then the patches row by row; and the same from two earlier layers, joined."""
        found = self.model(pixel_values=self.normalise(images), output_hidden_states=True)
        early = (found.hidden_states[(len(found.hidden_states) - 1) // share] for share in (4, 2))
        depth = self.model.config.hidden_size
        return found.last_hidden_state, torch.cat([nn.functional.layer_norm(it, (depth,)) for it in early], dim=2)


class _Head(nn.Module):
    names = tuple(name + part for name in head_network.layers(1, 1) for part in ("", "_bias"))

    def forward(self, patches: Tensor, colour: Tensor, *values: Tensor) -> tuple[Tensor, Tensor]:
        weights, cells = dict(zip(self.names, values, strict=True)), (CANVAS // CELL,) * 2
        meaning = nn.functional.interpolate(head_network.project(weights, patches), cells, mode="bilinear")
        return head_network.draw(weights, meaning, colour)


class _Text(_Wrapper):
    def forward(self, ids: Tensor, attention: Tensor) -> tuple[Tensor]:
        return (self.model(input_ids=ids, attention_mask=attention).last_hidden_state,)


class _SamEncoder(_Wrapper):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        side = model.config.prompt_encoder_config.image_size // 4
        self.positions = nn.Buffer(model.vision_encoder.backbone._get_pos_embed((side, side)).detach().flatten(0, 2))

    def forward(self, window: Tensor, places: Tensor) -> tuple[Tensor, ...]:
        """Features at strides 4, 8 and 16, depth last, of windows of the canvas. `places` numbers stride-4 cells."""
        vision, decoder = self.model.vision_encoder, self.model.mask_decoder
        hidden = vision.backbone.patch_embed(self.normalise(window))
        hidden = hidden + nn.functional.embedding(places, self.positions)
        stages = []
        for index, block in enumerate(vision.backbone.blocks):
            hidden = block(hidden)
            if index in vision.backbone.stage_ends:
                stages.append(hidden)
        fine, middle, coarse = vision.neck(stages)[0][::-1][:3]
        coarse = coarse + self.model.no_memory_embedding.view(1, -1, 1, 1)
        return tuple(it.permute(0, 2, 3, 1) for it in (decoder.conv_s0(fine), decoder.conv_s1(middle), coarse))


class _Decoder(_Wrapper):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.positions = nn.Buffer(model.get_image_wide_positional_embeddings().detach()[0].flatten(1).T.clone())
        del model.vision_encoder  # or a card would hold it three times, and a fit for minutes


class _SamDecoder(_Decoder):
    def forward(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, places: Tensor, points: Tensor, roles: Tensor
    ) -> tuple[Tensor]:
        """Stride-4 logits for one prompt, in a window whose stride-16 cells `places` numbers on the canvas.

        `points` is 1 x points x (x, y) on the whole canvas. A role is 0 for outside, 1 for inside, and 2 and 3 for the
        corners of a box.
        """
        prompts = self.model.prompt_encoder
        logits, *_ = self.model.mask_decoder(
            image_embeddings=coarse.permute(0, 3, 1, 2),
            image_positional_embeddings=nn.functional.embedding(places, self.positions).permute(0, 3, 1, 2),
            sparse_prompt_embeddings=prompts._embed_points(points[None], roles[None], pad=True),
            dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
            multimask_output=False,
            high_resolution_features=[fine.permute(0, 3, 1, 2), middle.permute(0, 3, 1, 2)],
        )
        return (logits[0, :, 0],)


class _PartDecoder(_Decoder):
    """SAM's decoder on any subset of the canvas's stride-16 cells, with or without a learned prompt.

    Cells meet only through attention to the tokens. So a weighted sample stands in well for the whole canvas, at a
    tenth of the cost, in a fit and in a first pass alike.
    """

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
        added: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Stride-4 logits of the first cells, as many as `fine` and `middle` cover, for each of SAM's four masks; and
        its estimates of their IoU. Each prompt has its own inputs.

        `cells` is prompts x cells x depth. `places` numbers them on the canvas, row by row, and `log_weights` says
        how many each stands for. `tokens`, prompts x tokens x depth, are added to the padding point's vector, and
        `added` to the cells. With one token, and zeros in both, this is the plain decoder.
        """
        prompts, decoder = self.model.prompt_encoder, self.model.mask_decoder
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        clicked = prompts._embed_points(points[None], roles[None], pad=False)[0]
        given = [outputs.expand(cells.shape[0], -1, -1), clicked, tokens + prompts.not_a_point_embed.weight]
        queries = asked = torch.cat(given, dim=1)[:, None]
        keys, where = (cells + added + prompts.no_mask_embed.weight)[:, None], self.positions[places][:, None]
        bias, transformer = log_weights[:, None, None], decoder.transformer
        for layer in transformer.layers:
            queries, keys, _ = layer(queries, keys, asked, where, attention_similarity=bias)
        queries = queries + transformer.final_attn_token_to_image(queries + asked, keys + where, keys, bias)[0]
        answers = transformer.layer_norm_final_attn(queries)[:, 0]
        kernels = [mlp(answers[:, 2 + index]) for index, mlp in enumerate(decoder.output_hypernetworks_mlps)]

        rows, columns = middle.shape[1] // 2, middle.shape[2] // 2
        fine, middle = fine.permute(0, 3, 1, 2), middle.permute(0, 3, 1, 2)
        image = keys[:, 0, : rows * columns].reshape(-1, rows, columns, decoder.hidden_size).permute(0, 3, 1, 2)
        image = decoder.activation(decoder.upscale_layer_norm(decoder.upscale_conv1(image) + middle))
        image = decoder.activation(decoder.upscale_conv2(image) + fine)
        logits = image.permute(0, 2, 3, 1).flatten(1, 2) @ torch.stack(kernels, dim=2)
        return logits.reshape(-1, 4 * rows, 4 * columns, len(kernels)), decoder.iou_prediction_head(answers[:, 1])


def _images(count: int, height: int, width: int) -> Tensor:
    return torch.randint(256, (count, height, width, 3), dtype=torch.uint8)


def _resized(pixels: Pixels, height: int, width: int) -> Tensors:
    return (resize(pixels, (height, width))[None],)


def _detector(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModelForObjectDetection, name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else ((0.0,) * 3, (1.0,) * 3)
    size = dict(processor.size)
    shape = [size["height"], size["width"]] if size.get("height") else None
    classes = [model.config.id2label[index] for index in range(model.config.num_labels)]
    example, facts = _images(1, *(shape or (320, 416))), {"classes": classes, "shape": shape}
    backbone = Quantisation(lambda pixels: _resized(pixels, *(shape or (480, 640))), is_transformer=False)
    return Blueprint(_Detector(model, statistics), (example,), facts, backbone)


def _open_image(name: str) -> Blueprint:
    """Only the OWL models see the image apart from the words."""
    family = transformers.AutoConfig.from_pretrained(name).model_type
    if family not in OWL_CUTS:
        return Blueprint(nn.Identity(), (), {"family": family})
    model = pretrained(transformers.AutoModelForZeroShotObjectDetection, name)
    processor, side = transformers.AutoImageProcessor.from_pretrained(name), model.config.vision_config.image_size
    del model.base_model.text_model
    module, facts = _OwlImage(model, (processor.image_mean, processor.image_std)), {"family": family, "side": side}
    layers = Quantisation(lambda pixels: _resized(pixels, side, side), spared=(".*_head.*", ".*fc2.*"))
    return Blueprint(module, (_images(1, side, side),), facts, layers)


def _open_text(name: str) -> Blueprint:
    if (family := transformers.AutoConfig.from_pretrained(name).model_type) not in OWL_CUTS:
        return Blueprint(nn.Identity(), ())
    model = getattr(pretrained(transformers.AutoModelForZeroShotObjectDetection, name), family)
    del model.vision_model
    tokenizer, length = (
        transformers.AutoTokenizer.from_pretrained(name),
        model.config.text_config.max_position_embeddings,
    )
    facts = {"tokenizer": tokenizer.backend_tokenizer.to_str(), "length": length}
    return Blueprint(_OwlText(model), (torch.arange(length)[None],), facts)


def _patches(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModel, name)
    patch = model.config.patch_size
    layers = Quantisation(lambda pixels: _resized(pixels, 24 * patch, 24 * patch))
    return Blueprint(_Patches(model), (_images(2, 8 * patch, 10 * patch),), {"patch": patch}, layers)


def _head(_: str) -> Blueprint:
    shapes = (own for out, into, side in head_network.layers(8, 2).values() for own in ((out, into, side, side), out))
    colour = torch.zeros(1, CANVAS // 2, CANVAS // 2, head_network.COLOURS, dtype=torch.uint8)
    example = torch.rand(1, 6, 7, 8), colour, *(torch.ones(it) for it in shapes)
    return Blueprint(_Head().eval(), example, {"weights": _Head.names})


def _text(name: str) -> Blueprint:
    model = pretrained(transformers.AutoModel, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    example = torch.ones(2, 5, dtype=torch.int64), torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    return Blueprint(_Text(model), example, {"tokenizer": tokenizer.backend_tokenizer.to_str()})


def _sam_encoder(name: str) -> Blueprint:
    model, window = pretrained(transformers.Sam2Model, name), (0, 0, 448, 448)
    example = _images(1, 256, 320), torch.from_numpy(places_in((0, 0, 320, 256), 4)[None])
    layers = Quantisation(lambda pixels: (*_resized(pixels, *window[2:]), places_in(window, 4)[None]))
    return Blueprint(_SamEncoder(model), example, {}, layers, gives_features=True)


def _sam_decoder(name: str) -> Blueprint:
    model = pretrained(transformers.Sam2Model, name)
    depth = model.mask_decoder.hidden_size
    features = (torch.rand(1, 16 * finer, 20 * finer, depth // fewer) for fewer, finer in ((8, 4), (4, 2), (1, 1)))
    prompt = torch.arange(320).view(1, 16, 20), torch.rand(1, 3, 2), torch.tensor([[2, 3, 1]])
    return Blueprint(_SamDecoder(model), (*features, *prompt), batches=False)


def _sam_part_decoder(name: str) -> Blueprint:
    model = pretrained(transformers.Sam2Model, name)
    depth = model.mask_decoder.hidden_size
    features = torch.rand(1, 16, 20, depth // 8), torch.rand(1, 8, 10, depth // 4), torch.rand(1, 30, depth)
    prompt = torch.rand(1, 3, 2), torch.tensor([[2, 3, 1]]), torch.rand(1, 4, depth), torch.rand(1, 30, depth)
    return Blueprint(_PartDecoder(model), (*features, torch.arange(30)[None], torch.rand(1, 30), *prompt))


BUILDERS: dict[str, Callable[[str], Blueprint]] = {
    "detector": _detector,
    "open-image": _open_image,
    "open-text": _open_text,
    "patches": _patches,
    "text": _text,
    "sam-encoder": _sam_encoder,
    "sam-decoder": _sam_decoder,
    "sam-part-decoder": _sam_part_decoder,
    "head": _head,
}
"""By kind. Kinds that begin with the same word are made of the same model."""
