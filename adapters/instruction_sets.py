"""The instruction sets that a compiler may use when it targets the processor that it runs on."""

import platform
import re
from pathlib import Path

CPUINFO = Path("/proc/cpuinfo")
# Prefixes of the instruction sets among the flags. Kernel and microcode updates add and remove other flags.
X86_INSTRUCTION_SETS = "abm adx aes amx apx avx bmi f16c fma gfni movbe pclmul popcnt sse ssse vaes vpclmul"
ARM_INSTRUCTION_SETS = "asimd atomics bf16 ebf16 f8 fcma fp frint i8mm neon sme sve vfp"
INSTRUCTION_SET_PREFIXES = {"flags": X86_INSTRUCTION_SETS.split(), "Features": ARM_INSTRUCTION_SETS.split()}


class IncompatibleProcessor(Exception):
    """The saved program has machine code that this processor cannot execute."""


def parse_instruction_sets(cpuinfo: str) -> set[str]:
    return {
        flag
        for field, prefixes in INSTRUCTION_SET_PREFIXES.items()
        for flags in re.findall(rf"^{field}[ \t]*: (.+)", cpuinfo, re.MULTILINE)
        for flag in flags.split()
        if flag.startswith(tuple(prefixes))
    }


def read_instruction_sets() -> list[str]:
    """Return this processor's architecture, followed by its extensions."""
    return [platform.machine(), *sorted(parse_instruction_sets(CPUINFO.read_text()))]


def require_instruction_sets(required: list[str]) -> None:
    available = read_instruction_sets()
    if missing := [name for name in required if name not in available]:
        raise IncompatibleProcessor(
            f"The program was compiled for instruction sets that this processor lacks: {', '.join(missing)}. "
            "Run `bench adopt` again on this machine."
        )
