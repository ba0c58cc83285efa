"""Resumes in which Lightning's count of steps and the loader's state disagree. An epoch is 24 samples."""

from pathlib import Path

import lightning
import numpy as np
import pytest
import shardfeed as sf
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from torch.utils.data import BatchSampler, RandomSampler

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:::lightning")]


@pytest.fixture(scope="module")
def numbers(make):
    return make({"y": np.arange(24)})


class Plain(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.seen += torch.cat(batch if isinstance(batch, list) else [batch]).tolist()
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Scheduled(Plain):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


class LooksFirst(Plain):
    def on_train_start(self):
        next(iter(self.trainer.train_dataloader))


class LooksAlways(Plain):
    def on_train_batch_end(self, *arguments):
        next(iter(self.trainer.train_dataloader))


def loader(dataset, batch_size=4, shuffle=True):
    return sf.Loader(dataset, batch_size, shuffle=shuffle, output="y")


def fit(model, data, checkpoint=None, callback=None, **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=callback, enable_checkpointing=bool(callback), **quiet, **options
    )
    trainer.fit(model, data, ckpt_path=checkpoint)
    return model.seen


def saving(**when):
    return ModelCheckpoint(".", "{step}", save_top_k=-1, **when or {"every_n_train_steps": 1})


@pytest.mark.parametrize("kind", [Scheduled, LooksFirst, LooksAlways])
def test_hooks_that_touch_the_data(numbers, kind):
    whole = fit(kind(), loader(numbers), callback=saving())
    assert whole == fit(Plain(), loader(numbers))
    for step in (3, 6, 8):
        assert fit(kind(), loader(numbers), f"step={step}.ckpt") == whole[4 * step :]


@pytest.mark.parametrize("kind", [Plain, Scheduled])
@pytest.mark.parametrize("batch_size", [2, 5, 8, 24])
def test_another_batch_size(numbers, kind, batch_size):
    whole = fit(kind(), loader(numbers), callback=saving())
    for step in (2, 5, 6, 9):
        assert fit(kind(), loader(numbers, batch_size), f"step={step}.ckpt") == whole[4 * step :], step


@pytest.mark.parametrize("batch_size", [2, 8])
def test_another_batch_size_after_an_epoch(numbers, batch_size):
    whole = fit(Plain(), loader(numbers), callback=saving(save_on_train_epoch_end=True))
    assert fit(Plain(), loader(numbers, batch_size), "step=6.ckpt") == whole[24:]


@pytest.mark.parametrize("step", [0, 3, 5, 6, 8])
@pytest.mark.parametrize("shuffle", [True, "block"])
def test_an_interrupted_step_is_repeated(numbers, step, shuffle):
    class Failing(Plain):
        def training_step(self, batch):
            if self.global_step == step:
                raise MemoryError
            return super().training_step(batch)

    with pytest.raises(MemoryError):
        fit(model := Failing(), loader(numbers, shuffle=shuffle), callback=OnExceptionCheckpoint(".", "last"))
    rest = fit(Plain(), loader(numbers, shuffle=shuffle), "last.ckpt")
    assert model.seen + rest == fit(Plain(), loader(numbers, shuffle=shuffle))


def test_a_shorter_loader_that_has_begun_again(numbers):
    def loaders():
        return [loader(numbers), loader(numbers.subset(range(8)))]

    whole = fit(Plain(), loaders(), callback=saving())
    for step in (1, 2, 3, 4, 11):
        assert fit(Plain(), loaders(), f"step={step}.ckpt") == whole[8 * step :], step


class Reweighing(Plain):
    def on_train_epoch_start(self):
        self.trainer.train_dataloader.set_weights(weights_in(self.current_epoch))

    on_train_start = on_train_epoch_start  # the other is not called for an epoch that is resumed


def weights_in(epoch):
    return [1 + 4 * epoch, 2]


def mixed(numbers, **options):
    parts = sf.concat(numbers.split([17, 7], shuffle=False))
    return sf.Loader(parts, 4, shuffle=True, weights=weights_in(0), replacement=False, output="y", **options)


def sampled(numbers):
    sampler = BatchSampler(RandomSampler(numbers), 4, False)
    return sf.Loader(
        numbers, batch_sampler=sampler, output="y", map=lambda s: {"y": s["y"] + torch.rand(())}, workers=0
    )


def unsized(numbers):
    class Lists:
        def __iter__(self):
            return iter(torch.randperm(24).view(6, 4))

    return sf.Loader(numbers, batch_sampler=Lists(), output="y")


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize(("kind", "made"), [(Plain, mixed), (Reweighing, mixed), (Plain, sampled), (Plain, unsized)])
def test_mixes_and_batch_samplers(numbers, kind, made, limit):
    steps, options = limit or 6, {"limit_train_batches": limit}
    for when, saved in [({}, (2, steps, steps + 1)), ({"save_on_train_epoch_end": True}, (2 * steps,))]:
        whole = fit(kind(), made(numbers), callback=saving(**when), **options)
        assert len(whole) == 12 * steps and whole[: 4 * steps] != whole[4 * steps : 8 * steps]
        for step in saved:
            assert fit(kind(), made(numbers), f"step={step}.ckpt", **options) == whole[4 * step :], step
        for path in Path().glob("*.ckpt"):
            path.unlink()


def test_a_mix_goes_on_under_a_shorter_epoch(numbers):
    whole = fit(Plain(), mixed(numbers), callback=saving())
    for step in (1, 2, 3, 5):
        rest = fit(Plain(), mixed(numbers, epoch_size=8), f"step={step}.ckpt")
        assert rest == whole[4 * step :][: 20 if step == 1 else 24], step


def test_a_mix_that_is_the_shorter_of_two_loaders_is_not_rewound(numbers):
    seen = fit(Plain(), [loader(numbers), mixed(numbers, epoch_size=8)])
    assert np.reshape(seen, (-1, 2, 4))[:, 1].ravel().tolist() == fit(Plain(), mixed(numbers))
