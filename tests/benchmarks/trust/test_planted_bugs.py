"""Which planted bugs does verification detect, and which does PyTorch's `same`?"""

import collections
import os
import re

import pytest

from support.paths import EXAMPLES, find_workload
from support.planted_bugs import BUGS, PreparedBenchmark

SEEDS = int(os.environ.get("SEED_COUNT", 10))
CORRECT = "torch_bugs:Counting"


def test_every_bug_is_detected_at_its_first_step(planted_backends, tmp_path):
    counts, late_detections = collections.defaultdict(collections.Counter), []
    for workload in dict.fromkeys(name for bug in BUGS.values() for name in bug.workloads):
        with PreparedBenchmark(tmp_path, workload) as benchmark:
            for seed in range(SEEDS):
                benchmark.prepare(seed)
                entries = {name: bug.entry for name, bug in BUGS.items() if workload in bug.workloads}
                for name, entry in (entries | {"no bug": CORRECT}).items():
                    reason = benchmark.find_mismatch_reason(entry)
                    alone, optimized = (
                        benchmark.is_caught_by_same(entry, option) for option in (False, True)
                    )
                    counts[name].update(
                        trials=1, stepbench=bool(reason), same=alone, with_optimizer=optimized
                    )
                    if entry != CORRECT and not re.match(BUGS[name].reason[:6] + r"\b", reason):
                        late_detections.append((name, workload, seed, reason))
    for name in [*BUGS, "no bug"]:
        print(f"\n{name}: { ({key: int(count) for key, count in counts[name].items()}) }", end="")
    assert not counts["no bug"]["stepbench"]
    assert not late_detections


@pytest.mark.parametrize(
    ("file", "seeds"),
    [(find_workload("many_relus"), 5), (EXAMPLES / "timm_resnet.py", 2)],
    ids=["relus", "resnet"],
)
def test_smallest_bugs_are_detected_despite_relu_flips(planted_backends, tmp_path, file, seeds):
    entries = [CORRECT, *(bug.entry for name, bug in BUGS.items() if "1%" in name)]
    reasons = collections.defaultdict(list)
    with PreparedBenchmark(tmp_path, str(file)) as benchmark:
        for seed in range(seeds):
            benchmark.prepare(seed)
            for entry in entries:
                reasons[entry].append(benchmark.find_mismatch_reason(entry))
    for entry, entry_reasons in reasons.items():
        print(
            f"\n{file.stem}, {entry}: {[reason.partition(':')[0] or 'verified' for reason in entry_reasons]}",
            end="",
        )
    assert not any(reasons.pop(CORRECT))
    assert all(map(all, reasons.values()))
