"""Writes this folder's sample files with the libraries that users write theirs with."""

import gzip
import io
import struct
import warnings
import zipfile
import zlib
from pathlib import Path
from unittest import mock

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


def write_unusual_archives() -> None:
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    # With a lower limit, these get the 64-bit fields that archives over 2 GiB have.
    with mock.patch("zipfile.ZIP64_LIMIT", 100):
        np.savez(HERE / "zip64_stored.npz", first=-values, x=values)
        np.savez_compressed(HERE / "zip64_deflated.npz", first=-values, x=values)
    members = [("x.npy", -values), ("x.npy", values), ("y", values), ("y.npy", -values)]
    with zipfile.ZipFile(HERE / "repeated.npz", "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, array in members:
            with archive.open(name, "w") as member:
                np.save(member, array)
    assert all((array == values).all() for array in np.load(HERE / "repeated.npz").values())


def two_bit_gray_png() -> bytes:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 4, 12, 2, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(b"\0\x1b" * 12)) + chunk(b"IEND")


def unusual_pictures(photo: Image.Image) -> dict[str, bytes]:
    """Those that Pillow reads but does not write."""
    saved = io.BytesIO()
    photo.save(saved, "JPEG")
    jpeg = saved.getvalue()
    return {
        # A unit of 1 by 4 blocks has as many as one of 2 by 2, so the same data still makes a picture.
        "sampled_441.jpg": jpeg.replace(b"\x03\x01\x22\x00", b"\x03\x01\x14\x00"),
        "stray_bytes.jpg": jpeg.replace(b"\xff\xda", b"stray\xff\xda"),
        "short_scan.jpg": jpeg[:-40] + jpeg[-2:],
        "two_bit.png": two_bit_gray_png(),
    }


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
        "progressive.jpg": photo,
    }
    for name, picture in pictures.items():
        picture.save(HERE / name, progressive=name == "progressive.jpg")
    unusual = unusual_pictures(photo)
    for name, content in unusual.items():
        (HERE / name).write_bytes(content)
    expected = {}
    for name in [*pictures, *unusual]:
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
    write_unusual_archives()
    write_images()
