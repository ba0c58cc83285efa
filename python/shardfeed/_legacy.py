"""Lets pickles from earlier releases find the classes and functions that they name, wherever those are today."""

import importlib
import sys
from types import ModuleType

# By the module that a pickle names: where its names are now. "old=new" is a name that has changed.
_MOVED = {
    "_budget": {"_batch.budget": "Wishes=IoOptions"},
    "_convert.items": {"_convert.run.items": "ItemError"},
    "_convert.table": {"_convert.faults": "UnreadableError"},
    "_dataset": {"_dataset.dataset": "Dataset Location concat"},
    "_loader": {
        "_loader.cursor": "_Progress=Progress",
        "_loader.iterator": "_Pass=EpochIterator",
        "_loader.loader": "Loader _Sampler",
    },
    "_report": {"_loader.report": "Report"},
    "_sampling": {"_loader.cursor": "Place=ResumePoint", "_loader.sampling": "Sampling"},
    "_stats": {"_dataset.stats": "Stats"},
    "_store": {"_storage.store": "_reopen _reopen_same"},
    "_transforms": {
        "_transforms.geometry": "CenterCrop Permute RandomCrop RandomFlip",
        "_transforms.scaling": "Cast MinMax Standardize",
    },
    "_view": {"_view": "Tap=Selection"},
    "_windows": {"_dataset.windows": "From"},
    "_writer": {"_storage.writer": "Writer"},
    "_convert.command": {"_convert.convert": "convert"},
}
# `torch.load` allows a class by the text of its module and name, so those that a checkpoint may hold keep the old one.
_IN_CHECKPOINTS = "Cast CenterCrop From Location MinMax Permute RandomCrop RandomFlip Report Standardize Stats"


def register_old_names() -> None:
    """pickle imports `shardfeed` before any of its modules, and then looks for the module in `sys.modules`."""
    for old_module, homes in _MOVED.items():
        path = f"shardfeed.{old_module}"
        module = sys.modules.setdefault(path, ModuleType(path))
        for home, names in homes.items():
            for name in names.split():
                old, _, new = name.partition("=")
                moved = getattr(importlib.import_module(f"shardfeed.{home}"), new or old)
                setattr(module, old, moved)
                if old in _IN_CHECKPOINTS.split():
                    moved.__module__ = path
