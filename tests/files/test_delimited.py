import csv
import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from patching_jax.core.errors import InputError
from patching_jax.files import formats
from patching_jax.files.options import Options

CLEAN = """size,town,weight,label
1.5,Zürich,1234.5,a
-0.25,Paris,7,b
3,Zürich,0.5,a
4.75,Paris,-12,b
"""
X = [[1.5, "Zürich", 1234.5], [-0.25, "Paris", 7], [3, "Zürich", 0.5], [4.75, "Paris", -12]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded cells": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "decimal commas and no header": GERMAN.split("\n", 1)[1],
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "separate accents": CLEAN.replace("ü", "u\u0308", 1),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "padded with zero bytes": CLEAN.rstrip() + "\0" * 3,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("a\n", "a\n\n  \n,,,\n"),
    "title": "Parcels, by town\n\n" + CLEAN,
    "title as wide as the table": "Parcels, sorted, weighed, sent\n" + CLEAN,
    "padded title": "Parcels,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "title and no header": "Parcels\n" + BODY,
    "group names": "parcel,,,outcome\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "no header": BODY,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "label first": re.sub(r"(.*),(.*)", r"\2,\1", CLEAN),
    "pandas' index": "\n".join(
        f"{i},{line}" for i, line in zip(["", *"0123"], CLEAN.split(), strict=True)
    ),
    "joined files": CLEAN.replace("7,b\n", f"7,b\n{HEADER}\n"),
    "numpy's header": "# " + CLEAN,
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_them_read_like_the_clean_one(read, form):
    stream, rows = read(SAME[form])
    assert rows.x.tolist() == X
    assert rows.labels.tolist() == list("abab")
    assert rows.ids.tolist() == [0, 1, 2, 3]
    named = ("0", "1", "2") if "no header" in form else ("size", "town", "weight")
    assert stream.layout.names == named


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",7,", ",#DIV/0!,"), "line 3, column 'weight': '#DIV/0!' is not a number"),
        (CLEAN.replace(",7,", ",1_0,"), "line 3, column 'weight': '1_0' is not a number"),
        (CLEAN.replace(",7,", ",inf,"), "line 3, column 'weight': inf is infinite"),
        (CLEAN.replace(",7,", ",1e39,"), "line 3, column 'weight': 1e39 is infinite, or too large"),
        ("Title\n\n" + CLEAN.replace("\n3,", "\n3x,"), "line 6, column 'size': '3x'"),
        (re.sub(r"(\d),([ab])", r"\1 kg,\2", CLEAN), "line 2, column 'weight': '1234.5 kg'"),
        (f"{HEADER}\ncm,,kg,\n{BODY}", "line 2, column 'size': 'cm'"),
        (CLEAN.replace(",7,b", ",b"), "line 3 has 3 cells .* before column 'label'"),
        (CLEAN.replace("0.5", "0,5"), "line 4 has 5 cells .* needs quotes"),
        (CLEAN.replace("Paris,-12", '"Paris,-12'), "line 5: a quote is left open"),
        (GERMAN.replace(";0,5;", ";0.5;"), "line 4, column 'weight': '0.5' is not a number"),
        ("a;label\n1,234;x\n5,678;y\n", "line 2, column 'a': '1,234' may hold .* --decimal"),
        ("a;label\n1.234;x\n5.678;y\n", "line 2, column 'a': '1.234' may hold .* --decimal"),
        ("day,a,label\nMon,1,x\nTue,2,y\nTotal,3,\n", "line 4, column 'day': .* row of totals"),
        (CLEAN.replace("town", "size"), "2 columns named 'size'"),
        ("a,b\n1,0.5\n2,0.25\n", "column 'b' holds measurements"),
        ("", "is empty"),
        (HEADER, "has no rows"),
        (b"SQLite format 3" + bytes(101), "not a text file"),
        (CLEAN.encode("utf-16")[:-1], "not UTF-16 text"),
        (bytes(range(256)), "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_are_named_with_their_line_and_column(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("mark", "value"), [(".", 1234), (",", 1.234)])
def test_the_user_settles_an_ambiguous_decimal_mark(read, mark, value):
    _, rows = read("a;label\n1,234;x\n5,678;y\n", decimal=mark)
    assert rows.x[0, 0] == np.float32(value)


def test_the_known_columns_settle_the_separator(read):
    text = "tags,a,label\n1|2|3|4|5|6|7|8|9,1,x\n" + "9|8|7|6|5|4|3|2|1,2,y\n" * 20
    stream, rows = read(text, known=["tags", "a"])
    assert (stream.size, rows.x[0].tolist()) == (21, ["1|2|3|4|5|6|7|8|9", 1])


def test_a_fault_past_the_first_chunk_has_the_right_line(read):
    with pytest.raises(InputError, match="line 12002, column 'a'"):
        read("a,label\n" + "1,x\n2,y\n" * 6000 + "oops,x\n")


def test_a_line_that_ends_before_its_label_is_unlabelled(read):
    _, rows = read(CLEAN.replace(",b\n", "\n"))
    assert (rows.x.tolist(), rows.labels.tolist()) == (X, ["a", "", "a", ""])


def test_accents_after_a_long_plain_start_are_utf_8(read, monkeypatch):
    monkeypatch.setattr("patching_jax.files.text._HEAD_BYTES", 100)
    assert read("a,label\n" + "1,x\n" * 50 + "2,é\n")[0].classes == ["x", "é"]


def test_a_wrong_encoding_is_named(read):
    russian = CLEAN.replace("Zürich", "Омск").encode("cp1251")
    assert read(russian, encoding="cp1251")[1].x[0, 1] == "Омск"
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read(russian, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["é", "€€", "Größe", "½±§"])
def test_a_short_file_is_read_in_its_encoding(read, word, encoding):
    assert read(f"1,{word}\n2,x".encode(encoding))[1].labels.tolist() == [word, "x"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("size", range(100, 124, 4))
def test_the_sample_for_the_encoding_may_end_inside_a_character(read, monkeypatch, encoding, size):
    monkeypatch.setattr("patching_jax.files.text._HEAD_BYTES", size)
    assert set(read(("a,label\n" + "1,東😀\n" * 30).encode(encoding))[1].labels) == {"東😀"}


NOTES = ['"open', "plain, or not", '5"', '"Yes," he said', '"whole"']


@pytest.mark.parametrize("before", [0, 1500])
def test_a_tsv_keeps_its_stray_quotes(read, before):
    notes = ["plain"] * before + NOTES * 4
    stream, rows = read("a\tlabel\n" + "".join(f"1\t{note}\n" for note in notes), "rows.tsv")
    assert rows.labels.tolist() == notes
    assert "stray quotes" in stream.notes[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    st.lists(st.tuples(*[st.sampled_from([*NOTES, "a\nb", 'a\n"b" c', "a\tb"])] * 3), min_size=1)
)
def test_a_tsv_that_quotes_its_cells_is_read_back(tmp_path, rows):
    with (tmp_path / "rows.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([["a", "b", "label"], *rows])
    table = formats.open_table(tmp_path / "rows.tsv", Options())
    assert list(map(tuple, next(table.chunks()).cells)) == rows


@pytest.mark.parametrize(
    ("first", "named"),
    [("colour,size,kind", True), ("red,big,yes", False)],
)
def test_a_table_of_words_has_a_header_if_its_first_row_is_unlike_the_rest(read, first, named):
    stream, rows = read(first + "\n" + "red,big,yes\nblue,small,no\n" * 5)
    assert (stream.table.named, rows.size) == (named, 11 - named)


@pytest.mark.parametrize("text", ["ann\n7\n8\n", "ann,red\nbob,blue\ncy,green\n"])
def test_no_row_of_rare_words_is_taken_for_a_title(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert (
        len(next(formats.open_table(tmp_path / "t.csv", Options(header=False)).chunks()).cells) == 3
    )


def test_numbers_as_column_names(read):
    body = "5,6,7,8,x\n1,3,2,4,y\n"
    assert read("0,1,kind\n5,6,0\n1,3,1\n")[1].size == 2
    assert read("0,1,2,3,4\n" + body)[1].size == 2
    assert read("2019,2020,2021,2022,won\n" + body, label_column="won")[1].size == 2
    assert read("2019,2020,2021,2022,won\n" + body, header=True)[1].size == 2
    assert read("2019,2020,2021,2022,Class\n" + body)[1].size == 2


@pytest.mark.parametrize("first", ["1,odd,rare", "1,a,target", ",?,x"])
def test_an_unusual_first_row_is_not_lost_as_a_header(read, first):
    assert read(first + "\n" + "1,a,x\n2,b,target\n" * 9)[1].size == 19


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3), min_size=2),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["x", 'say "x"', "x,y;z", "two\nlines", "é"]),
)
def test_what_the_csv_module_writes_is_read_back(read, x, separator, encoding, label):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([[*"abc", "label"], *([*r, label] for r in x)])
    _, rows = read(file.getvalue().encode(encoding), decimal=".")
    np.testing.assert_array_equal(rows.x, np.float32(x))
    assert set(rows.labels) == {label}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text('1a,;.\n" -{}@%', max_size=30), st.sampled_from(["rows.csv", "rows.arff"]))
def test_any_text_is_read_or_refused_clearly(read, text, name):
    declarations = "@attribute a real\n@attribute class {a,1}\n@data\n" * (name == "rows.arff")
    try:
        stream, rows = read(declarations + text, name)
    except InputError as error:
        assert name in str(error)
    else:
        assert rows.size == stream.size > 0
