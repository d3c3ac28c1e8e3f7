"""The settings with which a worker builds a step."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class JobConfig:
    device: str
    precision: str  # fp32, tf32 or bf16
    mode: str  # train or infer
    threads: int
    seed: int
    # The program is verified and never timed. In training its random layers are deterministic, and in
    # inference its weights are those of `Workspace.perturbed_state_file`.
    is_deterministic: bool = False
    keyed: bool = False  # from the manifest: the backend generates random numbers from a key in its state
    variant: str = ""  # one of the manifest's `variants`, which `--tune` tries; empty for the default
    # From `--set`: the Python literal that replaces the value of each named constant of the workload file.
    overrides: dict[str, str] = field(default_factory=dict, hash=False)
    target_device: str = ""  # the benchmark's device. `device` is the CPU in a process that prepares for it

    @property
    def is_training(self) -> bool:
        return self.mode == "train"
