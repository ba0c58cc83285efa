import json
import shutil
from pathlib import Path

import golden_values
import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from support import cli, order, path_of, same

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
    assert dataset._view.digest() == sf.Dataset(GOLDEN / "types.sf")._view.digest()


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
