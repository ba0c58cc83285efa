"""Writes golden/images.sf and golden/images.json. Run it only to add to them: what they pin must never change."""

import json
import zlib
from pathlib import Path

import numpy as np
import shardfeed as sf

GOLDEN = Path(__file__).parent / "golden"
FIELDS = {
    "image": sf.Field("uint8", (None, None, 3), encoding="image"),
    "mask": sf.Field("uint8", (None, None), encoding="image"),
    "depth": sf.Field("uint16", (None, None), encoding="image"),
}


def checksums(dataset):
    """Of each field's pixels, and of what each random transform makes of them."""
    found = {name: zlib.crc32(values.tobytes()) for name, values in dataset[:].items()}
    for name, steps in {
        "boxes": [sf.RandomResizedCrop(12, interpolation="nearest")],
        "turns": [sf.CenterCrop(12, axes=(0, 1)), sf.RandomRot90()],
        "padding": [sf.RandomCrop(40, axes=(0, 1), pad_if_needed=True, fill=9)],
        "jitter": [sf.ColorJitter(0.4, 0.4, 0.4, 0.1)],
    }.items():
        (batch,) = sf.Loader(dataset, len(dataset), transforms={"image": steps}, seed=5, to="numpy")
        found[name] = zlib.crc32(batch["image"].tobytes())
    return found


def main():
    from PIL import Image
    from sources import by_pypng, encoded, palette, photo, turned

    pixels = photo(27, 35)
    files = [encoded(pixels, "JPEG", subsampling=sampling, restart_marker_blocks=sampling) for sampling in range(3)]
    files += [encoded(pixels, "JPEG", progressive=True), encoded(pixels[..., 0], "JPEG")]
    files += [encoded(Image.fromarray(pixels).convert("CMYK"), "JPEG"), encoded(pixels, "JPEG", exif=turned(6))]
    files += [encoded(pixels, exif=turned(7)), encoded(Image.fromarray(pixels).quantize(9))]
    files += [by_pypng(pixels, greyscale=False, interlace=True)]
    with sf.Writer(GOLDEN / "images.sf", FIELDS, metadata={"masks": ["mask"]}) as writer:
        for number, data in enumerate(files):
            labels = pixels[number : 9 + 2 * number, :11, 0] // 64
            mask = encoded(palette(labels), bits=2) if number % 2 else labels
            writer.add({"image": data, "mask": mask, "depth": labels.astype(np.uint16) * 20001})
    (GOLDEN / "images.json").write_text(json.dumps(checksums(sf.Dataset(GOLDEN / "images.sf")), indent=1) + "\n")


if __name__ == "__main__":
    main()
