"""Runs one sweep in a subprocess. Usage: worker.py SCENARIO DIRECTORY [RANK PORT]."""

import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np

import jaxent
from jaxent.sweeps.checkpoint import Checkpoint

GRID_POINT_COUNT = 96


def fit_perturbed_die(mean, seed):
    draw = jax.random.uniform(jax.random.key(seed))
    solution = jaxent.fit(np.arange(1.0, 7.0), mean + draw / 10, solver="gis")
    return {"draw": draw, "entropy": solution.entropy}


def run_sweep(**options):
    grid = {"mean": np.linspace(2, 6.5, GRID_POINT_COUNT // 4)}
    return jaxent.sweep(fit_perturbed_die, grid, seeds=4, **options)


def kill_after_three_chunks():
    save, saved = Checkpoint.save_chunk, []

    def save_and_kill(self, *chunk):
        save(self, *chunk)
        saved.append(chunk)
        if len(saved) >= 3:
            os.kill(os.getpid(), signal.SIGKILL)

    Checkpoint.save_chunk = save_and_kill


def initialize_distributed(rank, port):
    # Sweeps need no collectives, and gloo would listen on the host's external address.
    jax.config.update("jax_cpu_collectives_implementation", None)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )


def list_listening_addresses():
    """Return the addresses that this process listens on, in the format of /proc/net/tcp."""
    descriptors = {
        os.path.realpath(fd).rpartition("/")[2] for fd in Path("/proc/self/fd").iterdir()
    }
    tables = filter(Path.exists, map(Path, ["/proc/self/net/tcp", "/proc/self/net/tcp6"]))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in descriptors]


def main(scenario, directory, rank="0", port=None):
    directory, diagnostics = Path(directory), {}
    if scenario == "million":
        frame = jaxent.sweep(fit_perturbed_die, {"mean": np.linspace(3.4, 3.6, 1000)}, seeds=1000)
        # Unlike getrusage, VmHWM does not inherit the peak of the parent process.
        peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        np.savez(
            directory / "0.npz", success_count=frame.success.sum(), peak_bytes=1024 * int(peak_kb)
        )
        return
    if scenario == "killed":
        kill_after_three_chunks()
    if scenario == "devices":
        jax.config.update("jax_num_cpu_devices", 4)
    if scenario == "processes":
        initialize_distributed(int(rank), port)
    frame = run_sweep(folder=directory / f"chunks-{rank}", chunk_size=8)
    if scenario == "processes":
        diagnostics["listening"] = np.array(list_listening_addresses(), str)
        for name, seeds in (("different", 1 + int(rank)), ("failed", 1 - int(rank))):
            try:
                jaxent.sweep(lambda seed: seed, seeds=seeds)
            except (ValueError, RuntimeError) as error:
                diagnostics[name] = str(error)
    columns = {"draw": frame.draw, "entropy": frame.entropy, "status": frame.status.cat.codes}
    np.savez(directory / f"{rank}.npz", **columns, **diagnostics)


if __name__ == "__main__":
    main(*sys.argv[1:])
