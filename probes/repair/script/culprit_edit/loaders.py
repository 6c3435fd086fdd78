"""Loaders, their samplers, and the columns of their batches."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import fresh_name, local_value
from .edit import Edit
from .fault import Fault
from .flow import class_members, returned_by, values
from .operation import Operation
from .source import Unfit, parent, quote, text
from .syntax import first_of, is_call, key_of, need, only, receiver, statement_of
from .training import backwards_in, epoch_at, loops_running


def loaders_behind(node: ast.AST) -> list[ast.Call]:
    return [made for made in values(node) if isinstance(made, ast.Call) and is_call(made, "DataLoader")]


def loader_in(source: ast.AST) -> ast.expr:
    """What a loop or iter() goes through, beneath enumerate, zip and a progress bar."""
    head = source.iter if isinstance(source, ast.For) else source
    for part in ast.walk(head):
        value = local_value(part) if isinstance(part, ast.Name) else part
        if is_call(value, "cycle"):
            raise Unfit  # It goes through the loader once, and repeats what it has kept.
        if value is not part and is_call(value, "tqdm", "enumerate", "iter", "zip"):
            return loader_in(value)
        if isinstance(part, ast.expr) and loaders_behind(part) and not is_call(part, "tqdm"):
            return part
    raise Unfit


def set_epoch(edit: Edit, reading: ast.AST, sampler: str) -> Edit:
    statement = statement_of(reading)
    # Before a pass that nothing counts, the sampler counts for itself.
    epoch = epoch_at(statement) or f"{sampler}.epoch + 1"
    return edit.insert_before(statement, f"{sampler}.set_epoch({epoch})")


def set_sampler_epoch(fault: Fault) -> Iterator[Edit]:
    loader = loader_in(fault.cause.node)
    made = loaders_behind(loader)[0]
    has_batches = Operation(made).argument("batch_sampler")
    sampler = f"{key_of(loader)}.{'batch_sampler.sampler' if has_batches else 'sampler'}"
    if not key_of(loader):
        sampler = need(key_of(Operation(made).argument("sampler")) or None)
    yield set_epoch(Edit("tell the sampler of the epoch before each pass"), fault.cause.node, sampler)


def follow_process_group(samplers: list[Operation]) -> Edit:
    edit = Edit("have the sampler take its rank and the number of ranks from the process group")
    for sampler in samplers:
        for name, query in (("num_replicas", "get_world_size"), ("rank", "get_rank")):
            given = sampler.argument(name)
            if given and not is_call(given, query):
                edit.replace(given, edit.spell(f"torch.distributed.{query}()", given))
    return edit


def shard_loader(fault: Fault) -> Iterator[Edit]:
    loader = loader_in(fault.cause.node)
    made = Operation(loaders_behind(loader)[0] if len(loaders_behind(loader)) == 1 else unsharded(loader))
    call, edit = need(made.call), Edit("give each rank its own share of the data, with a DistributedSampler")
    dataset, shuffle, old = need(made.argument("dataset")), made.argument("shuffle"), made.argument("sampler")
    samplers = values(old) if old else []
    if fixed := [Operation(each) for each in samplers if is_call(each, "DistributedSampler")]:
        yield follow_process_group(fixed)
        return
    if made.argument("batch_sampler") or not all(
        is_call(each, "RandomSampler", "SequentialSampler") for each in samplers
    ):
        return
    name = key_of(dataset) or fresh_name("dataset", call)
    if not key_of(dataset):
        edit.insert_before(statement_of(call), f"{name} = {text(dataset)}").replace(dataset, name)
    order = text(shuffle) if shuffle else str(any(is_call(each, "RandomSampler") for each in samplers))
    sampler = f"{edit.spell('torch.utils.data.DistributedSampler', call)}({name}, shuffle={order})"
    if shuffle and not old and isinstance(parent(shuffle), ast.keyword):
        edit.replace(need(parent(shuffle)), f"sampler={sampler}")
    else:
        edit.set_argument(made, "sampler", sampler)
        if shuffle:
            edit.replace(shuffle, "False")
    if order != "False":
        set_epoch(edit, fault.cause.node, f"{need(key_of(loader) or None)}.sampler")
    yield edit


def unsharded(loader: ast.expr) -> ast.Call:
    """Of several loaders that it may be, the one that has no sampler."""
    return only(made for made in loaders_behind(loader) if not Operation(made).argument("sampler"))


def drop_last_batch(fault: Fault, size: int) -> Iterator[Edit]:
    """An evaluation has to count every sample."""
    for loop in reversed(loops_running(fault.symptom.node)):
        if isinstance(loop, ast.For) and backwards_in(loop):
            made = only(loaders_behind(loader_in(loop)))
            edit = Edit(f"set drop_last on the loader; each epoch then leaves out its last batch, of {size}")
            yield edit.set_argument(Operation(made), "drop_last", "True")
            return


def column_of(tensor: ast.expr) -> tuple[ast.For, int, int]:
    """The loop whose batches it is taken from, its place in a batch, and the number of places."""
    for value in values(tensor):
        seen = {value}
        while (inner := receiver(value) or (value.value if isinstance(value, ast.Subscript) else None)) is not None:
            # In a loop, `y = y.long()` is among its own sources.
            seen.add(value := first_of(each for each in values(inner) if each not in seen))
        columns = parent(value)
        loop = statement_of(value)
        if isinstance(columns, ast.Tuple) and isinstance(loop, ast.For):
            return loop, [*ast.iter_child_nodes(columns)].index(value), len(columns.elts)
    raise Unfit


def convert_column(fault: Fault, summary: str, column: str, operation: str) -> Iterator[Edit]:
    """In every data set of that form, so that evaluation and metrics see the same values as the loss."""
    is_loss = any(word in fault.symptom.op for word in ("loss", "entropy"))
    tensor = need(fault.symptom.operation.operand(1 if is_loss else 0))
    loop, place, count = column_of(tensor)
    datasets = [
        each for made in loaders_behind(loader_in(loop)) for each in values(need(Operation(made).argument("dataset")))
    ]
    rows = [row for made in datasets for method in class_members(made, "__getitem__") for row in returned_by(method)]
    items = [row.elts[place] for row in rows if isinstance(row, ast.Tuple) and len(row.elts) == count]
    if not rows:
        items = [call.args[place] for call in fault.program.calls("TensorDataset") if len(call.args) == count]
    edit = Edit(summary, quote(tensor))
    for item in items:
        edit.append(item, f" {operation}")
    yield edit


def resize_by_nearest(fault: Fault) -> Iterator[Edit]:
    resize = Operation(fault.cause.call)
    if resize.name == "interpolate":
        edit = Edit('resize the labels with mode="nearest"').set_argument(resize, "mode", '"nearest"')
        for option in filter(None, map(resize.argument, ("align_corners", "antialias"))):
            edit.remove_argument(option)
        yield edit
