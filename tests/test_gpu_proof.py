"""The logic of `python benchmarks/gpu`, without a GPU."""

import ast
import importlib.metadata
import os
import re
import runpy
import signal
import subprocess
import sys
import time
import tomllib
from unittest import SkipTest

import numpy as np
import pytest
import shardfeed as sf
import simulated_gpu
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from shardfeed._loader import device as delivery
from support import ROOT

sys.path.append(str(ROOT / "benchmarks" / "gpu"))
import baseline
import generated
import idle
import networks
import plan
import report
import setting
import soak
from checks import CHECKS
from jobs import Job

FOLDER = ROOT / "benchmarks" / "gpu"
REQUIRED = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], "torch"]
WAYS = pytest.mark.parametrize("own_copy", [False, True], ids=["ours", "the user's copy"])


@pytest.fixture(scope="module")
def owners():
    """The distributions behind each name that can be imported."""
    found = importlib.metadata.packages_distributions()
    return {name: set(map(canonicalize_name, each)) for name, each in found.items() if name != "shardfeed"}


def installed_with(requirements):
    found, waiting = set(), list(requirements)
    while waiting:
        wanted = Requirement(waiting.pop())
        name = canonicalize_name(wanted.name)
        if name not in found and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += importlib.metadata.requires(name) or []
    return found


def prove(*flags, **environment):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"} | environment
    return subprocess.run([sys.executable, FOLDER, *flags], capture_output=True, text=True, env=environment)


def test_the_whole_command_runs_with_only_the_wheel_and_torch(owners, tmp_path, tmp_path_factory):
    # torch does without optree, but imports it if it finds its metadata.
    allowed, temporary = installed_with(REQUIRED) | {"optree"}, tmp_path_factory.mktemp("t")
    hidden = [name for name, each in owners.items() if not each & allowed and name not in sys.stdlib_module_names]
    assert {"pytest", "torchvision"} <= set(hidden)
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules |= dict.fromkeys({hidden} - sys.modules.keys())"
    )
    done = prove("--rehearse", PYTHONPATH=str(tmp_path), TMPDIR=str(temporary), PATH="")
    assert done.returncode == 0, done.stdout + done.stderr

    sections = [section.splitlines() for section in done.stdout.split("### ")[1:]]
    assert all("NOT GPU FIGURES" in lines[0] for lines in sections)
    tables = [[line[2:-2].split(" | ") for line in lines if line.startswith("|")] for lines in sections]
    assert all(len(row) == len(table[0]) and all(row) for table in tables for row in table)
    machine, checks, soaks, transfers, idles = (table[2:] for table in tables)
    assert machine[0][1:4] == ["none", str(setting.CORES), torch.__version__]
    assert checks == [[name, "skipped: needs a CUDA device"] for name in CHECKS]
    assert [row[1:3] for row in soaks] == [["300", "0"]] * 2
    assert [row[0] for row in transfers] == ["records", "clips", "windows"]
    assert [re.split("[:,]", row[1])[0] for row in idles] == ["the device", "shardfeed", "shardfeed", "DataLoader"] * 2
    assert not list(temporary.glob("shardfeed-*"))


def test_it_imports_only_the_wheels_dependencies_and_torch(owners):
    files, imported = list(FOLDER.glob("*.py")), set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            imported |= {name.partition(".")[0] for name in names}
    imported -= {*sys.stdlib_module_names, "shardfeed", *(file.stem for file in files)}
    allowed = {canonicalize_name(Requirement(each).name) for each in REQUIRED}
    assert "torch" in imported and not [name for name in imported if not owners.get(name, set()) & allowed]


def test_without_a_gpu_it_says_so_and_fails():
    done = prove()
    assert done.returncode == 1 and "needs a CUDA device" in done.stdout and "Soak" not in done.stdout


def test_the_jobs_times_add_up_to_less_than_eight_minutes(tmp_path):
    seconds = sum(job.seconds for table in plan.tables(setting.full(tmp_path)) for job in table.jobs)
    assert seconds < runpy.run_path(str(FOLDER / "__main__.py"))["LAST_SECOND"] < 8 * 60


def test_a_job_that_fails_skips_crashes_or_hangs_is_shown_and_the_rest_run(capsys):
    def fails():
        yield ("half",)
        raise ValueError("a | b\nmore")

    def skips():
        raise SkipTest("needs more")

    jobs = [
        Job("hangs", 0.2, signal.pause),
        Job("fails", 60, fails),
        Job("skips", 60, skips),
        Job("crashes", 60, lambda: os._exit(3)),
        Job("works", 60, lambda: [("1", "2")]),
    ]
    assert report.show([report.Table("Jobs", ("job", "a", "b"), jobs)], time.monotonic()) == 3
    *lines, _, summary = capsys.readouterr().out.splitlines()
    assert lines[4:] == [
        "| hangs | **FAILED**: out of time |  |",
        "| fails | half |  |",
        r"| fails | **FAILED**: ValueError: a \| b |  |",
        "| skips | skipped: needs more |  |",
        "| crashes | **FAILED**: its process ended with status 3 |  |",
        "| works | 1 | 2 |",
    ]
    assert summary.startswith("3 failed and 1 skipped")


@pytest.fixture
def soaked(monkeypatch, make):
    """Soaks the simulated GPU, and returns the number of wrong batches."""
    gpu, values = simulated_gpu.Gpu(), soak.numbered(53)
    monkeypatch.setattr(delivery, "torch", gpu.torch)
    monkeypatch.setattr(soak, "torch", gpu.torch)

    class Queued(soak.Tally):
        def add(self, step, batch):
            add, memory = super().add, batch.memory
            gpu.current[0].work.append(lambda: add(step, memory))

    def run(own_copy):
        tally = Queued(values, torch.device("cpu"))
        done = soak.feed(make({"x": values}), tally, 1000, torch.device("cuda", 0), own_copy)
        gpu.synchronize()
        assert done["batches"] == 1000 and done["copy"] and done["compute"] and len(gpu.sides) == 1
        return int(tally.wrong)

    return run


@WAYS
def test_the_soak_passes_on_the_simulated_gpu(soaked, own_copy):
    assert soaked(own_copy) == 0


@WAYS
def test_the_soak_notices_a_dropped_wait(soaked, own_copy, monkeypatch):
    monkeypatch.setattr(simulated_gpu.Stream, "wait_event", lambda *arguments: None)
    assert soaked(own_copy)


@WAYS
def test_the_soak_notices_device_memory_reused_early(soaked, own_copy, monkeypatch):
    monkeypatch.setattr(simulated_gpu.OnDevice, "record_stream", lambda *arguments: None)
    assert soaked(own_copy)


def test_the_soak_notices_a_ring_of_pinned_buffers(soaked, monkeypatch):
    ring = [delivery._pinned((soak.BATCH, soak.WIDTH), np.dtype("i4")) for _ in range(40)]
    monkeypatch.setattr(delivery, "_pinned", lambda *arguments: ring.append(ring.pop(0)) or ring[-1])
    assert soaked(own_copy=True)


def test_one_wrong_value_fails_the_soak(tmp_path, monkeypatch):
    def spoiled(path, x):
        x = x.copy()
        x[21, 500] += 1
        return generated.written(path, x=x)

    monkeypatch.setattr(soak, "written", spoiled)
    with pytest.raises(AssertionError, match="100 batches had wrong values"):
        list(soak.run(setting.rehearsal(tmp_path), own_copy=False))


def test_the_idle_share_is_the_part_of_a_step_that_loading_adds():
    assert idle.row("a loader", 100, seconds=0.04, least=0.03) == ("a loader", "40.00", "2,500", "25.0%")


def test_a_step_trains_every_weight(tmp_path):
    network = networks.dense(9)
    before = [each.clone() for each in network.parameters()]
    idle.trainer(setting.rehearsal(tmp_path), network, torch.nn.MSELoss())(torch.ones(4, 3, 3), torch.full([4], 99.0))
    assert not any(map(torch.equal, before, network.parameters()))


def test_resnet50_has_the_size_and_the_work_of_torchvisions():
    from torch.utils.flop_counter import FlopCounterMode
    from torchvision.models import resnet50

    def measures(make):
        with torch.device("meta"):
            network, images = make(), torch.empty(2, 3, 224, 224)
        with FlopCounterMode(display=False) as counter:
            shape = network(images).shape
        return sum(each.numel() for each in network.parameters()), shape, counter.get_total_flops()

    assert measures(networks.resnet50) == measures(resnet50)


def test_the_baseline_has_the_same_windows(tmp_path):
    arrays = generated.grids(2)
    ours, theirs = generated.windows(tmp_path / "d", arrays), baseline.Windows(arrays)
    assert len(ours) == len(theirs) == 2 * 300 * 300
    for index in (0, 299, 45_150, 90_301, len(ours) - 1):
        window, target = theirs[index]
        assert window.shape == (161, 161) and np.array_equal(window, ours[index]["A"]) and target == ours[index]["B"]


def test_the_baseline_has_the_same_photos(tmp_path, monkeypatch):
    files = generated.photos(tmp_path / "photos", 3)
    assert all(80_000 < path.stat().st_size < 120_000 for path, _ in files)
    with Image.open(files[0][0]) as photo:
        assert photo.size == (500, 375)
    monkeypatch.setattr(baseline, "random_box", lambda width, height: (0, 0, width, height))
    dataset = sf.convert(tmp_path / "photos", tmp_path / "d", encoded=["image"], workers=1, quiet=True)
    recipe = {"image": [sf.Resize((224, 224)), sf.ToTensor(baseline.MEAN, baseline.STD)]}
    images, labels = next(iter(sf.Loader(dataset, 3, transforms=recipe, output=("image", "label"))))
    for ours, label, (theirs, their_label) in zip(images, labels, baseline.Photos(files, 224), strict=True):
        assert label == their_label and theirs.dtype == ours.dtype
        assert min((ours - each).abs().max() for each in (theirs, theirs.flip(2))) < 0.05
