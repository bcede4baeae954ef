"""Loading a trained network, and scoring videos with a MIL network."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from stages.core.arrays import Columns, concatenate_rows
from stages.core.schemas import SCORES_SCHEMA
from stages.core.settings import Section
from stages.core.stage import S, StageContext, TableStage, TransformFunction
from stages.core.types import SPAN_COLUMNS
from stages.training.method import FeatureShapes, StoredModel
from stages.training.mil_bags import FeatureReader, MilModelSpec
from storage.errors import UsageError

if TYPE_CHECKING:
    import torch

    from stages.training.network import TrainableNetwork, WindowBatch

N = TypeVar("N", bound="TrainableNetwork")

_BLOCK_SNIPPETS = 512


def build_model_stage(
    spec: MilModelSpec[S], model: StoredModel[S], reads: tuple[str, ...], version: int
) -> TableStage[Section]:
    """Return the scorer stage of `model`, with a row for each snippet of `reads[0]`."""
    return TableStage(
        name=model.name,
        version=version,
        settings=Section,
        reads=reads,
        schema=SCORES_SCHEMA,
        load=partial(_load_scorer, spec, model, reads[0]),
    )


def load_model(build_network: Callable[[S, FeatureShapes], N], model: StoredModel[S]) -> N:
    """Return the network of `model` with its weights, frozen and in evaluation mode."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    network = build_network(model.settings, model.card["shapes"])
    try:
        network.load_state_dict(load(model.weights.read_bytes()))
    except (SafetensorError, RuntimeError) as error:
        raise UsageError(f"{model.weights} is damaged: train the model again") from error
    return network.eval().requires_grad_(False)


def score_in_blocks(
    features: FeatureReader,
    span_columns: Columns,
    predict: Callable[["WindowBatch"], Mapping[str, "torch.Tensor"]],
    receptive_field: int,
    device: "torch.device",
) -> dict[str, Any]:
    """Return the score table's columns for one video, in bounded memory.

    `predict` returns (1, snippets) columns, of which "logit" becomes the score. Blocks overlap by
    `receptive_field` snippets, so the result does not depend on the block size.
    """
    from scipy.special import expit

    from stages.training.network import SnippetWindow, WindowBatch

    spans = {name: span_columns[name][:] for name in SPAN_COLUMNS}
    snippet_count, blocks = len(spans["start_s"]), []
    for block_start in range(0, snippet_count, _BLOCK_SNIPPETS):
        start = max(block_start - receptive_field, 0)
        end = min(block_start + _BLOCK_SNIPPETS + receptive_field, snippet_count)
        window = SnippetWindow(features.read(slice(start, end)), np.ones(end - start, bool), False)
        outputs = predict(WindowBatch.from_windows([window], device))
        rows = slice(block_start - start, block_start - start + _BLOCK_SNIPPETS)
        blocks.append({name: values[0, rows].cpu().numpy() for name, values in outputs.items()})
    columns = concatenate_rows(blocks)
    # In float32, all high scores would tie at 1.
    score = expit(columns.pop("logit").astype(np.float64))
    return {**spans, **features.get_label_columns(), **columns, "score": score}


def _load_scorer(
    spec: MilModelSpec[S], model: StoredModel[S], span_stage: str, _: Section, context: StageContext
) -> TransformFunction:
    device = context.hardware.get_torch_device()
    network = load_model(spec.build_network, model).to(device)

    def score_video(inputs: Mapping[str, Columns]) -> dict[str, Any]:
        return score_in_blocks(
            spec.create_feature_reader(model.settings, inputs),
            inputs[span_stage],
            lambda batch: {"logit": network(batch)},
            network.receptive_field,
            device,
        )

    return score_video
