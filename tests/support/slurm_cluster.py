"""A real Slurm cluster of one node, from Debian's packages. It listens on loopback only."""

import contextlib
import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskProlog={directory}/offline.sh
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=only-node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=1000 {gpu}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def run_command(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout.strip()


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s} s"
        time.sleep(0.1)


def find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextlib.contextmanager
def start_cluster(declares_gpu=False):
    """Set SLURM_CONF for the context. Jobs can download no package, and the GPU exists only in gres.conf."""
    with contextlib.ExitStack() as stack:

        def start_daemon(name, *arguments):
            program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
            assert program, f"{name} is missing: apt-get install slurmctld slurmd slurm-client munge"
            log = stack.enter_context((directory / f"{name}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen([program, *arguments], stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        # A socket's path must be short, so this is not among pytest's directories.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        (directory / "munge.key").write_bytes(secrets.token_bytes(128))
        (directory / "munge.key").chmod(0o600)
        values = {
            "directory": directory,
            "user": getpass.getuser(),
            "gpu": "Gres=gpu:1" if declares_gpu else "",
        }
        (directory / "slurm.conf").write_text(CONFIGURATION.format(ports=find_free_ports(), **values))
        (directory / "gres.conf").write_text("Name=gpu File=/dev/null\n" if declares_gpu else "")
        (directory / "offline.sh").write_text(
            "#!/bin/sh\necho export UV_OFFLINE=1\necho export UV_NO_CACHE=1\n"
        )
        (directory / "offline.sh").chmod(0o700)
        os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
        stack.callback(os.environ.pop, "SLURM_CONF")

        suffixes = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        file_options = [f"--{option}={directory}/munge.{suffix}" for option, suffix in suffixes.items()]
        start_daemon("munged", "--foreground", "--force", *file_options)
        wait_until((directory / "munge.socket").exists, timeout_s=30)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D", "-N", "only-node")
        wait_until(
            lambda: run_command("sinfo", "--noheader", "--partition=main", "--format=%t") == "idle",
            timeout_s=60,
        )
        try:
            yield directory
        finally:
            run_command("scancel", "--me")
            wait_until(lambda: not run_command("squeue", "--noheader"), timeout_s=60)
