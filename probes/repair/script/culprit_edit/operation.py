"""An op with its operands, however it is spelled: `a + b`, `a.add(b)` or `torch.add(a, b)`."""

from __future__ import annotations

import ast
import re

from .syntax import last_name, receiver

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}

# The leading parameters of PyTorch's classes and functions, where an edit sets one that may come without its name.
SIGNATURES = {
    r"(Lazy)?Linear": "in_features out_features",
    r"Embedding(Bag)?": "num_embeddings embedding_dim",
    r"Conv(Transpose)?\dd": "in_channels out_channels",
    r"(Batch|Instance)Norm\dd": "num_features eps",
    r"LayerNorm|RMSNorm": "normalized_shape eps",
    r"GroupNorm": "num_groups num_channels eps",
    r"LSTM|GRU": "input_size hidden_size num_layers bias batch_first",
    r"RNN|(LSTM|GRU|RNN)Cell": "input_size hidden_size",
    r"(Log)?Softmax": "dim",
    r"ReLU6?|SiLU|SELU|Mish|Hardswish|Hardsigmoid": "inplace",
    r"LeakyReLU|C?ELU|Dropout(\dd)?": "_ inplace",
    r"relu6?|silu|selu|mish|hardswish|hardsigmoid": "input inplace",
    r"leaky_relu|c?elu": "input _ inplace",
    r"dropout(\dd)?": "input p training inplace",
    r"(log_)?softmax|sum": "input dim keepdim",
    r"normalize": "input p dim eps",
    r"interpolate": "input size scale_factor mode align_corners",
    r"scaled_dot_product_attention": "query key value attn_mask dropout_p",
    r"cross_entropy|nll_loss": "input target weight size_average ignore_index",
    r"CrossEntropyLoss|NLLLoss": "weight size_average ignore_index",
    r"SGD|Adam\w*|[NR]Adam|RMSprop|Adagrad|Adadelta|LBFGS": "params lr",
    r"OneCycleLR": "optimizer max_lr",
    r"CyclicLR": "optimizer base_lr max_lr",
    r"DataLoader": "dataset batch_size shuffle sampler batch_sampler",
    r"DistributedSampler": "dataset num_replicas rank shuffle",
    r"clip_grad_(norm|value)_?": "parameters",
    r"broadcast(_object_list)?": "tensor src",
    r"gather": "input dim index",
    r"load_state_dict": "self state_dict",
    r"gradient_checkpointing_enable": "self gradient_checkpointing_kwargs",
}


class Operation:
    def __init__(self, node: ast.AST | None, is_layer: bool = False) -> None:
        """The call of a layer looks like a method, but `self` is none of its operands."""
        self.node = node
        self.call = node if isinstance(node, ast.Call) else None
        self.receiver = None if is_layer else receiver(node)
        self.name = last_name(self.call)
        self.operands: list[ast.expr] = []
        if isinstance(node, ast.Call):
            self.operands = [self.receiver, *node.args] if self.receiver else list(node.args)
        elif isinstance(node, (ast.BinOp, ast.AugAssign)):
            self.name = OPERATORS.get(type(node.op), "")
            self.operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.target, node.value]
        elif isinstance(node, ast.Compare):
            self.operands = [node.left, *node.comparators]

    def place_of(self, name: str) -> int | None:
        listed = next((names.split() for pattern, names in SIGNATURES.items() if re.fullmatch(pattern, self.name)), [])
        return listed.index(name) if name in listed else None

    def argument(self, name: str, place: int | None = None) -> ast.expr | None:
        for keyword in self.call.keywords if self.call else ():
            if keyword.arg == name:
                return keyword.value
        place = self.place_of(name) if place is None else place
        if place is None or any(isinstance(operand, ast.Starred) for operand in self.operands[: place + 1]):
            return None
        return self.operands[place] if place < len(self.operands) else None

    def operand(self, place: int) -> ast.expr | None:
        if place == 0:
            return self.argument("input", 0)
        return self.argument("other") or self.argument("target", place)
