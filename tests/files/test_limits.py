import gzip
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from patching_jax.core.errors import InputError
from patching_jax.files import limits, schema, stream, table, text
from patching_jax.files.options import Options


def test_too_many_classes_are_refused_before_the_rest_is_read(read):
    lines = "".join(f"1,c{index}\n" for index in range(20_000))
    with pytest.raises(InputError, match="column 'label' has more classes than the limit of 1,024"):
        read(f"a,label\n{lines}a broken last line\n")


def test_too_many_columns_are_refused_in_each_format(read, tmp_path):
    width = limits.MAX_COLUMNS + 2
    np.savez(tmp_path / "wide.npz", x=np.zeros((1, width), np.uint8))
    pd.DataFrame({"e": [np.zeros(width)], "label": [0]}).to_parquet(tmp_path / "wide.parquet")
    (tmp_path / "wide.csv").write_text(",".join("1" * width))
    (tmp_path / "wide.arff").write_text("".join(f"@attribute a{i} real\n" for i in range(width)))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="columns, past the limit of 20,000"):
            read(path)


def test_an_endless_line_is_refused(read):
    with pytest.raises(InputError, match="line 2 is past the limit"):
        read("a,label\n" + "1" * (limits.MAX_LINE_CHARACTERS + 1))


def test_files_that_unpack_out_of_proportion_are_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 10_000)
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((100_000, 4)))
    pd.DataFrame({"a": np.zeros(10**6), "label": 0}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,label\n" + b"1,x\n" * 10**6))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/a.bmp", bytes(10**6))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="past the limit on unpacked size"):
            read(path)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_ten_times_the_rows_take_no_more_memory(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK_ROWS", 500)
    monkeypatch.setattr(schema, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(text, "_HEAD_BYTES", 1000)
    monkeypatch.setattr(stream, "_HELD_BYTES", 100_000)

    def peak(count):
        path = tmp_path / f"{count}{suffix}"
        if suffix == ".npz":
            np.savez(path, x=np.ones((count, 2)), y=np.arange(count) % 2)
        else:
            path.write_text("a,b,label\n" + "1.5,2.5,x\n" * count)
        tracemalloc.start()
        try:
            assert stream.open_rows(path, Options()).size == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.2 * peak(2_000)


def test_a_file_too_long_to_hold_is_read_again_and_gives_the_same_rows(read, monkeypatch):
    content = "a,b,label\n" + "".join(f"{i / 7},c{i % 3},{i % 2}\n" for i in range(20_000))
    held, expected = read(content)
    monkeypatch.setattr(stream, "_HELD_BYTES", 2**20)
    long, found = read(content)
    assert next(held.rows()) is next(held.rows()) and next(long.rows()) is not next(long.rows())
    for column, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(column, wanted)
