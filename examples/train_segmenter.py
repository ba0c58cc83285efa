"""From a folder of photos and a folder of their masks to a model that labels each pixel.

    python train_segmenter.py IMAGES MASKS OUTPUT CLASSES

The model and the crops are small enough for a CPU. `draw_shapes.py` makes photos to try it on, with 4 classes.
"""

import sys
from pathlib import Path

import shardfeed as sf
import torch
from torch import nn

IGNORED = 255  # the label of pixels that do not count, such as padding

images, masks, output, classes = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
dataset = sf.convert({"image": images, "mask": masks}, output / "pairs.sf", mask=["mask"])
train, val = dataset.split([0.8, 0.2])

device = "cuda" if torch.cuda.is_available() else "cpu"
options = {"output": ("image", "mask"), "device": device}
to_tensor = sf.ToTensor(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
crop = sf.RandomCrop(72, axes=(0, 1), pad_if_needed=True, fill={"mask": IGNORED})
recipe = {
    ("image", "mask"): [sf.Resize(64), crop, sf.RandomFlip(1), sf.RandomRot90()],
    "image": [sf.ColorJitter(0.3, 0.3, 0.3), to_tensor],
    "mask": sf.Cast("int64"),
}
train_loader = sf.Loader(train, 16, shuffle=True, transforms=recipe, **options)
# Validation takes each image whole. A batch is padded to its largest.
whole = {("image", "mask"): sf.Resize(64), "image": to_tensor, "mask": sf.Cast("int64")}
val_loader = sf.Loader(val, 16, transforms=whole, pad_value={"mask": IGNORED}, **options)

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, classes, 3, padding=1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(3):
    for image, mask in train_loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(image), mask, ignore_index=IGNORED).backward()
        optimizer.step()
    confusion = torch.zeros(classes, classes, device=device)
    with torch.no_grad():
        for image, mask in val_loader:
            pairs = (mask * classes + model(image).argmax(1))[mask != IGNORED]
            confusion += pairs.bincount(minlength=classes**2).view(classes, classes)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diag()
    print(f"epoch {epoch}: mean intersection over union {(confusion.diag() / union).nanmean():.3f}")
torch.save(model.state_dict(), output / "model.pt")
