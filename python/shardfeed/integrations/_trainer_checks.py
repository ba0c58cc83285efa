"""Finds the ways in which a transformers model would train on the wrong thing without failing."""

from collections.abc import Mapping
from typing import Any

import torch

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError
from shardfeed._fields import POSITIONS, SEGMENTS, Field
from shardfeed._util.text import listing, quote
from shardfeed._util.warn import warn

from ._model_inputs import Inputs, ModelInputs, is_packed


def warn_if_seams_are_dropped(dataset: Dataset) -> None:
    if any(leaf.packing for leaf in dataset._view.leaves) and not is_packed(dataset.fields):
        warn(
            f"these rows are packed, but lack {quote(POSITIONS)} or {quote(SEGMENTS)}. So their documents see each "
            "other, and their padding is trained on. Keep both fields in select."
        )


def warn_if_labels_are_unused(arrange: ModelInputs, entries: Mapping[str, Field]) -> None:
    sources = arrange.sources(entries)
    if (
        arrange.predicts_next_token
        and "labels" not in sources
        and (tokens := entries.get(sources.get("input_ids", "")))
    ):
        unused = set(entries) - {*sources.values(), SEGMENTS, POSITIONS}
        if alike := sorted(name for name in unused if entries[name].shape == tokens.shape):
            warn(
                f"the model does not take {listing(alike)}, and learns to predict all tokens. For labels, pass "
                f'loader_arguments={{"output": {{"labels": {quote(alike[0])}}}}}. Leave out other fields with select.'
            )


def check_results(batch: Mapping[str, Any], inputs: Inputs, *, was_packed: bool, was_padded: bool) -> None:
    """Of the user's functions, which may have left out what tells tokens from padding."""
    if was_packed and not is_packed(batch):
        raise InvalidError(
            f"the rows are packed, and your function returns {listing(batch)}. Return {quote(POSITIONS)} and "
            f"{quote(SEGMENTS)} too, as in `return batch | {{...}}`, or the documents see each other."
        )
    if was_padded and "input_ids" in inputs and "attention_mask" not in inputs and not is_packed(batch):
        raise InvalidError(
            f"the batches are padded, and map_batch returns {listing(batch)}, which does not say where. Return an "
            '"attention_mask", or keep the tokens\' name and lengths, as in `return batch | {"tokens": changed}`.'
        )


def warn_if_documents_meet(model: Any, arrange: ModelInputs) -> None:
    """Not all architectures keep packed documents apart. This tries the model, and leaves it as it was."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            one, other = (_output(model.eval(), arrange, first) for first in ([3, 4, 5], [6, 7, 8]))
    finally:
        for module, mode in modes.items():
            module.training = mode
    change = (one - other).abs()
    # Experts round differently beside other tokens, so a little change in the second document is none.
    little = max(1e-3, 8 * torch.finfo(model.dtype).eps)
    if change.shape[:2] != (1, 5) or change[0, 3:].max() > little * change[0, :3].max():
        warn(
            f"{type(model).__name__} does not tell packed documents apart by their position_ids, so each can see the "
            'others in its row. To prevent that, do not pack, and pass loader_arguments={"bucket_by": FIELD}.'
        )


def _output(model: Any, arrange: ModelInputs, first: list[int]) -> Any:
    """For a row of two documents, of which the second is always the same."""
    row = {"input_ids": [*first, 9, 10], POSITIONS: [0, 1, 2, 0, 1], SEGMENTS: [1, 1, 1, 2, 2]}
    inputs = arrange.without_renaming()({name: torch.tensor([each], device=model.device) for name, each in row.items()})
    inputs.pop("labels", None)
    return model(**inputs)[0].float()
