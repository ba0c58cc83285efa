"""A tiny language model under the Trainer. Run as a program, it trains on several ranks and saves what came of it."""

import gc
import json
import sys

import numpy as np
import shardfeed as sf
import torch
import transformers
from shardfeed.integrations.transformers import Trainer

TINY = {
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 2,
    "initializer_range": 0.3,
}
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no"}


def tiny(kind="llama", head=transformers.AutoModelForCausalLM, attention=None, **config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY | config)
    return head.from_config(config, attn_implementation=attention)


class Stop(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **others):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def trainer_of(model, folder, dataset=None, settings=None, **options):
    arguments = transformers.TrainingArguments(str(folder), **QUIET | (settings or {}))
    return Trainer(model, arguments, train_dataset=dataset, **options)


def jobs(documents):
    """A dataset and a loader's arguments, by name."""
    parts = [part.pack("tokens", 24, eos=2, seed=0) for part in documents.split([0.8, 0.2])]
    return {
        "packed": (documents.pack("tokens", 48, whole=True), {}),
        "buckets": (documents, {"bucket_by": "tokens", "max_elements": 100}),
        "mixed": (sf.concat(parts), {"weights": [1, 1], "replacement": False, "epoch_size": 100, "shuffle": "block"}),
    }


def main():
    documents, stop, resumes = sf.Dataset(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "resume"
    for name, (dataset, options) in jobs(documents).items():
        settings = {"num_train_epochs": 3, "per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}
        settings |= {"per_device_eval_batch_size": 7, "learning_rate": 0.01, "ddp_backend": "gloo"}
        model = tiny(attention_dropout=0.1)
        trainer = trainer_of(model, name, dataset, settings, loader_arguments=options, callbacks=[Stop(stop)])
        trainer.train(resume_from_checkpoint=resumes)
        predicted = trainer.predict(documents.subset(range(31)))
        if trainer.is_world_process_zero():
            np.savez(
                name, labels=predicted.label_ids, **{key: each.numpy() for key, each in model.state_dict().items()}
            )
            print(json.dumps({"steps": trainer.state.global_step, "epoch": trainer.state.epoch}))

    class Generating(Trainer, transformers.Seq2SeqTrainer):
        pass

    model = tiny("t5", transformers.AutoModelForSeq2SeqLM, d_ff=16, num_decoder_layers=2, decoder_start_token_id=1)
    settings = {"max_steps": 1, "label_smoothing_factor": 0.1, "predict_with_generate": True, "ddp_backend": "gloo"}
    options = {"loader_arguments": {"output": {"labels": "tokens"}}, "train_dataset": documents}
    trainer = Generating(model, transformers.Seq2SeqTrainingArguments("t5", **QUIET | settings), **options)
    trainer.train()
    assert len(trainer.predict(documents.subset(range(5)), max_length=4).predictions) == 5
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
    gc.collect()  # gloo's threads end only once no trainer holds the group, and can abort a process that exits before
    torch.distributed.destroy_process_group()
