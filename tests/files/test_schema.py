import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patching_jax.core.errors import InputError
from patching_jax.files import cells, one_hot, rows
from patching_jax.files.options import Options
from patching_jax.files.schema import Schema
from patching_jax.files.stream import open_rows
from patching_jax.files.whole import read_labelled_table

FIRST = "a,b,label\n1,10,x\n2,20,y\n9,30,x\n"


@pytest.mark.parametrize(
    "later",
    [
        "label,b,a\ny,50,5\n",
        "B ,note,A,LABEL\n50,new,5,y\n",
        "5,50,y\n",
    ],
)
def test_later_files_are_matched_by_name_or_else_by_position(read, later):
    _, found = read(later, known=read(FIRST)[0].layout)
    assert (found.x.tolist(), found.labels.tolist()) == ([[5, 50]], ["y"])


@pytest.mark.parametrize("later", ["b,a\n50,5\n", "5,50\n"])
def test_a_later_file_may_lack_the_labels(read, later):
    _, found = read(later, known=read(FIRST)[0].layout)
    assert (found.x.tolist(), found.labelled.tolist()) == ([[5, 50]], [False])


def test_x0_to_x63_keep_their_order_and_are_found_when_shuffled(read):
    def table(order):
        row = ",".join(map(str, order)) + ",yes\n"
        return ",".join(f"x{index}" for index in order) + ",label\n" + 2 * row

    first, found = read(table(range(64)))
    assert found.x[0].tolist() == list(range(64))
    _, found = read(table(np.random.default_rng(0).permutation(64)), known=first.layout)
    assert found.x[0].tolist() == list(range(64))


def test_a_missing_column_is_named(read):
    known = read(FIRST)[0].layout
    with pytest.raises(InputError, match="lacks columns that the model needs: 'b'"):
        read("a,c,label\n1,2,x\n", known=known)
    with pytest.raises(InputError, match="has 4 columns, but the model takes 2"):
        read("1,2,3,4\n", known=known)


@pytest.mark.parametrize("column", ["kind", "KIND", "1", "-2"])
def test_the_label_is_in_any_column(read, column):
    _, found = read("a,kind,b\n1,x,10\n2,y,20\n", label_column=column)
    assert (found.x.tolist(), found.labels.tolist()) == ([[1, 10], [2, 20]], ["x", "y"])


def test_an_unknown_label_column_is_named(read):
    with pytest.raises(InputError, match=r"'lable'\. Did you mean 'label'"):
        read(FIRST, label_column="lable")
    with pytest.raises(InputError, match=r"no header, so --label_column=class .* from 0 to 2"):
        read("1,2,x\n3,4,y\n", label_column="class")


def test_empty_cells_take_the_first_files_median_and_are_counted(read):
    stream, found = read("a,b,label\n,5,x\nNA,?,\n100,7,?\n", known=read(FIRST)[0].layout)
    assert found.x.tolist() == [[2, 5], [2, 20], [100, 7]]
    assert found.labelled.tolist() == [True, False, False]
    assert "Filled 3 empty feature cells" in stream.notes[-1]


def test_labels_stay_text(read):
    labels = ["007", "7", "7.0", "NA", "None", " 7 ", "7.000000000000000000e+00", "1e3", "-1"]
    _, found = read("a,label\n" + "".join(f"1,{label}\n" for label in labels))
    assert found.labels.tolist() == ["007", "7", "7", "NA", "None", "7", "7", "1e3", "-1"]


def test_labels_are_read_as_the_known_classes_and_that_is_told(read):
    stream, found = read("a,label\n1,ok\n2,OK.\n3,#N/A\n4,nan\n", known_classes=["ok", "nan"])
    assert found.labels.tolist() == ["ok", "ok", "", "nan"]
    assert "Read 'OK.' as 'ok' (1), '#N/A' as no label (1)." in stream.notes


def test_a_stray_word_is_named_when_a_model_does_not_tell_its_types(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,label\n" + "1.5,x,0\n2.5,7,1\n" * 20 + "#DIV/0!,y,0\n")
    with pytest.raises(InputError, match="line 42, column 'a': '#DIV/0!' is not a number"):
        open_rows(tmp_path / "t.csv", Options(), ["a", "b"], reading="exact")


def test_each_column_gets_its_meaning(read):
    doors = ["2", "3", "4", "more"]
    lines = [
        f"u{i},2024-01-{i % 9 + 1:02},{doors[i % 4]},{i % 2 == 0},{i % 3},,{i},x" for i in range(40)
    ]
    text = "\n".join(["id,day,doors,new,zip,blank,secret,label", *lines])
    stream, found = read(text, categorical_columns=["zip"], ignore_columns=["secret"])
    assert stream.layout.left_out == {"id": "ids or free text", "day": "dates", "blank": "empty"}
    assert stream.layout.categories == (tuple(doors), None, ("0", "1", "2"))
    assert found.x[:2].tolist() == [["2", 1, "0"], ["3", 0, "1"]]
    assert Schema.from_json(json.loads(json.dumps(stream.layout.to_json()))) == stream.layout


def test_a_models_own_features_decide_whether_there_is_a_label(read):
    assert read("a,b\n1,2\n3,4\n", known=2)[0].label is None
    assert read("a,b,c\n1,2,3\n3,4,5\n", known=2)[0].label == 2
    assert read("y,b,a\n0,2,3\n1,4,5\n", known=["a", "b"])[1].x.tolist() == [[3, 2], [5, 4]]


def test_one_hot_gives_a_new_category_a_spare_slot():
    x = np.array([["b", 5.0], ["a", 6.0], ["new", 7.0], ["newer", 8.0]], object)
    expanded = one_hot.expand(x, [("a", "b"), None])
    assert expanded[:, :3].tolist() == [[5, 0, 1], [6, 1, 0], [7, 0, 0], [8, 0, 0]]
    assert expanded[:, 3:].sum(axis=1).tolist() == [0, 0, 1, 1]
    assert expanded[2, 3:].argmax() != expanded[3, 3:].argmax()


@given(st.text("=+-@'a1,", min_size=1, max_size=5))
def test_a_guarded_name_is_no_formula_and_reads_back(name):
    guarded = cells.guarded(name)
    is_number = any(cells.number(name, mark) is not None for mark in ".,")
    assert guarded[0] not in "=+-@" or is_number
    assert cells.tidy(guarded) == name


@given(st.lists(st.integers(0, 9), min_size=1), st.integers(1, 12), st.integers(0, 20))
def test_batches_do_not_depend_on_chunks(sizes, size, start):
    ids = np.arange(sum(sizes))
    chunks = [rows.Records(*[part] * 4) for part in np.split(ids, np.cumsum(sizes)[:-1])]
    found = rows.batches(
        rows.at(chunks, np.arange(start, start + 30)[: max(len(ids) - start, 0)]), size
    )
    wanted = ids[start : start + 30].tolist()
    assert [b.ids.tolist() for b in found] == [
        wanted[i : i + size] for i in range(0, len(wanted), size)
    ]


def test_a_whole_table_is_numbers_and_class_indices(tmp_path):
    (tmp_path / "t.csv").write_text("c,n,label\nred,1,yes\nblue,,no\nred,3,\nblue,8,yes\n")
    x, y, classes = read_labelled_table(tmp_path / "t.csv")
    assert x.tolist() == [[1, 0, 1], [3, 1, 0], [8, 1, 0]]
    assert (y.tolist(), classes) == ([1, 0, 1], ("no", "yes"))


@pytest.mark.parametrize(
    ("name", "shape", "counts"),
    [
        ("streams/electricity.csv", (45312, 6), [26075, 19237]),
        ("streams/weather.csv", (18159, 8), [12461, 5698]),
        ("streams/keystroke.arff", (1600, 10), [400] * 4),
        ("uci/kr-vs-kp.data", (3196, 73), [1527, 1669]),
    ],
)
def test_public_files_have_their_published_sizes(shared, name, shape, counts):
    x, y, _ = read_labelled_table(shared / "data" / name)
    assert (x.shape, np.bincount(y).tolist()) == (shape, counts)
