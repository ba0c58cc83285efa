"""Accelerate. The loader shares out the samples itself, so it does not go through `prepare`.

    accelerate launch train_accelerate.py DATASET FOLDER

DATASET has the fields x (a vector of float32) and y (int64, below 4).
"""

import sys

import shardfeed as sf
import torch
import torch.distributed.nn  # the optimizer would import it later, and it would then hold on to the process group
from accelerate import Accelerator

path, folder = sys.argv[1:]
accelerator = Accelerator()
dataset = sf.Dataset(path)
model = torch.nn.Linear(dataset.fields["x"].shape[0], 4)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
loader = sf.Loader(dataset, 25, shuffle=True, device=accelerator.device, output=("x", "y"))
accelerator.register_for_checkpointing(loader)

for step, (x, y) in enumerate(loader):
    loss = torch.nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    accelerator.backward(loss)
    optimizer.step()
    if step == 5:
        accelerator.save_state(folder)

accelerator.wait_for_everyone()
accelerator.load_state(folder)
accelerator.print(f"loss {loss.item():.3f}; {len(loader)} steps, {len(list(loader))} after the checkpoint")
# On CPUs, gloo's threads end only once nothing holds the group, and can abort a process that exits before then.
model, optimizer = accelerator.free_memory(model, optimizer)
accelerator.end_training()
