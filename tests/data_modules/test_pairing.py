"""Matching files by name, with no disk involved."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from changewise.data_modules.layouts.names import FolderNames, Vocabulary
from changewise.data_modules.layouts.pairing import pair_files

WORDS = Vocabulary(FolderNames())


def pair(**stems):
    files = {role: [Path(role, f"{stem}.png") for stem in names] for role, names in stems.items()}
    return pair_files(files, WORDS)[0]


def paired(before, after):
    matches = pair(before=before.split(), after=after.split())
    return {(m.files["before"].stem, m.files["after"].stem) for m in matches if len(m.files) == 2}


@pytest.mark.parametrize(
    ("before", "after", "mask", "name"),
    [
        ("S2_before_0001", "S2_after_0001", "S2_mask_0001", "S2_0001"),
        ("x", "x", "x_mask", "x"),
        ("Tile-007", "tile_7", "TILE7", "Tile-007"),
        ("2019_tile7", "2021-05-03_tile7", "tile7", "tile7"),
        ("tile7_20190104", "tile7_20210503T101500", "tile7_2019_2021_gt", "tile7"),
        ("2019_tile7", "2021_tile7", "2021_tile7", "tile7"),
        ("new_york_pre", "new_york_post", "new_york_change", "new_york"),
        ("pre7", "post7", "label7", "7"),
        ("img_1_t1", "img_1_t2", "img_1", "img_1"),
        ("7_A", "7_B", "7_cm", "7"),
        ("x_pre_disaster", "x_post_disaster", "x_post_disaster_target", "x"),
        ("lyon_pre", "lyon_post", "mask", "lyon"),
    ],
)
def test_affixes_and_dates_do_not_hide_a_partner(before, after, mask, name):
    (match,) = pair(before=[before], after=[after], mask=[mask])
    assert (match.name, len(match.files), match.unsure) == (name, 3, set())


@pytest.mark.parametrize(
    ("before", "after", "right"),
    [
        ("1", "2", ""),
        ("1_11", "11_1", ""),
        ("x_-5", "x_5", ""),
        ("x_1.5", "x_1.05", ""),
        ("tile_7 tile_1999", "tile_7 tile_2001", "tile_7"),
        ("img1 img3", "img2 img3", "img3"),
        ("p_a q_a", "p_a q_b", "p_a"),
        ("x_2018 x_2019", "x_2018 x_2021", "x_2018"),
        ("x_2018 x_2019", "x_2020 x_2021", ""),
        ("s_0000_2048", "s_2048_0000", ""),
        ("a b", "b a", "a b"),
    ],
)
def test_lookalikes_are_never_paired(before, after, right):
    assert paired(before, after) == {(name, name) for name in right.split()}


def test_a_name_that_is_a_role_word_keeps_its_own_dates():
    assert paired("a_2019 b_2019", "a_2021 b_2021") == {("a_2019", "a_2021"), ("b_2019", "b_2021")}


def test_exact_and_dated_names_may_mix():
    assert paired("x 2019_y", "x 2021_y") == {("x", "x"), ("2019_y", "2021_y")}


STYLES = [
    ("{}", "{}", "{}"),
    ("{}", "{}", "{}_mask"),
    ("S2_before_{}", "S2_after_{}", "S2_mask_{}"),
    ("{}_pre", "{}_post", "{}"),
    ("2019_{}", "2021-05-03_{}", "{}_gt"),
    ("{}_t1_20190104", "{}_t2_20210503", "label_{}"),
]
NUMBERS = st.sampled_from([*range(1, 13), 101, 111, 1024, 2048])
NAMES = st.builds("{}_{}_{}".format, st.sampled_from(["tile", "lyon", "é"]), NUMBERS, NUMBERS)
KEPT = st.sets(st.sampled_from(["before", "after", "mask"]), min_size=1)


@given(st.dictionaries(NAMES, KEPT, max_size=25), st.sampled_from(STYLES), st.randoms())
def test_files_pair_exactly_with_their_own_whatever_is_missing(present, style, random):
    owner, stems = {}, {}
    for role, form in zip(("before", "after", "mask"), style, strict=True):
        owner |= {(role, form.format(n)): n for n, roles in present.items() if role in roles}
        stems[role] = [stem for part, stem in owner if part == role]
        random.shuffle(stems[role])
    found = {}
    for match in pair(**stems):
        (name,) = {owner[role, path.stem] for role, path in match.files.items()}
        found[name] = set(match.files)
    assert found == {name: roles for name, roles in present.items() if roles != {"mask"}}
