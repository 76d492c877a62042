"""Exported C on a Cortex-M4 with its floating-point unit, as QEMU emulates one."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wattveil_export.c_program import ProgramOutputs, build_arguments, call, parse_outputs, program_named
from wattveil_export.c_source import CSource
from wattveil_protocol.arrays import Floats

_PLATFORM = Path(__file__).with_name("cortex_m4")
# Each instruction takes 2^shift ns of the board's time, and SysTick counts at 25 MHz: it wraps after
# 84 million instructions.
_SHIFT, _INSTRUCTIONS_A_TICK = 3, 5
_COMPILER = "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard -ffreestanding -nostdlib"
_UNUSED_OUT = "-ffunction-sections -fdata-sections -Wl,--gc-sections"
_QEMU = (
    "-M mps2-an386 -display none -monitor none -serial none -nic none -kernel program "
    f"-semihosting-config enable=on,target=native -icount shift={_SHIFT},align=off,sleep=off"
)


@dataclass(frozen=True, eq=False)
class Firmware:
    """A model's Cortex-M4 image: its sizes, and what it answered.

    The sizes are of the whole image: its start-up, the buffers for a row, and the deepest stack too.
    """

    answers: ProgramOutputs
    flash_bytes: int
    ram_bytes: int


def run_on_m4(c: CSource, rows: Floats, first_weekday: int | None = None) -> Firmware:
    """Builds a model's C for a Cortex-M4, and runs it on these rows under QEMU."""
    packages = "gcc-arm-none-eabi qemu-system-arm"
    compiler, emulator = (program_named(name, packages) for name in ("arm-none-eabi-gcc", "qemu-system-arm"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        options = [*_COMPILER.split(), *_UNUSED_OUT.split(), f"-DINSTRUCTIONS_A_TICK={_INSTRUCTIONS_A_TICK}"]
        platform: list[str | Path] = [_PLATFORM / "platform.c", "-T", _PLATFORM / "memory.ld", "-lgcc"]
        call([compiler, *options, *build_arguments(c, folder, rows, first_weekday), *platform], folder)
        rows.astype("<f4").tofile(folder / "rows")
        call([emulator, *_QEMU.split()], folder)
        values = np.fromfile(folder / "answers", "<f4")
    return Firmware(parse_outputs(c, values[:-2]), *map(int, values[-2:]))
