"""Writes src/formats/codebook_entries.inc, the codebooks of the IQ types, from the `gguf` package.

src/formats/codebook.h describes the entries.
"""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).resolve().parents[1] / "src/formats/codebook_entries.inc"
CODEBOOKS = {
    "kIq1Entries": "IQ1_S",
    "kIq2XxsEntries": "IQ2_XXS",
    "kIq2XsEntries": "IQ2_XS",
    "kIq2SEntries": "IQ2_S",
    "kIq3XxsEntries": "IQ3_XXS",
    "kIq3SEntries": "IQ3_S",
}
PER_LINE = 8


def entries_of(name: str) -> list[int]:
    kind = getattr(quants, name)
    kind.init_grid()
    codes = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    if name == "IQ1_S":
        # The file's bit for a negative offset is the top bit of our index.
        codes = np.concatenate([codes, codes + 8])
    return [
        sum(int(code) << (i % 4 * 8 + i // 4 * 4) for i, code in enumerate(entry))
        for entry in np.asarray(codes)
    ]


def main() -> None:
    lines = ["// Written by scripts/codebooks.py. Do not edit."]
    for array, name in CODEBOOKS.items():
        words = [f"0x{entry:08X}," for entry in entries_of(name)]
        lines += ["", f"const std::uint32_t {array}[{len(words)}] = {{"]
        lines += [
            "    " + " ".join(words[i : i + PER_LINE]) for i in range(0, len(words), PER_LINE)
        ]
        lines.append("};")
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
