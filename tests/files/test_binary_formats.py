import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patching_jax.core.errors import InputError
from patching_jax.files import formats
from patching_jax.files.options import Options


def test_parquet_reads_like_the_same_frame_as_csv(read, tmp_path):
    frame = pd.DataFrame(
        {
            "when": pd.date_range("2024-01-01", periods=4),
            "size": [1.5, None, 3.0, 4.0],
            "count": pd.array([1, 2, None, 9], "Int64"),
            "new": [True, False, True, True],
            "town": pd.Categorical(["b", "a", None, "a"]),
            "label": [10, 30, None, 10],
        },
        index=[7, 3, 9, 1],
    )
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=3)
    for source in (tmp_path / "rows.parquet", frame.to_csv(index=False)):
        _, rows = read(source)
        assert rows.x.tolist() == [[1.5, 1, 1, "b"], [3, 2, 0, "a"], [3, 2, 1, ""], [4, 9, 1, "a"]]
        assert rows.labels.tolist() == ["10", "30", "", "10"]


def test_parquet_lists_become_columns_and_long_integers_stay_exact(read, tmp_path):
    path = tmp_path / "rows.parquet"
    pd.DataFrame({"e": [[1.0, 2.0], [3.0, 4.0]], "label": [2**60 + 1, 2**60]}).to_parquet(path)
    stream, rows = read(path)
    assert (stream.layout.names, rows.x.tolist()) == (("e[0]", "e[1]"), [[1, 2], [3, 4]])
    assert rows.labels.tolist() == [str(2**60 + 1), str(2**60)]


def test_parquet_cells_keep_their_text_precision_and_type(tmp_path):
    columns = {
        "code": pa.array(["007", " 1.0", None]),
        "id": pa.array([2**62 + 1, None, 3]),
        "size": pa.array([0.1, 1e-300, None]),
        "e": pa.array([[0.5], None, [1.5]], pa.list_(pa.float32())),
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    table = formats.open_table(tmp_path / "rows.parquet", Options())
    assert table.dtypes == {"code": object, "id": np.int64, "size": np.float64, "e[0]": np.float32}
    np.testing.assert_equal(
        next(table.chunks()).cells.tolist(),
        [["007", 2**62 + 1, 0.1, 0.5], [" 1.0", np.nan, 1e-300, np.nan], [np.nan, 3, np.nan, 1.5]],
    )


@pytest.mark.parametrize(
    "column",
    [
        pa.StructArray.from_arrays([pa.array([2**60] * 3, pa.timestamp("ms"))], ["at"]),
        pa.array([[1], [2], [3, 4]]),
        pa.array([[], [], []], pa.list_(pa.int8())),
        pa.array([[[1]], [[2]], [[3]]]),
        pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
    ],
    ids=lambda column: str(column.type),
)
def test_a_nested_column_is_left_out(read, tmp_path, column):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"a": [1, 2, 3], "kind": list("xyx"), "odd": column}), path)
    stream, rows = read(path)
    assert (rows.x.tolist(), rows.labels.tolist()) == ([[1], [2], [3]], list("xyx"))
    assert list(stream.layout.left_out) == ["odd"]
    assert read(path, ignore_columns=["odd"])[0].layout.names == ("a",)


def test_a_date_beyond_pythons_range_stops_nothing(read, tmp_path):
    columns = {"until": pa.array([2**48] * 2, pa.timestamp("ms")), "a": [1, 2], "label": [0, 1]}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet")[1].labels.tolist() == ["0", "1"]


def test_a_named_index_is_used_only_when_asked_for(read, tmp_path):
    path = tmp_path / "rows.parquet"
    frame = pd.DataFrame({"order": [9, 4, 7], "a": [1, 2, 3], "kind": list("xyx")})
    frame.set_index("order").to_parquet(path)
    stream, rows = read(path)
    assert (stream.layout.names, rows.labels.tolist()) == (("a",), list("xyx"))
    assert read(path, known=["order", "a"])[1].x.tolist() == [[9, 1], [4, 2], [7, 3]]
    assert read(path, label_column="order")[1].labels.tolist() == list("947")


def test_a_parquet_folder_is_read_in_order_with_its_partitions(read, tmp_path):
    frame = pd.DataFrame({"day": range(12), "a": range(12), "kind": ["x", "y"] * 6})
    frame.to_parquet(tmp_path / "days", partition_cols=["day"])
    (tmp_path / "days/_SUCCESS").touch()
    (tmp_path / "days/README").write_text("Twelve days.")
    _, rows = read(tmp_path / "days")
    assert rows.x.tolist() == frame[["day", "a"]].to_numpy().tolist()
    assert rows.labels.tolist() == frame.kind.tolist()
    frame.assign(label=["007"] * 6 + ["a/b"] * 6).to_parquet(
        tmp_path / "b", partition_cols=["label"]
    )
    assert read(tmp_path / "b")[1].labels.tolist() == ["007"] * 6 + ["a/b"] * 6


def test_the_files_of_a_parquet_folder_are_matched_by_name(read, tmp_path):
    pq.write_table(pa.table({"a": [1], "label": ["x"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"label": ["y"], "a": [2.5]}), tmp_path / "2.parquet")
    pq.write_table(pa.table({"a": [3]}), tmp_path / "3")
    _, rows = read(tmp_path)
    assert (rows.x.tolist(), rows.labels.tolist()) == ([[1], [2.5], [3]], ["x", "y", ""])
    pq.write_table(pa.table({"a": ["text"]}), tmp_path / "4.parquet")
    with pytest.raises(InputError, match="do not fit together"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        read(tmp_path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_npz_in_chunks_equals_numpy_load(read, tmp_path, save, arrange):
    x = np.random.default_rng(0).random((5000, 2, 3), np.float32)
    save(tmp_path / "rows.npz", X=arrange(x), y=np.array([b"cat", b"dog"] * 2500))
    stream, rows = read(tmp_path / "rows.npz")
    assert len(list(stream.rows())) > 1
    np.testing.assert_array_equal(rows.x, x)
    assert rows.labels.tolist() == ["cat", "dog"] * 2500


def test_npz_of_a_bases_outputs(read, tmp_path):
    arrays = {"features": [[1.0, np.nan], [3, 4]], "probabilities": [[0.25, 0.75], [1, 0]]}
    np.savez(tmp_path / "rows.npz", **arrays, labels=[np.nan, 5], classes=[9, 5])
    stream, rows = read(tmp_path / "rows.npz")
    assert stream.layout.base_classes == ("9", "5")
    assert rows.x.tolist() == [[1, 4, 0.25, 0.75], [3, 4, 1, 0]]
    assert rows.labels.tolist() == ["", "5"]


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rows": ONES}, "no array named 'x' or 'features'. It holds: rows"),
        ({"x": ONES, "y": [1, 2, 3]}, "array 'y' has 3 rows, not 2"),
        ({"x": ONES, "y": ONES}, "not one label for each row"),
        ({"x": ONES, "y": np.array(["a", None])}, "pickled objects"),
        ({"x": np.ones((0, 2))}, "holds no rows"),
        ({"x": [[1, 2], [3, np.inf]]}, "row 1, column '1': inf is infinite"),
        ({"x": ONES, "probs": [[0.5, 0.5], [2.0, -1.0]]}, "row 1: .* logits"),
        ({"x": ONES, "probs": [[np.nan, 1], [0, 1]]}, "row 0: probabilities are"),
        ({"x": ONES, "probs": ONES / 2, "classes": ["a", "a"]}, "each of the 2 classes once"),
    ],
)
def test_npz_faults_are_named(read, tmp_path, arrays, message):
    np.savez(tmp_path / "rows.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "rows.npz")


@pytest.mark.parametrize("name", ["rows.npz", "rows.parquet"])
def test_a_file_cut_short_is_refused(read, tmp_path, name):
    np.savez(tmp_path / "rows.npz", x=ONES)
    pd.DataFrame({"a": [1, 2], "label": [0, 1]}).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(InputError, match=r"damaged|cannot be read as Parquet"):
        read((tmp_path / name).read_bytes()[:-30], name)


def test_other_files_are_refused_by_name(read, tmp_path):
    with pytest.raises(InputError, match="Save it as CSV, XLSX"):
        read(b"PK\x03\x04", "rows.ods")
    with pytest.raises(InputError, match="no file or folder"):
        read(tmp_path / "absent.csv")
