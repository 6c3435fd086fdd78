"""Writes this folder's sample files with the libraries that users write theirs with."""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

HERE = Path(__file__).parent


def write_arrays() -> None:
    """Every whole array holds 0..23 in the shape [2, 3, 4]."""
    values = np.arange(24).reshape(2, 3, 4)
    np.save(HERE / "float32.npy", values.astype("<f4"))
    np.save(HERE / "big_endian.npy", values.astype(">f8"))
    np.save(HERE / "fortran.npy", np.asfortranarray(values.astype(">i2")))
    np.savez(HERE / "stored.npz", x=values.astype("f4"), y=values.astype("u2"))
    np.savez_compressed(HERE / "deflated.npz", np.asfortranarray(values))
    save_file({"x": values.astype("f4"), "y": values.astype("i1")}, HERE / "two.safetensors", {"format": "np"})
    idx = bytes([0, 0, 0x0C, 3]) + np.array([*values.shape, *values.flat], ">i4").tobytes()
    (HERE / "int32.idx").write_bytes(idx)
    (HERE / "int32.idx.gz").write_bytes(gzip.compress(idx, mtime=0))
    huge = bytes([0, 0, 0x08, 2]) + np.array([2**24, 2**24], ">i4").tobytes()
    (HERE / "huge.idx.gz").write_bytes(gzip.compress(huge, mtime=0))


def write_images() -> None:
    """Each picture comes with what Pillow makes of it, as it is and resized to 5 by 9."""
    y, x = np.mgrid[:12, :7]
    photo = Image.fromarray(np.dstack([y * 20, x * 36, (x + y) % 3 * 120]).astype("u1"))
    mask = Image.fromarray(((x + y) % 4).astype("u1"))
    palette = mask.copy()
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 224, 224, 192])
    pictures = {
        "rgb.png": photo,
        "rgba.png": photo.convert("RGBA"),
        "gray.png": photo.convert("L"),
        "palette.png": palette,
        "bilevel.png": mask.point(lambda value: 255 * (value > 1)).convert("1"),
        "deep.png": Image.fromarray((np.asarray(mask, "u2") * 300).astype("u2")),
        "rgb.jpg": photo,
        "cmyk.jpg": photo.convert("CMYK"),
    }
    expected = {}
    for name, picture in pictures.items():
        picture.save(HERE / name)
        saved = Image.open(HERE / name)
        for label, size in {"same": saved.size, "resized": (9, 5)}.items():
            if name != "deep.png":
                colors = np.asarray(saved.convert("RGB").resize(size, Image.Resampling.BILINEAR))
                expected[f"{name} images {label}"] = colors.transpose(2, 0, 1).copy()
            if len(saved.getbands()) == 1:
                expected[f"{name} masks {label}"] = np.asarray(saved.resize(size, Image.Resampling.NEAREST)).astype(
                    "u2"
                )
    save_file(expected, HERE / "pillow.safetensors")


if __name__ == "__main__":
    write_arrays()
    write_images()
