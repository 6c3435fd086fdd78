"""A finding on a value leads to its place in the user's own files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, culprit, write_config

FORMATS = ROOT / "testdata/formats"


def run_standard_loop(model, x, y):
    objects = {"model": model, "criterion": "CrossEntropyLoss()", "optimizer": "SGD(model.parameters(), lr=0.01)"}
    data = {"train": {"columns": {"x": x, "y": y}, "batch_size": 2}}
    Path("m.json").write_text(json.dumps({"objects": objects, "data": data}, indent=2))
    return culprit("run", "m.json", status=1).stdout


def test_an_empty_cell_is_named_by_line_and_column():
    shutil.copy(FORMATS / "semicolons.csv", "enquête 1.csv")
    said = run_standard_loop("Linear(2, 2)", "enquête 1.csv#age,income", "enquête 1.csv#label")
    assert "enquête 1.csv line 5, column age" in said


def test_a_stray_class_in_a_mask_is_named_by_its_file():
    for folder in ("images", "masks"):
        Path(folder).mkdir()
    for name, mask in {"a": "bilevel.png", "b": "palette.png"}.items():
        shutil.copy(FORMATS / "rgb.jpg", f"images/{name}.jpg")
        shutil.copy(FORMATS / mask, f"masks/{name}.png")
    assert "masks/b.png" in run_standard_loop("Conv2d(3, 3, 1)", {"images": "images"}, {"masks": "masks"})


def test_the_first_bad_image_of_a_batch_is_named_whichever_thread_reads_it():
    Path("images").mkdir()
    for number in range(8):
        Path(f"images/{number}.jpg").write_bytes(
            b"no picture" if number in (3, 4) else (FORMATS / "rgb.jpg").read_bytes()
        )
    data = {"train": {"columns": {"x": {"images": "images", "resize": [64, 64]}}, "batch_size": 8}}
    said = culprit("run", write_config("m.json", ["pass"], data=data), "--threads", "2", status=2).stdout
    assert "images/3.jpg cannot be decoded" in said


def test_narrow_tokens_are_widened_in_the_order_of_a_shuffle():
    tokens = np.arange(60000, 60060).reshape(20, 3)
    np.save("narrow.npy", tokens.astype(">u2"))
    np.save("wide.npy", tokens)
    data = {"train": {"columns": {"x": "narrow.npy", "y": "wide.npy"}, "batch_size": 8, "shuffle": True}}
    culprit("run", write_config("m.json", ["assert x.dtype == y.dtype and (x == y).all()"], data=data))


def test_a_float64_array_gets_pytorchs_error_and_the_cast():
    model = "Sequential(Flatten(), Linear(12, 2))"
    said = run_standard_loop(model, str(FORMATS / "big_endian.npy"), f"{FORMATS}/semicolons.csv#label")
    assert "must have the same dtype, but got Double and Float" in said
    assert "the data is float64" in said
    assert "convert `x` to float32" in said


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_long_member_of_an_archive_is_read_and_checked_to_its_end(save):
    x = np.random.default_rng(0).random((50_000, 3), np.float32)
    x[-1, 1] = np.nan
    save("all.npz", y=np.zeros((len(x), 2), np.float32), x=x)
    write_config("m.json", data={"train": {"columns": {"x": "all.npz#x", "y": "all.npz#y"}, "batch_size": 10_000}})
    assert "sample 49999 holds NaN at [1]" in culprit("run", "m.json", status=1).stdout

    content = bytearray(Path("all.npz").read_bytes())
    content[-1000] ^= 1
    Path("all.npz").write_bytes(content)
    assert "all.npz#x is" in culprit("run", "m.json", status=2).stdout
