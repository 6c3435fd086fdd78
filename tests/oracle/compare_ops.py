"""Compares the engine's ops with PyTorch's on every declared example and on op_cases.txt.

    compare_ops.py DESCRIBE_OPS [--messages]

It checks values, gradients, dtypes, strides, which results are views, which in-place writes make backward fail,
whether backward can run twice, and what is refused. With --messages it also lists errors that are worded otherwise.
"""

import json
import math
import subprocess
import sys
import warnings
from pathlib import Path

import torch

# Parts of examples, and the aspects of those examples that are not compared.
UNCOMPARED = {
    # The engine does what a GPU does, and this PyTorch runs on the CPU.
    "strides": ["nonzero()", "argwhere", "torch.where(m)", "as_tuple"],
    "saved": ["torch.lstm", "torch.gru", "torch.rnn_", "scaled_dot_product_attention", "rms_norm"],
    "values": ["is_cuda"],
}
# The engine is more lenient: its result is contiguous, it saves less, or it has a gradient that PyTorch lacks.
LENIENT = {
    "strides": [".permute(2, 1, 0)[i_2]", "quantile(c_2", "padding='same'"],
    "saved": ["F.bilinear", "per_sample_weights", "pack_padded_sequence"],
    "frees": ["mode='circular'", "pad_sequence"],
    "error": ["asinh_", "atanh_"],
}


def load(sample):
    values = torch.tensor([float(value) for value in sample["values"].split()], dtype=torch.float64)
    return values.reshape(json.loads(sample["shape"])).to(getattr(torch, sample["dtype"])).clone()


def flatten(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (int, float)):
        return [torch.tensor(value, dtype=torch.int64 if isinstance(value, int) else torch.float64)]
    return [tensor for item in value for tensor in flatten(item)] if isinstance(value, (tuple, list)) else []


def evaluate(record, only=None):
    inputs = {sample["name"]: load(sample) for sample in record["operands"]}
    for name, tensor in inputs.items():
        tensor.requires_grad_(name == only if only else name[0] in "xyzwbpquv")
    names = {**vars(torch.nn), "torch": torch, "nn": torch.nn, "F": torch.nn.functional, "math": math}
    names.update(inputs, device="cpu")
    *statements, last = record["example"].replace("'cuda'", "'cpu'").replace(".cuda()", ".cpu()").split("; ")
    exec("\n".join(statements), names)
    return inputs, flatten(eval(last, names))


def backward(results, **options):
    roots = [result for result in results if result.requires_grad]
    weights = (torch.arange(sum(root.numel() for root in roots)) * 5 % 13) / 8 - 0.4375
    parts = weights.split([root.numel() for root in roots])
    if roots:
        torch.autograd.backward(roots, [part.view(r.shape).to(r.dtype) for part, r in zip(parts, roots)], **options)


def fails(roots):
    try:
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    except RuntimeError:
        return True
    return False


def graph_of(record, only):
    saved = []
    inputs, results = evaluate(record, only)
    for written in range(len(inputs) + len(results)):
        inputs, results = evaluate(record, only)
        # The roots are new nodes, since PyTorch refuses to look at some views once they have been written.
        roots = [result.clone() for result in results if result.requires_grad]
        torch.autograd.graph.increment_version([*inputs.values(), *results][written])
        saved.append(fails(roots))
    roots = [result for result in evaluate(record, only)[1] if result.requires_grad]
    return {"saved": saved, "frees": fails(roots) or fails(roots)}


def compare_tensor(sample, theirs, with_values):
    ours, name = load(sample), sample["name"]
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        yield "type", f"{name} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
    elif with_values:
        tolerance = 1e-7 if ours.dtype == torch.float64 else 1e-5
        if not torch.allclose(ours.double(), theirs.double(), tolerance, tolerance, equal_nan=True):
            yield "values", f"{name} is {ours.flatten()[:12].tolist()}, not {theirs.flatten()[:12].tolist()}"


def compare(record):
    precise = record["dtype"] == "float64"
    state = torch.get_rng_state()
    try:
        inputs, results = evaluate(record)
        backward(results)
    except Exception as error:
        if "error" not in record and precise:
            yield "error", f"PyTorch raises: {error}"
        elif precise and not str(error).startswith(record["error"][:30]):
            yield "message", f"{record['error']}\n    PyTorch: {str(error)[:200]}"
        return
    if "error" in record:
        yield "error", f"only the engine raises: {record['error']}"
        return
    if len(results) != len(record["results"]):
        yield "type", f"{len(record['results'])} results, not {len(results)}"
        return
    with_values = precise and torch.equal(state, torch.get_rng_state())
    storages = {tensor.untyped_storage().data_ptr() for tensor in inputs.values()}
    for number, (sample, result) in enumerate(zip(record["results"], results)):
        yield from compare_tensor(sample, result, with_values)
        if not precise or result.numel() == 0:
            continue
        strides = json.loads(sample["strides"])
        if any(size > 1 and a != b for size, a, b in zip(result.shape, strides, result.stride())):
            yield "strides", f"result {number} has strides {strides}, not {list(result.stride())}"
        if record["views"][number] != (result.untyped_storage().data_ptr() in storages):
            yield "view", f"result {number} is {'' if record['views'][number] else 'not '}a view"
        if record["needs_grad"][number] != result.requires_grad:
            yield "needs_grad", f"result {number} has requires_grad={record['needs_grad'][number]}"
    for sample in record["gradients"]:
        operand = inputs[sample["name"]]
        yield from compare_tensor(
            sample, torch.zeros_like(operand) if operand.grad is None else operand.grad, with_values
        )
    for only, ours in record.get("graphs", {}).items():
        for aspect, theirs in graph_of(record, only).items():
            if ours[aspect] != theirs:
                yield (
                    aspect,
                    f"for {only}'s gradient, {aspect} of {[*inputs]} and results is {ours[aspect]}, not {theirs}",
                )


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    lines = Path(__file__).with_name("op_cases.txt").read_text().splitlines()
    cases = "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
    described = subprocess.run([sys.argv[1]], input=cases, stdout=subprocess.PIPE, text=True, check=True)
    records = [json.loads(line) for line in described.stdout.splitlines()]
    differences = 0
    for record in records:
        for aspect, text in compare(record):
            known = any(part in record["example"] for part in UNCOMPARED.get(aspect, []) + LENIENT.get(aspect, []))
            if not known and (aspect != "message" or "--messages" in sys.argv):
                print(f"{record['example']} ({record['dtype']}): {text}")
                differences += aspect != "message"
    print(f"{len(records)} runs, {differences} differences")
    return 1 if differences or not records else 0


if __name__ == "__main__":
    sys.exit(main())
