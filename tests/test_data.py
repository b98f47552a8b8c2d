import gzip
import hashlib
import re
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch

from photonsim.errors import InputError
from photonsim.studies import load_data
from photonsim.studies.data import downloads, formats

IMAGES = np.random.default_rng(0).integers(256, size=(12, 5, 4), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 3
ARRAYS = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES[:6], "y_test": LABELS[:6]}
TRAIN_IMAGES, TRAIN_LABELS = formats.IDX_FILES[:2]


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, compress=False):
    for name, array in zip(formats.IDX_FILES, ARRAYS.values(), strict=True):
        (folder / (name + ".gz" * compress)).write_bytes(
            gzip.compress(idx(array)) if compress else idx(array)
        )


def write_cifar(folder):
    """Image i has the label i % 3, and planes of i, 100 and 200."""
    records = b"".join(bytes([i % 3] + [i] * 1024 + [100] * 1024 + [200] * 1024) for i in range(4))
    for name in ("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"):
        (folder / name).write_bytes(records)


def assert_is_the_sample(data):
    torch.testing.assert_close(data.train.inputs, torch.from_numpy(IMAGES)[:, None] / 255)
    assert data.train.labels.tolist() == LABELS.tolist()
    assert (len(data.test), data.classes) == (6, 3)


def test_digits_has_one_split_with_no_image_on_both_sides():
    data = load_data("digits")
    assert (len(data.train), len(data.test), data.input_shape, data.classes) == (1347, 450, (1, 8, 8), 10)
    assert (data.train.inputs.min(), data.train.inputs.max()) == (0, 1)
    assert torch.cdist(data.train.inputs.flatten(1), data.test.inputs.flatten(1)).min() > 0.1
    assert torch.equal(load_data("digits").test.inputs, data.test.inputs)


def test_real_mnist_and_its_published_checksums(shared_data):
    data = load_data(shared_data / "mnist")
    assert (data.name, len(data.train), len(data.test), data.input_shape) == (
        "mnist",
        60000,
        10000,
        (1, 28, 28),
    )
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert float(data.train.inputs.mean()) == pytest.approx(0.1307, abs=1e-4)
    for file, checksum in downloads.DOWNLOADS["mnist"].checksums.items():
        assert hashlib.sha256((shared_data / "mnist" / file).read_bytes()).hexdigest() == checksum


def test_real_cifar(shared_data):
    data = load_data(shared_data / "cifar-10-subset")
    assert data.train.labels.bincount().tolist() == [300] * 10
    assert data.train.inputs.mean((0, 2, 3)).tolist() == pytest.approx([0.491, 0.482, 0.447], abs=0.01)


@pytest.mark.parametrize("compress", [False, True])
def test_idx_files_gzipped_or_not(tmp_path, compress):
    write_idx(tmp_path, compress)
    assert_is_the_sample(load_data(tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (TRAIN_IMAGES, b"", "empty"),
        (TRAIN_IMAGES, idx(IMAGES)[:9], "not an IDX file of images"),
        (TRAIN_IMAGES, idx(IMAGES)[:-1], "promises 240 values and it holds 239"),
        (TRAIN_IMAGES, idx(LABELS), "not an IDX file of images"),
        (TRAIN_LABELS, b"<html>Not found</html>", "not an IDX file of labels"),
        (TRAIN_IMAGES + ".gz", gzip.compress(idx(IMAGES), mtime=0)[:-20], "cut short"),
        (TRAIN_IMAGES + ".gz", idx(IMAGES), "cannot be read"),
        (TRAIN_LABELS + ".gz", None, "is missing"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_damaged_idx_file_is_named(tmp_path, name, content, message):
    write_idx(tmp_path, compress=name.endswith(".gz"))
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{re.escape(name)}.*{message}"):
        load_data(tmp_path)


def test_a_truncated_cifar_file_is_named(tmp_path):
    write_cifar(tmp_path)
    (tmp_path / "data_batch_2.bin").write_bytes(bytes(5000))
    with pytest.raises(InputError, match=r"data_batch_2\.bin: cut short"):
        load_data(tmp_path)


def test_npz_scales_bytes_and_leaves_other_numbers_alone(tmp_path):
    np.savez(tmp_path / "bytes.npz", **ARRAYS)
    assert_is_the_sample(load_data(tmp_path / "bytes.npz"))
    signed = np.linspace(-3, 3, 24).reshape(12, 1, 2)
    np.savez(
        tmp_path / "signed.npz", x_train=signed, y_train=LABELS[:, None] * 1.0, x_test=signed, y_test=LABELS
    )
    data = load_data(tmp_path / "signed.npz")
    np.testing.assert_allclose(data.train.inputs, signed, rtol=1e-6)
    assert data.train.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": None}, "needs the arrays"),
        ({"y_train": LABELS[:-1]}, "12 inputs, but labels of shape"),
        ({"y_train": np.eye(3)[LABELS]}, "one class number for each"),
        ({"y_train": LABELS - 1.0}, "whole numbers"),
        ({"y_train": LABELS + 0.5}, "whole numbers"),
        ({"y_train": LABELS.astype(str)}, "whole numbers"),
        ({"y_train": LABELS * 1e6}, "highest label is 2000000"),
        ({"y_train": LABELS.astype(object)}, "numeric arrays"),
        ({"x_train": IMAGES * np.nan}, "NaN"),
        ({"x_train": IMAGES * 1j}, "real numbers"),
        ({"x_train": IMAGES * 1.0}, "give both one type"),
        ({"x_test": IMAGES[:6, :3]}, "shape"),
        ({"x_test": IMAGES[:0], "y_test": LABELS[:0]}, "a row for each sample"),
    ],
)
def test_an_unusable_npz_is_explained(tmp_path, change, message):
    np.savez(tmp_path / "own.npz", **{name: a for name, a in (ARRAYS | change).items() if a is not None})
    with pytest.raises(InputError, match=rf"own\.npz.*{message}"):
        load_data(tmp_path / "own.npz")


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "no data set here"), ("absent", "no such data set"), ("a.npz", "not a complete")],
)
def test_what_is_no_data_set(tmp_path, name, message):
    (tmp_path / "a.npz").write_text("1,2,3")
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / name)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder served on loopback, and a function that makes its present files a named download."""
    folder = tmp_path / "site"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("PHOTONSIM_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(name):
        checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(downloads.DOWNLOADS, name, downloads.Download(url, checksums))

    yield folder, publish
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(site):
    folder, publish = site
    write_idx(folder, compress=True)
    publish("mnist")
    assert_is_the_sample(load_data("mnist"))
    for file in folder.iterdir():
        file.unlink()
    assert_is_the_sample(load_data("mnist"))


def test_a_wrong_or_missing_download_is_refused_and_can_be_retried(site):
    folder, publish = site
    write_idx(folder, compress=True)
    publish("fashion-mnist")
    file = folder / f"{TRAIN_LABELS}.gz"
    right = file.read_bytes()
    file.write_bytes(gzip.compress(idx(LABELS[::-1])))
    with pytest.raises(InputError, match=r"could not download fashion-mnist.*SHA256"):
        load_data("fashion-mnist")
    file.unlink()
    with pytest.raises(InputError, match="404"):
        load_data("fashion-mnist")
    file.write_bytes(right)
    assert_is_the_sample(load_data("fashion-mnist"))


def test_cifar_is_downloaded_as_an_archive(site, tmp_path):
    folder, publish = site
    (batches := tmp_path / "cifar-10-batches-bin").mkdir()
    write_cifar(batches)
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(batches, batches.name)
    publish("cifar-10")
    data = load_data("cifar-10")
    assert (data.name, data.train.labels.tolist()) == ("cifar-10", [0, 1, 2, 0] * 2)
    torch.testing.assert_close(data.test.inputs[3].mean((1, 2)), torch.tensor([3, 100, 200]) / 255)
