import io
import shutil

import numpy as np
import pytest
from PIL import Image

from patching_jax.core.errors import InputError
from patching_jax.files import rows, stream
from patching_jax.files.options import Options


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (4, 4))).save(path, **options)


def read(path, seed=None, shape=(2, 2, 3)):
    return rows.join(list(stream.open_images(path, Options(), shape, seed).rows()))


def zipped(folder):
    name = shutil.make_archive(folder, "zip", folder.parent, folder.name)
    return folder.with_name(name.rpartition("/")[2])


def test_a_folder_and_its_zip_give_the_same_rows(tmp_path):
    root = tmp_path / "pets"
    save(root / "cat/a.PNG", Image.new("RGB", (9, 5), (255, 0, 0)))
    save(root / "cat/more/b.png", Image.new("L", (3, 3), 9))
    save(root / "dog/c.png", Image.new("RGBA", (3, 3), (0, 0, 0, 0)))
    save(root / "dog/d.png", Image.fromarray(np.full((3, 3), 0x8000, np.uint16)))
    save(root / "unlabelled/e.bmp")
    (root / "cat/._a.png").write_text("what macOS leaves")
    (root / "cat/notes.txt").write_text("not an image")
    for source in (root, zipped(root)):
        found = read(source)
        assert found.labels.tolist() == ["cat", "cat", "dog", "dog", ""]
        assert found.x[:, 0, 0].tolist() == [[255, 0, 0], [9] * 3, [255] * 3, [128] * 3, [0] * 3]


def test_one_folder_is_a_class_unless_it_is_what_was_zipped(tmp_path):
    save(tmp_path / "new/cat/a.png")
    assert read(tmp_path / "new").labels.tolist() == ["cat"]
    assert read(zipped(tmp_path / "new")).labels.tolist() == ["cat"]
    assert read(tmp_path / "new/cat").labels.tolist() == [""]
    assert read(zipped(tmp_path / "new/cat")).labels.tolist() == [""]


def test_a_seed_shuffles_images_with_their_labels(tmp_path):
    for index in range(12):
        save(tmp_path / f"{index // 6}/{index}.png", Image.new("L", (2, 2), index // 6))
    found = read(tmp_path, seed=0)
    assert found.ids.tolist() == read(tmp_path, seed=0).ids.tolist() != read(tmp_path).ids.tolist()
    assert found.x[:, 0, 0, 0].astype(str).tolist() == found.labels.tolist()


def test_a_photo_is_turned_as_its_camera_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    save(tmp_path / "a.png", Image.fromarray(np.uint8([[1, 2], [3, 4]])), exif=exif)
    assert read(tmp_path, shape=(2, 2, 1)).x.ravel().tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("suffix", "dtype", "values"),
    [
        ("tif", "i4", [40, 200]),
        ("tif", "i4", [40 << 23, 200 << 23]),
        ("tif", "i4", [(40 - 128) << 5, (200 - 128) << 5]),
        ("tif", "f4", [40 / 255, 200 / 255]),
        ("tif", "f4", [40, 200]),
        ("png", "u2", [40 << 4, 200 << 4]),
        ("png", "u2", [40 << 8, 200 << 8]),
        ("pgm", "u2", [40 << 8, 200 << 8]),
        ("jfif", "u1", [40, 200]),
        ("avif", "u1", [40, 200]),
    ],
)
def test_dark_and_light_images_read_like_those_of_8_bits(tmp_path, suffix, dtype, values):
    for index, value in enumerate(values):
        save(tmp_path / f"{index}.{suffix}", Image.fromarray(np.full((4, 4), value, dtype)))
    np.testing.assert_allclose(read(tmp_path).x[:, 0, 0, 0], [40, 200], atol=suffix == "avif")


def test_later_images_keep_the_levels_of_the_first(tmp_path):
    save(tmp_path / "a/1.png", Image.fromarray(np.full((2, 2), 200 << 8, np.uint16)))
    save(tmp_path / "b/1.png", Image.fromarray(np.full((2, 2), 3 << 8, np.uint16)))
    first = stream.open_images(tmp_path / "a", Options(), (1, 1, 1), None)
    later = stream.open_images(tmp_path / "b", Options(), (1, 1, 1), None, first.levels)
    assert next(later.rows()).x.item() == 3


def test_a_float_that_is_no_number_is_black(tmp_path):
    save(tmp_path / "a.tif", Image.fromarray(np.float32([[np.nan, 0.5], [np.inf, 1]])))
    assert read(tmp_path, shape=(2, 2, 1)).x.ravel().tolist() == [0, 128, 255, 255]


def test_skipped_files_are_counted(tmp_path):
    root = tmp_path / "pets"
    save(root / "cat/a.png")
    for name in ("cat/b.heic", "index.parquet", ".DS_Store"):
        (root / name).touch()
    for source in (root, zipped(root)):
        (note,) = stream.open_images(source, Options(), (2, 2, 3), None).notes
        assert note.startswith("Skipped 2 of the files") and "cat/b.heic" in note


def test_bad_images_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read(tmp_path)
    whole = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(whole, "png")
    (tmp_path / "a.png").write_bytes(whole.getvalue()[:200])
    with pytest.raises(InputError, match=r"a\.png is damaged"):
        read(tmp_path)
    save(tmp_path / "a.png", Image.new("1", (8001, 8000)))
    with pytest.raises(InputError, match=r"a\.png is past the limit of 64,000,000 pixels"):
        read(tmp_path)
