"""Harmless variations of a file give the same content. Damage gives `InputError`, or else valid content."""

import gzip
import io
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from test_data import ARRAYS, idx, write_idx

import photonsim as ps
from photonsim.bench.visa.file import BenchFile
from photonsim.calibration.labfiles import read_columns
from photonsim.studies import Study, load_data, load_result
from photonsim.studies.data.formats import IDX_FILES

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests/saved/1"
MRR4 = ps.Chip.load("mrr4")
seeded = settings(
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

newlines = st.sampled_from(["\n", "\r\n"])
TOKENS = [*"\n\t,;:[]{}\"'#&*!-.0?|~", "\0", ": ", "- ", "1e999", "9" * 400, "null", "true", "<<: ", "\xa0"]
insertions = st.binary(max_size=3) | st.sampled_from(TOKENS).map(str.encode)
edits = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([None, None, 0, 1, 5, 10**6]), insertions),
    min_size=1,
    max_size=3,
)


def damaged(path, content, edits):
    """Each edit has a place, and how many bytes its own replace there: None for as many."""
    for place, count, new in edits:
        start = place * 7919 % (len(content) + 1)
        content = content[:start] + new + content[start + (len(new) if count is None else count) :]
    path.write_bytes(content)
    return path


@seeded
@given(
    power=st.floats(1e-9, 1e5),
    spelling=st.sampled_from(["{!r}", "{:.16e}", "{:+.16E}", "'{!r}'"]),
    name=st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=8),
    nested=st.sampled_from(
        ["laser.power_mw: {}", "laser: {{ power_mw: {} }}", "laser:\n\n   power_mw: {} # µ"]
    ),
    false=st.sampled_from(["false", "False", "FALSE"]),
    newline=newlines,
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
)
def test_a_chip_reads_the_same_however_it_is_written(
    tmp_path, power, spelling, name, nested, false, newline, encoding
):
    quoted = "'" + name.replace("'", "''") + "'"
    lines = [
        "\ufeff---",
        f"name: {quoted}",
        nested.format(spelling.format(power)),
        f"calibration.enabled: {false}",
    ]
    (tmp_path / "a.yaml").write_bytes("\n".join(lines).replace("\n", newline).encode(encoding))
    chip = ps.Chip.load(tmp_path / "a.yaml")
    assert (chip.name, chip.laser.power_mw, chip.calibration.enabled) == (name, power, False)


YAML_FILES = {
    "chip": (yaml.safe_dump(MRR4.model_dump(mode="json", include={"bank", "adc"})).encode(), ps.Chip.load),
    "study": ((ROOT / "photonsim/studies/presets/mismatch.yaml").read_bytes(), Study.load),
    "bench": (
        (ROOT / "calibration/benches/three-instruments.yaml").read_bytes(),
        lambda path: BenchFile.load(path, MRR4),
    ),
}


@pytest.mark.parametrize("kind", YAML_FILES)
@seeded
@given(edits=edits)
def test_damaged_yaml_is_refused_or_valid(tmp_path, kind, edits):
    content, load = YAML_FILES[kind]
    try:
        spec = load(damaged(tmp_path / "a.yaml", content, edits))
    except ps.InputError as error:
        assert "a.yaml" in str(error)
    else:
        assert type(spec).model_validate(spec.model_dump(exclude_none=kind == "bench")) == spec


@seeded
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(6, 30), st.integers(2, 4)),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", "|."]),
    form=st.sampled_from(["{:.3f}", "{:.9e}", "{:+.3f}"]),
    title=st.sampled_from([[], ["Ring 3, 25 C"], ["# 1550 nm; 0 dBm", ""], ["Laser: 5 mW", "", ""]]),
    gap=st.integers(0, 40),
    newline=newlines,
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_reads_the_same_however_it_is_saved(
    tmp_path, seed, shape, marks, form, title, gap, newline, encoding
):
    values, (delimiter, mark) = np.random.default_rng(seed).normal(0, 900, shape).round(3), marks
    names = ["Bias_V", "power_µW", "I_mA", "LEVEL_DBM"][: shape[1]]
    rows = [delimiter.join(form.format(value).replace(".", mark) for value in row) for row in values]
    rows.insert(gap, delimiter * (shape[1] - 1))
    (tmp_path / "a.csv").write_bytes(newline.join([*title, delimiter.join(names), *rows]).encode(encoding))
    columns = read_columns(tmp_path / "a.csv")
    assert [column.name for column in columns] == names
    assert [column.unit.symbol for column in columns] == ["V", "µW", "mA", "dBm"][: shape[1]]
    np.testing.assert_array_equal([column.readings() for column in columns], values.T)


def as_bytes(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for row in [[*SWEEP], *np.transpose([*SWEEP.values()]).tolist()]:
        book.active.append(row)
    with zipfile.ZipFile(io.BytesIO(as_bytes(book.save))) as dated, zipfile.ZipFile(file, "w") as timeless:
        for name in sorted({*dated.namelist()} - {"docProps/core.xml"}):
            timeless.writestr(zipfile.ZipInfo(name), dated.read(name), zipfile.ZIP_DEFLATED)


SWEEP = {"bias_v": np.arange(8) / 4, "light_mw": np.arange(8) % 3 + 0.5}
LAB_FILES = {
    "csv": b"Ring 3\nbias_v,light_mw\n"
    + as_bytes(lambda f: np.savetxt(f, np.c_[*SWEEP.values()], "%g", ",")),
    "xlsx": as_bytes(workbook),
    "mat": as_bytes(lambda file: savemat(file, SWEEP, do_compression=True)),
    "npz": as_bytes(lambda file: np.savez(file, **SWEEP)),
}


@pytest.mark.parametrize("suffix", LAB_FILES)
@seeded
@given(edits=edits)
def test_a_damaged_lab_file_is_refused_or_gives_numbers(tmp_path, suffix, edits):
    with suppress(ps.InputError):
        columns = read_columns(damaged(tmp_path / f"a.{suffix}", LAB_FILES[suffix], edits))
        assert len(columns) >= 2 and all(np.isfinite(column.known).sum() >= 5 for column in columns)
        if suffix != "csv":  # the others have checksums
            assert [column.values.tolist() for column in columns] == [v.tolist() for v in SWEEP.values()]


@seeded
@given(
    shape=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    dtype=st.sampled_from(["f2", "<f4", ">f8", "i2", ">i8", "?"]),
    label_type=st.sampled_from(["u1", ">i4", "f8"]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
)
def test_arrays_keep_their_values_and_their_shape(tmp_path, shape, dtype, label_type, order, save):
    x = np.random.default_rng(0).integers(-3, 3, (5, *shape)).astype(dtype, order=order)
    y = (np.arange(5) % 2).astype(label_type)
    save(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2, None], notes=np.arange(3))
    data = load_data(tmp_path / "a.npz")
    assert (data.train.inputs.tolist(), data.test.labels.tolist()) == (x.tolist(), [0, 1])


DATA_FILES = {
    "a.npz": as_bytes(lambda file: np.savez(file, **ARRAYS)),
    IDX_FILES[0] + ".gz": gzip.compress(idx(ARRAYS["x_train"]), mtime=0),
}


@pytest.mark.parametrize("name", DATA_FILES)
@seeded
@given(edits=edits)
def test_a_damaged_data_set_is_refused_or_unharmed(tmp_path, name, edits):
    write_idx(tmp_path, compress=True)
    path = damaged(tmp_path / name, DATA_FILES[name], edits)
    with suppress(ps.InputError):
        data = load_data(path if name == "a.npz" else tmp_path)
        assert torch.equal(data.train.inputs[:, 0], torch.from_numpy(ARRAYS["x_train"]) / 255)


def content_of(die):
    return die.chip, die.seed, die.time_s, die.fitted, {k: v.tolist() for k, v in die.deviations.items()}


@seeded
@given(
    chip=st.sampled_from([ps.Chip(), MRR4]),
    sizes=st.tuples(*[st.integers(1, 3)] * 3),
    name=st.text(max_size=8),
    seed=st.integers(0, 2**40),
    seconds=st.floats(0, 1e6),
)
def test_a_die_is_the_same_after_saving(tmp_path, chip, sizes, name, seed, seconds):
    fields = dict(zip(("cores", "bank.inputs", "bank.outputs"), sizes, strict=True))
    die = chip.override(fields | {"name": name}).fabricate(seed).after(seconds)
    die.save(tmp_path / "die")
    assert content_of(ps.Die.load(tmp_path / "die")) == content_of(die)


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("twin.safetensors", lambda path: content_of(ps.Die.load(path))),
        ("study/finished/001.json.gz", lambda path: load_result(path).table().to_csv()),
    ],
    ids=["twin", "result"],
)
@seeded
@given(edits=edits)
def test_a_damaged_twin_or_result_is_refused_or_unharmed(tmp_path, name, load, edits):
    with suppress(ps.InputError):
        assert load(damaged(tmp_path / "a", (SAVED / name).read_bytes(), edits)) == load(SAVED / name)
