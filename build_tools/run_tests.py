"""Runs Bazel's tests, and ends with the line `N passed, N failed`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from build_tools import bazel
from build_tools.results import Counts, read_results, summarize


def _query(command: list[str], expression: str) -> list[str]:
    query = [*command, "query", "--noshow_progress", expression]
    return subprocess.run(query, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def _tagged(tag: str, targets: str) -> str:
    return f'attr(tags, "\\b{tag}\\b", {targets})'


def _run(patterns: list[str], options: list[str], full: bool) -> tuple[Counts, list[str]]:
    command = bazel.prepare()
    if full:
        tests = "tests(set({}))".format(" ".join(f'"{pattern}"' for pattern in patterns))
        try:
            # The suites hold the single tests, and check that their known failures still fail.
            tagged = _query(command, _tagged("(enormous|failing|repeated)", tests))
            left_out = set(tagged) - set(patterns)
            patterns = [test for test in _query(command, tests) if test not in left_out]
        except subprocess.CalledProcessError as error:
            return summarize({}, error.returncode)
    with tempfile.TemporaryDirectory() as scratch:
        events, pattern_file = Path(scratch, "events.json"), Path(scratch, "targets")
        events.touch()
        pattern_file.write_text("\n".join(patterns))
        files = [f"--build_event_json_file={events}", f"--target_pattern_file={pattern_file}"]
        status = subprocess.run([*command, "test", *files, *options]).returncode
        return summarize(read_results(events), status)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/test",
        description="Runs tests under Bazel. Other options, written --name=value, go to Bazel.",
        allow_abbrev=False,
    )
    parser.add_argument("targets", nargs="*", help="default: a sample of the cases in //...")
    parser.add_argument(
        "--full",
        action="store_true",
        help="run all but the enormous tests, and check that the known failures still fail",
    )
    arguments, options = parser.parse_known_intermixed_args()
    if not (arguments.full or arguments.targets):
        options.insert(0, "--test_env=TFLOWER_TEST_SAMPLE=1")
    total, complaints = _run(arguments.targets or ["//..."], options, arguments.full)
    print(*complaints, total, sep="\n")
    return 1 if total.failed else 0


if __name__ == "__main__":
    sys.exit(main())
