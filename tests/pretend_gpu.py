"""A GPU that is only a tag on the memory of CPU tensors, and that refuses what a real one would."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CPU, GPU = torch.device("cpu"), torch.device("cuda")
CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
INDEXING = {"__getitem__", "__setitem__"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "cdist"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = GPU if torch.device(device).type == "cuda" else CPU

    device = property(lambda self: self.place)


def place_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return getattr(tensor.untyped_storage(), "place", CPU)


def put(result, place):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                tensor = torch._C._functorch.get_unwrapped(tensor)
            tensor.untyped_storage().place = place
    return result


def rounded_to_tf32(value):
    if not isinstance(value, Tensor) or value.dtype != torch.float32:
        return value
    fraction, exponent = value.detach().frexp()
    return value + (torch.ldexp((fraction * 2048).round() / 2048, exponent) - value.detach())


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            place = place_of(args[0])
            answers = {"device": place, "is_cuda": place == GPU, "is_cpu": place == CPU}
            return answers[function.__self__.__name__]
        if name in ("to", "cpu", "as_tensor") and isinstance(args[0], Tensor):
            return self.move(name, *args, **kwargs)
        if name in CROSSING or name == "_parse_to":
            return function(*args, **kwargs)
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        place = GPU if GPU in map(place_of, given) else CPU
        if name in INDEXING and place_of(args[0]) == GPU:  # by rows from anywhere
            given = [leaf for leaf in (args[0], *args[2:]) if isinstance(leaf, Tensor)]
        if kwargs.get("device") is not None:
            place, given = torch.device(torch.device(kwargs["device"]).type), []
            kwargs["device"] = CPU
        strays = [t for t in given if place_of(t) != place and (t.dim() or name == "stack")]
        assert not strays, f"{name} has tensors of {[t.shape for t in strays]} on the CPU"
        rng = kwargs.get("generator")
        assert rng is None or rng.device == place, f"{name} has a generator of another device"
        if place == GPU:
            assert name not in ("numpy", "__array__") or kwargs.get("force"), "NumPy needs the CPU"
            assert name != "lstm" or not torch.is_autocast_enabled("cpu"), "cuDNN would use float16"
            if name in PRODUCTS and torch.backends.cuda.matmul.allow_tf32:
                args = tree_map(rounded_to_tf32, args)
        result = function(*args, **kwargs)
        return put(result, GPU) if place == GPU else result

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            device, dtype = place_of(args[0]), args[0].dtype
        else:
            device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
        place = CPU if name == "cpu" else torch.device((device or place_of(tensor)).type)
        return put(tensor.to(dtype or tensor.dtype, copy=copy or place != place_of(tensor)), place)


@contextmanager
def pretend_gpu():
    autocast = torch.autocast
    cuda = {"is_available": lambda: True, "mem_get_info": lambda _: (2**33, 2**33)}
    cuda |= {"get_rng_state": lambda _: None, "set_rng_state": lambda *_: None}
    cuda |= {"is_bf16_supported": lambda **_: True}
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k)),
        PretendGpu(),
    ):
        yield GPU
