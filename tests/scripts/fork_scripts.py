"""Runs each script that a line of stdin names in a forked process, and prints its exit status.

It runs in the torch environment, and imports torch once, since that takes seconds.
"""

import json
import multiprocessing
import os
import runpy
import signal
import sys

import stepbench_adapters.torch.standalone.session  # noqa: F401
import torch


def run_script(arguments, directory, stdout_file, stderr_file):
    os.chdir(directory)
    for descriptor, file in enumerate([stdout_file, stderr_file], 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOCTTY), descriptor)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    sys.argv = arguments
    runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")  # noqa: PTH100


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)]).step()  # imports Dynamo once
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=run_script, args=json.loads(line))
        process.start()
        process.join()
        print(process.exitcode, flush=True)
