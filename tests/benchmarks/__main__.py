"""Run each workload beside its peers: python -m tests.benchmarks [words in its name]."""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from tests.benchmarks.measure import measure

TOPICS = [
    "least_squares",
    "panels",
    "generalised",
    "absorbed_glm",
    "outcomes",
    "smooths",
    "did",
    "surveys",
    "mixed",
    "repeated",
    "robust",
    "penalised",
    "components",
    "binary",
    "large_data",
    "cliffs",
    "growth",
]
MAX_EXCESS = 1.2


def workloads(topic):
    return importlib.import_module(f"tests.benchmarks.{topic}").WORKLOADS


def is_installed(need):
    if need is None or not need.startswith("R:"):
        return need is None or importlib.util.find_spec(need) is not None
    probe = ["Rscript", "-e", f"library({need[2:]})"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def verdict(is_met, target):
    return f"  [{target}: {'met' if is_met else 'MISSED'}]"


def line(name, measured, rest="", memory=True):
    size = f"{measured.extra_memory / 1e6:8,.0f} MB" if memory else " " * 11
    print(f"  {name:28}{measured.seconds:10.4f} s{size}  {rest}", flush=True)


def report(topic, number, with_peers):
    """Print one workload, and return whether all answers agreed."""
    warnings.simplefilter("ignore")
    workload = workloads(topic)[number]
    print(workload.name, flush=True)
    data = workload.make(1)
    run = partial(measure, workload.run, renew=workload.renew, trace=True)
    ours = run(data)
    rest = f"process peak {ours.peak_memory / 1e6:,.0f} MB"
    if workload.memory_limit:
        limit = workload.memory_limit
        rest += verdict(ours.extra_memory < limit, f"extra under {limit / 1e6:,.0f} MB")
    line("linstat", ours, rest)
    if workload.matrix:
        matrix = np.asfortranarray(workload.matrix(data), dtype=float)
        matrix = matrix.T if matrix.shape[0] < matrix.shape[1] else matrix
        floor = measure(lambda x: x.T @ x, matrix, lambda x: x)
        multiple, most = ours.seconds / floor.seconds, workload.floor_multiple
        rest = verdict(multiple <= most, f"within {most}x") if most else ""
        line("floor: one cross-product", floor, f"linstat takes {multiple:.1f}x{rest}", False)
    agreed = [compare(workload, peer, data, ours) for peer in workload.peers if with_peers]
    if workload.scales:
        small, large = (
            ours if scale == 1 else run(workload.make(scale)) for scale in workload.scales
        )
        time = large.seconds / small.seconds
        memory = large.extra_memory / small.extra_memory
        most = [MAX_EXCESS * 10**power for power in workload.powers]
        is_met = time <= most[0] and memory <= most[1]
        rest = verdict(is_met, f"at most {most[0]:.0f}x and {most[1]:.0f}x")
        line(f"{workload.scales[0]:g}x the {workload.size}", small)
        rest = f"time {time:.1f}x, memory {memory:.1f}x{rest}"
        line(f"{workload.scales[1]:g}x the {workload.size}", large, rest)
    return all(agreed)


def compare(workload, peer, data, ours):
    if not is_installed(peer.needs):
        print(f"  {peer.name:28}not installed")
        return True
    theirs = measure(peer.run, data, workload.renew, peer.self_timed)
    ratio = theirs.seconds / ours.seconds
    rest = f"ratio {ratio:.2f}"
    if peer.speedup:
        rest += verdict(ratio >= peer.speedup, f"{peer.speedup:.3g}x")
    gap = 0 if theirs.answer is None else workload.disagreement(ours.answer, theirs.answer)
    agrees = gap <= peer.tolerance
    if theirs.answer is not None:
        rest += f"  answers {'agree' if agrees else 'DIFFER'} ({gap:.0e})"
    line(peer.name, theirs, rest, not peer.self_timed)
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run workloads whose topic or name has any of these"
    )
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    arguments = parser.parse_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print("Best seconds, peak extra memory, and each peer's time over linstat's.\n", flush=True)
    agreed = []
    for topic in TOPICS:
        for number, workload in enumerate(workloads(topic)):
            if any(word in f"{topic} {workload.name}" for word in arguments.words or [""]):
                # A process for each, so that no workload inherits another's memory.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    module = importlib.import_module("tests.benchmarks.__main__")
                    agreed.append(
                        pool.submit(module.report, topic, number, not arguments.alone).result()
                    )
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
