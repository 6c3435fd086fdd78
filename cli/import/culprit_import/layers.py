"""Recovers the constructor arguments of PyTorch's own layers."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .norms import hooked_norms
from .spelling import Untraceable

SIZES = ("kernel_size", "stride", "padding", "dilation", "output_padding", "output_size")
RNN_DEFAULTS = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0.0, "bidirectional": False}
RNN_OWN_DEFAULTS: dict[str, dict[str, Any]] = {"RNN": {"nonlinearity": "tanh"}, "LSTM": {"proj_size": 0}, "GRU": {}}


def _activation(layer: Any) -> Any:
    names = {id(F.relu): "relu", id(F.gelu): "gelu"}
    if not isinstance(layer.activation, nn.Module) and id(layer.activation) not in names:
        raise Untraceable("its activation is a function of its own")
    return names.get(id(layer.activation), layer.activation)


def _unlike_their_attributes(layer: Any) -> dict[str, Any]:
    if isinstance(layer, nn.MultiheadAttention):
        sizes = {
            name: None if getattr(layer, name) == layer.embed_dim else getattr(layer, name) for name in ("kdim", "vdim")
        }
        return {"bias": layer.in_proj_bias is not None, "add_bias_kv": layer.bias_k is not None, **sizes}
    if isinstance(layer, (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)):
        return {
            "d_model": layer.self_attn.embed_dim,
            "nhead": layer.self_attn.num_heads,
            "dim_feedforward": layer.linear1.out_features,
            "dropout": layer.dropout.p,
            "activation": _activation(layer),
            "layer_norm_eps": layer.norm1.eps,
            "batch_first": layer.self_attn.batch_first,
            "bias": layer.linear1.bias is not None,
        }
    if isinstance(layer, (nn.TransformerEncoder, nn.TransformerDecoder)):
        return {"encoder_layer": layer.layers[0], "decoder_layer": layer.layers[0], "enable_nested_tensor": True}
    if isinstance(layer, nn.Transformer):
        first: Any = layer.encoder.layers[0]
        counts = {"num_encoder_layers": len(layer.encoder.layers), "num_decoder_layers": len(layer.decoder.layers)}
        return _unlike_their_attributes(first) | counts | {"norm_first": first.norm_first}
    has_bias = getattr(layer, "bias", None) is not None and layer.bias is not False
    is_affine = getattr(layer, "affine", getattr(layer, "elementwise_affine", True))
    return {"bias": has_bias or not is_affine}


def _defaults(layer: nn.Module) -> dict[str, Any]:
    if isinstance(layer, nn.RNNBase):
        own = RNN_OWN_DEFAULTS[type(layer).__name__]
        return dict.fromkeys(("input_size", "hidden_size"), inspect.Parameter.empty) | RNN_DEFAULTS | own
    parameters = inspect.signature(type(layer)).parameters
    return {
        name: "relu" if parameter.default is F.relu else parameter.default
        for name, parameter in parameters.items()
        if parameter.kind < parameter.VAR_POSITIONAL or parameter.kind is parameter.KEYWORD_ONLY
        if not name.startswith("_") and name not in ("device", "dtype")
    }


def has_mixed_dropout(layer: nn.Module) -> bool:
    """PyTorch builds a layer with one rate throughout, and eval mode would not show that some were changed."""
    rates = {inner.p for inner in layer.modules() if isinstance(inner, nn.Dropout)}
    return len(rates | {inner.dropout for inner in layer.modules() if isinstance(inner, nn.MultiheadAttention)}) > 1


def _summary(layer: nn.Module) -> Any:
    modules = [(name, type(module)) for name, module in layer.named_modules()]
    return modules, {key: value.shape for key, value in layer.state_dict().items()}


def constructor_arguments(layer: nn.Module) -> dict[str, tuple[Any, Any]] | None:
    """Name -> value and default, for a layer of torch.nn that those rebuild. Otherwise None."""
    if getattr(nn, type(layer).__name__, None) is not type(layer) or type(layer) is nn.Module:
        return None
    try:
        special, defaults = _unlike_their_attributes(layer), _defaults(layer)
        values = {name: special.get(name, getattr(layer, name, default)) for name, default in defaults.items()}
        for name in values.keys() & SIZES:
            if (
                isinstance(values[name], (tuple, list))
                and len(set(values[name]) | {None}) == 2
                and None not in values[name]
            ):
                values[name] = values[name][0]
        with torch.device("meta"):
            twin = type(layer)(**values)
            for function, arguments in hooked_norms(layer):
                getattr(nn.utils, function)(twin, **arguments)
            if _summary(twin) != _summary(layer):
                return None
    except Exception:  # Whatever the reason, the layer is then traced like one of the user's.
        return None
    return {name: (value, defaults[name]) for name, value in values.items()}
