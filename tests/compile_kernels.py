"""Compiles the Triton kernels as photonsim would launch them, with no GPU, and prints what each takes.

python tests/compile_kernels.py FOLDER
"""

import re
import subprocess
import sys
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

from photonsim.kernels import gpu
from photonsim.kernels.blocks import Blocks
from photonsim.kernels.gpu import passes
from photonsim.kernels.gpu.rings import GpuRows
from photonsim.kernels.job import BlockScaling, Optics, Scaling, Windows
from photonsim.kernels.rings import Rows
from photonsim.kernels.taps import Blur, Taps

SHARED_BYTES = 99 * 1024  # the least that a program may have, on any GPU from sm_80 on


class Driver:
    capability = 90

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_only(kernel, programs, *args, **options):
    compiled = kernel.warmup(*args, grid=(programs,), **options)
    (file := Path(sys.argv[1]) / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    shared = compiled.metadata.shared
    print(f"sm_{Driver.capability} {compiled.name} {registers} registers, {stack} B stack, {shared} B shared")
    assert shared <= SHARED_BYTES
    if triton.__version__.startswith("3.7."):  # the release that the kernels' sizes were chosen for
        assert stack <= (32 if compiled.name == "solve_or_respond" else 0)  # the sine keeps a table there
    if compiled.name != "solve_or_respond":  # the interpreter keeps a NaN whichever maximum is asked for
        assert "max.f32" not in compiled.asm["ptx"]


def multiply(height, width, places, adc_bits, outputs=256, scaled=False, noise=(1.0,), columns=2):
    blocks = (1, -(-outputs // height), columns, height)
    inputs = columns * width
    windows = Windows(torch.zeros(4, inputs + places), torch.arange(places), torch.arange(inputs)[None])
    tiles, shot, idle = torch.zeros(*blocks, width), torch.zeros(blocks), torch.zeros(*blocks[:2], height)
    optics = Optics(tiles, shot, idle, 0.0, torch.zeros(1, width, 256), 1e-3, 1e-5, columns == 2)
    scaling = Scaling(1.0, True, 8, adc_bits, 2.5, torch.ones(1, outputs), torch.ones(1, outputs))
    scaling = scaling._replace(blur=Blur(Taps((0.1, 0.9), -1), Taps(noise)))
    if scaled:
        spreading = Blocks(*torch.ones(2, 1, inputs), 1, width, bool(adc_bits), True, False)
        scaling = scaling._replace(block=BlockScaling(spreading, shot, shot, 1.0, 0.0))
    passes.multiply(windows, optics, scaling, 1)


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    gpu.launch = compile_only
    cells = torch.zeros(2, 1, 16, 16)
    rows = GpuRows(Rows(cells[0] + 0.02, cells[0, ..., 1:], 0.99, 0.99, 0.99, 0.2, 0.3))
    multiply(16, 16, places=1, adc_bits=8, scaled=True)
    multiply(64, 64, places=9, adc_bits=8, scaled=True)
    multiply(4, 4, places=1, adc_bits=8, outputs=8, columns=64)
    multiply(16, 16, places=9, adc_bits=8, outputs=1, scaled=True)
    rows.tune(cells, cells, None, 1e-4)
    Driver.capability = 80
    multiply(5, 7, places=9, adc_bits=24, outputs=1, noise=(0.6, 0.8))
    passes._FEW_FOR_INT32 = 1
    multiply(128, 128, places=1, adc_bits=None, scaled=True)
    rows.respond(cells)
