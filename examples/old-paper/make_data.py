"""Writes a few dark and light pictures into the folder that it is given. Needs only Python."""

import random
import sys
from pathlib import Path

for label, lowest in (("dark", 0), ("light", 128)):
    folder = Path(sys.argv[1], label)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(8):
        pixels = bytes(random.randrange(lowest, lowest + 128) for _ in range(16 * 16))
        (folder / f"{number}.pgm").write_bytes(b"P5 16 16 255\n" + pixels)
