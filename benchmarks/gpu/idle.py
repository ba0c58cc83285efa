"""The share of a training step that is lost to loading: 1 - (step with the batch on the device) / (step with a loader)."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import baseline
import generated
import networks
import shardfeed as sf
import torch
from jobs import Row
from setting import Setting
from timing import shuffled, step_seconds

Step = Callable[[torch.Tensor, torch.Tensor], None]


def _precision(setting: Setting) -> str:
    return "bfloat16" if setting.on_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "float32"


def trainer(setting: Setting, network: torch.nn.Module, loss_of: Callable[..., torch.Tensor]) -> Step:
    torch.backends.cudnn.benchmark = True
    network.to(setting.device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)
    mixed = _precision(setting) == "bfloat16"

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(setting.device.type, torch.bfloat16 if mixed else None, enabled=mixed):
            loss = loss_of(network(inputs), targets)
        loss.backward()
        optimizer.step()

    return step


def row(source: str, batch: int, seconds: float, least: float) -> Row:
    return source, f"{1000 * seconds:.2f}", f"{batch / seconds:,.0f}", f"{1 - least / seconds:.1%}"


def _compare(
    setting: Setting, step: Step, ours: Callable[..., sf.Loader], samples: torch.utils.data.Dataset, seconds: float
) -> Iterator[Row]:
    timed = partial(step_seconds, setting, step=step, seconds=seconds)
    with ours(own_copy=False) as loader:
        ready, batch = next(iter(loader)), loader.batch_size
    least = timed(itertools.repeat(ready))
    yield row(f"the device: {batch} samples, trained in {_precision(setting)}", batch, least, least)
    for source, own_copy in {'shardfeed, device="cuda"': False, "shardfeed, own copy": True}.items():
        with ours(own_copy=own_copy) as loader:
            taken = timed(loader)
        yield row(source, batch, taken, least)
    taken, workers = min((timed(baseline.loader(setting, samples, batch, count)), count) for count in baseline.WORKERS)
    yield row(f"DataLoader, num_workers={workers} (best of {baseline.WORKERS})", batch, taken, least)


def on_windows(setting: Setting) -> Iterator[Row]:
    arrays = generated.grids(setting.count(32))
    dataset = generated.windows(setting.new_path(), arrays)
    ours = partial(shuffled, setting, dataset, setting.count(256), output=("A", "B"))
    step = trainer(setting, networks.dense(generated.WINDOW**2), torch.nn.functional.mse_loss)
    yield from _compare(setting, step, ours, baseline.Windows(arrays), seconds=4)


def on_photos(setting: Setting) -> Iterator[Row]:
    folder = setting.new_path()
    files = generated.photos(folder, setting.count(2048))
    dataset = sf.convert(folder, setting.new_path(), encoded=["image"], workers=1, quiet=True)
    recipe = [sf.RandomResizedCrop(setting.crop), sf.RandomFlip(1), sf.ToTensor(baseline.MEAN, baseline.STD)]
    ours = partial(
        shuffled, setting, dataset, setting.count(128), transforms={"image": recipe}, output=("image", "label")
    )
    step = trainer(setting, networks.resnet50(), torch.nn.functional.cross_entropy)
    yield from _compare(setting, step, ours, baseline.Photos(files, setting.crop), seconds=8)
