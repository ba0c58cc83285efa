"""Hugging Face's Trainer, for real, on tiny models."""

import contextlib
import json
import os
import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
import shardfeed as sf
import torch
import transformers
from shardfeed.integrations._model_inputs import in_one_row
from support import ROOT, path_of
from test_trainers import LOOPBACK, free_port
from transformers_job import Stop, jobs, tiny, trainer_of

pytestmark = pytest.mark.trainers
TOKENS = sf.Field("uint16", (None,))
CLASSIFIER = transformers.AutoModelForSequenceClassification


@pytest.fixture(scope="module")
def texts():
    rng = np.random.default_rng(0)
    return [rng.integers(3, 64, n) for n in rng.integers(2, 30, 150)]


@pytest.fixture(scope="module")
def documents(make, texts):
    return make({"tokens": texts}, fields={"tokens": TOKENS})


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


def losses_by_token(model, inputs):
    with torch.no_grad():
        logits = model(**inputs).logits[:, :-1].transpose(1, 2)
    return torch.nn.functional.cross_entropy(logits, inputs["labels"][:, 1:], reduction="none")


@pytest.mark.parametrize(
    ("kind", "attention"), [("llama", "sdpa"), ("llama", "eager"), ("gpt2", "sdpa"), ("mixtral", "sdpa")]
)
@pytest.mark.parametrize("flat", [False, True], ids=["rows", "one row"])
def test_a_document_has_the_same_loss_packed_as_alone(tmp_path, documents, texts, kind, attention, flat):
    model = tiny(kind, attention=attention, num_key_value_heads=2).eval()
    with warnings.catch_warnings(action="error", category=UserWarning):
        settings = {"per_device_train_batch_size": 100, "use_cache": True}
        inputs = first_batch(trainer_of(model, tmp_path, documents.pack("tokens", 64, whole=True), settings))
    inputs = in_one_row(inputs) if flat else inputs
    losses = torch.nn.functional.pad(losses_by_token(model, inputs), (1, 0)).flatten()
    starts = np.flatnonzero(inputs["position_ids"].flatten() == 0)[1:].tolist()
    pieces = zip(inputs["input_ids"].flatten().tensor_split(starts), losses.tensor_split(starts), strict=True)
    packed = {tuple(tokens.tolist()): loss.sum().item() for tokens, loss in pieces}
    alone = {}
    for text in map(torch.tensor, texts):
        alone[tuple(text.tolist())] = (
            losses_by_token(model, {"input_ids": text[None], "labels": text[None]}).sum().item()
        )
    assert packed == pytest.approx(alone | {(1,): 0}, rel=1e-4)


def test_packed_padded_and_single_documents_evaluate_alike(tmp_path, documents, texts):
    model = tiny().eval()
    total = sum(model(text[None], labels=text[None]).loss.item() * (len(text) - 1) for text in map(torch.tensor, texts))
    sets = {"packed": documents.pack("tokens", 64, whole=True), "padded": documents}
    found = trainer_of(model, tmp_path, settings={"per_device_eval_batch_size": 200}, eval_dataset=sets).evaluate()
    expected = total / sum(len(text) - 1 for text in texts)
    assert [found["eval_packed_loss"], found["eval_padded_loss"]] == pytest.approx([expected] * 2, rel=1e-4)


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_that_ignores_the_seams_gets_a_warning(tmp_path, documents, kind):
    model = tiny(kind)
    with pytest.warns(UserWarning, match="does not tell packed documents apart"):
        trainer_of(model, tmp_path, documents.pack("tokens", 64)).get_train_dataloader()
    assert model.training


def test_flash_attention_gets_one_row(tmp_path, documents):
    def flash_by_sdpa(*arguments, **options):
        return transformers.AttentionInterface()["sdpa"](*arguments, **options)

    model, packed = tiny(), documents.pack("tokens", 16)
    transformers.AttentionInterface.register("flash_by_sdpa", flash_by_sdpa)
    transformers.AttentionMaskInterface.register("flash_by_sdpa", transformers.AttentionMaskInterface()["sdpa"])
    model.config._attn_implementation = "flash_by_sdpa"
    trainer = trainer_of(model, tmp_path, packed)
    assert first_batch(trainer)["labels"].shape == (1, 8 * 16)
    assert next(iter(trainer.get_eval_dataloader(packed)))["labels"].shape == (1, 16)


def test_stored_labels_are_widened_and_then_padded(tmp_path, make):
    columns = {"ids": [[5, 6, 7], [8]], "answer": [[3, 4, 5], [6]], "source": ["a", "b"]}
    dataset = make(columns, fields={"ids": TOKENS, "answer": TOKENS, "source": sf.Field("str")})
    options = {"output": {"input_ids": "ids", "labels": "answer"}, "shuffle": False}
    expected = {
        "input_ids": [[5, 6, 7], [8, 1, 1]],
        "labels": [[3, 4, 5], [6, -100, -100]],
        "attention_mask": [[1, 1, 1], [1, 0, 0]],
    }
    with_mask = {"output": options["output"] | {"attention_mask": "ids_mask"}}
    for more in ({}, {"map": dict, "workers": 0}, with_mask):
        inputs = first_batch(trainer_of(tiny(), tmp_path, dataset, loader_arguments=options | more))
        assert {name: each.tolist() for name, each in inputs.items()} == expected
        assert inputs["input_ids"].dtype == inputs["labels"].dtype == torch.int64
    inputs = first_batch(trainer_of(tiny(), tmp_path, dataset.pack(["ids", "answer"], 6), loader_arguments=options))
    assert inputs["labels"].tolist() == [[-100, 4, 5, -100, -100, -100]] and "attention_mask" not in inputs


@pytest.mark.parametrize(
    ("kind", "labels", "config"),
    [
        ("bert", np.arange(150, dtype="u1") % 3, {"num_labels": 3}),
        ("llama", np.arange(150) % 2 == 0, {"num_labels": 2}),
        ("bert", np.arange(150) % 5, {"num_labels": 1}),
        ("bert", np.linspace(0, 1, 150), {"num_labels": 1}),
        (
            "bert",
            np.eye(3, dtype="i1")[np.arange(150) % 3],
            {"num_labels": 3, "problem_type": "multi_label_classification"},
        ),
    ],
    ids=["classes", "a decoder", "counts", "float64", "several classes"],
)
def test_a_classifier_trains_on_buckets_and_predicts_in_order(tmp_path, make, texts, kind, labels, config):
    dataset = make(
        {"tokens": texts, "label": labels}, fields={"tokens": TOKENS, "label": sf.Field(labels.dtype, labels.shape[1:])}
    )
    model, options = tiny(kind, CLASSIFIER, **config), {"bucket_by": "tokens"}
    trainer = trainer_of(model, tmp_path, dataset, {"max_steps": 3}, loader_arguments=options)
    assert np.isfinite(trainer.train().training_loss)
    predicted = trainer.predict(dataset)
    alone = torch.cat([model(torch.tensor(text)[None]).logits for text in texts]).detach()
    np.testing.assert_allclose(predicted.predictions, alone, atol=1e-4)
    np.testing.assert_allclose(predicted.label_ids, labels, rtol=1e-6)


def test_metrics_by_batch_are_told_which_is_the_last(tmp_path, documents):
    calls = []

    def count(prediction, compute_result):
        calls.append((len(prediction.label_ids), compute_result))
        return {"rows": sum(size for size, _ in calls)}

    settings = {"batch_eval_metrics": True, "per_device_eval_batch_size": 64}
    found = trainer_of(tiny(), tmp_path, settings=settings, compute_metrics=count).evaluate(documents)
    assert found["eval_rows"] == 150 and calls == [(64, False), (64, False), (22, True)]


def recorded(trainer):
    """The list that the rows go into which it trains on."""
    rows = []
    trainer.model.register_forward_pre_hook(
        lambda model, _, inputs: rows.extend(map(tuple, inputs["input_ids"].tolist()) if model.training else []),
        with_kwargs=True,
    )
    return rows


@pytest.mark.parametrize("job", ["packed", "buckets", "mixed"])
@pytest.mark.parametrize("has_state", [True, False], ids=["by its state", "by the count"])
def test_a_resume_seeks(tmp_path, documents, job, has_state):
    dataset, options = jobs(documents)[job]
    settings = {"num_train_epochs": 2, "per_device_train_batch_size": 12, "gradient_accumulation_steps": 2}

    def run(folder, stop, checkpoint=None):
        trainer = trainer_of(tiny(), folder, dataset, settings, loader_arguments=options, callbacks=[Stop(stop)])
        rows = recorded(trainer)
        with warnings.catch_warnings(action="error", category=UserWarning):
            trainer.train(checkpoint)
        assert trainer._training_batches.loader.report().samples == len(rows)
        return rows, trainer.state.global_step

    whole, steps = run(tmp_path, None)
    for stop in (1, steps // 2, steps // 2 + 1):
        before, _ = run(tmp_path, stop)
        path = tmp_path / f"checkpoint-{stop}/trainer_state.json"
        if not has_state:
            path.write_text(path.read_text().replace('"shardfeed"', '"other"'))
        assert before + run(tmp_path, None, str(path.parent))[0] == whole


def test_a_resume_with_another_batch_size_neither_repeats_nor_loses_rows(tmp_path, documents):
    packed = documents.pack("tokens", 16, pad_value=1)
    rows = []
    for size, resumes in [(10, False), (3, True)]:
        settings = {"per_device_train_batch_size": size, "num_train_epochs": 2}
        trainer = trainer_of(tiny(), tmp_path, packed, settings, callbacks=[Stop(4)])
        seen = recorded(trainer)
        with pytest.warns(UserWarning, match="earlier or later in the data") if resumes else contextlib.nullcontext():
            trainer.train(resumes)
        rows += seen
    assert Counter(rows[: len(packed)]) == Counter(map(tuple, packed[:]["tokens"].tolist()))
    with pytest.raises(sf.Error, match="other data") as raised:
        trainer_of(tiny(), tmp_path, documents.pack("tokens", 16, eos=2), settings).train(True)
    assert "ignore_data_skip" in raised.value.__notes__[0]


def test_two_ranks_end_with_the_same_weights_after_a_stop_in_mid_epoch(tmp_path, documents, texts):
    def run(folder, *arguments):
        (tmp_path / folder).mkdir(exist_ok=True)
        words = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
        ]
        words += [ROOT / "tests/transformers_job.py", path_of(documents), *arguments]
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path / folder, env=os.environ | LOOPBACK, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [json.loads(line)["epoch"] for line in done.stdout.splitlines() if line.startswith('{"steps')]

    assert run("whole", "0", "start") == [3] * 3
    assert all(epoch % 1 for epoch in run("parts", "11", "start"))
    assert run("parts", "0", "resume") == [3] * 3
    for name in jobs(documents):
        whole, parts = (np.load(tmp_path / f"{folder}/{name}.npz") for folder in ("whole", "parts"))
        assert [key for key in whole if not np.array_equal(whole[key], parts[key])] == []
        assert [row[row != -100].tolist() for row in whole["labels"]] == [text.tolist() for text in texts[:31]]


def test_other_datasets_are_read_as_usual(tmp_path):
    rows = [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}] * 16
    trainer = trainer_of(tiny(), tmp_path, rows, {"max_steps": 2}, eval_dataset={"a": rows})
    assert trainer.train().global_step == 2 and "eval_a_loss" in trainer.evaluate()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"data_collator": print}, "map_batch"),
        ({}, {"loader_arguments": {"output": ("tokens",)}}, "names the field for each argument"),
        ({}, {"loader_arguments": {"output": {"input_ids": "token"}}}, "Did you mean"),
        ({}, {"loader_arguments": {"to": "numpy"}}, "Leave out to="),
        (
            {},
            {"loader_arguments": {"map": lambda sample: {"ids": sample["tokens"]}, "workers": 0}},
            'the model needs "input_ids"',
        ),
        (
            {},
            {"loader_arguments": {"map_batch": lambda b: {"input_ids": b["tokens"]}, "workers": 0}},
            "does not say where",
        ),
        ({}, {"eval_loader_arguments": {"shuffle": True}}, "Leave shuffle out"),
        ({"train_sampling_strategy": "group_by_length"}, {}, "bucket_by"),
    ],
)
def test_what_would_go_wrong_is_refused(tmp_path, documents, settings, options, message):
    with pytest.raises(sf.Error, match=message):
        first_batch(trainer_of(tiny(), tmp_path, documents, settings, **options))


def test_labels_that_a_function_makes_are_padded_where_the_tokens_are(tmp_path, make):
    dataset = make({"tokens": [[5, 6, 7], [8]]}, fields={"tokens": TOKENS})
    options = {"map_batch": lambda batch: batch | {"labels": batch["tokens"]}, "workers": 0, "shuffle": False}
    inputs = first_batch(trainer_of(tiny(), tmp_path, dataset, loader_arguments=options))
    assert inputs["labels"].tolist() == [[5, 6, 7], [8, -100, -100]]


def test_fields_that_go_missing_are_pointed_out(tmp_path, make, documents):
    packed, options = documents.pack("tokens", 16), {"map": lambda row: {"tokens": row["tokens"]}, "workers": 0}
    with pytest.raises(sf.Error, match=r"the rows are packed.*position_ids"):
        first_batch(trainer_of(tiny(), tmp_path, packed, loader_arguments=options))
    with pytest.warns(UserWarning, match="Keep both fields"):
        first_batch(trainer_of(tiny(), tmp_path, packed.select("tokens")))
    with pytest.warns(UserWarning, match='"labels": "targets"'):
        first_batch(trainer_of(tiny(), tmp_path, make({"tokens": [[3, 4]], "targets": [[-100, 4]]})))
    with pytest.raises(sf.Error, match="makes its own loaders"):
        first_batch(trainer_of(tiny(), tmp_path, sf.Loader(documents, 2)))


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_a_speech_model_gets_floats_and_the_mask_that_it_was_trained_with(tmp_path, make, norm):
    dataset = make({"audio": [[16384] * 3, [-16384]]}, fields={"audio": sf.Field("int16", (None,))})
    model = tiny("wav2vec2", transformers.AutoModelForCTC, conv_dim=[16] * 7, feat_extract_norm=norm)
    with pytest.raises(sf.Error, match=r"sf\.Standardize\(0, 32768\)"):
        first_batch(trainer_of(model, tmp_path, dataset))
    options = {"transforms": {"audio": sf.Standardize(0, 32768)}, "shuffle": False}
    inputs = first_batch(trainer_of(model, tmp_path, dataset, loader_arguments=options))
    assert inputs["input_values"].tolist() == [[0.5] * 3, [-0.5, 0, 0]]
    assert ("attention_mask" in inputs) == (norm == "layer")


@pytest.mark.cuda
@pytest.mark.parametrize("job", ["packed", "buckets"])
def test_a_real_gpu_trains_as_the_processor_does(tmp_path, documents, job):
    dataset, options = jobs(documents)[job]
    losses = []
    for use_cpu in (False, True):
        settings = {"use_cpu": use_cpu, "max_steps": 20, "learning_rate": 0.01}
        trainer = trainer_of(tiny(), tmp_path, dataset, settings, loader_arguments=options, eval_dataset=dataset)
        assert first_batch(trainer)["labels"].is_cpu == use_cpu
        losses.append((trainer.train().training_loss, trainer.evaluate()["eval_loss"]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
