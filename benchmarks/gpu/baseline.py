"""The same batches from torch's DataLoader."""

import math
import random
from pathlib import Path

import numpy as np
import torch
from generated import GRID, WINDOW
from PIL import Image
from setting import CORES, Setting
from timing import ENDLESS
from torch.utils.data import DataLoader, Dataset, RandomSampler

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# The numbers of workers to try. Fewer than the cores leave room for the trainer and the thread that pins.
WORKERS = sorted({max(1, CORES * quarters // 4) for quarters in (2, 3, 4)})


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Has 8% to 100% of the area, and sides in a ratio of 3/4 to 4/3."""
    while True:
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down


class Photos(Dataset):
    def __init__(self, files: list[tuple[Path, int]], crop: int) -> None:
        self.files, self.crop = files, crop
        self.mean, self.factor = 255 * torch.tensor(MEAN).view(3, 1, 1), 1 / (255 * torch.tensor(STD).view(3, 1, 1))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.files[index]
        with Image.open(path) as photo:
            image = photo.crop(random_box(*photo.size)).resize((self.crop, self.crop), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.asarray(image).transpose(2, 0, 1).astype("f4", order="C"))
        return pixels.sub_(self.mean).mul_(self.factor), label


class Windows(Dataset):
    """The grids are padded ahead and kept in memory, so a window is copied only once: into its batch."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        margin = (WINDOW // 2,) * 2
        self.padded, self.targets = np.pad(arrays["A"], [(0, 0), margin, margin], "wrap"), arrays["B"].ravel()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, np.float32]:
        grid, centre = divmod(index, GRID * GRID)
        y, x = divmod(centre, GRID)
        return torch.from_numpy(self.padded[grid, y : y + WINDOW, x : x + WINDOW]), self.targets[index]


def loader(setting: Setting, samples: Dataset, batch: int, workers: int) -> DataLoader:
    """It has one long epoch, so it never waits for its workers to start again."""
    sampler = RandomSampler(samples, num_samples=ENDLESS)
    return DataLoader(
        samples, batch, sampler=sampler, num_workers=workers, pin_memory=setting.on_gpu, persistent_workers=True
    )
