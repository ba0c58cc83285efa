"""How LitData and Streaming write records and photos, and read them from a bucket into an empty cache."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from photo_loaders import MEAN, SIZE, STD


class Recipe:
    """Makes a stored sample the trainer's. A photo is the bytes of its JPEG, which torchvision decodes fastest."""

    def __init__(self) -> None:
        from torchvision.transforms import v2

        steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
        self.steps = v2.Compose([*steps, v2.Normalize(MEAN.tolist(), STD.tolist())])

    def __call__(self, sample: dict[str, Any]) -> tuple[Any, int]:
        if not isinstance(sample["x"], bytes):
            return sample["x"], sample["y"]
        from torchvision.io import decode_jpeg

        return self.steps(decode_jpeg(torch.frombuffer(bytearray(sample["x"]), dtype=torch.uint8))), sample["y"]


class LitData:
    def write(self, samples: Iterable[dict[str, Any]], path: Path) -> None:
        from litdata.streaming import Cache

        cache = Cache(str(path), chunk_bytes="64MB")
        for index, sample in enumerate(samples):
            cache[index] = sample
        cache.done()
        cache.merge()

    def load(self, url: str, cache: str, batch: int, workers: int) -> Iterator[Any]:
        import litdata
        from litdata.streaming import downloader

        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # its fastest client has no public setting for this
        options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        dataset = litdata.StreamingDataset(url, cache, shuffle=True, storage_options=options, transform=Recipe())
        return (x for x, _ in litdata.StreamingDataLoader(dataset, batch_size=batch, num_workers=workers))


class Streaming:
    def write(self, samples: Iterable[dict[str, Any]], path: Path) -> None:
        from streaming import MDSWriter

        first = next(samples := iter(samples))
        kind = "bytes" if isinstance(first["x"], bytes) else "ndarray:float32:" + ",".join(map(str, first["x"].shape))
        with MDSWriter(out=str(path), columns={"x": kind, "y": "int"}) as writer:
            writer.write(first)
            for sample in samples:
                writer.write(sample)

    def load(self, url: str, cache: str, batch: int, workers: int) -> Iterator[Any]:
        from streaming import StreamingDataset
        from streaming.base.util import clean_stale_shared_memory

        class Dataset(StreamingDataset):
            recipe = Recipe()

            def __getitem__(self, index: int) -> Any:
                return self.recipe(super().__getitem__(index))

        clean_stale_shared_memory()
        os.environ["S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
        dataset = Dataset(remote=url, local=cache, shuffle=True, batch_size=batch)
        return (x for x, _ in torch.utils.data.DataLoader(dataset, batch, num_workers=workers))


PEERS = {"LitData": LitData(), "Streaming": Streaming()}
