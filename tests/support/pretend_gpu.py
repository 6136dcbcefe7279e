"""A GPU for machines without one. Values stay on the CPU, but each storage remembers where it is meant to be,
and what CUDA would refuse raises `DeviceMistake`.

It does not cover CUDA's autocast, placement in the backward pass, NCCL or real kernels.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
import torch._dynamo  # which looks at `torch.cuda` as it is imported, and must see the real one
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
aten = torch.ops.aten
CROSS_DEVICES = {aten.copy_, aten._foreach_copy_, aten.set_}
TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_NO_CPU_SCALARS = {aten.cat, aten.stack}


class DeviceMistake(Exception):
    pass


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _is_on_gpu(tensor):
    return getattr(_storage(tensor), "is_on_gpu", False)


def _place(values, on_gpu):
    for tensor in _tensors(values):
        _storage(tensor).is_on_gpu = on_gpu and not tensor.is_meta
    return values


class PretendGpu:
    def __init__(self):
        self.mistakes = []  # also those that the code under test caught
        self.operations = 0  # that ran on it
        self.attentions = []  # for each call on it: whether cuDNN was allowed, and in training its mask's strides

    def refuse(self, what):
        self.mistakes.append(what)
        raise DeviceMistake(what)

    @contextmanager
    def in_this_thread(self):
        with _Placement(self), _Rules(self):
            yield


class _Rules(TorchDispatchMode):
    """Below autograd: operands must lie together, and the result lies where they do."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operator.overloadpacket
        with torch._C.DisableTorchFunction():
            result, operands = operator(*args, **kwargs), _tensors((args, kwargs))
            if torch._C._current_graph_task_id() != -1:  # autograd places its own tensors, unseen by `_Placement`
                return _place(result, True)
            if kind in CROSS_DEVICES or not any(map(_is_on_gpu, operands)):
                return result
            if kind in TAKE_CPU_INDICES:
                operands = _tensors([args[0], args[2:]])
            if any(not _is_on_gpu(one) and (one.ndim or kind in TAKE_NO_CPU_SCALARS) for one in operands):
                self._gpu.refuse(f"{operator} was given tensors on the CPU and on the GPU")
            self._gpu.operations += 1
            return _place(result, True)


class _Placement(TorchFunctionMode):
    """Above autograd: the calls that name a device, or ask for one."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        is_on_gpu = bool(args) and isinstance(args[0], Tensor) and _is_on_gpu(args[0])
        if function == Tensor.device.__get__ and is_on_gpu:
            return GPU
        if function is Tensor.pin_memory:  # which, like the real one, fails on a tensor that overlaps itself
            return torch.empty_strided(args[0].shape, args[0].stride(), dtype=args[0].dtype).copy_(args[0])
        if function in (Tensor.to, Tensor.cpu, Tensor.type_as):
            return self._move(function, *args, **kwargs)
        if function in (Tensor.numpy, Tensor.__array__) and is_on_gpu and not kwargs.get("force"):
            self._gpu.refuse("NumPy was given a tensor on the GPU")
        if function is scaled_dot_product_attention and is_on_gpu:
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            strides = mask.stride() if mask is not None and args[0].requires_grad else None
            self._gpu.attentions.append((torch.backends.cuda.cudnn_sdp_enabled(), strides))
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            if generator := kwargs.get("generator"):
                self._gpu.refuse(f"a generator on the {generator.device} was to draw on the GPU")
            return _place(function(*args, **kwargs | {"device": CPU}), True)
        result = function(*args, **kwargs)
        return _place(result, True) if function is Tensor.new_tensor and is_on_gpu else result

    def _move(self, function, tensor, *args, copy=False, **kwargs):
        if function is Tensor.cpu:
            device, dtype = CPU, None
        elif args and isinstance(args[0], Tensor):
            device, dtype = GPU if _is_on_gpu(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is None or device.type == "meta":
            return tensor.to(device, dtype, copy=copy)
        to_gpu = device.type == "cuda"
        return _place(tensor.to(CPU, dtype, copy=copy or to_gpu != _is_on_gpu(tensor)), to_gpu)


@contextmanager
def pretend_gpu():
    """Within this, `cuda` is one GPU, in this thread and in those that start meanwhile."""
    gpu, run = PretendGpu(), threading.Thread.run

    def run_with_gpu(thread):
        with gpu.in_this_thread():
            run(thread)

    ignored = dict.fromkeys(("_lazy_init", "manual_seed", "set_device", "synchronize"), lambda *_: None)
    answered = {"device_count": lambda: 1, "is_bf16_supported": lambda **_: False, "device": lambda _: nullcontext()}
    with ExitStack() as stack:
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        stack.enter_context(patch.multiple(torch.cuda, **ignored, **answered))
        stack.enter_context(patch("dalsegno.training.engine.step.peak_flops", return_value=1e15))
        stack.enter_context(patch.object(threading.Thread, "run", run_with_gpu))
        stack.enter_context(gpu.in_this_thread())
        yield gpu
