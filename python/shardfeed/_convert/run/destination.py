"""Where a worker writes its part."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardfeed._errors import DiskError
from shardfeed._fields import Field
from shardfeed._remote.url import Location
from shardfeed._storage.compression import Compress
from shardfeed._storage.shard_writer import ShardWriter


@dataclass(frozen=True)
class Destination:
    folder: Location
    shard_size: int
    compress: Compress

    def check_visible(self) -> None:
        if isinstance(self.folder, Path) and not self.folder.is_dir():
            raise DiskError(
                f"a worker cannot see {self.folder}. All workers need the sources on a shared file system, and the "
                "output there too or in a bucket."
            )

    def shards(self, fields: Mapping[str, Field]) -> ShardWriter:
        return ShardWriter(self.folder, fields, self.shard_size, self.compress)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one part's temporary files. A local output is known to have room."""
        if isinstance(self.folder, Path):
            yield self.folder
        else:
            with tempfile.TemporaryDirectory() as folder:
                yield Path(folder)
