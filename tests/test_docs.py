"""Runs the Python and shell examples of each page, in order, in a folder that has the files that they name."""

import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import shardfeed as sf
from support import ROOT, database, hdf5

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "cloud.md":
        request.getfixturevalue("proxy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    rng = np.random.default_rng(0)
    hdf5("data.h5", {"x": rng.random((500, 8), "f4"), "y": np.arange(500) % 4})
    hdf5("clips.h5", {"mykey": rng.random((10, 4, 5, 6), "f4")})
    os.mkdir("train"), os.mkdir("grids")
    for n in range(6):
        hdf5(f"train/{n}.h5", {"epsilon": rng.random((8, 8)), "field": rng.random((3, 8, 8))})
        hdf5(f"grids/{n}.h5", {"A": rng.random((30, 30)), "B": rng.random((30, 30))})
    database("values_lmdb", {"0": bytes(7200)}), database("labels_lmdb", {"0": bytes(8)})
    if re.search(r"photos[/\"]|images/", page.read_text()):
        subprocess.run([sys.executable, ROOT / "examples/draw_shapes.py", ".", "20"], check=True)
    for script in re.findall(r"`python (examples/write_\w+\.py) \.`", page.read_text()):
        subprocess.run([sys.executable, ROOT / script, "."], check=True)
    names = {"step": lambda x, y: x.sum() + y.sum()}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "sh":
            assert subprocess.run(["sh", "-ec", code]).returncode == 0
        else:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or re.search(
            f"^#+ {anchor.replace('-', ' ')}$", path.read_text().replace("'", ""), re.IGNORECASE | re.MULTILINE
        ), anchor


def test_the_reference_has_every_public_name_and_argument():
    text = (ROOT / "docs/api.md").read_text() + (ROOT / "docs/converting.md").read_text()
    names = [f"sf.{name}" for name in sf.__all__]
    names += [name for kind in (sf.Dataset, sf.Loader, sf.Writer) for name in vars(kind) if not name.startswith("_")]
    names += [
        name for each in (sf.Loader, sf.convert, sf.build, sf.Writer) for name in inspect.signature(each).parameters
    ]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
