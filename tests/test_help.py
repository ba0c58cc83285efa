"""What `help()`, `repr` and a wrong keyword tell someone who has not read the docs."""

import doctest
import inspect
import json
import os
import re
import sys

import numpy as np
import pytest
import shardfeed as sf
from support import hdf5, loader, python

PUBLIC = {name: getattr(sf, name) for name in sf.__all__}
MEMBERS = {
    f"{kind.__name__}.{name}": member
    for kind in (sf.Dataset, sf.Loader, sf.Writer, sf.MinMax, sf.Standardize)
    for name, member in inspect.getmembers(kind)
    if not name.startswith("_")
}


def check_help(thing, **names):
    text = inspect.getdoc(thing)
    assert text
    if isinstance(thing, property):
        return
    if callable(thing) and thing not in (sf.Error, sf.CorruptError):
        arguments = set(inspect.signature(thing).parameters) - {"self"}
        assert {name for name in arguments if not re.search(rf"`{name}`|^    {name}: ", text, re.MULTILINE)} == set()

    hdf5("data.h5", {"x": np.ones((500, 8), "f4"), "y": np.arange(500) % 4})
    sf.convert("data.h5", "data.sf", quiet=True)
    with sf.Writer("grids.sf") as writer:
        writer.add_batch({"grid": np.random.default_rng(0).random((6, 3, 16, 16), "f4")})
    with sf.Writer("photos.sf", {"image": sf.Field("uint8", (None, None, 3), encoding="image")}) as writer:
        writer.add_batch({"image": [np.zeros((40 + n, 50, 3), "u1") for n in range(4)]})
    with sf.Writer("text.sf", {"tokens": sf.Field("uint16", (None,))}) as writer:
        writer.add_batch({"tokens": [np.full(n, n) for n in range(1, 41)]})
    example = doctest.DocTestParser().get_doctest(text, {"sf": sf, "np": np, "json": json, **names}, "help", None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", ["shardfeed", *PUBLIC, *MEMBERS])
def test_help_names_every_argument_and_has_an_example_that_runs(here, name):
    check_help({"shardfeed": sf, **PUBLIC, **MEMBERS}[name])


@pytest.mark.trainers
@pytest.mark.parametrize(
    ("module", "name"), [("keras", "KerasDataset"), ("tensorflow", "tf_dataset"), ("transformers", "Trainer")]
)
def test_help_of_the_adapters(here, module, name):
    code = f"""
        from test_help import check_help
        from shardfeed.integrations.{module} import {name}
        check_help({name}, {name}={name})
    """
    python(code, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})


@pytest.mark.parametrize(
    "text",
    [
        "MinMax(min=0.0, max=[1.0, 2.0], to=(-1.0, 1.0), nan=0.0)",
        "Standardize(mean=[[0.5], [0.25]], std=2.0)",
        "Cast(dtype='bfloat16')",
        "Permute(2, 0, 1)",
        "CenterCrop(size=(3, 3), axes=(0, 1))",
        "RandomCrop(size=(3,), axes=(-1,), pad=(2,))",
        "RandomCrop(size=(3,), axes=(0,), pad_if_needed=True, fill={'mask': 255})",
        "CenterCrop(size=(3,), axes=(0,), keep_short=True)",
        "RandomFlip(axes=(1,), p=0.25)",
        "RandomRot90(axes=(0, 1))",
        "Resize(size=256, crop=(224, 224), axes=(0, 1), interpolation='bicubic')",
        "RandomResizedCrop(size=(8, 8), scale=(0.5, 1.0), ratio=(1.0, 2.0), axes=(0, 1))",
        "ColorJitter(brightness=(0.5, 1.5), contrast=(1.0, 1.0), saturation=(0.0, 2.0), hue=(-0.1, 0.1))",
        "ToTensor(mean=[0.5], std=None, dtype='float16', channels_last=True)",
    ],
)
def test_the_repr_of_a_transform_makes_it_again(text):
    assert repr(eval(text, PUBLIC)) == text


def test_the_repr_of_a_loader_shows_what_was_asked_for(make):
    dataset = make({"x": np.zeros((20, 9), "f4")})
    start = "Loader(<Dataset of 20 samples; x: float32 (9,)>, batch_size=4"
    assert repr(sf.Loader(dataset, 4)) == start + ")"
    transforms = {"x": [sf.Standardize(np.zeros(9), 1)]}
    asked = sf.Loader(
        dataset, 4, shuffle=True, weights=np.ones(20), transforms=transforms, rank=0, world_size=2, io="pread"
    )
    assert repr(asked) == start + (
        ", shuffle=True, weights=<array of shape (20,)>, "
        "transforms={'x': [Standardize(mean=<array of shape (9,)>, std=1.0)]}, rank=0, world_size=2, io='pread')"
    )


@pytest.mark.parametrize(
    ("keyword", "instead"),
    [
        ("num_workers", "threads="),
        ("collate_fn", "pad_value=.*output=.*map_batch="),
        ("sampler", "shuffle=True.*weights=.*batch_sampler="),
        ("transform", "transforms=.*map="),
        ("shufle", r"Did you mean shuffle=\?"),
        ("zzz", r"help\(sf.Loader\)"),
    ],
)
def test_a_keyword_of_a_dataloader_gets_what_to_use_instead(dataset, keyword, instead):
    with pytest.raises(TypeError, match=f"sf.Loader has no {keyword}=.*{instead}") as raised:
        loader(dataset, 4, **{keyword: None})
    assert isinstance(raised.value, sf.Error)


def test_other_functions_answer_such_keywords_before_any_work(here):
    with pytest.raises(sf.Error, match=r"sf\.Dataset has no transform=\. Pass transforms= or map= to sf\.Loader"):
        sf.Dataset("d", transform=print)
    for call in (lambda **more: sf.convert("a.h5", "d", **more), lambda **more: sf.build("d", [{"y": 1}], **more)):
        with pytest.raises(sf.Error, match=r"has no num_workers=\. Use workers="):
            call(num_workers=2)
    assert os.listdir() == []
