"""Traces one module's forward with torch.fx, with each submodule as a single call.

Where Python needs the value of a proxy, as in an `if`, the graph so far is run on the arguments that the
module really got. The graph then holds an assertion that the value is still that.
"""

import builtins
import contextlib
import copy
import dataclasses
import inspect
import linecache
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
from torch import finfo, fx, nn
from torch.nn.utils import parametrizations
from torch.utils._pytree import tree_leaves

from .calls import Calls, holds_object, items_of, without_default_flags
from .norms import spectral_norm, weight_norm
from .spelling import Untraceable, spell_function

# These do not dispatch on a proxy, or must be recorded even when they are given none.
FACTORIES = ("arange", "as_tensor", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn",
             "randperm", "tensor", "zeros")  # fmt: skip
OPAQUE = [getattr(nn.utils.rnn, name) for name in ("pack_padded_sequence", "pad_packed_sequence", "pad_sequence")]
OPAQUE += [function for name, function in vars(math).items() if callable(function) and not name.startswith("_")]
OPAQUE += [torch.meshgrid]
CHECKPOINT_OPTIONS = {"preserve_rng_state", *inspect.signature(torch.utils.checkpoint.checkpoint).parameters}
AUGMENTED = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")


def check(_condition: Any, _message: str) -> None:
    """Stands in the graph for an `assert`."""


def unpack(values: Any, _count: int) -> Any:
    """Stands in the graph for the right side of `a, b = values`. Its users pick the items."""
    return values


def set_member(tensor: Any, name: str, value: Any) -> None:
    """Stands in the graph for `tensor.data = value` and the like."""
    setattr(tensor, name, value)


def without_checkpoint(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Keywords that are not the checkpoint's own are the function's."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in CHECKPOINT_OPTIONS})


def user_frames() -> Iterator[FrameType]:
    """From the innermost outwards, as far as the forward that is being traced."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not ModuleTracer.run.__code__:
        if not frame.f_globals.get("__name__", "").startswith((f"{__package__}.", "torch.fx.")):
            yield frame
        frame = frame.f_back


def scopes_of(modules: list[nn.Module]) -> list[dict[str, Any]]:
    """The globals that their methods see."""
    classes = {cls for module in modules for cls in type(module).__mro__ if cls not in nn.Module.__mro__}
    methods = [inspect.unwrap(m) for cls in classes for m in vars(cls).values() if inspect.isfunction(m)]
    return list({id(method.__globals__): method.__globals__ for method in methods}.values())


class Value(fx.Proxy):
    tracer: "ModuleTracer"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "device":  # Code hands it to `autocast` and the like, which take no proxy.
            return torch.device("cpu")
        if name in vars(math) and type(self.tracer.value_of(self)) in (int, float, tuple, list, torch.Size):
            return lambda **_options: getattr(math, name)(self)  # NumPy's functions look for such a method.
        is_of_tensor = (
            hasattr(torch.Tensor, name) and name not in ("values", "indices") and self.node.target is not finfo
        )
        if is_of_tensor and callable(getattr(torch.Tensor, name)):
            return lambda *args, **kwargs: self.tracer.record("call_method", name, self, *args, **kwargs)
        if not is_of_tensor:
            value = self.tracer.value_of(self)
            if name in getattr(value, "_fields", ()) and type(value).__name__ != "PackedSequence":
                return self[value._fields.index(name)]
            if dataclasses.is_dataclass(value):
                return getattr(self._with_traced_fields(value), name)
            if callable(getattr(value, name)):
                return lambda *args, **kwargs: self.tracer.record("call_method", name, self, *args, **kwargs)
        return self.tracer.call(getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("data", "requires_grad", "grad"):
            self.tracer.call(set_member, self, name, value)
        else:
            super().__setattr__(name, value)

    def _with_traced_fields(self, dataclass: Any) -> Any:
        """A config has a dict in its place, so its methods, and indexing by position, run in Python."""
        twin = copy.copy(dataclass)
        for name, field in (items_of(dataclass) or {}).items():
            if field is not None:
                write = object.__setattr__ if dataclass.__dataclass_params__.frozen else setattr
                write(twin, name, self.tracer.call(operator.getitem, self, name))
        return twin

    def _may_be_container(self) -> bool:
        node: Any = self.node
        while node.target in (operator.getitem, unpack):
            node = node.args[0]
        return getattr(node, "op", "") in ("placeholder", "call_module")

    def __getitem__(self, index: Any) -> Any:
        container = self.tracer.value_of(self) if self._may_be_container() else None
        if dataclasses.is_dataclass(container):
            return self._with_traced_fields(container)[index]
        item = self.tracer.call(operator.getitem, self, index)
        # No proxy can stand for None, since `is None` cannot be traced.
        return None if items_of(container) and self.tracer.value_of(item) is None else item

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.call(operator.setitem, self, index, value)

    def __bool__(self) -> bool:
        outcome = bool(self.tracer.value_of(self))
        if self.node.target is getattr and self.node.args[1] == "requires_grad":
            # It differs between a step and an evaluation, so no assertion would hold.
            self.tracer.note(f"was {outcome} when it was traced, and is taken to stay so")
            return outcome
        self.tracer.assume(self if outcome else self.tracer.call(operator.not_, self), f"was {outcome}")
        return outcome

    def __len__(self) -> int:
        value = self.tracer.value_of(self)
        return self.tracer.fix(self.tracer.call(len, self)) if isinstance(value, torch.Tensor) else len(value)

    def __iter__(self) -> Iterator[Any]:
        value = self.tracer.value_of(self)
        if isinstance(value, dict) or not (count := len(self)):
            return iter(list(value))
        items = self.tracer.call(unpack, self, count)
        return iter([items[index] for index in range(count)])

    def __format__(self, _spec: str) -> str:
        return "?"


class Listed(Value):
    """An item of `parameters()` or `buffers()`. Code mostly looks through those for a dtype or a size."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("is_") or name in (
            "dtype",
            "layout",
            "requires_grad",
            "shape",
            "size",
            "ndim",
            "dim",
            "numel",
        ):
            return getattr(self.tracer.value_of(self), name)
        return super().__getattr__(name)


def _augmented(name: str) -> Callable[[Value, Any], Any]:
    return lambda self, other: self.tracer.call(getattr(operator, name), self, other)


for _name in AUGMENTED:  # torch.fx would turn `x += y` into `x = x + y`.
    setattr(Value, f"__{_name}__", _augmented(_name))


class ModuleTracer(fx.proxy.GraphAppendingTracer):
    def __init__(self, module: nn.Module, calls: Calls) -> None:
        super().__init__(fx.Graph())
        self.module, self.calls = module, calls
        self.not_kept: list[str] = []
        self.constants: dict[str, torch.Tensor] = {}
        self._paths = {id(child): path for path, child in module.named_modules()}
        self._scopes = scopes_of([module, *filter(calls.is_inlined, calls.own.intersection(module.modules()))])
        self._values: dict[fx.Node, Any] = {}
        self._patches = contextlib.ExitStack()

    def proxy(self, node: fx.Node) -> Value:
        node.meta["grad"] = torch.is_grad_enabled()
        return Value(node, self)

    def record(self, kind: str, target: Any, /, *args: Any, **kwargs: Any) -> Value:
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs))
        return self.proxy(node)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Value:
        return self.record("call_function", function, *args, **kwargs)

    def create_node(
        self, kind: Any, target: Any, args: Any, kwargs: Any, name: Any = None, type_expr: Any = None
    ) -> fx.Node:
        self._adopt_variable_names()
        if target is torch._assert:
            target, args = check, (args[0], "")
        return self.graph.create_node(kind, target, args, kwargs, name="node")

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, torch.Tensor):
            name = next((key for key, known in self.constants.items() if known is a), f"constant{len(self.constants)}")
            self.constants[name] = a
            return self._read(name, a).node
        if dataclasses.is_dataclass(type(a)):
            return self.create_arg(items_of(a))
        return super().create_arg(tuple(a) if isinstance(a, tuple) else a)

    def _adopt_variable_names(self) -> None:
        """So that the config's lines read like the user's."""
        for frame in user_frames():
            for name, value in frame.f_locals.items():
                if type(value) is Value and "/torch/" not in frame.f_code.co_filename:
                    value.node.meta.setdefault("name", name)

    def _read(self, path: str, value: torch.Tensor) -> Value:
        proxy = self.record("get_attr", path)
        self._values[proxy.node] = value
        return proxy

    def value_of(self, proxy: Value) -> Any:
        if proxy.node not in self._values:
            self._patches.close()
            try:
                self._evaluate_up_to(proxy.node)
            finally:
                self._patch()
        return self._values[proxy.node]

    def _evaluate_up_to(self, last: fx.Node) -> None:
        # Without hooks: a tensor that one collects would enter the graph as a constant.
        without_hooks = mock.patch.object(nn.Module, "__call__", lambda module, /, *a, **k: module.forward(*a, **k))
        with torch.no_grad(), without_hooks:
            for node in self.graph.nodes:
                if node not in self._values:
                    self._values[node] = self._evaluate(node)
                if node is last:
                    break

    def _evaluate(self, node: fx.Node) -> Any:
        args: Any = fx.node.map_arg(node.args, self._values.__getitem__)
        kwargs: Any = fx.node.map_arg(node.kwargs, self._values.__getitem__)
        if callable(node.target):
            return None if node.target is setattr else node.target(*args, **kwargs)
        if node.op == "call_module":
            module = self.module.get_submodule(node.target)
            if module in self.calls.own:
                # Code that knows that it is traced may call it otherwise, as with a mask in place of None.
                self.calls.add(module, (args, kwargs))
            return module(*args, **kwargs)
        return getattr(args[0], node.target)(*args[1:], **kwargs)

    def note(self, what: str) -> str:
        frame = next(user_frames())
        file, line = frame.f_code.co_filename, frame.f_lineno
        note = f"`{linecache.getline(file, line).strip()}` {what}"
        self.not_kept.append(f"{file}:{line}: {note}")
        return note

    def assume(self, condition: Value, what: str) -> None:
        frame = next(user_frames())
        this, following = (linecache.getline(frame.f_code.co_filename, frame.f_lineno + i).strip() for i in (0, 1))
        is_own_check = this.startswith(("assert", "torch._assert")) or following.startswith("raise")
        self.call(check, condition, "" if is_own_check else self.note(f"{what} when it was traced"))

    def fix(self, value: Any) -> Any:
        """The number behind a proxy, on which the trace now depends."""
        if not isinstance(value, Value):
            return value
        number = operator.index(self.value_of(value))
        self.assume(self.call(operator.eq, value, number), f"had the count {number}")
        return number

    def _path_of(self, owner: nn.Module, name: str = "") -> str:
        if id(owner) not in self._paths:
            raise Untraceable(f"it uses a {type(owner).__name__} that is not one of its submodules")
        return ".".join(filter(None, (self._paths[id(owner)], name)))

    def _call_module(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_passing = id(module) not in self._paths and not module.state_dict()  # As in `nn.ReLU()(x)`.
        if is_passing or self.calls.is_inlined(module):
            return module.forward(*args, **kwargs)
        if module in self.calls.own:
            args, kwargs = without_default_flags(module, (args, kwargs))
        return self.record("call_module", self._path_of(module), *args, **kwargs)

    def _run_added_hooks(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        for key, hook in self.calls.added_hooks(module).items():
            given = (args, kwargs) if key in module._forward_hooks_with_kwargs else (args,)
            # A hook tells a tensor from a tuple by its type, which a proxy does not show.
            is_tuple = isinstance(result, Value) and type(self.value_of(result)) is tuple
            changed = hook(module, *given, tuple(result) if is_tuple else result)
            result = result if changed is None else changed
        return result

    def _module_patches(self) -> Iterator[Any]:
        tracer, plain_setattr, plain_members = self, nn.Module.__setattr__, nn.Module._named_members

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return tracer._run_added_hooks(module, args, kwargs, tracer._call_module(module, args, kwargs))

        def read(module: nn.Module, name: str) -> Any:
            try:
                value = object.__getattribute__(module, name)
            except AttributeError:
                value = nn.Module.__getattr__(module, name)
            is_ours = isinstance(value, torch.Tensor) and id(module) in tracer._paths
            return tracer._read(tracer._path_of(module, name), value) if is_ours else value

        def write(module: nn.Module, name: str, value: Any) -> None:
            if id(module) in tracer._paths:
                old = {**module._buffers, **vars(module)}.get(name)
                if isinstance(old, torch.Tensor) and isinstance(value, Value):
                    tracer.call(setattr, tracer._path_of(module, name), value)
                    return
                tracer.note("keeps state on the module, and was left out")
            plain_setattr(module, name, value)

        def members(module: nn.Module, kind: Any, prefix: str = "", **options: Any) -> Iterator[tuple[str, Any]]:
            for name, tensor in plain_members(module, kind, **options):
                is_ours = id(module) in tracer._paths
                item = Listed(tracer._read(tracer._path_of(module, name), tensor).node, tracer) if is_ours else tensor
                yield f"{prefix}.{name}".lstrip("."), item

        yield mock.patch.multiple(nn.Module, __call__=call, __setattr__=write, _named_members=members)
        yield mock.patch.object(parametrizations._SpectralNorm, "forward", spectral_norm)
        yield mock.patch.object(nn.Module, "__getattribute__", read, create=True)

    def _stand_ins(self) -> dict[int, Any]:
        """For functions, by their id."""

        def recorded(function: Any, always: bool) -> Any:
            def stand_in(*args: Any, **kwargs: Any) -> Any:
                needed = always or any(isinstance(leaf, Value) for leaf in tree_leaves((args, kwargs)))
                return self.call(function, *args, **kwargs) if needed else function(*args, **kwargs)

            return stand_in

        stand_ins = {id(getattr(torch, name)): recorded(getattr(torch, name), True) for name in FACTORIES}
        stand_ins |= {
            id(function): recorded(function, False) for function in (*OPAQUE, finfo, len, int, float, min, max)
        }
        stand_ins[id(torch._weight_norm)] = lambda v, g, dim: weight_norm(v, g, dim, self.value_of(v).dim())
        stand_ins[id(range)] = lambda *bounds: range(*map(self.fix, bounds))
        stand_ins[id(torch.utils.checkpoint.checkpoint)] = without_checkpoint

        def is_instance(value: Any, kinds: Any) -> bool:
            plain: dict[int, Any] = {id(stand_ins[id(kind)]): kind for kind in (int, float, range)}
            given = kinds if isinstance(kinds, tuple) else (kinds,)
            wanted: Any = tuple(plain.get(id(kind), kind) for kind in given)
            return isinstance(self.value_of(value) if isinstance(value, Value) else value, wanted)

        return stand_ins | {id(isinstance): is_instance, id(torch.is_tensor): lambda v: is_instance(v, torch.Tensor)}

    def _patch(self) -> None:
        stand_ins = self._stand_ins()
        for scope in (*self._scopes, *map(vars, (torch, math, nn.utils.rnn, torch.utils.checkpoint))):
            visible = vars(builtins) | scope if any(scope is other for other in self._scopes) else scope
            changes = {name: stand_ins[id(value)] for name, value in visible.items() if id(value) in stand_ins}
            self._patches.enter_context(replaced(scope, changes))
        apply: Any = classmethod(lambda function, *args: self.call(custom_function(function), *args))
        self._patches.enter_context(mock.patch.object(torch.autograd.Function, "apply", apply))
        for patch in self._module_patches():
            self._patches.enter_context(patch)

    def run(self, arguments: dict[str, Any], call: Callable[[dict[str, Any]], Any]) -> None:
        """Fills the graph. `arguments` become inputs, with which `call` must call the forward."""
        proxies = {}
        for name, value in arguments.items():
            proxies[name] = self.proxy(self.graph.placeholder(name))
            self._values[proxies[name].node] = value
        spell_function(len)  # Learns PyTorch's names before they are patched.
        self._patch()
        try:
            with torch.enable_grad():
                self.record("output", "output", self._without_objects(call(proxies)))
        finally:
            self._patches.close()
        module_calls = [node for node in self.graph.nodes if node.op == "call_module"]
        if own := [node for node in module_calls if self.module.get_submodule(node.target) in self.calls.own]:
            self._evaluate_up_to(own[-1])

    def _without_objects(self, result: Any) -> Any:
        """Only the model itself can return one: any other module would have been inlined."""
        if isinstance(result, Value) or not holds_object(result):
            return result
        items = items_of(result)
        if items is None:
            self.not_kept.append(f"the {type(result).__name__} that the model returns was replaced by None")
            return None
        kept = {key: self._without_objects(item) for key, item in items.items()}
        if isinstance(result, (tuple, list)):
            return tuple(kept.values()) if isinstance(result, tuple) else list(kept.values())
        return kept


@contextlib.contextmanager
def replaced(scope: dict[str, Any], changes: dict[str, Any]) -> Iterator[None]:
    """Unlike mock.patch.dict, it leaves the other keys alone: a module may import more meanwhile."""
    before = {name: scope[name] for name in changes if name in scope}
    scope.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del scope[name]
        scope.update(before)


def custom_function(function: Any) -> Any:
    """Stands for `function.apply`, whose backward a config cannot have."""

    def apply(*args: Any) -> Any:
        return function.apply(*args)

    apply.__qualname__ = f"{function.__name__}.apply"
    return apply
