"""Manifests as Excel workbooks, which must give what the same table gives as CSV."""

import csv
import re
from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pytest

from changewise.data_modules.annotations import workbooks
from changewise.data_modules.manifests.table import find_manifest, read_manifest
from changewise.errors import ChangewiseError
from changewise.evaluation.files.references import read_references

ROWS = [
    ["id", "scene", "before", "after", "caption", "question", "answer"],
    ["007", "2021-05-03", "前/a_x0256_.png", "后/1.png", "河流两岸被淹没了。", "How much?", "25%"],
    ["007", "2021-05-03", "前/a_x0256_.png", "后/1.png", None, "How many?", "3"],
    ["012", "2021-05-03", "前/2.png", "后/2.png", 'Les "prés",\ninondés.', "Any?", "TRUE"],
]


def book(rows=ROWS):
    made = openpyxl.Workbook()
    for row in rows:
        made.active.append(row)
    return made


def saved(made, path):
    made.save(path)
    return path


@pytest.fixture
def expected(tmp_path):
    with (tmp_path / "pairs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(ROWS)
    found = read_manifest(tmp_path / "pairs.csv")
    assert (len(found.pairs), found.problems) == (2, [])
    return found


def test_titles_notes_gaps_and_stray_formats_change_nothing(tmp_path, expected):
    made = book([["Floods of 2021"], [], *([None, *row] for row in ROWS)])
    made.active.merge_cells("A1:H1")
    made.active["XFD1048576"].number_format = "0.0"
    notes, old = made.create_sheet("Notes", 0), made.create_sheet("Old")
    notes.append(["before", "the path of the earlier image", "=1/0"])
    old.append(ROWS[0])
    old.sheet_state = "hidden"
    assert read_manifest(saved(made, tmp_path / "pairs.XLSX")) == expected


def test_cells_are_read_as_they_are_shown(tmp_path, expected):
    made = book()
    typed = {"A2": (7, "000"), "A4": (12.0, "000"), "B2": (datetime(2021, 5, 3), "yyyy-mm-dd"),
             "G2": (0.25, "0%"), "G3": (3, "General"), "G4": (True, "General"),
             "E3": ("#N/A", "General"), "E4": ('Les "prés",_x000D_\ninondés.', "@")}  # fmt: skip
    for place, (value, form) in typed.items():
        made.active[place].value, made.active[place].number_format = value, form
    for span in ("A2:A3", "B2:B4", "C2:C3", "D2:D3"):
        made.active.merge_cells(span)
    assert read_manifest(saved(made, tmp_path / "pairs.xlsx")) == expected


def test_a_formula_gives_its_saved_result(tmp_path, expected):
    made = book()
    made.active["D4"], made.active["E3"] = '="后/"&2&".png"', '=""'
    with pytest.raises(ChangewiseError, match="E3 has a formula with no saved result"):
        read_manifest(saved(made, tmp_path / "fresh.xlsx"))
    with ZipFile(tmp_path / "fresh.xlsx") as source, ZipFile(tmp_path / "x.xlsx", "w") as target:
        for name in source.namelist():
            text = source.read(name).decode()
            for place, result in {"D4": "后/2.png", "E3": ""}.items():
                cell = rf'<c r="{place}"[^>]*>(<f>.*?</f>).*?</c>'
                text = re.sub(cell, rf'<c r="{place}" t="str">\1<v>{result}</v></c>', text)
            target.writestr(name, text)
    assert read_manifest(tmp_path / "x.xlsx") == expected


def test_what_would_lose_or_garble_text_is_refused(tmp_path, monkeypatch):
    broken, double = book(), book()
    broken.active["E2"] = "#NAME?"
    double.create_sheet("More").append(["id", "caption"])
    (tmp_path / "locked.xlsx").write_bytes(b"\xd0\xcf\x11\xe0")
    for path, cause in [
        (saved(broken, tmp_path / "broken.xlsx"), r"sheet Sheet: E2 shows #NAME\?"),
        (saved(double, tmp_path / "double.xlsx"), "several sheets: Sheet, More"),
        (saved(book([]), tmp_path / "empty.xlsx"), "It has no entries"),
        (tmp_path / "locked.xlsx", "no password"),
    ]:
        with pytest.raises(ChangewiseError, match=cause):
            read_manifest(path)
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ChangewiseError, match="limit for a workbook"):
        read_manifest(saved(book(), tmp_path / "large.xlsx"))


def test_a_folders_workbook_is_its_manifest_unless_it_was_exported(tmp_path, expected):
    path = saved(book(), tmp_path / "pairs.xlsx")
    saved(book([["item", "cost"], ["imagery", 9]]), tmp_path / "budget.xlsx")
    (tmp_path / "~$pairs.xlsx").touch()
    assert find_manifest(tmp_path) == tmp_path / "pairs.csv"
    (tmp_path / "pairs.csv").unlink()
    assert find_manifest(tmp_path) == path
    assert [*read_references(path, "caption", None).splits.values()] == [expected.pairs]
