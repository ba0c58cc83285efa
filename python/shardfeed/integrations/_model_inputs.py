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
# How to make floats of the integers that are stored for these.
SCALED = {"input_values": "sf.Standardize(0, 32768) for int16", "pixel_values": "sf.ToTensor"}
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
        self._model, self._accepted, self._renamed, self._keeps_unused = model, set(accepted), renamed, keeps_unused
        self._config, self._main = getattr(model, "config", None), getattr(model, "main_input_name", None)
        generates = hasattr(model, "can_generate") and model.can_generate()
        self._has_decoder = getattr(self._config, "is_encoder_decoder", False)
        self.predicts_next_token = generates and not self._has_decoder
        # Speech models with that normalization were trained on zeros for padding, and do worse with a mask.
        self._takes_mask = "attention_mask" in accepted and getattr(self._config, "feat_extract_norm", "") != "group"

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
        if argument in SCALED:
            raise InvalidError(
                f"the model needs floats as {quote(argument)}, and gets {values.dtype}. Scale them in the loader's "
                f"transforms, with {SCALED[argument]}."
            )
        if argument != "labels":
            return values if values.dtype == torch.bool else values.long()
        problem = getattr(self._config, "problem_type", None)
        is_one_number = getattr(self._config, "num_labels", None) == 1 and values.shape[1:] in [(), (1,)]
        is_real = problem in ("regression", "multi_label_classification") or (problem is None and is_one_number)
        return values.float() if is_real else values.long()

    def without_renaming(self) -> "ModelInputs":
        return ModelInputs(self._model, self._accepted, {}, keeps_unused=False)

    def __call__(self, batch: Mapping[str, Any]) -> Inputs:
        # `kept` says for some arguments where they are not padding.
        inputs, kept = {}, {}
        for argument, name in self.sources(batch).items():
            values = batch[name] if name in batch else _unpadded(batch[f"{name.removesuffix('_mask')}_lengths"])
            inputs[argument] = self._typed(argument, values)
            if (lengths := batch.get(f"{name}_lengths")) is not None and lengths.ndim == 1:
                kept[argument] = _unpadded(lengths)

        if is_packed(batch):
            kept["input_ids"] = batch[SEGMENTS] > 0
            # The label at a document's start would be predicted from the end of the one before.
            kept["labels"] = batch[POSITIONS] > 0 if self.predicts_next_token else kept["input_ids"]
            # A model finds the documents from their positions only if it has neither a mask nor a cache.
            inputs.pop("attention_mask", None)
            inputs |= {"use_cache": False} if "use_cache" in self._accepted else {}
        elif self._main in kept and self._takes_mask:
            inputs.setdefault("attention_mask", kept[self._main].long())
        if "input_ids" in inputs:
            self._pad_tokens(inputs, kept)
        if "labels" in inputs and "labels" in kept:
            inputs["labels"] = _filled(inputs["labels"], kept["labels"], IGNORED)
        if "labels" in inputs and self._has_decoder and hasattr(self._model, "prepare_decoder_input_ids_from_labels"):
            # Under label smoothing the model never sees the labels.
            inputs.setdefault(
                "decoder_input_ids", self._model.prepare_decoder_input_ids_from_labels(labels=inputs["labels"])
            )
        return inputs

    def _pad_tokens(self, inputs: Inputs, kept: dict[str, torch.Tensor]) -> None:
        """Also gives a language model its labels, and has those of each token padded where the tokens are."""
        tokens, mask = inputs["input_ids"], inputs.get("attention_mask", kept.get("input_ids"))
        if "input_ids" in kept:
            # A decoder that classifies looks for the last token that is not this one.
            pad = getattr(self._config, "pad_token_id", None) or 0
            inputs["input_ids"] = _filled(tokens, kept["input_ids"], max(pad, 0))
        labels = inputs.setdefault("labels", tokens) if self.predicts_next_token else inputs.get("labels")
        if labels is None or mask is None or self._has_decoder:
            return
        if labels.shape == mask.shape and not labels.is_floating_point():
            kept.setdefault("labels", mask.bool())


def in_one_row(inputs: Inputs) -> Inputs:
    """Packed rows, end to end."""
    return {name: each.flatten(0, 1)[None] if isinstance(each, torch.Tensor) else each for name, each in inputs.items()}
