"""A digest of a workload as it was read: all of its code, its initial state and its batches."""

import hashlib

from ...worker.sources import hash_file, record_sources
from ...workspace import Workspace


def compute_digest(workspace: Workspace) -> str:
    # An installed package is identified by its version, which is in the name of its `.dist-info` directory.
    distributions = workspace.packages_directory.glob("*.dist-info") if workspace.packages_directory else ()
    package_names = sorted(path.name for path in distributions)
    batch_files = workspace.prepared_directory.glob(workspace.get_batch_file("*").name)
    files = [workspace.workload_file, workspace.spec_file, workspace.initial_state_file, *batch_files]
    file_hashes = sorted([*map(hash_file, files), *record_sources(workspace).values()])
    return hashlib.sha256(" ".join(package_names + file_hashes).encode()).hexdigest()
