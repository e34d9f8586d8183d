"""Compiles for a GPU that need not be there: `python -m tests.kernels.compile_ahead CAPABILITY [--thorough]`.

The real launch code runs, on CPU tensors, with each launch turned into a warm-up. So what is compiled is what a GPU
would get, with the same specialisation. This needs a process of its own, without the interpreter. It prints JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from dkplm_kernels import MentionIndex, add_norm, backend, feed_forward, project_qkv, sgnn_aggregate, vocabulary_loss
from dkplm_kernels.fp8 import api as fp8_api
from tests.kernels.cases import make_case

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
VARIANTS = {
    "fp32": {"dtype": FP32},
    "bf16": {"dtype": BF16},
    "fp16": {"dtype": FP16},
    "width 7, int64": {"dtype": BF16, "width": 7, "index": torch.int64},
    "width 256, mixed": {"dtype": FP32, "width": 256, "previous_dtype": BF16},
}
# Triton would specialise on each of these: a count of 1, a multiple of 16, and neither.
SIZES = ([1], [2] * 16, [3, 70, 0])


def launched_by(function):
    kernels = []

    def warm_up(kernel, grid):
        # Triton 3.10's default.
        run = partial(kernel.run, grid=grid, warmup=True, enable_fp_fusion=False)
        return lambda *args, **kwargs: kernels.append(run(*args, **kwargs))

    triton.JITFunction.__getitem__ = warm_up
    outputs = [output for output in function() if output is not None and output.requires_grad]
    torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
    return kernels


def leaf(*shape, dtype=BF16, offset=0):
    """ZeRO keeps parameters end to end in one buffer, so a vector may start at any `offset`."""
    return torch.zeros(torch.Size(shape).numel() + offset, dtype=dtype)[offset:].view(shape).requires_grad_()


def norm(rows, width, dtype=BF16, x_dtype=None, dropout=0.1, drop_output=False, offset=0, fp8=False):
    bias, weight, shift = (leaf(width, dtype=dtype, offset=offset) for _ in range(3))
    x, skip = leaf(rows, width, dtype=x_dtype or dtype), leaf(rows, width, dtype=dtype)
    return [add_norm(x, bias, skip, weight, shift, 1e-5, dropout, drop_output=drop_output, fp8=fp8, backend="triton")]


def mlp(rows, inner, activation="gelu", dtype=BF16, gated=False, mentions=True, offset=0, **options):
    if mentions:
        index = MentionIndex(torch.zeros(rows, dtype=torch.int64), rows)
        options = {"term": leaf(rows, inner, dtype=dtype), "mentions": index, "pick": True} | options
    x, weight, output_weight = (
        leaf(*shape, dtype=dtype) for shape in ((rows, 8), (inner * (1 + gated), 8), (8, inner))
    )
    bias = None if gated else leaf(inner, dtype=dtype, offset=offset)
    return feed_forward(x, weight, bias, output_weight, activation, backend="triton", **options)


def qkv(rows, width):
    return project_qkv(leaf(rows, 8), leaf(3 * width, 8), leaf(3 * width), backend="triton")


def cast(rows, width, parts=1):
    fp8_api.cast(*[leaf(rows, width).detach()] * parts, fused=True)
    return [leaf(1)]


def vocabulary(rows, words, dtype=BF16):
    tensors = (leaf(*shape, dtype=dtype) for shape in ((rows, 8), (words, 8), (words,)))
    return [vocabulary_loss(*tensors, torch.zeros(rows, dtype=torch.int64), backend="triton")]


LAYERS = {
    "norm 1024": partial(norm, width=1024),
    "norm 768, of the embeddings, misaligned": partial(norm, width=768, drop_output=True, offset=1),
    "norm 100": partial(norm, width=100),
    "norm 1024, autocast": partial(norm, width=1024, dtype=FP32, x_dtype=FP16),
    "norm 4096, no dropout": partial(norm, width=4096, dropout=0.0),
    "gelu 4096": partial(mlp, inner=4096),
    "gelu 1152, gated": partial(mlp, inner=1152, gated=True),
    "gelu_tanh 3072, fp32": partial(mlp, inner=3072, activation="gelu_tanh", dtype=FP32, offset=1),
    "relu 1536, kept": partial(mlp, inner=1536, activation="relu", mentions=False, recompute=False),
    "qkv 1024": partial(qkv, width=1024),
    "vocabulary 50265": partial(vocabulary, words=50265),
}
FP8_LAYERS = {
    "fp8 norm 1024": partial(norm, width=1024, fp8=True),
    "fp8 gelu 4096": partial(mlp, inner=4096, fp8=True),
    "fp8 gelu 3072, plain": partial(mlp, inner=3072, fp8=True, mentions=False),
    "fp8 gelu 1152, gated": partial(mlp, inner=1152, fp8=True, gated=True),
    "fp8 cast 1024": partial(cast, width=1024, parts=3),
}
"""An A100 has no fp8."""
MORE_LAYERS = {
    **{f"norm {width}": partial(norm, width=width) for width in (32, 45, 128, 312, 384, 512, 768, 2048, 4096)},
    **{f"norm {width}, fp32": partial(norm, width=width, dtype=FP32) for width in (100, 768, 1024, 4096)},
    **{f"norm {width}, misaligned": partial(norm, width=width, offset=1) for width in (100, 1024, 4096)},
    **{f"gelu {inner}": partial(mlp, inner=inner) for inner in (45, 512, 1200, 3072)},
    **{f"{name} 4096, plain": partial(mlp, inner=4096, activation=name, mentions=False) for name in ("gelu", "silu")},
    "gelu 4096, kept": partial(mlp, inner=4096, recompute=False),
    "gelu 4096, last": partial(mlp, inner=4096, pick=False),
    "gelu 4096, misaligned": partial(mlp, inner=4096, offset=1),
    "gelu 2624, gated, fp32": partial(mlp, inner=2624, gated=True, dtype=FP32),
    **{f"qkv {width}": partial(qkv, width=width) for width in (128, 384, 768)},
    **{f"vocabulary {words}": partial(vocabulary, words=words) for words in (263, 30522, 250002)},
    "vocabulary 50368, fp32": partial(vocabulary, words=50368, dtype=FP32),
}
"""Compiled only with --thorough."""


def misaligned(case):
    """The indices as views into a larger buffer, as when a batch travels in one piece."""
    indices = {name: tensor for name, tensor in case.items() if not tensor.is_floating_point()}
    return case | {name: torch.cat([tensor[:1], tensor])[1:] for name, tensor in indices.items()}


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    resources = {name.lower(): int(count) for name, count in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "kernel": kernel.name,
        "target": re.search(r"\.target sm_(\d+)", kernel.asm["ptx"])[1],
        "fp_fusion": kernel.metadata.enable_fp_fusion,
        "tensor_cores": "mma" in kernel.asm["ptx"],
        "vector_loads": bool(re.search(r"ld\.global[.\w:]*\.v[24]", kernel.asm["ptx"])),
        **resources,
    }


def summarise(variant, launches):
    """A row a kernel. `launches` has the kernels of the same call at several sizes."""
    return [
        {"variant": variant, "builds": len({kernel.hash for kernel in versions}), **describe(versions[0])}
        for versions in zip(*launches, strict=True)
    ]


def main(capability, thorough):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    backend.require_runnable = lambda tensor: None
    rows = []
    for variant, options in VARIANTS.items():
        for first_layer in (True, False):
            cases = [make_case(degrees, first_layer=first_layer, device="cpu", **options) for degrees in SIZES]
            calls = (partial(sgnn_aggregate, **case, backend="triton") for case in (*cases, misaligned(cases[-1])))
            rows += summarise(variant, [launched_by(lambda call=call: [call()]) for call in calls])
    for variant, call in (
        LAYERS | (MORE_LAYERS if thorough else {}) | (FP8_LAYERS if capability >= 89 else {})
    ).items():
        rows += summarise(variant, [launched_by(partial(call, count)) for count in (1, 16, 37)])
    print(json.dumps(rows))


if __name__ == "__main__":
    main(int(sys.argv[1]), "--thorough" in sys.argv)
