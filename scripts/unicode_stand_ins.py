"""Writes src/text/stand_ins.inc: the characters that PCRE2 and `tokenizers` class differently.

PCRE2 10.42 knows Unicode 14, as Python 3.11 does. For each character
that the installed `tokenizers` puts in another general category, the table names the nearest
character that both agree on, of that category and the same length in UTF-8.
"""

import sys
import unicodedata
from pathlib import Path

from tokenizers import Regex, normalizers

OUTPUT = Path(__file__).resolve().parent.parent / "src/text/stand_ins.inc"
CODE_POINTS = [code for code in range(0x80, 0x40000) if not 0xD800 <= code <= 0xDFFF]
# PCRE2 still counts the Mongolian vowel separator as white space.
FORMER_SPACE = 0x180E


def members(category: str, text: str) -> list[int]:
    """The characters of `text` that `tokenizers` puts in a category."""
    keep = normalizers.Replace(Regex(rf"\P{{{category}}}+"), "")
    return [ord(character) for character in keep.normalize_str(text)]


def rows_for(category: str, codes: list[int]) -> list[tuple[int, int, int]]:
    agreed = {c for c in codes if unicodedata.category(chr(c)) == category} - {FORMER_SPACE}
    runs: list[list[int]] = []
    for code in (c for c in codes if c not in agreed):
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    rows = []
    for first, last in runs:
        length = len(chr(first).encode())
        alike = [(abs(c - first), c) for c in agreed if len(chr(c).encode()) == length]
        rows.append((first, last, min(alike)[1]))
    return rows


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit("run this with Python 3.11, whose tables are Unicode 14")
    text = "".join(map(chr, CODE_POINTS))
    categories = {unicodedata.category(character) for character in text} - {"Cn"}
    rows = sorted(row for name in categories for row in rows_for(name, members(name, text)))
    cells = ["{{0x{:05X}, 0x{:05X}, 0x{:05X}}},".format(*row) for row in rows]
    lines = [" ".join(cells[at : at + 3]) for at in range(0, len(cells), 3)]
    header = "// First, last, stand-in. Written by scripts/unicode_stand_ins.py."
    OUTPUT.write_text("\n".join([header, *lines, ""]))


if __name__ == "__main__":
    main()
