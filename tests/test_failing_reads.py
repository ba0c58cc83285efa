"""A disk that fails while a source is read: the real cause is named, and no sample and no finished part is lost."""

import errno
import itertools
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.feather
import pytest
import shardfeed as sf
from journals import finished_shards, shards_in
from preload import preloading, with_variables
from shardfeed._convert.plan import partition
from shardfeed._convert.run import journal
from sources import RNG, encoded, parquet, saved, tar, tiff, write
from support import ROOT, database, hdf5, python, same

pytestmark = pytest.mark.usefixtures("here")

VALUES = RNG.integers(0, 256, (6, 64, 64, 3), "u1")

# Counts the reads of files in the folder "source", and fails the one numbered `failing`.
FAILING_DISK = r"""
    long reads, failing = -1;
    static int fails(int file) {
        char link[64], path[4096] = "";
        sprintf(link, "/proc/self/fd/%d", file);
        if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/source/")) return 0;
        return __atomic_fetch_add(&reads, 1, __ATOMIC_SEQ_CST) == failing && (errno = EIO);
    }
    ssize_t read(int file, void *to, size_t n) { return fails(file) ? -1 : REAL(read)(file, to, n); }
    ssize_t pread(int file, void *to, size_t n, off_t at) { return fails(file) ? -1 : REAL(pread)(file, to, n, at); }
    ssize_t pread64(int file, void *to, size_t n, off64_t at) { return pread(file, to, n, at); }
"""


def netcdf(kind, path="source/a.nc", values=VALUES):
    import netCDF4

    with netCDF4.Dataset(path, "w", format=kind) as file:
        names = [file.createDimension(f"d{axis}", size).name for axis, size in enumerate(values.shape)]
        file.createVariable("x", "i2", names)[:] = values


def zarr_store():
    import zarr

    zarr.create_array("source/a.zarr", shape=VALUES.shape, chunks=VALUES[:1].shape, dtype="u1")[:] = VALUES


def safetensors_file():
    from safetensors.numpy import save_file

    save_file({"x": VALUES}, "source/a.safetensors")


def files(ending, make):
    write({f"source/{number}.{ending}": make(values) for number, values in enumerate(VALUES)})


SOURCES = {
    "hdf5": lambda: hdf5("source/a.h5", {"x": VALUES}),
    "chunked hdf5": lambda: hdf5("source/a.h5", {"x": VALUES}, chunks=VALUES[:1].shape, compression="gzip"),
    "netcdf 3": lambda: netcdf("NETCDF3_CLASSIC"),
    "netcdf 4": lambda: netcdf("NETCDF4"),
    "npy": lambda: np.save("source/a.npy", VALUES),
    "npz": lambda: np.savez_compressed("source/a.npz", x=VALUES),
    "zarr": zarr_store,
    "safetensors": safetensors_file,
    "parquet": lambda: parquet("source/a.parquet", {"x": list(VALUES.reshape(6, -1))}, row_group_size=1),
    "tar": lambda: tar("source/a.tar", {f"{number}.npy": saved(values) for number, values in enumerate(VALUES)}),
    "tgz": lambda: tar(
        "source/a.tgz", {f"{number}.npy": saved(values) for number, values in enumerate(VALUES)}, "w:gz"
    ),
    "png": lambda: files("png", encoded),
    "jpeg": lambda: files("jpg", lambda values: encoded(values, "JPEG")),
    "tiff": lambda: files("tif", lambda values: tiff(values.astype("u2"), compression="zlib")),
    "photos in tiff": lambda: files("tif", lambda values: encoded(values, "TIFF", compression="tiff_lzw")),
    "dataset": lambda: sf.build("source/a.sf", VALUES, lambda values: {"x": values}, workers=1, quiet=True),
}


@pytest.mark.parametrize(
    "kind, shuffle", [*((kind, None) for kind in SOURCES), ("chunked hdf5", 1), ("png", 1)], ids=str
)
def test_every_read_fails_once(tmp_path, kind, shuffle):
    Path("source").mkdir()
    SOURCES[kind]()
    code = f"""
        import errno, glob, shutil, sys, shardfeed as sf
        sys.path.append({str(ROOT / "tests")!r})
        from journals import finished_shards, shards_in
        from support import same
        from shardfeed._convert.plan import partition
        partition.SMALLEST = partition.COLUMN_WORK = 1
        reads, failing = variable("reads"), variable("failing")
        [source] = glob.glob("source/a.*") or ["source"]
        def convert(failing_read=-1):
            reads.value, failing.value = 0, failing_read
            return sf.convert(source, "d", skip_bad=True, shuffle={shuffle}, workers=1, quiet=True)
        expected = convert()[:]
        raised = kept = 0
        for number in range(0, reads.value, 1 + reads.value // 60):
            shutil.rmtree("d")
            finished = set()
            try:
                convert(number)
            except sf.Error as error:
                raised += 1
                named = "Input/output error" in str(error) and "damaged" not in str(error)
                assert named or "NetCDF: HDF error" in str(error), (number, error)
                finished = finished_shards("d")
            dataset = convert()
            same(dataset[:], expected)
            assert "skipped" not in dataset.metadata and finished <= shards_in("d"), number
            kept += bool(finished)
        print(raised, kept)
    """
    raised, kept = map(int, python(with_variables(code), env=preloading(FAILING_DISK, tmp_path)).stdout.split())
    assert raised and (kept or shuffle)


@pytest.mark.parametrize("skip_bad", [False, True])
@pytest.mark.parametrize(
    "kind, library, error, message",
    [
        ("chunked hdf5", "h5py.Dataset.__getitem__", MemoryError(), "ran out of memory"),
        ("chunked hdf5", "h5py.Dataset.__getitem__", OSError(errno.ENOSPC, "full"), "No space left"),
        ("png", "PIL.ImageFile.ImageFile.load", MemoryError(), "ran out of memory"),
        ("tar", "numpy.lib.format.read_magic", MemoryError(), "ran out of memory"),
    ],
    ids=str,
)
def test_a_lack_of_memory_or_room_is_not_damage(monkeypatch, kind, library, error, message, skip_bad):
    Path("source").mkdir()
    SOURCES[kind]()
    monkeypatch.setattr(partition, "SMALLEST", 1), monkeypatch.setattr(partition, "COLUMN_WORK", 1)
    add = journal.Journal.add

    def fail(*arguments, **options):
        raise error

    def add_then_fail(self, number, written):
        add(self, number, written)
        if number == 2:
            patch.setattr(library, fail)

    with monkeypatch.context() as patch, pytest.raises(sf.Error, match=f"{message}.*resume") as caught:
        patch.setattr(journal.Journal, "add", add_then_fail)
        sf.convert("source", "d", skip_bad=skip_bad, workers=1)
    finished = finished_shards("d")
    [found] = sf.convert("source", "d", skip_bad=skip_bad, workers=1)[:].values()
    same(found, VALUES)
    assert isinstance(caught.value, type(error)) and len(finished) == 3 and finished < shards_in("d")


def test_a_file_that_fails_to_open_once_is_not_skipped(monkeypatch):
    import netCDF4

    Path("source").mkdir()
    netcdf("NETCDF4")
    shutil.copy("source/a.nc", "source/b.nc")
    # The library hides the cause, so this is how a failed read looks.
    outcomes = itertools.chain([OSError(-101, "NetCDF: HDF error")], itertools.repeat(mock.DEFAULT))
    monkeypatch.setattr(netCDF4, "Dataset", mock.Mock(wraps=netCDF4.Dataset, side_effect=outcomes))
    assert len(sf.convert("source", "d", skip_bad=True, workers=1)) == 2 * len(VALUES)


def test_a_full_disk_under_the_spool(tmp_path):
    hdf5("a.h5", {"x": RNG.integers(0, 256, (64, 4096), "u1")}, chunks=(64, 16))
    full_for_temporary_files = """
        #include <sys/stat.h>
        long full = 1;
        ssize_t write(int file, const void *from, size_t n) {
            struct stat status;
            int has_no_name = file > 2 && !fstat(file, &status) && S_ISREG(status.st_mode) && !status.st_nlink;
            return full && has_no_name ? (errno = ENOSPC, -1) : REAL(write)(file, from, n);
        }
    """
    code = """
        import h5py, pytest, shardfeed as sf
        from shardfeed._convert.sources.arrays import slabs
        slabs.MAX_SLAB = 1 << 16
        with pytest.raises(sf.Error, match="cannot write a temporary file in .*d: No space left"):
            sf.convert("a.h5", "d", workers=1)
        variable("full").value = 0
        assert (sf.convert("a.h5", "d", workers=1)[:]["x"] == h5py.File("a.h5")["x"][:]).all()
    """
    python(with_variables(code), env=preloading(full_for_temporary_files, tmp_path))


@pytest.mark.parametrize("kind", ["npy", "raw", "hdf5", "netcdf 3", "safetensors", "arrow", "lmdb", "pt"])
def test_a_source_that_is_cut_short_while_it_is_read(kind):
    values = RNG.integers(0, 256, (48, 1 << 19), "u1")
    if kind == "npy":
        Path("a").write_bytes(saved(values))
    elif kind == "raw":
        values.tofile("a")
    elif kind == "hdf5":
        hdf5("a", {"x": values})
    elif kind == "netcdf 3":
        netcdf("NETCDF3_CLASSIC", "a", values)
    elif kind == "safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"x": values}, "a")
    elif kind == "arrow":
        pyarrow.feather.write_feather(pyarrow.table({"x": list(values)}), "a", "uncompressed", chunksize=1)
    elif kind == "lmdb":
        database("a", {str(number): pickle.dumps(row) for number, row in enumerate(values)}, subdir=False)
    else:
        torch = pytest.importorskip("torch")
        torch.save(torch.from_numpy(values), "a.pt"), Path("a.pt").rename("a")
    code = f"""
        import os, pytest, shardfeed as sf
        from shardfeed._storage.shard_writer import ShardWriter
        write = ShardWriter.write
        ShardWriter.write = lambda *arguments: (write(*arguments), os.truncate("a", 1 << 20))
        with pytest.raises(sf.Error, match="cut short|while it was being written"):
            sf.convert("a", "d", workers=1, raw={{"x": ("uint8", (1 << 19,))}} if {kind == "raw"} else None)
    """
    python(code)
    with pytest.raises(FileNotFoundError):
        sf.Dataset("d")
