"""From a folder with a folder of photos for each class to a trained model. Run it again to go on from the last epoch.

    python train_classifier.py PHOTOS OUTPUT [EPOCHS]

The model and the images are small enough for a CPU. `draw_shapes.py` makes photos to try it on.
"""

import sys
from pathlib import Path

import shardfeed as sf
import torch
from torch import nn

photos, output, epochs = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 4
dataset = sf.convert(photos, output / "photos.sf", encoded=["image"])
train, val = dataset.split([0.8, 0.2])

device = "cuda" if torch.cuda.is_available() else "cpu"
options = {"output": ("image", "label"), "device": device}
to_tensor = sf.ToTensor(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
recipe = [sf.RandomResizedCrop(56), sf.RandomFlip(1), sf.ColorJitter(0.4, 0.4, 0.4), to_tensor]
train_loader = sf.Loader(train, 16, shuffle=True, transforms={"image": recipe}, **options)
val_loader = sf.Loader(val, 64, transforms={"image": [sf.Resize(64, crop=56), to_tensor]}, **options)

torch.manual_seed(0)
features = [nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
model = nn.Sequential(*features, nn.Flatten(), nn.Linear(32, len(dataset.metadata["classes"]))).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

parts, checkpoint, done = [model, optimizer, train_loader], output / "checkpoint.pt", 0
if checkpoint.exists():
    done, states = torch.load(checkpoint)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)

for epoch in range(done, epochs):
    for images, labels in train_loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    torch.save((epoch + 1, [part.state_dict() for part in parts]), checkpoint)
    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in val_loader)
    print(f"epoch {epoch}: last loss {loss.item():.6f}, accuracy {right / len(val):.3f}")
