"""Compiles for a GPU that need not be there: `python -m tests.kernels.compile_ahead CAPABILITY`. Prints JSON.

The real launch code runs, on CPU tensors, with each launch turned into a warm-up. So what is compiled is what a GPU
would get, with the same specialisation. This needs a process of its own, without the interpreter.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from dkplm_kernels import backend, sgnn_aggregate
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


def launched_by(case):
    kernels = []

    def warm_up(function, grid):
        return lambda *args, **kwargs: kernels.append(function.run(*args, grid=grid, warmup=True, **kwargs))

    triton.JITFunction.__getitem__ = warm_up
    out = sgnn_aggregate(**case, backend="triton")
    out.backward(torch.ones_like(out))
    return kernels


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
        "tensor_cores": "mma" in kernel.asm["ptx"],
        **resources,
    }


def main(capability):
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
            launches = [launched_by(case) for case in (*cases, misaligned(cases[-1]))]
            for versions in zip(*launches, strict=True):
                builds = len({kernel.hash for kernel in versions})
                rows.append({"variant": variant, "first_layer": first_layer, "builds": builds, **describe(versions[0])})
    print(json.dumps(rows))


if __name__ == "__main__":
    main(int(sys.argv[1]))
