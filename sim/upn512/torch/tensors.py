"""Tensors of any layout as plain bytes, and back."""

from collections.abc import Sequence

import torch

from upn512.protocol import InputError


def type_name(tensors: Sequence[torch.Tensor]) -> str:
    """The type that all of an operation's tensors have, as NumPy names it."""
    names = sorted({str(tensor.dtype).removeprefix("torch.") for tensor in tensors})
    if len(names) > 1:
        raise InputError(f"an operation's tensors must have one type, not {' and '.join(names)}")
    return names[0] if names else "uint8"


def sizes(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """Each one's bytes. Only dense tensors on the CPU are taken."""
    for tensor in tensors:
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            raise InputError(f"upn takes dense CPU tensors, not {tensor.layout} on {tensor.device}")
    return tuple(tensor.nbytes for tensor in tensors)


def pack(tensors: Sequence[torch.Tensor]) -> bytearray:
    """Their elements in order, one tensor after the other."""
    data = bytearray(sum(sizes(tensors)))
    with torch.inference_mode():
        for tensor, view in _views(tensors, data):
            view.copy_(tensor)
    return data


def unpack(data: bytes, tensors: Sequence[torch.Tensor]) -> None:
    """Fill them. As with any backend, autograd does not see that they have changed."""
    with torch.inference_mode():
        for tensor, view in _views(tensors, bytearray(data)):
            tensor.data.copy_(view)


def _views(tensors: Sequence[torch.Tensor], data: bytearray) -> list[tuple[torch.Tensor, torch.Tensor]]:
    views, offset = [], 0
    for tensor in tensors:
        if tensor.numel():
            flat = torch.frombuffer(data, dtype=tensor.dtype, count=tensor.numel(), offset=offset)
            views.append((tensor, flat.view(tensor.shape)))
        offset += tensor.nbytes
    return views
