#!/usr/bin/python3
"""Writes docs/reference.md from the public headers. It needs Debian's python3-clang-19.

Each public name needs a `///` comment before it, or a `///<` comment after it. Overloads may share
one. A `//` comment that stands by itself between declarations goes on the page too.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, Diagnostic, Index, TranslationUnit
from clang.cindex import CursorKind as Kind

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/reference.md"
INTRODUCTION = """# Reference

Every public function, type and option, by header. `docs/make_reference.py` writes this page from
the headers' comments. `<spool/spool.h>` includes all that a program needs, and everything is in the
namespace `spool`. The [layer reference](layers.md) has the formulas and limits of single layers.
"""

RECORDS = {Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.CLASS_TEMPLATE, Kind.ENUM_DECL}
RECORDS |= {Kind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION}
FUNCTIONS = {Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE, Kind.CXX_METHOD, Kind.CONSTRUCTOR}
FUNCTIONS |= {Kind.CONVERSION_FUNCTION}
OTHERS = {Kind.FIELD_DECL, Kind.VAR_DECL, Kind.ENUM_CONSTANT_DECL, Kind.CONCEPT_DECL}
OTHERS |= {Kind.TYPE_ALIAS_DECL, Kind.TYPE_ALIAS_TEMPLATE_DECL}


@dataclass
class Entry:
    """One declaration. A type's members follow it as entries with longer names."""

    name: str
    line: int
    declaration: str
    description: str
    needs_description: bool = True
    members: list["Entry"] = field(default_factory=list)


def public_headers() -> list[Path]:
    """Those that open a namespace other than spool::detail, with the layers first."""
    found = [*sorted(ROOT.glob("layers/**/*.h")), *sorted(ROOT.glob("core/**/*.h"))]
    opens_public = re.compile(r"^namespace spool(?!::detail)", re.MULTILINE)
    return [path for path in found if opens_public.search(path.read_text())]


def parse(headers: list[Path]) -> Cursor:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spool").symlink_to(ROOT)
        source = "".join(f'#include "spool/{path.relative_to(ROOT)}"\n' for path in headers)
        unit = Index.create().parse(
            "all.cpp",
            ["-std=c++20", f"-I{folder}"],
            [("all.cpp", source)],
            TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
        )
    if errors := [str(each) for each in unit.diagnostics if each.severity >= Diagnostic.Error]:
        sys.exit("\n".join(errors))
    return unit.cursor


def header_of(cursor: Cursor) -> Path:
    return ROOT / cursor.location.file.name.rsplit("/spool/", 1)[1]


@cache
def bytes_of(header: Path) -> bytes:
    return header.read_bytes()


def prose(comment: str) -> str:
    """The comment as Markdown. Its indented lines stay code."""
    lines = (re.sub(r"^\s*//+<? ?", "", line) for line in comment.splitlines())
    return "\n".join(line for line in lines if not line.startswith("NOLINT")).strip()


def declaration_of(cursor: Cursor) -> str:
    """As the header has it, on one line and without a body."""
    # The parser skips most bodies, but not those of constexpr or auto functions.
    bodies = [each for each in cursor.get_children() if each.kind == Kind.COMPOUND_STMT]
    end = bodies[0].extent.start if bodies else cursor.extent.end
    text = bytes_of(header_of(cursor))[cursor.extent.start.offset : end.offset].decode()
    text = " ".join(re.sub(r"//.*", "", text).split())
    if cursor.kind in RECORDS:
        text = text.split(" {")[0]
    elif bodies:
        text = re.sub(r"\) : .*", ")", text)
    return re.sub(r"^template <class = void> |\b(inline|friend) |\[\[.*?\]\] ", "", text)


def is_routine(cursor: Cursor, declaration: str) -> bool:
    """Whether it is deleted, an override, or just the usual copying, moving or making of a type."""
    owner = re.escape(cursor.semantic_parent.spelling)
    return bool(
        re.search(r"= (delete|default)$|\b(override|final)$", declaration)
        or re.search(rf"({owner}|operator=)\((const )?{owner}&&?( \w+)?\)", declaration)
    )


def entries_in(scope: Cursor, prefix: str) -> Iterator[Entry]:
    for cursor in scope.get_children():
        if cursor.access_specifier == AccessSpecifier.PRIVATE and cursor.kind != Kind.FRIEND_DECL:
            continue
        if cursor.kind == Kind.FRIEND_DECL:  # an operator that is declared nowhere else
            yield from (e for e in entries_in(cursor, prefix) if "::operator" in e.name)
        elif cursor.kind == Kind.NAMESPACE and cursor.spelling not in ("detail", ""):
            yield from entries_in(cursor, f"{prefix}{cursor.spelling}::")
        elif cursor.kind in RECORDS | FUNCTIONS | OTHERS and (entry := entry_of(cursor, prefix)):
            yield entry


def entry_of(cursor: Cursor, prefix: str) -> Entry | None:
    is_record = cursor.kind in RECORDS
    is_out_of_line = cursor.lexical_parent.kind == Kind.NAMESPACE and (
        cursor.semantic_parent.spelling != cursor.lexical_parent.spelling
    )
    if is_out_of_line or (is_record and not cursor.is_definition()):
        return None
    text = declaration_of(cursor)
    if cursor.kind in FUNCTIONS and ("detail::" in text or is_routine(cursor, text)):
        return None
    name = re.sub(r"(?<=\w)(?<!operator)<.*", "", cursor.spelling)
    if name.startswith("<deduction guide") or name.endswith("_"):
        return None
    # A constructor has its type's description.
    is_constructor = prefix.endswith(f"{name}::")
    entry = Entry(
        prefix + name,
        cursor.extent.start.line,
        re.sub(r" :( public)? detail::.*", "", text) if is_record else text,
        prose(cursor.raw_comment or ""),
        needs_description=not is_constructor,
    )
    if is_record:
        for member in entries_in(cursor, f"{entry.name}::"):
            entry.members += [member, *member.members]
    return entry


def entries_by_header() -> dict[Path, list[Entry]]:
    found: dict[Path, list[Entry]] = {header: [] for header in public_headers()}
    for cursor in parse(list(found)).get_children():
        is_ours = cursor.kind == Kind.NAMESPACE and cursor.spelling == "spool"
        if is_ours and (entries := list(entries_in(cursor, ""))):
            found[header_of(cursor)] += entries
    return {header: entries for header, entries in found.items() if entries}


def undescribed(headers: dict[Path, list[Entry]]) -> Iterator[str]:
    for header, entries in headers.items():
        everything = [each for entry in entries for each in (entry, *entry.members)]
        done = {each.name for each in everything if each.description or not each.needs_description}
        for each in everything:
            if each.name not in done:
                done.add(each.name)
                yield f"{header.relative_to(ROOT)}:{each.line}: {each.name}"


def remarks_in(header: Path) -> Iterator[tuple[int, str]]:
    """The `//` comments with a blank line on either side, each with its line's number."""
    text = header.read_text()
    for found in re.finditer(r"(?<=\n\n)(//(?!/).*\n)+(?=\n)", text):
        yield text.count("\n", 0, found.start()) + 1, prose(found[0])


def grouped(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Overloads stay together, and one without a description goes with the one before."""
    for name in dict.fromkeys(entry.name for entry in entries):
        group: list[Entry] = []
        for entry in (each for each in entries if each.name == name):
            if group and entry.description:
                yield group
                group = []
            group.append(entry)
        yield group


def members_table(entry: Entry) -> str:
    rows = ["| Member | Description |", "|---|---|"]
    for group in grouped(entry.members):
        within = group[0].name.removeprefix(f"{entry.name}::").rpartition("::")[0]
        declarations = "<br>".join(f"`{member.declaration}`" for member in group)
        cells = (f"{within}: {declarations}" if within else declarations, group[0].description)
        texts = (" ".join(cell.split()).replace("|", "\\|") for cell in cells)
        rows.append(f"| {' | '.join(texts)} |")
    return "\n".join(rows)


def section_of(header: Path, entries: list[Entry]) -> Iterator[str]:
    blocks = list(remarks_in(header))
    first_lines: dict[str, int] = {}
    for group in grouped(entries):
        first = group[0]
        if first.name not in first_lines:
            first_lines[first.name] = first.line
            blocks.append((first.line, f"### `{first.name}`"))
        code = "\n".join(["```cpp", *(entry.declaration for entry in group), "```"])
        parts = (code, first.description, members_table(first) if first.members else "")
        blocks += [(first_lines[first.name], part) for part in parts if part]
    yield f"## {header.relative_to(ROOT)}"
    yield from (text for _, text in sorted(blocks, key=lambda block: block[0]))


def page_of(headers: dict[Path, list[Entry]]) -> str:
    contents = ["| Header | Names |", "|---|---|"]
    for header, entries in headers.items():
        path = str(header.relative_to(ROOT))
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(entry.name for entry in entries))
        anchor, names = re.sub(r"[/.]", "", path), names.replace("|", "\\|")
        contents.append(f"| [{path}](#{anchor}) | {names} |")
    sections = (block for each in headers.items() for block in section_of(*each))
    return INTRODUCTION + "\n" + "\n\n".join(["\n".join(contents), *sections]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--undescribed", action="store_true", help="only list the names that lack one"
    )
    modes.add_argument(
        "--check", action="store_true", help="do that, and fail if the page is stale"
    )
    args = parser.parse_args()

    headers = entries_by_header()
    faults = [f"{place} has no description" for place in undescribed(headers)]
    if not (args.check or args.undescribed):
        PAGE.write_text(page_of(headers))
    elif args.check and not (PAGE.exists() and PAGE.read_text() == page_of(headers)):
        faults.append("docs/reference.md is stale: run docs/make_reference.py")
    print(*faults, sep="\n", end="\n" if faults else "")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
