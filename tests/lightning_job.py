"""A whole Lightning job that asserts which samples each step gets: python lightning_job.py DATASET FOLDER STRATEGY.

In DATASET, y is each sample's number.
"""

import gc
import itertools
import sys
from pathlib import Path

import lightning
import shardfeed as sf
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

path, folder, strategy = sys.argv[1:]
RANKS = 1 if strategy == "auto" else 2
dataset = sf.Dataset(path)
TRAIN, VAL, OTHER = (dataset.subset(range(*ends)) for ends in [(0, 24 * RANKS), (100, 121), (200, 209)])


def loaders(**options):
    return [
        sf.Loader(TRAIN, 4, shuffle=True, **options),
        sf.Loader(VAL, 4, pad_last=True, **options),
        sf.Loader(OTHER, 4, pad_last=True, **options),
    ]


def steps_of(loader, limit=None):
    return [batch["y"].tolist() for batch in itertools.islice(loader, limit)]


class Model(lightning.LightningModule):
    """`expect` is called on each rank when a run ends, since a spawned rank's attributes do not come back."""

    def __init__(self, expect):
        super().__init__()
        self.layer, self.expect = torch.nn.Linear(7, 1), expect
        self.trained, self.evaluated = [], [[], []]

    def training_step(self, batch):
        self.trained.append(batch["y"].tolist())
        return self.layer(batch["x"]).sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.evaluated[dataloader_idx].append(batch["y"].tolist())
        return batch["y"][batch["_valid"]]

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def teardown(self, stage):
        self.expect(self, *loaders(rank=self.global_rank, world_size=RANKS))
        print("checked", stage, flush=True)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    options = {"enable_checkpointing": "callbacks" in options, "max_epochs": 2} | quiet | options
    return lightning.Trainer(accelerator="cpu", devices=RANKS, strategy=strategy, **options)


def whole_fit(model, train, *others):
    assert model.trained == steps_of(train) + steps_of(train)
    assert model.evaluated == [steps_of(each, 2) + 4 * steps_of(each) for each in others]


def limited_fit(model, train, *others):
    assert model.trained == steps_of(train, 4) + steps_of(train, 4)
    assert model.evaluated == [2 * steps_of(each, 1) for each in others]


def one_evaluation(model, train, *others):
    assert model.evaluated == [steps_of(each) for each in others]


class Resumed:
    def __init__(self, step, limit):
        self.step, self.limit = step, limit

    def __call__(self, model, train, *others):
        expected = (steps_of(train, self.limit) + steps_of(train, self.limit))[self.step :]
        assert model.trained == expected, (self.step, model.trained, expected)


def saving(name):
    """Checkpoints after steps, after validation, and after epochs."""
    when = [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": False}, {"save_on_train_epoch_end": True}]
    kinds = [type(f"Saving{n}", (ModelCheckpoint,), {}) if n else ModelCheckpoint for n in range(3)]
    count = 3 if RANKS == 1 else 1
    return [kinds[n](Path(folder, name, str(n)), "{step}", save_top_k=-1, **when[n]) for n in range(count)]


def main():
    train, *others = loaders()
    for each in (train, *others):
        next(iter(each))  # before there are ranks
    whole = {"val_check_interval": 3}
    trainer(callbacks=saving("whole"), **whole).fit(Model(whole_fit), train, others)
    for run in ("validate", "test", "predict"):
        found = getattr(trainer(), run)(
            Model(one_evaluation), others, **{"return_predictions": RANKS == 1} if run == "predict" else {}
        )
    if RANKS == 1:
        assert [torch.cat(each).tolist() for each in found] == [[*range(100, 121)], [*range(200, 209)]]
    limited = {"limit_train_batches": 4, "limit_val_batches": 1, "num_sanity_val_steps": 0}
    trainer(callbacks=saving("limited"), **limited).fit(Model(limited_fit), train, others)

    for name, options in {"whole": whole, "limited": limited}.items():
        for checkpoint in sorted(Path(folder, name).glob("*/*.ckpt" if RANKS == 1 else "0/step=5.ckpt")):
            train, *others = loaders()
            next(iter(train))
            model = Model(Resumed(int(checkpoint.stem.removeprefix("step=")), options.get("limit_train_batches")))
            trainer(**options).fit(model, train, others, ckpt_path=checkpoint)


if __name__ == "__main__":
    main()
    gc.collect()  # gloo's threads end only once no trainer holds the group, and can abort a process that exits before
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
