"""Writes src/text/character_data.inc from Debian's `unicode-data` package, version 15.0.

Tokens depend on these tables, so they stay at this version of Unicode.
"""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

DATABASE = Path("/usr/share/unicode")
OUTPUT = Path(__file__).resolve().parent.parent / "src/text/character_data.inc"
HEADER = """\
// Written by scripts/unicode_tables.py from the Unicode Character Database 15.0.0, which is
// copyright 2022 Unicode, Inc. and under the terms at https://www.unicode.org/terms_of_use.html.
"""
CODE_POINTS = 0x110000

# These are in the order of the enumerations in src/text/characters.h.
CATEGORIES = (
    "Cn Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Cs Co"  # noqa: E501
)
GRAPHEME_CLASSES = "Other CR LF Control Extend ZWJ Regional_Indicator Prepend SpacingMark L V T LV LVT Extended_Pictographic"  # noqa: E501
NONE, PRIMARY, CANONICAL, COMPATIBLE, RAISED_OR_LOWERED = range(5)

SHARP_S, CAPITAL_SHARP_S = 0xDF, 0x1E9E


class Record(NamedTuple):
    """The fields of `Record` in src/text/characters.cpp. Cases are distances from the character."""

    category: int = 0
    combining_class: int = 0
    grapheme_class: int = 0
    decomposition: int = NONE
    parts: int = 0
    joins_previous: int = 0
    lower: int = 0
    upper: int = 0
    title: int = 0
    folded: int = 0


def rows(name: str) -> Iterator[list[str]]:
    for line in (DATABASE / name).read_text(encoding="utf-8").splitlines():
        if data := line.partition("#")[0].strip():
            yield [field.strip() for field in data.split(";")]


def code_range(field: str) -> range:
    first, _, last = field.partition("..")
    return range(int(first, 16), int(last or first, 16) + 1)


def code_list(field: str) -> list[int]:
    return [int(word, 16) for word in field.split() if not word.startswith("<")]


def members(name: str, *value: str) -> set[int]:
    return {c for row in rows(name) if tuple(row[1:]) == value for c in code_range(row[0])}


def assigned_characters() -> Iterator[tuple[int, list[str]]]:
    previous = 0
    for row in rows("UnicodeData.txt"):
        code = int(row[0], 16)
        first = previous + 1 if row[1].endswith("Last>") else code
        yield from ((member, row) for member in range(first, code + 1))
        previous = code


def read_characters(foldings: dict[int, list[int]]) -> tuple[list[Record], list[int]]:
    """Each code point's record, and all the decompositions one after another."""
    categories, classes = CATEGORIES.split(), GRAPHEME_CLASSES.split()
    breaks = dict.fromkeys(members("emoji/emoji-data.txt", classes[-1]), classes[-1])
    for codes, name in rows("auxiliary/GraphemeBreakProperty.txt"):
        breaks |= dict.fromkeys(code_range(codes), name)
    excluded = members("DerivedNormalizationProps.txt", "Full_Composition_Exclusion")
    joining = members("DerivedNormalizationProps.txt", "NFC_QC", "M")

    records = [Record()] * CODE_POINTS
    all_parts: list[int] = []
    for code, row in assigned_characters():
        parts = code_list(row[5])
        all_parts += parts
        if row[5].startswith("<"):
            kind = RAISED_OR_LOWERED if row[5].startswith(("<super>", "<sub>")) else COMPATIBLE
        else:
            kind = NONE if not parts else CANONICAL if code in excluded else PRIMARY
        upper, lower, title = (int(field, 16) if field else code for field in row[12:15])
        if code == SHARP_S:  # Unicode maps this pair one way only, and Lockstep maps it both ways.
            upper = title = CAPITAL_SHARP_S
        folding = foldings.get(code, [])
        folded = folding[0] if len(folding) == 1 else code
        records[code] = Record(
            categories.index(row[2]),
            int(row[3]),
            classes.index(breaks.get(code, "Other")),
            kind,
            len(parts),
            int(code in joining),
            *(case - code for case in (lower, upper, title, folded)),
        )
    return records, all_parts


def braced(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def without_last_zeros(record: Record) -> list[int]:
    fields = list(record)
    while fields and fields[-1] == 0:
        fields.pop()
    return fields


def array(comment: str, declaration: str, cells: Iterable[object]) -> str:
    lines = textwrap.wrap(" ".join(f"{cell}," for cell in cells), 120, break_on_hyphens=False)
    body = "\n".join(lines).replace(" ", "")
    return f"\n// {comment}\nconstexpr {declaration}[] = {{\n{body}\n}};\n"


def main() -> None:
    if "CaseFolding-15.0.0" not in (DATABASE / "CaseFolding.txt").read_text(encoding="utf-8"):
        sys.exit(f"{DATABASE} is not version 15.0.0 of the Unicode Character Database")
    foldings = {int(r[0], 16): code_list(r[2]) for r in rows("CaseFolding.txt") if r[1] in "CF"}
    records, parts = read_characters(foldings)
    runs = [(len(list(run)), record) for record, run in groupby(records)]
    # The most used records get the shortest numbers.
    distinct = [record for record, _ in Counter(record for _, record in runs).most_common()]
    number = {record: index for index, record in enumerate(distinct)}
    tables = [
        array(
            "Each distinct set of properties.",
            "Record kRecords",
            (braced(without_last_zeros(record)) for record in distinct),
        ),
        array(
            "From U+0000 on: a number of code points, and then the record that they share.",
            "std::uint32_t kRuns",
            (f"{length},{number[record]}" for length, record in runs),
        ),
        array("The decompositions, in the order of their characters.", "char32_t kParts", parts),
        array(
            "Each character that folds to several, and then those.",
            "LongFolding kLongFoldings",
            (f"{{{code},{braced(to)}}}" for code, to in sorted(foldings.items()) if len(to) > 1),
        ),
    ]
    OUTPUT.write_text(HEADER + "".join(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
