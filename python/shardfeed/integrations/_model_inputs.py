"""Makes the keyword arguments of a transformers model from a batch."""

from collections.abc import Collection, Mapping
from typing import Any

import torch

from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import INDEX, POSITIONS, SEGMENTS, VALID
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import brief, listing, quote

# The label that a loss leaves out.
IGNORED = -100
# What a conversion calls the fields that models take under these names.
CONVERTED_NAMES = {"input_ids": "tokens", "input_values": "audio", "pixel_values": "image", "labels": "label"}
Inputs = dict[str, Any]


def is_packed(entries: Collection[str]) -> bool:
    return POSITIONS in entries and SEGMENTS in entries


def uses_flash_attention(model: Any) -> bool:
    """It finds the documents only in a batch of one row."""
    return "flash" in str(getattr(getattr(model, "config", None), "_attn_implementation", ""))


def _unpadded(lengths: torch.Tensor) -> torch.Tensor:
    return torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]


def _filled(values: torch.Tensor, kept: torch.Tensor, fill: int) -> torch.Tensor:
    """`kept` has the first two axes of `values`."""
    return values.masked_fill(~kept.reshape(*kept.shape, *[1] * (values.ndim - 2)), fill)


class ModelInputs:
    """`accepted` has the names that the model takes. `renamed` gives an entry of the batch for some of them."""

    def __init__(self, model: Any, accepted: Collection[str], renamed: Any, *, keeps_unused: bool) -> None:
        if not (isinstance(renamed, Mapping) and all(isinstance(name, str) for name in renamed.values())):
            raise WrongTypeError(
                f'under a Trainer, output names the field for each argument of the model, as in {{"input_ids": "ids"}}. '
                f"It is {brief(renamed)}."
            )
        self._accepted, self._renamed, self._keeps_unused = set(accepted), renamed, keeps_unused
        self._config, self._main = getattr(model, "config", None), getattr(model, "main_input_name", None)
        generates = hasattr(model, "can_generate") and model.can_generate()
        self._predicts_next_token = generates and not getattr(self._config, "is_encoder_decoder", False)

    def sources(self, entries: Collection[str]) -> dict[str, str]:
        """For each argument, the entry that it comes from."""
        helpers = {INDEX, VALID, *(f"{name}_lengths" for name in entries), *[SEGMENTS] * is_packed(entries)}
        used = self._accepted | (set(entries) - helpers if self._keeps_unused else set())
        found = dict(self._renamed)
        for argument, name in CONVERTED_NAMES.items():
            if argument in self._accepted and argument not in entries and name in entries:
                found.setdefault(argument, name)
        found = {name: name for name in entries if name in used and name not in found.values()} | found
        masks = [f"{name}_mask" for name in entries if f"{name}_lengths" in entries]
        require_fields(found.values(), [*entries, *masks], "output")
        if self._main in self._accepted and self._main not in found and "inputs_embeds" not in found:
            raise InvalidError(
                f"the model needs {quote(self._main)}, and the batches have {listing(entries)}. "
                f'Name its field with loader_arguments={{"output": {{"{self._main}": FIELD}}}}.'
            )
        return found

    def needed(self, entries: Collection[str]) -> list[str]:
        """The entries that the arguments are made from."""
        names = {*self.sources(entries).values(), *[POSITIONS, SEGMENTS] * is_packed(entries)}
        names |= {f"{name.removesuffix('_mask')}_lengths" for name in names} | {f"{name}_lengths" for name in names}
        return [name for name in entries if name in names]

    def _typed(self, argument: str, values: Any) -> Any:
        """Models take int64 and float32, whatever is stored."""
        if not isinstance(values, torch.Tensor):
            return values
        if values.is_floating_point() or values.is_complex():
            is_widened = values.dtype == torch.float64 or (argument == "labels" and not values.is_complex())
            return values.float() if is_widened else values
        if argument != "labels":
            return values if values.dtype == torch.bool else values.long()
        problem = getattr(self._config, "problem_type", None)
        is_one_number = getattr(self._config, "num_labels", None) == 1 and values.shape[1:] in [(), (1,)]
        is_real = problem in ("regression", "multi_label_classification") or (problem is None and is_one_number)
        return values.float() if is_real else values.long()

    def __call__(self, batch: Mapping[str, Any]) -> Inputs:
        inputs, masks = {}, {}
        for argument, name in self.sources(batch).items():
            values = batch[name] if name in batch else _unpadded(batch[f"{name.removesuffix('_mask')}_lengths"])
            inputs[argument] = self._typed(argument, values)
            if (lengths := batch.get(f"{name}_lengths")) is not None and lengths.ndim == 1:
                masks[argument] = _unpadded(lengths)

        if self._predicts_next_token and "labels" not in inputs and "input_ids" in inputs:
            inputs["labels"] = inputs["input_ids"]
            if (mask := inputs.get("attention_mask", masks.get("input_ids"))) is not None:
                masks["labels"] = mask.bool()
        if self._main in masks and "attention_mask" in self._accepted:
            inputs.setdefault("attention_mask", masks[self._main].long())
        if "input_ids" in masks and (pad := getattr(self._config, "pad_token_id", None)) is not None:
            # A decoder that classifies looks for the last token that is not this one.
            inputs["input_ids"] = _filled(inputs["input_ids"], masks["input_ids"], max(pad, 0))
        if is_packed(batch):
            self._keep_documents_apart(inputs)
            # The label at a document's start would be predicted from the end of the one before.
            masks["labels"] = batch[POSITIONS if self._predicts_next_token else SEGMENTS] > 0
        if "labels" in masks and "labels" in inputs:
            inputs["labels"] = _filled(inputs["labels"], masks["labels"], IGNORED)
        return inputs

    def _keep_documents_apart(self, inputs: Inputs) -> None:
        """A model finds the documents from their positions only if it has neither a mask nor a cache."""
        inputs.pop("attention_mask", None)
        if "use_cache" in self._accepted:
            inputs["use_cache"] = False

    def lets_documents_meet(self, model: Any, device: torch.device) -> bool:
        """Whether a packed document's output changes with the one before it. Not all architectures prevent that."""
        outputs = []
        for first in ([3, 4, 5], [6, 7, 8]):
            row = {"input_ids": [*first, 9, 10], POSITIONS: [0, 1, 2, 0, 1], SEGMENTS: [1, 1, 1, 2, 2]}
            inputs = {
                name: torch.tensor([values], device=device) for name, values in row.items() if name in self._accepted
            }
            self._keep_documents_apart(inputs)
            output = model(**inputs)[0].float()
            if output.shape[:2] != (1, 5):
                return True
            outputs.append((output[0, :3], output[0, 3:]))
        own, other = ((one - another).abs().max() for one, another in zip(*outputs, strict=True))
        # Experts round differently beside other tokens, so a little change is none.
        return bool(other > own * max(1e-3, 8 * torch.finfo(model.dtype).eps))


def in_one_row(inputs: Inputs) -> Inputs:
    """Packed rows, end to end."""
    return {name: each.flatten(0, 1)[None] if isinstance(each, torch.Tensor) else each for name, each in inputs.items()}
