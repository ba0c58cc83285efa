"""The promises of docs/guarantees.md that no other file tests, in the order of that page."""

import errno
import json
import os
import pickle
import shutil

import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from PIL import Image
from preload import preloading, with_variables
from support import cli, forge, joined, loader, path_of, python, same


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def change(path, at, data):
    """Writes into a file, and leaves its times as they were."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def shards(dataset):
    """In the order of their samples."""
    return [file.path for file in dataset._view.stores[0].native.files()]


def linked(values, name="a.npy"):
    np.save(name, values)
    return sf.convert([name], "d.sf", link=True, quiet=True)


# Crashes


@pytest.mark.parametrize("old", [False, True])
def test_a_writer_that_is_killed_leaves_the_old_dataset_or_an_unfinished_one(old):
    code = """
        import os, sys, numpy as np, shardfeed as sf
        with sf.Writer("d.sf", overwrite=True, shard_size=800) as writer:
            writer.add_batch({"y": np.full(1000, int(sys.argv[1]))})
            if sys.argv[2] == "killed":
                os.kill(os.getpid(), 9)
    """
    if old:
        python(code, 1, "whole")
    assert python(code, 2, "killed", check=False).returncode == -9
    if old:
        same(joined(loader(sf.Dataset("d.sf"), 99, verify=True))["y"], np.full(1000, 1))
    else:
        with pytest.raises(FileNotFoundError, match=r"unfinished.*run the same command or program again"):
            sf.Dataset("d.sf")
    python(code, 2, "whole")
    same(sf.Dataset("d.sf")[:]["y"], np.full(1000, 2))


@pytest.fixture(scope="module")
def syncs_printed(tmp_path_factory):
    source = r"""
        static int print_synced(int file, long call) {
            char link[64], path[4096] = "";
            sprintf(link, "/proc/self/fd/%d", file);
            if (readlink(link, path, sizeof path - 1) > 0) dprintf(1, "sync %s\n", path);
            return syscall(call, file);
        }
        int fsync(int file) { return print_synced(file, SYS_fsync); }
        int fdatasync(int file) { return print_synced(file, SYS_fdatasync); }
        int rename(const char *from, const char *to) {
            if (strstr(to, "d.sf/manifest.json")) dprintf(1, "commit %s\n", from);
            return REAL(rename)(from, to);
        }
    """
    return preloading(source, tmp_path_factory.mktemp("syncs"))


@pytest.mark.parametrize(
    "write",
    [
        'writer = sf.Writer("new/d.sf", shard_size=800); writer.add_batch({"y": np.arange(500)}); writer.close()',
        'sf.convert("a.npy", "new/d.sf", shard_size=800)',
        'sf.convert("a.npy", "new/d.sf", shard_size=800, shuffle=0)',
    ],
    ids=["writer", "convert", "shuffle"],
)
def test_all_is_synced_before_a_write_returns(tmp_path, syncs_printed, write):
    np.save("a.npy", np.arange(500))
    code = f"import os, numpy as np, shardfeed as sf; {write}; os._exit(0)"
    lines, folder = python(code, env=syncs_printed).stdout.splitlines(), tmp_path / "new/d.sf"
    (commit,) = (at for at, line in enumerate(lines) if line.startswith("commit "))
    files = [*folder.glob("*.shard"), *folder.glob("*.index"), lines[commit].removeprefix("commit ")]
    assert len(files) > 5 and {f"sync {path}" for path in [*files, folder]} <= set(lines[:commit])
    assert f"sync {folder}" in lines[commit:]
    assert {f"sync {tmp_path}", f"sync {folder.parent}"} <= set(lines)


@pytest.mark.parametrize("shuffle", [None, 0])
def test_an_overwrite_removes_only_files_named_like_its_own(tmp_path, shuffle):
    np.save("a.npy", np.arange(9))
    old = shards(sf.convert("a.npy", "d.sf", quiet=True))
    names = ["notes.txt", "a.shard", "b.index", "c.tmp", "f" * 32 + ".bak", "f" * 33 + ".shard"]
    others = [tmp_path / "d.sf" / name for name in [*names, "inner/" + "f" * 32 + ".shard"]]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    sf.convert("a.npy", "d.sf", overwrite=True, cast={"data": "int8"}, shuffle=shuffle, quiet=True)
    with sf.Writer("d.sf", overwrite=True) as writer:
        writer.add({"y": 1})
    assert [path.read_text() for path in others] == ["mine"] * len(others) and not old[0].exists()


@pytest.mark.parametrize("output", ["d.sf", "alias", "d.sf/inner", "alias/inner", "d.sf/../d.sf"])
def test_no_name_of_a_source_is_taken_as_the_output(make, output):
    shutil.copytree(path_of(make({"y": np.arange(5)})), "d.sf")
    os.symlink("d.sf", "alias")
    before = sorted(os.listdir("d.sf"))
    with pytest.raises(sf.Error, match="another path"):
        sf.convert("d.sf", output, overwrite=True, quiet=True)
    assert sorted(os.listdir("d.sf")) == before


# Damage


def test_a_damaged_row_table_is_found_without_verify(make, io):
    dataset = make({"text": ["a", "bc", "def"]})
    _, _, (extent,), _, _ = plain_reader.read_index(path_of(dataset))
    (shard,) = shards(dataset)
    change(shard, shard.read_bytes().index(np.array([1, 3, 6]).tobytes(), extent["offset"]), b"\2")
    with pytest.raises(sf.CorruptError, match="damaged row table"):
        dataset[0]
    with pytest.raises(sf.CorruptError, match="damaged row table"):
        list(loader(dataset, 1, io=io))


def test_bytes_changed_in_place_are_delivered_unless_verified(make, io):
    dataset = make({"y": np.arange(1000)})
    assert dataset[7]["y"] == 7
    change(shards(dataset)[0], 7 * 8, b"\x09")
    assert dataset[7]["y"] == joined(loader(dataset, 100, io=io))["y"][7] == 9
    with pytest.raises(sf.CorruptError, match="fails its checksum"):
        next(iter(loader(dataset, 100, io=io, verify=True)))


@pytest.mark.parametrize("what", ["size", "time", "start", "end", "middle"])
def test_a_linked_file_is_known_by_its_size_time_and_ends(what):
    linked(np.zeros(50_000, "u1"))
    size = os.path.getsize("a.npy")
    if what == "time":
        os.utime("a.npy", (1, 1))
    else:
        change("a.npy", {"size": size, "start": 200, "end": size - 200, "middle": size // 2}[what], b"\1")
    if what == "middle":
        assert sf.Dataset("d.sf")[:]["data"].sum() == 1
    else:
        with pytest.raises(sf.CorruptError, match="has changed"):
            sf.Dataset("d.sf")[0]


# Files that change under a loader


def test_an_append_shows_in_no_dataset_that_is_open_or_pickled(make, io):
    dataset = make({"y": np.arange(10)}, metadata={"round": 1})
    pickled = pickle.dumps(dataset)
    with sf.Writer(path_of(dataset), append=True, metadata={"round": 2}) as writer:
        writer.add_batch({"y": np.arange(10, 20)})
    for snapshot in (dataset, pickle.loads(pickled)):
        same(joined(loader(snapshot, 3, io=io))["y"], np.arange(10))
        assert (len(snapshot), snapshot[-1]["y"], snapshot.stats("y").max) == (10, 9, 9)
    assert dataset.metadata == {"round": 1} and len(sf.Dataset(path_of(dataset))) == 20


def test_after_an_overwrite_indexing_gives_the_old_data_or_raises(make):
    dataset = make({"y": np.arange(20)}, shard_size=80)
    dataset[0]
    with sf.Writer(path_of(dataset), overwrite=True, shard_size=80) as writer:
        writer.add_batch({"y": -np.arange(20)})
    same(dataset[:10]["y"], np.arange(10))
    with pytest.raises(sf.CorruptError, match="overwritten"):
        dataset[:]


@pytest.fixture(scope="module")
def failing_disk(tmp_path_factory):
    source = """
        long failure;
        ssize_t pread64(int file, void *to, size_t count, off64_t at) {
            /* Reads of a shard's trailer go through, so that it is the values that fail. */
            return failure && count > 24 && FROM_SHARDFEED ? (errno = failure, -1) : REAL(pread64)(file, to, count, at);
        }
        long on_syscall(long number, long *a) {
            int reads = number == SYS_preadv2 || number == SYS_io_submit;
            return failure && reads ? (errno = failure, -1) : real_syscall(number, a);
        }
    """
    return preloading(source, tmp_path_factory.mktemp("failing"))


@pytest.mark.parametrize("io", ["pread", "direct"])
@pytest.mark.parametrize(("number", "kind"), [(errno.EIO, "OSError"), (errno.ESTALE, "sf.CorruptError")])
def test_a_read_error_is_raised_and_the_pass_goes_on_once_it_is_over(make, failing_disk, io, number, kind):
    code = f"""
        import sys, numpy as np, pytest, shardfeed as sf
        batches = iter(sf.Loader(sf.Dataset(sys.argv[1]), 100, io={io!r}, memory="12MiB", to="numpy", output="y"))
        seen = [next(batches)]
        variable("failure").value = {number}
        with pytest.raises({kind}, match="shard") as caught:
            seen.extend(batches)
        assert isinstance(caught.value, sf.Error) and getattr(caught.value, "errno", {number}) == {number}
        variable("failure").value = 0
        assert (np.concatenate([*seen, *batches]).ravel() == np.arange(4_000_000)).all()
    """
    python(with_variables(code), path_of(make({"y": np.arange(4_000_000).reshape(-1, 1000)})), env=failing_disk)


@pytest.mark.parametrize("zeros", [0, 100, 20_000])
def test_a_cut_is_found_in_a_linked_file_that_ends_in_zeros(zeros):
    dataset = linked(np.concatenate([np.ones(10_000, "u1"), np.zeros(zeros, "u1")]))
    assert dataset[9999]["data"] == 1
    os.truncate("a.npy", os.path.getsize("a.npy") - zeros - 5)
    with pytest.raises(sf.CorruptError, match="cut short"):
        dataset[9999]


@pytest.mark.parametrize(
    ("files", "rows", "batch", "options"),
    [(256, 5, 1025, {}), (600, 3, 1024, {}), (600, 3, 1800, {"verify": True}), (600, 3, 1800, {"io": "pread"})],
    ids=["few files", "few samples", "verify", "pread"],
)
def test_a_cut_within_a_page_is_found_right_up_to_the_stated_gap(make, files, rows, batch, options):
    dataset = make({"y": np.ones(rows * files, "i8")}, shard_size=8 * rows)
    assert len(shards(dataset)) == files and joined(loader(dataset, batch, **options))["y"].all()
    os.truncate(shards(dataset)[3], 10)
    with pytest.raises(sf.CorruptError):
        next(iter(loader(dataset, batch, **options)))


def test_once_a_read_has_faulted_no_batch_skips_the_look(make):
    dataset, other = make({"y": np.ones(1800, "i8")}, shard_size=24), make({"y": [1]})
    dataset[:], other[:]
    os.truncate(shards(dataset)[3], 10), os.truncate(shards(other)[0], 0)
    for each in (other, dataset):
        with pytest.raises(sf.CorruptError, match="cut short"):
            each[:]


def test_a_bus_signal_reaches_the_programs_own_handler_every_time(dataset):
    code = """
        import os, signal, sys, shardfeed as sf
        signal.signal(signal.SIGBUS, lambda *ignored: print("handled"))
        for _ in range(3):
            sf.Dataset(sys.argv[1])[0]
            signal.raise_signal(signal.SIGBUS)
    """
    assert python(code, path_of(dataset)).stdout.split() == ["handled"] * 3


# Datasets from strangers


def test_opening_and_reading_run_no_code(make):
    payload = b"cbuiltins\nprint\n(Vran\ntR."
    text = "__import__('builtins').print('ran')"
    hostile = make({text: [payload], "text": [text]}, metadata={"classes": [text], "pickle": payload})
    code = """
        import sys, shardfeed as sf
        def use(path):
            dataset = sf.Dataset(path)
            dataset[0], dataset.metadata, repr(dataset), dataset.source_of(0), list(sf.Loader(dataset, 1, to="numpy"))
        use(sys.argv[1])  # imports all that is needed
        events = set()
        sys.addaudithook(lambda event, arguments: events.add(event))
        use(sys.argv[2])
        print(sorted(events & {"exec", "compile", "import", "pickle.find_class", "os.system", "subprocess.Popen", "ctypes.dlopen"}))
    """
    assert python(code, path_of(make({"text": ["a"]})), path_of(hostile)).stdout == "[]\n"


@pytest.mark.parametrize("pattern", ["manifest.json", "*.index"])
@pytest.mark.parametrize("kind", ["link", "pipe", "folder"])
def test_the_manifest_and_the_index_must_be_regular_files(make, tmp_path, pattern, kind):
    (path,) = path_of(make({"y": [1]})).glob(pattern)
    outside = path.rename(tmp_path / "outside")
    {"link": lambda: path.symlink_to(outside), "pipe": lambda: os.mkfifo(path), "folder": path.mkdir}[kind]()
    with pytest.raises(sf.Error, match=r"symbolic link|not a regular file"):
        sf.Dataset(path.parent)


def test_a_shard_that_becomes_a_link_as_it_is_opened_is_not_followed(make, tmp_path):
    source = """
        int open64(const char *path, int flags, ...) {
            if (strstr(path, ".shard") && !rename(path, getenv("OUTSIDE")) && symlink(getenv("OUTSIDE"), path)) abort();
            return REAL(open64)(path, flags, 0666);
        }
    """
    code = """
        import sys, pytest, shardfeed as sf
        with pytest.raises(sf.Error, match="symbolic link"):
            sf.Dataset(sys.argv[1])[0]
    """
    python(code, path_of(make({"y": [1]})), env=preloading(source, tmp_path) | {"OUTSIDE": str(tmp_path / "outside")})


def test_a_linked_file_must_be_regular_too():
    linked(np.arange(5))
    os.remove("a.npy"), os.mkfifo("a.npy")
    with pytest.raises(sf.CorruptError, match="not a regular file"):
        sf.Dataset("d.sf")[0]


def test_info_lists_the_linked_files():
    names = [f"{number}.npy" for number in range(60)]
    for name in names:
        np.save(name, np.arange(5))
    sf.convert(names, "d.sf", link=True, quiet=True)
    assert json.loads(cli("info", "d.sf", "--json").stdout)["linked"] == [f"../{name}" for name in names]
    printed = cli("info", "d.sf").stdout
    assert "60 files" in printed and printed.count(".npy") == 50 and "--json lists all" in printed


@pytest.mark.parametrize("word", ["file", "offset", "bytes", "rows"])
def test_an_extent_that_points_outside_its_shard_is_refused_on_opening(make, word):
    def edit(index):
        np.frombuffer(index, plain_reader.EXTENT, 1, 40 + plain_reader.FILE.itemsize)[word] = 1 << 20

    path = path_of(make({"y": np.arange(5)}))
    forge(path, change_index=edit)
    with pytest.raises(sf.CorruptError, match=r"\.index"):
        sf.Dataset(path)


@pytest.mark.parametrize("key", ["units", "calendars"])
def test_a_meaning_is_printed_as_text(make, key):
    times = {"units": {"t": "days since 2000-01-01"}}
    odd = times | {key: {"t": "x\x1b[2J"}}
    with pytest.raises(sf.Error, match=r"2[jJ]") as caught:
        sf.concat([make({"t": [1]}, metadata=metadata) for metadata in (times, odd)])
    assert str(caught.value).isprintable()


def test_the_name_of_a_linked_file_is_printed_as_text():
    name = "é\x1b[2J\n\u202e\x9b.npy"
    linked(np.arange(5), name)
    printed = [cli("info", "d.sf").stdout]
    os.remove(name)
    with pytest.raises(sf.CorruptError) as caught:
        sf.Dataset("d.sf")[0]
    printed += [str(caught.value), cli("verify", "d.sf", check=False).stdout, cli("bench", "d.sf", check=False).stderr]
    for text in printed:
        assert "é\\" in text and "[2J\\n" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("ending", "options"), [("png", {}), ("tif", {"compression": "tiff_deflate"})])
def test_an_image_just_past_the_limit_of_pixels_is_refused(ending, options):
    os.mkdir("images")
    Image.new("1", (13_400, 13_400)).save(f"images/large.{ending}", **options)
    with pytest.raises(sf.Error, match="limit"):
        sf.convert("images", "d.sf", quiet=True)
