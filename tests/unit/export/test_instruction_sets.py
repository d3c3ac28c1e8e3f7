"""Which processor flags an adopted program requires."""

from adapters import instruction_sets


def test_only_instruction_set_flags_are_required():
    cpuinfo = "model name\t: AMD EPYC\nflags\t\t: sse2 hypervisor avx512f ibpb\nvmx flags\t: avx_unrelated\n"
    assert instruction_sets.parse_instruction_sets(cpuinfo) == {"sse2", "avx512f"}
