import io
import shutil

import numpy as np
import pytest
from PIL import Image

from patching_jax.errors import InputError
from patching_jax.files import rows, stream


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (4, 4))).save(path, **options)


def read(path, seed=None, shape=(2, 2, 3)):
    return rows.join(list(stream.open_images(path, shape, seed).rows()))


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
