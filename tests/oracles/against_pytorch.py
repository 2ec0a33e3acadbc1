"""Holds attention and RNNs, results and gradients, to PyTorch in f64 on random weights.

Usage: against_pytorch.py LIBRARY, where that is the implementation built as a shared object.
"""

import ctypes
import itertools
import sys
from ctypes import c_bool, c_float, c_int, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

TOLERANCE = 2e-5
DNN_F32, DNN_U8 = 1, 6
CELLS = {"RNN_TANH": 1, "RNN_RELU": 2, "LSTM": 4, "GRU": 6}
PARAMETERS = ["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"]


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Mask(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("type", c_int), ("strides", c_size_t * 3)]


class AttentionDesc(ctypes.Structure):
    _fields_ = (
        fields(c_size_t, "batch heads kv_heads q_length kv_length head_size v_size")
        + fields(c_size_t * 3, "q_strides k_strides v_strides out_strides")
        + [("scale", c_float), ("causal", c_int), ("window", c_size_t)]
        + [("kv_lengths", c_void_p), ("mask", Mask)]
        + fields(c_int, "q_type out_type")
    )


class RnnDesc(ctypes.Structure):
    _fields_ = (
        fields(c_int, "cell direction")
        + fields(c_size_t, "layers steps batch input_size hidden_size projection_size")
        + fields(c_size_t, "ldx ldy")
        + fields(c_void_p, "lengths")
        + fields(c_bool, "separate_stacks batch_major")
        + fields(c_float, "relu_slope")
        + fields(c_int, "weight_order data_type")
    )


def call(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    passed = [c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments]
    status = getattr(library, name)(*passed)
    if status:
        library.dnn_status_text.restype = ctypes.c_char_p
        raise RuntimeError(f"{name}: {library.dnn_status_text(status).decode()}")


def pointers(tensors: list[Tensor | None]) -> Any:
    """A struct of pointers, or an array of such structs."""
    return (c_void_p * len(tensors))(*(None if t is None else t.data_ptr() for t in tensors))


def unset(like: Tensor) -> Tensor:
    return torch.full(like.shape, torch.nan)


def agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    return all(
        bool((a - b).abs().max() <= TOLERANCE * max(1.0, b.abs().max().item()))
        for a, b in zip(ours, theirs, strict=True)
    )


def check_attention(library: ctypes.CDLL, queries: int, kv_heads: int, masking: str) -> bool:
    batch, heads, keys, size, v_size = 2, 6, 300, 40, 24
    q, dout = torch.randn(batch, heads, queries, size), torch.randn(batch, heads, queries, v_size)
    k, v = torch.randn(batch, kv_heads, keys, size), torch.randn(batch, kv_heads, keys, v_size)
    desc = AttentionDesc(batch, heads, kv_heads, queries, keys, size, v_size)
    desc.causal = masking == "causal"
    addends = torch.randn(batch, 1, queries, keys)
    mask = {"boolean": addends > 0, "additive": addends}.get(masking)
    if mask is not None:
        kind = DNN_U8 if mask.dtype == torch.bool else DNN_F32
        desc.mask = Mask(mask.data_ptr(), kind, (queries * keys, 0, keys))
    out, grads = unset(dout), [unset(x) for x in (q, k, v)]
    call(library, "dnn_attention_f32", None, ctypes.byref(desc), q, k, v, out)
    call(library, "dnn_attention_grad_f32", None, ctypes.byref(desc), q, k, v, out, dout, *grads)

    q, k, v = (x.double().requires_grad_() for x in (q, k, v))
    wide_mask = addends.double() if masking == "additive" else mask
    result = nn.functional.scaled_dot_product_attention(
        q, k, v, wide_mask, is_causal=masking == "causal", enable_gqa=True
    )
    return agree([out, *grads], [result, *torch.autograd.grad(result, (q, k, v), dout.double())])


def by_pass(net: nn.RNNBase, tensors: dict[str, Tensor], members: int) -> Any:
    """An array of dnn_rnn_weights or of their gradients, from tensors with PyTorch's names."""
    suffixes = ["", "_reverse"] if net.bidirectional else [""]
    names = PARAMETERS + ["absent"] * (members - len(PARAMETERS))
    passes = itertools.product(range(net.num_layers), suffixes, names)
    return pointers([tensors.get(f"{name}_l{layer}{suffix}") for layer, suffix, name in passes])


def pytorch_rnn(net: nn.RNNBase, inputs: list[Tensor], lengths: Tensor) -> list[Tensor]:
    x, *state = inputs
    rows = pack_padded_sequence(x, lengths, net.batch_first, enforce_sorted=False)
    rows, last = net(rows, tuple(state) if len(state) > 1 else state[0])
    y = pad_packed_sequence(rows, net.batch_first)[0]
    return [y, *last] if len(state) > 1 else [y, last]


def check_rnn(library: ctypes.CDLL, net: nn.RNNBase) -> bool:
    lengths, steps, batch = torch.tensor([4, 7, 1, 7, 5]), 7, 5
    passes = net.num_layers * (1 + net.bidirectional)
    inputs = [torch.randn(*((batch, steps) if net.batch_first else (steps, batch)), net.input_size)]
    inputs.append(torch.randn(passes, batch, net.proj_size or net.hidden_size))
    if net.mode == "LSTM":
        inputs.append(torch.randn(passes, batch, net.hidden_size))
    weights = {name: w.detach().clone() for name, w in net.named_parameters()}

    wide = [x.double().requires_grad_() for x in inputs]
    expected = pytorch_rnn(net.double(), wide, lengths)
    douts = [torch.randn(y.shape) for y in expected]
    grads = torch.autograd.grad(expected, [*wide, *net.parameters()], [d.double() for d in douts])

    desc = RnnDesc(CELLS[net.mode], 2 * net.bidirectional, net.num_layers, steps, batch)
    desc.input_size, desc.hidden_size = net.input_size, net.hidden_size
    desc.projection_size, desc.batch_major = net.proj_size, net.batch_first
    desc.lengths = lengths.data_ptr()
    outs, dinputs = [unset(y) for y in expected], [unset(x) for x in inputs]
    dweights = {name: unset(w) for name, w in weights.items()}
    no_c: list[Tensor | None] = [None] * (3 - len(inputs))
    io = pointers([inputs[0], outs[0], *inputs[1:], *no_c, *outs[1:], *no_c, None])
    size = c_size_t()
    call(library, "dnn_rnn_saved_size_f32", ctypes.byref(desc), ctypes.byref(size))
    saved = torch.empty(size.value // 4)
    common = None, ctypes.byref(desc), by_pass(net, weights, 9)
    call(library, "dnn_rnn_train_f32", *common, io, saved, size)
    io = pointers([*douts, *no_c, *dinputs, *no_c, None])
    weight_grads = by_pass(net, dweights, 6)
    call(library, "dnn_rnn_grad_f32", *common, saved, size, io, c_float(0), weight_grads)
    return agree([*outs, *dinputs, *dweights.values()], [*expected, *grads])


def networks() -> list[nn.RNNBase]:
    nets: list[nn.RNNBase] = []
    for layers, both, first in itertools.product((1, 3), (False, True), (False, True)):
        shape: dict[str, Any] = {"num_layers": layers, "bidirectional": both, "batch_first": first}
        nets += [nn.RNN(21, 70, nonlinearity=name, **shape) for name in ("tanh", "relu")]
        nets += [nn.LSTM(21, 70, proj_size=size, **shape) for size in (0, 33)]
        nets += [nn.GRU(21, 70, bias=bias, **shape) for bias in (True, False)]
    return nets


def main() -> int:
    library = ctypes.CDLL(sys.argv[1])
    torch.manual_seed(1)
    cases = itertools.product((1, 3, 150), (1, 2, 6), ("none", "causal", "boolean", "additive"))
    results = [(f"attention {case}", check_attention(library, *case)) for case in cases]
    results += [(f"{net.mode} {net}", check_rnn(library, net)) for net in networks()]
    failed = [name for name, passed in results if not passed]
    for name in failed:
        print("FAIL", name)
    print(f"{len(results) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
