"""Counts the test cases of a Bazel run, from its build events and its tests' JUnit reports."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

__all__ = ["Counts", "read_results", "summarize"]


@dataclass(frozen=True)
class Counts:
    """Numbers of test cases."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {self.failed} failed{skipped}"


def _cases(report: Path, label: str) -> Iterator[Counts]:
    # For a process that wrote no report, Bazel makes one up, with a case named after the target.
    made_up = label.removeprefix("//").replace(":", "/")
    for case in ElementTree.parse(report).iter("testcase"):
        if case.get("name") == made_up:
            continue
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            yield Counts(failed=1)
        # pytest marks a skipped case in the first way, absltest in the second.
        elif "skipped" in outcomes or case.get("status") == "notrun":
            yield Counts(skipped=1)
        else:
            yield Counts(passed=1)


def _count_run(result: dict[str, Any], label: str) -> Counts:
    counts = Counts()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            report = Path(unquote(urlparse(output["uri"]).path))
            try:
                counts = sum(_cases(report, label), Counts())
            except ElementTree.ParseError:
                return Counts(failed=1)
    # A process can crash, time out or run no test at all without a failed case to show for it.
    if (result["status"] != "PASSED" and not counts.failed) or counts == Counts():
        counts += Counts(failed=1)
    return counts


def read_results(event_file: Path) -> dict[str, Counts]:
    """The counts of each target that ran, from the file of `--build_event_json_file`."""
    results: dict[str, Counts] = {}
    for line in event_file.read_text().splitlines():
        event = json.loads(line)
        if "testResult" in event:
            label = event["id"]["testResult"]["label"]
            results[label] = results.get(label, Counts()) + _count_run(event["testResult"], label)
    return results


def summarize(results: dict[str, Counts], bazel_status: int) -> tuple[Counts, list[str]]:
    """Totals a run, and says what failed. One that Bazel could not complete counts as a failure."""
    total = sum(results.values(), Counts())
    complaints = [f"FAILED {label}" for label, counts in sorted(results.items()) if counts.failed]
    # Status 3 means that everything was built and some test failed.
    explained = bazel_status == 3 and any(counts.failed for counts in results.values())
    if bazel_status and not explained:
        total += Counts(failed=1)
        complaints.append(f"FAILED Bazel exited with status {bazel_status}: see its errors above")
    return total, complaints
