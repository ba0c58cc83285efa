import json
import os
import pickle
import shutil
from pathlib import Path
from unittest import mock

import golden_arrays
import golden_blocks
import golden_images
import golden_pickles
import golden_values
import golden_work
import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from shardfeed._convert.run.conversion import Conversion
from sources import PICTURE, encoded, write
from support import cli, hdf5, order, path_of, same

GOLDEN = Path(__file__).parent / "golden"
PINNED = json.loads((GOLDEN / "pinned.json").read_text())


@pytest.mark.parametrize("fresh", [False, True], ids=["golden", "written now"])
def test_every_type_reads_the_same_here_and_from_the_document(make, fresh):
    expected = golden_values.every_type()
    dataset = make(expected, fields=golden_values.RAGGED, shard_size=1500) if fresh else sf.Dataset(GOLDEN / "types.sf")
    columns, _ = plain_reader.read(path_of(dataset))
    columns["bfloat16"] = [row.view(expected["bfloat16"].dtype) for row in columns["bfloat16"]]
    for row in range(5):
        same(dataset[row], {name: values[row] for name, values in expected.items()})
        same({name: values[row] for name, values in columns.items()}, dataset[row])
    assert dataset.stats("int8").mean == pytest.approx(expected["int8"].mean())
    golden = sf.Dataset(GOLDEN / "types.sf")._view
    assert (dataset._view.digest(), dataset._view.layout_digest()) == (golden.digest(), golden.layout_digest())


def test_images_and_the_draws_for_them_never_change(simd):
    dataset = sf.Dataset(GOLDEN / "images.sf")
    assert golden_images.checksums(dataset) == json.loads((GOLDEN / "images.json").read_text())
    columns, _ = plain_reader.read(GOLDEN / "images.sf")
    for row, sample in enumerate(dataset):
        same({name: values[row] for name, values in columns.items()}, sample)


@pytest.mark.parametrize("fresh", [False, True], ids=["golden", "written now"])
def test_arrays_read_the_same_here_and_from_the_document(here, fresh):
    dataset = golden_arrays.write() if fresh else sf.Dataset(GOLDEN / "arrays.sf")
    expected = golden_arrays.FIRST | golden_arrays.APPENDED
    same(dict(dataset.arrays), expected)
    strings = {"names": [b"sea", "Ålesund".encode(), b""], "codes": [b"\xff", b"ab"]}
    same(plain_reader.read_arrays(path_of(dataset)), expected | strings)


@pytest.mark.parametrize("fresh", [False, True], ids=["golden", "written now"])
@pytest.mark.parametrize("name", ["compressed", "chunks"])
def test_blocks_read_the_same_here_and_from_the_document(here, name, fresh):
    if fresh:
        golden_blocks.write()
    else:
        shutil.copytree(GOLDEN, ".", dirs_exist_ok=True)
        cli("verify", f"{name}.sf", "--relink")  # a checkout has new times
    dataset, (columns, _) = sf.Dataset(f"{name}.sf"), plain_reader.read(Path(f"{name}.sf"))
    expected = golden_blocks.COMPRESSED if name == "compressed" else golden_blocks.CHUNKS
    assert len(dataset) == 5
    for row, sample in enumerate(dataset):
        same(sample, {name: values[row] for name, values in expected.items()})
        same({name: values[row] for name, values in columns.items()}, sample)


def test_links_appends_shuffles_and_origins(tmp_path):
    path = shutil.copytree(GOLDEN, tmp_path / "golden") / "features.sf"
    cli("verify", path, "--relink")  # a checkout has new times
    dataset, (columns, sources) = sf.Dataset(path), plain_reader.read(GOLDEN / "features.sf")
    same(dataset[:]["x"], np.stack(columns["x"]))
    expected = [f"linked.npy:{n}" for n in range(4)] + [f"rows.h5:{n}" for n in range(6)] + ["one.h5", "k11", "k12"]
    assert dataset.source_of(slice(None)) == sources == [expected[n] for n in dataset[:]["x"][:, 0]] != expected


def test_orders_and_saved_states_never_change():
    dataset = sf.Dataset(GOLDEN / "types.sf")
    assert golden_values.orders(dataset) == PINNED["orders"]
    loader = golden_values.resumable(dataset)
    loader.load_state_dict(PINNED["state"])
    assert order(loader) == PINNED["rest"]


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """In a copy of what release 0.1.0 left behind."""
    monkeypatch.chdir(shutil.copytree(GOLDEN / "0.1.0", tmp_path / "earlier"))
    golden_work.pin_times()


def shards(folder):
    return set(Path(folder).glob("*.shard"))


NAMES = [f"n{n}" for n in (4, 0, 3, 0, 1, 2, 3, 4, 5, 1, 2)]


@pytest.mark.parametrize("appends", [0, 1, 40])
def test_earlier_pickles_and_states_load_also_after_appends(earlier, appends):
    saved = json.loads(Path("state.json").read_text())
    fresh = golden_work.view()
    for number in range(appends):
        golden_work.add_rows([6 + number], append=True)
    view = pickle.loads(Path("view.pickle").read_bytes())
    assert view[:]["name"] == NAMES and view[2]["x"].tolist() == [3, 3, 3]
    pickled = pickle.loads(Path("loader.pickle").read_bytes())
    for feeder in (pickled, golden_work.mixed(fresh), golden_work.mixed(pickle.loads(pickle.dumps(view)))):
        feeder.load_state_dict(saved["state"])
        assert feeder.state_dict() == saved["state"] | {"layout": fresh._view.layout_digest()}
        assert list(feeder) == saved["rest"]


@pytest.fixture
def pinned(earlier, monkeypatch):
    monkeypatch.chdir("objects")
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", ["weighted", "blocks"])
def test_an_earlier_loader_with_views_and_transforms_gives_the_same_batches(pinned, name):
    expected, pickled = pinned[name], Path(f"{name}.pickle").read_bytes()
    old, sampler, _ = pickle.loads(pickled)
    assert expected["state"].items() <= old.state_dict().items()
    assert golden_pickles.plain(old) == expected["next"]
    sampler.set_epoch(3)
    assert golden_pickles.plain(old) == expected["next"]

    for feeder in (old, pickle.loads(pickle.dumps(old)), golden_pickles.loaders(sf.Dataset("grids.sf"))[name]):
        feeder.load_state_dict(expected["state"])
        assert [golden_pickles.plain(feeder) for _ in range(2)] == [expected["rest"], expected["next"]]


def test_earlier_pickles_of_results_load(pinned):
    *old, error, report = pickle.loads(Path("results.pickle").read_bytes())
    *new, raised = golden_pickles.results(sf.Dataset("grids.sf"))
    assert list(map(repr, old)) == list(map(repr, new))
    assert (type(error), str(error)) == (type(raised), str(raised)) and report.samples == 28


def test_torch_loads_an_earlier_checkpoint_that_holds_transforms(pinned):
    torch = pytest.importorskip("torch")
    with torch.serialization.safe_globals([sf.RandomFlip, sf.RandomCrop, sf.From]):
        assert repr(torch.load("checkpoint.pt")) == repr(golden_pickles.CHECKPOINT)


def test_a_loader_takes_no_attribute_that_an_earlier_subclass_was_free_to_use(dataset):
    assert set(vars(sf.Loader(dataset, 4, to="numpy"))) == {"_dataset", "_sampling", "_engine"}


def test_an_earlier_shuffling_conversion_resumes_after_its_first_pass(pinned, monkeypatch):
    monkeypatch.setattr("shardfeed._convert.run.shuffle.Sorting.write", mock.Mock(side_effect=AssertionError))
    assert golden_pickles.shuffled()[:]["data"].tolist() == pinned["shuffled"]


def test_an_earlier_pickle_refuses_other_data(earlier):
    golden_work.add_rows(range(1, 7), overwrite=True)
    golden_work.add_rows([7], append=True)
    with pytest.raises(sf.Error, match="overwritten"):
        pickle.loads(Path("view.pickle").read_bytes())


def test_an_earlier_dataset_with_an_append_has_the_digests_of_a_new_one(earlier):
    golden_work.add_rows([6, 7], append=True)
    grown = sf.Dataset("rows.sf")._view
    assert None not in grown.stores[0].lengths
    golden_work.add_rows(range(8), overwrite=True)
    assert grown.layout_digest() == sf.Dataset("rows.sf")._view.layout_digest()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("output", golden_work.CONVERSIONS)
def test_an_earlier_conversion_is_up_to_date(earlier, capsys, output):
    before = shards(output)
    golden_work.CONVERSIONS[output]()
    assert shards(output) == before and "up to date" in capsys.readouterr().err


def test_an_earlier_append_adds_nothing_again_once_its_step_is_folded(earlier):
    for number in range(40):
        with sf.Writer("appended.sf", append=True) as writer:
            writer.add({"data": 5 + number})
    assert golden_work.CONVERSIONS["appended.sf"]()[:]["data"].tolist() == list(range(45))


def test_what_an_earlier_conversion_did_not_note_is_not_trusted_once_it_changes(earlier):
    hdf5("part.h5", {"x": np.arange(4) + 7})
    with pytest.warns(UserWarning, match=r"part\.h5.* changed afterwards"):
        sf.convert("virtual.h5", "virtual.sf")
    assert sf.convert("virtual.h5", "virtual.sf", overwrite=True)[:]["x"].tolist() == [7, 8, 9, 10]

    with sf.Writer("cut.sf", golden_work.FIELDS) as writer:
        values = np.concatenate([row["x"] for row in sf.Dataset("rows.sf")])
        writer.add_batch({"x": np.split(values, [1, 2, 3, 4, 5]), "name": sf.Dataset("rows.sf")[:]["name"]})
    os.utime("cut.sf/manifest.json", (0, 0))
    assert sf.convert(sf.Dataset("cut.sf"), "copied.sf", overwrite=True)[0]["x"].tolist() == [1]


def test_an_earlier_build_is_reused(earlier):
    calls = []
    golden_work.build("numbers.sf", [1, 2], calls, overwrite=True)
    assert golden_work.build("numbers.sf", [3], calls, append=True)[:]["y"].tolist() == [10, 20, 30]
    with pytest.warns(UserWarning, match="only the number of such items"):
        assert golden_work.build("scalars.sf", np.array([1, 2]), calls)[:]["y"].tolist() == [10, 20]
    assert calls == []
    assert golden_work.build("scalars.sf", np.array([7, 8]), calls, overwrite=True)[:]["y"].tolist() == [70, 80]


def test_earlier_unfinished_work_is_resumed(earlier):
    calls, before = [], shards("stopped.sf")
    assert golden_work.build("stopped_build.sf", range(4), calls)[:]["y"].tolist() == [0, 10, 20, 30]
    assert calls == [2, 3]
    assert sf.convert("a.npy", "stopped.sf")[:]["data"].tolist() == [0, 1, 2]
    assert before and shards("stopped.sf") == before


def test_parts_are_not_resumed_if_their_source_was_interpreted_in_another_way(here, monkeypatch):
    write({"a/0.png": encoded(PICTURE)})
    work = Conversion._work
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # 0.1.0 did not note the fields.
        patch.setattr(Conversion, "_work", lambda *args: {k: v for k, v in work(*args).items() if k != "fields"})
        patch.setattr("shardfeed._storage.transaction.Transaction.commit", mock.Mock(side_effect=KeyboardInterrupt))
        sf.convert("a", "d")
    before = shards("d")
    with pytest.warns(UserWarning, match="another version of shardfeed read its sources in another way"):
        same(sf.convert("a", "d")[0]["image"], PICTURE)
    assert before and not before & shards("d")
