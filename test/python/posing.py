"""CPU tensors that pose as CUDA ones, so that the package's GPU paths run without a card.

A mark on a tensor's storage says that it is on the device. As on a GPU, arrays of both kinds cannot
meet, NumPy cannot read the marked ones, and new memory holds rubbish. The arithmetic is the CPU's.
"""

import contextlib
import functools
import types

import pytest
import torch
import torch._dynamo  # which must not be imported among the changed functions
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

import calibrant
from calibrant import _native

aten, plain, DEVICE = torch.ops.aten, torch._C.TensorBase, torch.device("cuda", 0)
FACTORIES = [
    "arange",
    "empty",
    "eye",
    "full",
    "linspace",
    "ones",
    "rand",
    "randint",
    "randn",
    "randperm",
    "zeros",
]
#: The host needs their results, if only for a size.
WAITING = (aten._local_scalar_dense, aten.equal, aten.masked_select, aten.nonzero, aten._unique2)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


def place(tensor):
    """The device, the host, or either for autograd's own zeros, whose place it does not tell."""
    return getattr(tensor.untyped_storage(), "place", "host")


def placed(tensor, where):
    tensor.untyped_storage().place = where
    return tensor


def on_device(tensor):
    return place(tensor) == "device"


def place_named(device):
    return "device" if torch.device(device).type == "cuda" else "host"


class Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        #: What the host waited for. A wait with no work queued since the last is part of that one.
        self.waits = []
        #: The operators that ran on it, and the extension's methods with their outputs' shapes.
        self.work = []
        self._done = 0

    def wait(self, cause):
        if len(self.work) > self._done:
            self.waits.append(cause)
        self._done = len(self.work)

    def __torch_dispatch__(self, operator, _, given=(), named=None):
        named, kind = named or {}, operator.overloadpacket
        tensors = [each for each in tree_leaves((given, named)) if isinstance(each, Tensor)]
        if not any(map(on_device, tensors)):
            made = operator(*given, **named)
            by_autograd = kind is aten.zeros and torch._C._current_graph_task_id() != -1
            return placed(made, "either") if by_autograd else made
        strays = [each for each in tensors if place(each) == "host" and each.ndim and each.numel()]
        if kind in INDEXING:
            if place(given[0]) == "host":
                raise RuntimeError("indices must be on the CPU, or on the device of the array")
            if any(each is not None and each.dtype == torch.bool for each in given[1]):
                self.wait("a boolean index")
            if any(place(each) == "host" for each in tensors):
                self.wait("a copy of indices or values")
            strays = [each for each in strays if len(given) > 2 and each is given[2]]
        if kind is aten.copy_ and strays:
            self.wait("a copy")
            return operator(*given, **named)
        if strays:
            raise RuntimeError(f"{operator} expected all tensors to be on the same device")
        if kind in WAITING:
            self.wait(str(kind))
        elif not operator.is_view and "empty" not in kind.__name__:
            self.work.append(operator)
        made = on_the_cpu(operator, given, named)
        for each in tree_leaves(made):
            if isinstance(each, Tensor):
                placed(rubbish(each) if "empty" in kind.__name__ else each, "device")
        return made


def on_the_cpu(operator, given, named):
    """Only CUDA has products from 16 bits into float32."""
    if operator is aten.mm.dtype:
        return given[0].float() @ given[1].float()
    if operator is aten.addmm.dtype_out:
        return torch.addmm(given[0], given[1].float(), given[2].float(), **named)
    return operator(*given, **named)


def rubbish(tensor):
    with _disable_current_modes():
        tensor.untyped_storage().fill_(1 if tensor.dtype == torch.bool else 0xFE)
    return tensor


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, where):
        ctx.gpu, ctx.origin = gpu, place(tensor)
        gpu.wait(f"a copy to the {where}")
        with _disable_current_modes():
            return placed(tensor.clone(), where)

    @staticmethod
    def backward(ctx, gradient):
        return Copy.apply(gradient, ctx.gpu, ctx.origin), None, None


def to(gpu, tensor, *given, copy=False, **named):
    if given and isinstance(given[0], Tensor):
        given = given[0].device, given[0].dtype
    device, dtype, *_ = torch._C._nn._parse_to(*given, **named)
    if device is not None and device.type not in ("cpu", "cuda"):
        return plain.to(tensor, *given, **named)
    tensor = plain.to(tensor, dtype or tensor.dtype, copy=copy)
    if device is None or place_named(device) == place(tensor):
        return tensor
    return Copy.apply(tensor, gpu, place_named(device))


def factory(make):
    def made(*given, device=None, **named):
        if device is None or place_named(device) == "host":
            return make(*given, device=device, **named)
        tensor = make(*given, **named)
        return placed(rubbish(tensor) if make.__name__ == "empty" else tensor, "device")

    return made


def from_data(make):
    def made(data, *given, device=None, requires_grad=False, **named):
        tensor = make(data, *given, **named).to(device)
        return tensor.requires_grad_() if requires_grad else tensor

    return made


def new_tensor(like, data, dtype=None):
    return torch.tensor(data, dtype=dtype or like.dtype, device=like.device)


def numpy(tensor, force=False):
    tensor = tensor.detach().cpu() if force else tensor
    if on_device(tensor):
        raise TypeError("can't convert a tensor on cuda:0 to NumPy")
    with _disable_current_modes():
        return plain.numpy(tensor)


def tolist(tensor):
    on_host = tensor.cpu()
    with _disable_current_modes():
        return plain.tolist(on_host)


def run(gpu, real, method, inputs, outputs, settings, fitted, threads, device, _, ranks):
    """The extension's entry, which here gets tensors in the place of their capsules."""
    arrays = [dict(inputs), dict(outputs)]
    for each in arrays:
        for name, array in each.items():
            where = place(array) if isinstance(array, Tensor) else "host"
            if where not in ("either", "device" if device >= 0 else "host"):
                raise ValueError(f"{name} is on another device than the other arrays")
            each[name] = torch._C._to_dlpack(array) if isinstance(array, Tensor) else array
    pending = real(method, *arrays, settings, fitted, threads, -1, 0, ranks)
    if device < 0:
        return pending
    gpu.work.append((method, [tuple(each.shape) for each in outputs.values()]))

    def wait():
        gpu.wait(f"the report of {method}")
        return pending.wait()

    return types.SimpleNamespace(wait=wait)


@contextlib.contextmanager
def posing():
    gpu = Gpu()
    changes = {
        torch: {
            **{name: factory(getattr(torch, name)) for name in FACTORIES},
            **{name: from_data(getattr(torch, name)) for name in ("tensor", "as_tensor")},
        },
        Tensor: {
            "device": property(lambda own: DEVICE if on_device(own) else plain.device.__get__(own)),
            "is_cuda": property(on_device),
            "is_cpu": property(lambda own: own.device.type == "cpu"),
            "to": lambda *given, **named: to(gpu, *given, **named),
            "cpu": lambda own: own.to("cpu"),
            "cuda": lambda own: own.to("cuda"),
            "new_tensor": new_tensor,
            "numpy": numpy,
            "tolist": tolist,
        },
        torch.cuda: {
            "is_available": lambda: True,
            "is_bf16_supported": lambda **_: True,
            "is_current_stream_capturing": lambda: False,
            "current_stream": lambda _=None: types.SimpleNamespace(cuda_stream=0),
            "synchronize": lambda _=None: gpu.wait("synchronize"),
        },
        torch.utils.dlpack: {"to_dlpack": lambda tensor: tensor},
        _native: {"run": functools.partial(run, gpu, _native.run)},
        calibrant: {"has_cuda": True},
    }
    with pytest.MonkeyPatch.context() as patch, gpu:
        for owner, own in changes.items():
            for name, value in own.items():
                patch.setattr(owner, name, value)
        yield gpu
