"""Writes src/text/property_data.inc: the scripts and other properties that `\\p{...}` can name.

Their members are those of Unicode 14 as PCRE2 10.42 gives them, which is Debian 12's version. The
names come from Debian's `unicode-data` package. Tokens depend on this table, so it stays as it is.
"""

import ctypes
import sys
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, pairwise

from unicode_tables import CODE_POINTS, OUTPUT, array, rows

HEADER = """\
// Written by scripts/unicode_properties.py from PCRE2 10.42's copy of the Unicode Character
// Database 14.0.0, which is copyright 2021 Unicode, Inc. and under the terms at
// https://www.unicode.org/terms_of_use.html.
"""
PCRE2_NAMES = ["any", "ascii", "lc", "xan", "xps", "xsp", "xuc", "xwd"]
UTF, NO_UTF_CHECK, JIT_COMPLETE, CONFIG_VERSION = 0x80000, 0x40000000, 1, 11
SURROGATES = range(0xD800, 0xE000)

# A set of characters, as the code points at which membership changes.
Edges = frozenset[int]


class Pcre2:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libpcre2-8.so.0")
        version = ctypes.create_string_buffer(64)
        self.library.pcre2_config_8(CONFIG_VERSION, version)
        if not version.value.startswith(b"10.42 "):
            sys.exit(f"run this with PCRE2 10.42, not {version.value.decode()}")
        self.library.pcre2_compile_8.restype = ctypes.c_void_p
        self.library.pcre2_match_data_create_8.restype = ctypes.c_void_p
        self.library.pcre2_get_ovector_pointer_8.restype = ctypes.POINTER(ctypes.c_size_t)
        self.data = ctypes.c_void_p(self.library.pcre2_match_data_create_8(1, None))
        self.texts = []
        for codes in (range(SURROGATES.start), range(SURROGATES.stop, CODE_POINTS)):
            characters = [chr(code).encode() for code in codes]
            offsets = list(accumulate(map(len, characters), initial=0))
            self.texts.append((codes.start, b"".join(characters), offsets))

    def members(self, name: str) -> Edges | None:
        """None if PCRE2 has no such property."""
        library, size = self.library, ctypes.c_size_t
        pattern = rf"\p{{{name}}}++".encode()
        error, offset = ctypes.byref(ctypes.c_int()), ctypes.byref(size())
        code = library.pcre2_compile_8(pattern, size(len(pattern)), UTF, error, offset, None)
        if not code:
            return None
        code = ctypes.c_void_p(code)
        library.pcre2_jit_compile_8(code, JIT_COMPLETE)
        found = library.pcre2_get_ovector_pointer_8(self.data)
        edges: list[int] = []
        for first, text, offsets in self.texts:
            at, subject = 0, (code, text, size(len(text)))
            while library.pcre2_match_8(*subject, size(at), NO_UTF_CHECK, self.data, None) > 0:
                edges += [first + bisect_left(offsets, found[end]) for end in (0, 1)]
                at = found[1]
        return frozenset(edges)


def loose(names: list[str]) -> list[str]:
    return list(dict.fromkeys(name.lower().replace("_", "") for name in names))


def properties(pcre2: Pcre2) -> Iterator[tuple[list[str], Edges, Edges | None]]:
    """The names and members of each property, and for a script the members of its extensions."""
    values = list(rows("PropertyValueAliases.txt"))
    scripts = [loose(row[1:]) for row in values if row[0] == "sc"]
    others = [[name] for name in PCRE2_NAMES]
    others += [loose(row) for row in rows("PropertyAliases.txt")]
    others += [["bidi" + row[1].lower()] for row in values if row[0] == "bc"]
    for aliases in others + scripts:
        prefix = "sc=" if aliases in scripts else ""
        # A short name can belong to a general category too, as Sc does, or to another property.
        known = {name: pcre2.members(prefix + name) for name in aliases}
        edges = known[max(aliases, key=len)]
        if edges is not None:
            names = [name for name in aliases if known[name] == edges]
            yield names, edges, pcre2.members("scx=" + names[0]) if prefix else None


def main() -> None:
    sets: list[Edges] = [frozenset()]
    set_rows, name_rows = ["{0,0,0}"], []
    steps: list[int] = []

    def number_of(edges: Edges) -> int:
        if edges not in sets:
            base = min(range(len(sets)), key=lambda index: len(sets[index] ^ edges))
            changes = sorted(sets[base] ^ edges)
            set_rows.append(f"{{{base},{len(steps)},{len(changes)}}}")
            steps.extend(after - before for before, after in pairwise([0, *changes]))
            sets.append(edges)
        return sets.index(edges)

    for names, edges, extended in properties(Pcre2()):
        numbers = f"{number_of(edges)},{number_of(extended or frozenset())}"
        name_rows += [f'{{"{name}",{numbers}}}' for name in names]
    tables = [
        array("The names, in ascending order.", "PropertyName kPropertyNames", sorted(name_rows)),
        array("The first set is empty.", "StoredSet kStoredSets", set_rows),
        array("The distance of each edge from the one before.", "char32_t kEdgeSteps", steps),
    ]
    OUTPUT.with_name("property_data.inc").write_text(HEADER + "".join(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
