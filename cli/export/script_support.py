"""Definitions that `culprit export` copies into a script that calls them.

Each imports what it needs itself, so that the script's own variables cannot hide it, and calls only
definitions above it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn


def parse_options() -> Any:
    import argparse

    parser = argparse.ArgumentParser(description="Train, and print how long the loop took.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--anomaly", action="store_true", help="turn on PyTorch's anomaly mode")
    return parser.parse_args()


def keep_cuda_calls_on(device: torch.device) -> None:
    """Makes `.cuda()` follow --device."""
    for owner in (torch.Tensor, nn.Module):
        owner.cuda = lambda self, *args, **options: self.to(device)  # type: ignore[method-assign]


def start_process_group(device: torch.device) -> None:
    """A job of one process, for DistributedDataParallel."""
    import os

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed: Any = torch.distributed
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)


def set_layer(module: nn.Module, name: str, value: Any) -> None:
    if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter):
        module.register_buffer(name, value)
    else:
        setattr(module, name, value)


def widen_integers(values: torch.Tensor) -> torch.Tensor:
    is_usual = values.is_floating_point() or values.dtype in (torch.bool, torch.uint8, torch.int32)
    return values if is_usual else values.long()


def read_safetensors(file: str, key: str = "") -> torch.Tensor:
    from safetensors.torch import load_file

    arrays = load_file(file)
    return widen_integers(arrays[key or next(iter(arrays))])


def read_numpy(file: str, key: str = "") -> torch.Tensor:
    import numpy as np

    content = np.load(file)
    array = content if isinstance(content, np.ndarray) else content[key or content.files[0]]
    return widen_integers(torch.from_numpy(np.ascontiguousarray(array, array.dtype.newbyteorder("="))))


def read_idx(file: str) -> torch.Tensor:
    import gzip

    import numpy as np

    with open(file, "rb") as stream:
        raw = stream.read()
    raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    dtype = {8: "u1", 9: "i1", 11: "i2", 12: "i4", 13: "f4", 14: "f8"}[raw[2]]
    values = np.frombuffer(raw, ">" + dtype, offset=4 + 4 * raw[3]).astype(dtype)
    return widen_integers(torch.from_numpy(values.reshape(np.frombuffer(raw, ">i4", raw[3], 4))))


def read_table(file: str, delimiter: str, header_line: int, decimal_marks: dict[int, str]) -> torch.Tensor:
    """Reads the columns whose indices `decimal_marks` lists."""
    import csv
    import re

    def number(cell: str, mark: str) -> float:
        text = re.sub(rf"[^\w+\-{mark}]", "", cell.lower().replace("\u2212", "-")).replace(",", ".")
        return float("nan" if text in ("", "na", "null", "none") else {"true": 1, "false": 0}.get(text, text))

    with open(file, encoding="utf-8-sig", errors="replace", newline="") as stream:
        lines = re.sub("\r\r\n|\r\n|\r", "\n", stream.read()).split("\n")[header_line - 1 :]
    _, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [row for row in rows if row == [""] or "".join(row).strip()]
    values = [[number(row[index], mark) for index, mark in decimal_marks.items()] for row in rows]
    return torch.tensor(values, dtype=torch.float64)


def list_images(folder: str, suffix: str = "") -> dict[str, str]:
    """The files in name order, by what an image's name has in common with its mask's."""
    import glob
    from pathlib import Path

    extensions = (".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".jfi", ".jif", ".pjpeg", ".pjp", ".mpo")
    files = sorted(Path(file) for file in glob.glob(glob.escape(folder) + "/**", recursive=True))
    return {
        str(file.relative_to(folder).with_suffix("")).removesuffix(suffix): str(file)
        for file in files
        if file.suffix.lower() in extensions and file.stem.endswith(suffix)
    }


def read_classes(folder: str, samples: dict[str, str]) -> torch.Tensor:
    import os

    folders = (entry.name for entry in os.scandir(folder) if entry.is_dir())
    classes = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
    return torch.tensor([classes.index(name.split("/")[0]) for name in samples])


class ImageFiles:
    """Images in a Pillow `mode`, or masks if there is none, read batch by batch."""

    def __init__(
        self,
        files: dict[str, str],
        paired_with: dict[str, str] | None = None,
        mode: str | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        self.files, self.mode, self.size = [files[name] for name in paired_with or files], mode, size

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.stack([self.read(self.files[row]) for row in rows.tolist()])

    def read(self, file: str) -> torch.Tensor:
        import numpy as np
        from PIL import Image

        image: Image.Image = Image.open(file)
        is_deep = image.mode.startswith("I")  # 16-bit gray, which Pillow's 8-bit modes would clip.
        if self.mode:
            image = image.convert("F" if is_deep else self.mode)
        if self.size:
            method = Image.Resampling.BILINEAR if self.mode else Image.Resampling.NEAREST
            image = image.resize((self.size[1], self.size[0]), method)
        values = torch.from_numpy(np.atleast_3d(np.array(image, np.float32))).permute(2, 0, 1)
        if not self.mode:
            return values[0].long()
        return values.expand(Image.getmodebands(self.mode), -1, -1) / (65535 if is_deep else 255)


def load_batches(
    columns: list[Any],
    size: int,
    device: torch.device,
    shuffle: bool = False,
    drop_last: bool = False,
    steps: int | None = None,
) -> Iterator[list[torch.Tensor]]:
    order = (torch.randperm if shuffle else torch.arange)(len(columns[0]), device="cpu")
    for rows in torch.split(order, size)[:steps]:
        if rows.numel() == size or not drop_last:
            yield [column[rows].to(device) for column in columns]


def read_clock(device: torch.device) -> float:
    import time

    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
