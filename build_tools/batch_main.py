"""Runs many e2e tests as one Bazel test, which pays for their imports once.

Each runs as the program that it is, in a fork of this process, so none sees another's state or
ends with another's crash. The argument is the JSON file of a `Batch`, which e2e.bzl writes.
"""

import gc
import importlib
import json
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_OUTPUTS = "TEST_UNDECLARED_OUTPUTS_DIR"
_NEW_OBJECTS_PER_COLLECTION = 50_000
"""At Python's 700, collecting garbage took 13% of e2e/tensorflow/layers_test.py."""


@dataclass(frozen=True)
class Job:
    """One run of a file. `targets` are the Bazel targets that do the same, a backend each.

    With the reason for a `known_failure`, the job passes only if the file does not.
    """

    name: str
    file: str
    arguments: list[str]
    targets: list[str]
    known_failure: str | None = None


@dataclass(frozen=True)
class Batch:
    """`imports` must start no thread, since a fork has none."""

    imports: list[str]
    writes_artifacts: bool
    jobs: list[Job]

    @classmethod
    def read(cls, path: Path) -> "Batch":
        fields = json.loads(path.read_text())
        return cls(**fields | {"jobs": [Job(**job) for job in fields["jobs"]]})


def _become(job: Job, log: Path, report: Path, artifacts: Path | None) -> None:
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ["XML_OUTPUT_FILE"] = str(report)
    os.environ[_OUTPUTS] = str(artifacts or "")
    if os.environ.get("TFLOWER_TEST_SAMPLE") and not job.known_failure:
        # absltest then takes every third case.
        os.environ.update(TEST_TOTAL_SHARDS="3", TEST_SHARD_INDEX="0")
    sys.argv = [job.file, *job.arguments]
    runpy.run_path(job.file, run_name="__main__")


def _cases(report: Path) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.parse(report).iter("testcase"))
    except (FileNotFoundError, ElementTree.ParseError):
        return []


def _has_failure(element: ElementTree.Element) -> bool:
    return any(part.tag in ("failure", "error") for part in element.iter())


def _as_known_failure(job: Job, suite: ElementTree.Element) -> ElementTree.Element:
    """One skipped case for a job that failed or could run nothing, and else one failed case."""
    # absltest marks a skipped case by its status.
    passes = not _has_failure(suite) and any(case.get("status") != "notrun" for case in suite)
    verdict = ElementTree.Element("testsuite", name=job.name)
    case = ElementTree.SubElement(verdict, "testcase", name=job.name)
    if passes:
        message = f"FAILED: {job.targets[0]} passes, so take it off the list of known failures"
    else:
        message = f"a known failure: {job.known_failure}"
    ElementTree.SubElement(case, "failure" if passes else "skipped", message=message)
    print(message)
    return verdict


def _run(job: Job, writes_artifacts: bool) -> ElementTree.Element:
    """Prints the job's verdict, with its log if it fails, and returns its JUnit suite."""
    # Flushed, so that it names the job that hangs, and so that the fork does not print it again.
    print(job.file, *job.arguments, end=": ", flush=True)
    start = time.monotonic()
    suite = ElementTree.Element("testsuite", name=job.name)
    with tempfile.TemporaryDirectory() as scratch:
        log, report, artifacts = (Path(scratch, name) for name in ("log", "report", "artifacts"))
        process = multiprocessing.get_context("fork").Process(
            target=_become, args=(job, log, report, artifacts if writes_artifacts else None)
        )
        process.start()
        process.join()
        suite.extend(_cases(report))
        if len(suite) == 0 or (process.exitcode and not _has_failure(suite)):
            message = f"it reported {len(suite)} cases, and exited with {process.exitcode}"
            case = ElementTree.SubElement(suite, "testcase", name=job.name)
            ElementTree.SubElement(case, "error", message=message)
        if job.known_failure:
            return _as_known_failure(job, suite)
        if _has_failure(suite):
            print(
                f"FAILED with status {process.exitcode}", log.read_text(errors="replace"), sep="\n"
            )
            print("The targets that run it on one backend each:", *job.targets, sep="\n  ")
            # Only now, since Bazel starts several processes for each file that it keeps.
            if artifacts.exists():
                shutil.move(artifacts, Path(os.environ[_OUTPUTS], job.name))
        else:
            print(f"passed in {time.monotonic() - start:.1f} s")
    return suite


def _this_shard(jobs: list[Job]) -> list[Job]:
    """Takes Bazel's variables away, or each job would divide its cases by them once more."""
    if "TEST_TOTAL_SHARDS" not in os.environ:
        return jobs
    Path(os.environ.pop("TEST_SHARD_STATUS_FILE")).touch()
    return jobs[int(os.environ.pop("TEST_SHARD_INDEX")) :: int(os.environ.pop("TEST_TOTAL_SHARDS"))]


def main() -> int:
    batch = Batch.read(Path(sys.argv[1]))
    jobs = _this_shard(batch.jobs)
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    for name in batch.imports:
        importlib.import_module(name)
    gc.freeze()
    suites = ElementTree.Element("testsuites")
    suites.extend([_run(job, batch.writes_artifacts) for job in jobs])
    ElementTree.ElementTree(suites).write(os.environ["XML_OUTPUT_FILE"], "utf-8")
    return int(_has_failure(suites))


if __name__ == "__main__":
    sys.exit(main())
