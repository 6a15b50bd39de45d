import numpy as np
import pandas as pd
import pytest

from patching_jax.errors import InputError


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
    pd.DataFrame({"e": [[1.0, 2.0], [3.0]], "label": [0, 1]}).to_parquet(path)
    with pytest.raises(InputError, match="row 1, column 'e': a list of 1 values"):
        read(path)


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
    with pytest.raises(InputError, match="is a spreadsheet"):
        read(b"PK\x03\x04", "rows.xlsx")
    with pytest.raises(InputError, match="no file or folder"):
        read(tmp_path / "absent.csv")
