"""Writes made-up recordings to try docs/speech.md on.

    python examples/write_tones.py FOLDER

FOLDER gets sounds/, with a folder for each class, and transcripts.tsv.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
PITCHES = {"low": 220, "middle": 880, "high": 3520}


def main(folder):
    rng, lines = np.random.default_rng(0), []
    for name, pitch in PITCHES.items():
        (folder / "sounds" / name).mkdir(parents=True, exist_ok=True)
        for number in range(30):
            times = np.arange(int(RATE * (0.3 + rng.lognormal(-1, 0.8)))) / RATE
            wave = 0.4 * np.sin(2 * np.pi * pitch * times) + rng.normal(0, 0.05, len(times))
            path = f"sounds/{name}/{number}.{'flac' if number % 2 else 'wav'}"
            soundfile.write(folder / path, wave, RATE)
            lines.append(f"{path}\ta {name} tone\n")
    (folder / "transcripts.tsv").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
