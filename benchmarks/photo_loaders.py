"""The usual training and validation recipes for photos, in each loader. All give normalized float32, channels first.

A loader's `write` makes its own form of a folder of classes, and `load` gives batches of it without end.
"""

import itertools
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import measure
import numpy as np
import shardfeed as sf
import torch

BATCH, SIZE, RESIZED = 64, 224, 256
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def recipe(train: bool) -> list[Any]:
    crop = [sf.RandomResizedCrop(SIZE), sf.RandomFlip(1)] if train else [sf.Resize(RESIZED, crop=SIZE)]
    return [*crop, sf.ToTensor(MEAN, STD)]


class Shardfeed:
    settings = (0,)

    def __init__(self, **flags: Any) -> None:
        self.flags = flags

    def write(self, folder: Path, path: Path) -> None:
        sf.convert(folder, path, quiet=True, **self.flags)

    def load(self, path: Path, train: bool, setting: int) -> Iterator[Any]:
        options = {"transforms": {"image": recipe(train)}, "output": ("image", "label"), "drop_last": True}
        return (image for image, _ in measure.forever(sf.Loader(sf.Dataset(path), BATCH, shuffle=train, **options)))


class FromFolder:
    def write(self, folder: Path, path: Path) -> None:
        path.symlink_to(folder.absolute())


class DataLoader(FromFolder):
    settings = ("Pillow", "torchvision")

    def load(self, path: Path, train: bool, setting: str) -> Iterator[Any]:
        import torchvision
        from torchvision.transforms import v2

        steps = [v2.Resize(RESIZED), v2.CenterCrop(SIZE)]
        if train:
            steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN.tolist(), STD.tolist())]
        decoder = {"loader": torchvision.io.decode_image} if setting == "torchvision" else {}
        dataset = torchvision.datasets.ImageFolder(path, v2.Compose(steps), **decoder)
        # One long epoch, so that it never waits for its workers to start again.
        sampler = [*range(len(dataset))] * (1 + 100_000 // len(dataset))
        if train:
            random.shuffle(sampler)
        loader = torch.utils.data.DataLoader(dataset, BATCH, sampler=sampler, num_workers=measure.CORES)
        return (image for image, _ in loader)


class Dali(FromFolder):
    settings = (measure.CORES,)

    def load(self, path: Path, train: bool, setting: int) -> Iterator[Any]:
        from nvidia.dali import fn, pipeline_def

        def graph() -> Any:
            files, labels = fn.readers.file(file_root=str(path), random_shuffle=train, initial_fill=BATCH)
            if train:
                images = fn.decoders.image_random_crop(files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
                images, flip = fn.resize(images, size=(SIZE, SIZE)), fn.random.coin_flip()
            else:
                images, flip = fn.resize(fn.decoders.image(files), resize_shorter=RESIZED), 0
            scaling = {"mean": (255 * MEAN).tolist(), "std": (255 * STD).tolist()}
            return fn.crop_mirror_normalize(images, crop=(SIZE, SIZE), mirror=flip, **scaling), labels

        pipeline = pipeline_def(graph)(batch_size=BATCH, num_threads=setting, device_id=None)
        while True:
            yield np.asarray(pipeline.run()[0].as_tensor())


class Ffcv:
    """It writes JPEGs anew, at quality 90 and 4:2:0, and resizes without turning the channels first in memory."""

    settings = (measure.CORES,)

    def __init__(self, mode: str) -> None:
        self.mode = mode

    def write(self, folder: Path, path: Path) -> None:
        from ffcv.fields import IntField, RGBImageField
        from ffcv.writer import DatasetWriter
        from torchvision.datasets import ImageFolder

        fields = {"image": RGBImageField(self.mode), "label": IntField()}
        writer = DatasetWriter(str(path), fields, page_size=1 << 26, num_workers=measure.CORES)
        writer.from_indexed_dataset(ImageFolder(folder))

    def load(self, path: Path, train: bool, setting: int) -> Iterator[Any]:
        from ffcv import transforms
        from ffcv.fields import decoders
        from ffcv.loader import Loader, OrderOption

        steps = [decoders.CenterCropRGBImageDecoder((SIZE, SIZE), SIZE / RESIZED)]
        if train:
            steps = [decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)), transforms.RandomHorizontalFlip()]
        steps += [transforms.NormalizeImage(255 * MEAN, 255 * STD, np.float32), transforms.ToTensor()]
        pipelines = {"image": [*steps, transforms.ToTorchImage()]}
        order = OrderOption.RANDOM if train else OrderOption.SEQUENTIAL
        loader = Loader(str(path), BATCH, num_workers=setting, order=order, os_cache=True, pipelines=pipelines)
        return (image for image, _ in measure.forever(loader))


class TurboLoader:
    settings = (1, measure.CORES)

    def write(self, folder: Path, path: Path) -> None:
        with tarfile.open(path, "w") as archive:
            for number, file in enumerate(sorted(folder.glob("*/*.jpg"))):
                archive.add(file, f"{number:06}.jpg")

    def load(self, path: Path, train: bool, setting: int) -> Iterator[Any]:
        import turboloader

        loader = turboloader.DataLoader(
            str(path),
            BATCH,
            setting,
            shuffle=train,
            transform=turboloader.ImageNetNormalize(),
            image_size=SIZE,
            output_format="pytorch",
            antialias=True,
            train_aug=train,
            drop_last=True,
        )
        return (image for image, _ in measure.forever(loader))


class Spdl(FromFolder):
    """FFmpeg's filters crop, resize and flip."""

    settings = (measure.CORES,)

    def load(self, path: Path, train: bool, setting: int) -> Iterator[Any]:
        import spdl.io
        from spdl.pipeline import PipelineBuilder
        from torchvision.transforms import RandomResizedCrop

        mean, std = (torch.tensor(255 * each, dtype=torch.float32).view(3, 1, 1) for each in (MEAN, STD))

        def decode(file: Path) -> Any:
            packets = spdl.io.demux_image(str(file))
            steps = f"scale={RESIZED}:{RESIZED}:force_original_aspect_ratio=increase:flags=bilinear,crop={SIZE}:{SIZE}"
            if train:
                image = torch.empty(packets.height, packets.width, device="meta")
                top, left, height, width = RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3])
                flip = ",hflip" * random.getrandbits(1)
                steps = f"crop={width}:{height}:{left}:{top},scale={SIZE}:{SIZE}:flags=bilinear{flip}"
            return spdl.io.decode_packets(packets, filter_desc=steps + ",format=pix_fmts=rgb24")

        def collate(frames: list[Any]) -> Any:
            images = spdl.io.to_torch(spdl.io.convert_frames(frames))
            return images.permute(0, 3, 1, 2).contiguous().float().sub_(mean).div_(std)

        files = sorted(path.glob("*/*.jpg"))
        if train:
            random.shuffle(files)
        stages = PipelineBuilder().add_source(itertools.cycle(files)).pipe(decode, concurrency=setting)
        pipeline = stages.aggregate(BATCH).pipe(collate).add_sink(2).build(num_threads=setting, max_failures=0)
        pipeline.start()
        return iter(pipeline)


LOADERS: dict[str, Any] = {
    "shardfeed": Shardfeed(encoded=["image"]),
    "FFCV": Ffcv("jpg"),
    "DALI": Dali(),
    "DataLoader": DataLoader(),
    "TurboLoader": TurboLoader(),
    "SPDL": Spdl(),
    "shardfeed, stored decoded": Shardfeed(ragged=["image"]),
    "FFCV, stored decoded": Ffcv("raw"),
    "shardfeed, --max-side 512": Shardfeed(max_side=512),
}
