"""Hugging Face's Trainer, on datasets of shardfeed."""

from collections.abc import Mapping
from typing import Any

import transformers
from transformers.trainer_pt_utils import nested_truncate

from shardfeed._batch.reader import BatchReader
from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, MissingExtraError, WrongTypeError
from shardfeed._loader.loader import Loader

from ._model_inputs import ModelInputs, in_one_row, is_packed, uses_flash_attention
from ._trainer_batches import Arrange, EvaluationBatches, TrainingBatches
from ._trainer_checks import check_results, warn_if_documents_meet, warn_if_labels_are_unused, warn_if_seams_are_dropped

__all__ = ["Trainer"]

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    raise MissingExtraError(
        f"the Trainer of transformers {transformers.__version__} cannot resume on another loader. "
        "Upgrade it: pip install 'transformers>=5.26'"
    )

# The arguments of a loader that decide which samples come when. Evaluation takes each once, in order.
_ORDER = frozenset(
    [
        "batch_size",
        "shuffle",
        "shuffle_window",
        "drop_last",
        "pad_last",
        "epoch_size",
        "weights",
        "replacement",
        "batch_sampler",
        "bucket_by",
        "max_elements",
    ]
)
# Where a checkpoint's trainer_state.json has the loader's state, among those of the callbacks.
_STATE = "shardfeed"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, which reads each `sf.Dataset` with an `sf.Loader`. Other datasets are read as usual.

    The model gets the fields that it has arguments for, with an attention mask, and labels that are -100 in padding.
    A causal language model without labels gets its tokens for them. Packed documents do not attend to each other.
    A checkpoint has the loader's state, so a resume reads nothing twice.

    Args:
        args: Those of `transformers.Trainer`.
        loader_arguments: For the `sf.Loader` that trains. They replace the batch size, the seed and the shuffle that
            it takes from the `TrainingArguments`. "output" names the field for an argument of the model.
        eval_loader_arguments: For those that evaluate and predict. By default they are `loader_arguments`, without
            those that decide the order.
        kwargs: Those of `transformers.Trainer`, but no `data_collator`.

    Example:
        >>> from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments
        >>> model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1))
        >>> arguments = TrainingArguments("run", max_steps=2, use_cpu=True)
        >>> trainer = Trainer(model, arguments, train_dataset=sf.Dataset("text.sf").pack("tokens", 32))
        >>> len(trainer.get_train_dataloader())
        4
    """

    def __init__(
        self,
        *args: Any,
        loader_arguments: Mapping[str, Any] | None = None,
        eval_loader_arguments: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._loader_arguments = dict(loader_arguments or {})
        if eval_loader_arguments is None:
            eval_loader_arguments = {name: each for name, each in self._loader_arguments.items() if name not in _ORDER}
        if ordering := sorted(_ORDER.intersection(eval_loader_arguments)):
            raise InvalidError(
                f"evaluation takes each sample once, in order and in batches of per_device_eval_batch_size. "
                f"Leave {' and '.join(ordering)} out of eval_loader_arguments."
            )
        self._eval_loader_arguments = dict(eval_loader_arguments)
        collator = args[2] if len(args) > 2 else kwargs.get("data_collator")
        self._has_collator = collator not in (None, transformers.default_data_collator)
        self._training_batches: TrainingBatches | None = None
        self._has_tried_packing = False
        super().__init__(*args, **kwargs)

    def _make_loader(self, dataset: Dataset, options: dict[str, Any]) -> tuple[Loader, Arrange]:
        args = self.args
        if self._has_collator:
            raise InvalidError(
                "a data_collator never sees the samples of an sf.Dataset. Leave it out: padding, masks and labels are "
                'made without it. Do anything else in loader_arguments={"map_batch": function}.'
            )
        if "to" in options:
            raise InvalidError("a Trainer always takes tensors from its loader. Leave out to=.")
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1 and "rank" not in options:
            raise InvalidError(
                "several processes share each copy of this model, and need the same batches. Give the loaders' "
                'arguments the "rank" and the "world_size" among those copies.'
            )
        self._set_signature_columns_if_needed()
        renamed = options.pop("output", None) or {}
        inputs = ModelInputs(self.model, self._signature_columns, renamed, keeps_unused=not args.remove_unused_columns)
        defaults = {
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "rank": args.process_index,
            "world_size": args.world_size,
            "device": args.device if args.device.type == "cuda" else None,
        }
        reader = BatchReader(dataset._view, options.get("transforms"), index=bool(options.get("with_index")))
        if options.get("map") is None and options.get("map_batch") is None:
            defaults["output"] = {name: name for name in inputs.needed(reader.entries)}
            warn_if_labels_are_unused(inputs, reader.entries)
        warn_if_seams_are_dropped(dataset)
        if was_packed := is_packed(dataset.fields):
            self._try_packing(inputs)
        is_ragged = any(None in field.shape and field.dtype.kind in "iu" for field in reader.fields.values())
        was_padded = is_ragged and options.get("map_batch") is not None and "attention_mask" in self._signature_columns

        def arrange(batch: Mapping[str, Any]) -> dict[str, Any]:
            check_results(batch, arranged := inputs(batch), was_packed=was_packed, was_padded=was_padded)
            return arranged

        return Loader(dataset, **defaults | options), arrange

    def _try_packing(self, inputs: ModelInputs) -> None:
        """A model that is sharded cannot be run yet."""
        is_sharded = self.is_deepspeed_enabled or self.is_fsdp_enabled
        if not (self._has_tried_packing or is_sharded) and getattr(self.model, "main_input_name", "") == "input_ids":
            self._has_tried_packing = True
            with self.accelerator.autocast():
                warn_if_documents_meet(self.model, inputs)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, Loader):
            raise WrongTypeError("a Trainer makes its own loaders. Give it the sf.Dataset, and loader_arguments=.")
        return super()._get_dataloader(dataset, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(dataset := self.train_dataset, Dataset):
            return super().get_train_dataloader()
        given, strategy = self._loader_arguments, self.args.train_sampling_strategy
        if strategy not in ("random", "sequential") and "bucket_by" not in given:
            raise InvalidError(
                f'train_sampling_strategy="{strategy}" would read every sample. '
                'Pass loader_arguments={"bucket_by": FIELD} in its place.'
            )
        options = {"drop_last": self.args.dataloader_drop_last}
        if given.get("batch_sampler") is None:
            options |= {"batch_size": self._train_batch_size, "shuffle": strategy != "sequential"}
        loader, inputs = self._make_loader(dataset, options | given)
        flattens = is_packed(dataset.fields) and uses_flash_attention(self.model)
        self._training_batches = TrainingBatches(
            loader, (lambda batch: in_one_row(inputs(batch))) if flattens else inputs
        )
        return self._training_batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.skipped = num_batches
        return dataloader

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        finally:
            if self._training_batches is not None:
                self._training_batches.loader.close()

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self._training_batches is not None:
            self.state.stateful_callbacks[_STATE] = self._training_batches.loader.state_dict()
        super()._save_checkpoint(*args, **kwargs)

    def _load_callback_state(self) -> None:
        saved = self.state.stateful_callbacks.pop(_STATE, None)
        if saved and self._training_batches is not None and not self.args.ignore_data_skip:
            try:
                self._training_batches.load_state_dict(saved)
            except InvalidError as error:
                error.add_note("Under a Trainer, ignore_data_skip=True starts the epoch afresh.")
                raise
        super()._load_callback_state()

    def _evaluation_batches(self, dataset: Dataset) -> EvaluationBatches:
        size = 1 if is_packed(dataset.fields) and uses_flash_attention(self.model) else self.args.eval_batch_size
        loader, inputs = self._make_loader(dataset, self._eval_loader_arguments | {"batch_size": size})
        return EvaluationBatches(loader, inputs, loader._engine.rank()[1])

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if isinstance(dataset, Dataset):
            return self._evaluation_batches(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Dataset):
            return self._evaluation_batches(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)

        def gather(values: Any) -> Any:
            """The Trainer repeats a batch's loss for each sample that a full batch has, and the last may have fewer."""
            own = nested_truncate(values, dataloader.size)
            return self.accelerator.gather_for_metrics(own, use_gather_object=self.args.eval_use_gather_object)

        # That of a Seq2SeqTrainer keeps the repeats.
        usual: Any = self.gather_function  # type: ignore[has-type]
        self.gather_function = gather
        try:
            with dataloader.loader:
                return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.gather_function = usual
