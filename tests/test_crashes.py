"""Real processes that are killed or run out of room. rust/core/tests/crashes.rs has the power cuts."""

import fcntl

import pytest
import shardfeed as sf
from support import ROOT, python


def test_kills_at_random_moments(tmp_path):
    code = """
        import os, random, sys, time, numpy as np, shardfeed as sf
        from journals import finished_shards, shards_in
        os.chdir(sys.argv[1])
        random.seed(0)
        for value in range(1, 4):
            np.save(f"{value}.npy", np.full((2000, 500), value, "u1"))

        def write(kind, value):
            options = {"shard_size": "100kB", "append": kind == "append", "overwrite": kind == "overwrite"}
            if kind == "add":
                sf.add_fields("d", {"more": np.load("3.npy") if value == 3 else f"{value}.npy"}, shard_size="100kB", quiet=True)
            elif value == 3:
                with sf.Writer("d", **options) as writer:
                    writer.add_batch({"data": np.load("3.npy")})
            else:
                sf.convert(f"{value}.npy", "d", quiet=True, shuffle=None if value == 1 else 0, **options)

        def state():
            try:
                dataset = sf.Dataset("d")
            except FileNotFoundError as error:
                assert "unfinished" in str(error) or not os.path.exists("d") or not os.listdir("d"), error
                return []
            batches = sf.Loader(dataset, 2000, verify=True, to="numpy")
            rows = np.concatenate([values for batch in batches for values in batch.values()]).reshape(-1, 10**6)
            assert (rows == rows[:, :1]).all()
            return rows[:, 0].tolist()

        taken, outcomes = {}, set()
        for value in (1, 2, 3, 1, 2, 3):
            start = time.perf_counter()
            write("overwrite", value)
            taken[value] = time.perf_counter() - start
        for attempt in range(130):
            kind, value = random.choice(["write", "append", "overwrite", "add"]), random.choice([1, 2, 3])
            os.system("rm -r d")
            if kind != "write":
                with sf.Writer("d") as writer:
                    writer.add_batch({"data": np.zeros((2000, 500), "u1")})
            old, new = state(), [0] * (kind in ("append", "add")) + [value]
            if not (child := os.fork()):
                write(kind, value)
                os._exit(0)
            time.sleep(random.random() * 2 * taken[value])
            os.kill(child, 9), os.waitpid(child, 0)
            assert (found := state()) in (old, new), (kind, found)
            outcomes.add(found == new)
            finished = finished_shards("d")
            if found == old or value != 3:
                write(kind, value)
            assert state() == new and finished <= shards_in("d")
        assert outcomes == {False, True}
    """
    python(code, tmp_path, timeout=500, cwd=ROOT / "tests")


def test_a_full_disk_leaves_the_old_dataset(tmp_path):
    code = """
        import os, resource, signal, sys, numpy as np, pytest, shardfeed as sf
        os.chdir(sys.argv[1])
        np.save("old.npy", np.zeros(9)), np.save("new.npy", np.ones(400_000))
        np.savetxt("new.csv", np.ones(400_000), "%d", header="x", comments="")
        sf.convert("old.npy", "d")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        for limit in (100, 3000, 2_500_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            with pytest.raises(OSError, match="cannot write") as caught:
                sf.convert("new.npy", "d", overwrite=True)
            assert isinstance(caught.value, sf.Error)
            with pytest.raises(OSError, match="cannot write"):
                sf.add_fields("d", {"more": np.ones((9, 50_000))})
            with pytest.raises(OSError, match="cannot write"):
                sf.convert("new.csv", "d", overwrite=True)
            writer = sf.Writer("d", append=True)
            with pytest.raises(OSError):
                writer.add_batch({"data": np.ones(400_000)}), writer.close()
            assert sf.Dataset("d")[:]["data"].tolist() == [0] * 9
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert sf.convert("new.npy", "d", overwrite=True)[:]["data"].sum() == 400_000 and len(os.listdir("d")) == 3
    """
    python(code, tmp_path)


def test_a_conversion_that_fills_the_disk_resumes(tmp_path):
    code = """
        import os, resource, signal, sys, numpy as np, pytest, shardfeed as sf
        from journals import finished_shards, shards_in
        from shardfeed._convert.plan import partition
        os.chdir(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        partition.SMALLEST = partition.COLUMN_WORK = 1
        rows = [np.full(10 if n < 40 else 100_000, n) for n in range(41)]
        with sf.Writer("source", {"x": sf.Field("int64", (None,))}) as writer:
            writer.add_batch({"x": rows})
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
        with pytest.raises(OSError, match="cannot write"):
            sf.convert("source", "d", workers=1)
        finished = finished_shards("d")
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert all(np.array_equal(row["x"], rows[n]) for n, row in enumerate(sf.convert("source", "d", workers=1)))
        assert len(finished) > 3 and finished < shards_in("d") and len(sf.Dataset("d")) == 41
    """
    python(code, tmp_path, cwd=ROOT / "tests")


def test_a_second_writer_is_refused(tmp_path):
    with sf.Writer(tmp_path / "d") as writer:
        writer.add({"y": 1})
        with pytest.raises(FileExistsError, match="another writer"):
            sf.Writer(tmp_path / "d", overwrite=True)
    assert len(sf.Dataset(tmp_path / "d")) == 1


@pytest.mark.parametrize("earlier_closes_first", [False, True])
def test_two_writers_cannot_mix_where_locks_do_nothing(tmp_path, monkeypatch, earlier_closes_first):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    writers = []
    for value in (1, 2):
        writers.append(sf.Writer(tmp_path / "d", shard_size=16))
        writers[-1].add_batch({"y": [value] * 9})
    if not earlier_closes_first:
        writers[1].close()
    with pytest.raises(sf.Error, match="another writer has taken over"):
        writers[0].close()
    writers[1].close()
    assert sf.Dataset(tmp_path / "d")[:]["y"].tolist() == [2] * 9
