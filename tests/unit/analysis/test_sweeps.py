from dataclasses import replace

from bench.analysis.sweeps import BATCH_SIZE, LeaderChange, find_leader_changes, find_sweeps
from support.factories.records import BASELINE, BENCHMARK, make_cell, make_result


def make_sweep_result(batch_size, speedup, **fields):
    settings = fields.pop("settings", [])
    workload = f"xor[{','.join(settings)}]" if settings else "xor"
    key = replace(BENCHMARK, workload=workload, batch_size=batch_size)
    fields |= {"benchmark": key, "flags": {"set": settings}}
    return make_result(make_cell(**fields), make_cell("compiled", speedup=speedup, **fields))


def test_sweep_has_one_machine_and_reports_leader_change():
    small, medium, large = make_sweep_result(4, 2), make_sweep_result(8, 3), make_sweep_result(32, 0.5)
    noisy = make_sweep_result(16, 0.5, noisy=True)
    run = [large, make_sweep_result(64, 2, threads=8), make_sweep_result(None, 2), noisy, medium, small]
    (sweep,) = find_sweeps(small, run)
    assert (sweep.setting, list(sweep.results.values())) == (BATCH_SIZE, [small, medium, noisy, large])
    assert find_leader_changes(sweep) == [LeaderChange("8", ["compiled"], "32", [BASELINE])]


def test_each_constant_is_swept_with_the_others_fixed():
    run = {
        (depth, norm): make_sweep_result(4, 2, settings=[f"DEPTH={depth}", f"NORM={norm}"])
        for depth in ("16", "2")
        for norm in ("'rms'", "'layer'")
    }
    depths, norms = find_sweeps(run["2", "'rms'"], list(run.values()))
    assert list(depths.results.items()) == [("2", run["2", "'rms'"]), ("16", run["16", "'rms'"])]
    assert list(norms.results.values()) == [run["2", "'rms'"], run["2", "'layer'"]]
