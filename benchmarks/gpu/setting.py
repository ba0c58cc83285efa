"""Where the jobs run, and at what size."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from shardfeed._util.machine import cores

# A container's quota counts too.
CORES = cores()


class Setting(NamedTuple):
    folder: Path
    device: torch.device
    # Scales the datasets, the batches and the time that each figure is measured for.
    scale: float
    crop: int

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def count(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), "data")


def full(folder: Path) -> Setting:
    return Setting(folder, torch.device("cuda", 0), 1, 224)


def rehearsal(folder: Path) -> Setting:
    return Setting(folder, torch.device("cpu"), 0.003, 32)
