"""Macros that run e2e files on backends. See docs/development.md."""

load(":json_file.bzl", "json_file")
load(":python.bzl", "file_stem", "python_test")

_BACKEND_FLAG = "target_backends"
_COVERAGE_TAG = "coverage_cells"

# Most shaders of a test run once, so lavapipe should compile them quickly rather than well.
_ENVIRONMENTS = {"vulkan": {"GALLIVM_PERF": "nopt", "LP_NATIVE_VECTOR_WIDTH": "128"}}

def _cell(src, flags, reason):
    """One file with one setting of its flags. `reason` says why it fails, and is None otherwise."""
    if reason == "":
        fail("{} {}: a known failure needs its reason".format(src, flags))
    return struct(src = src, flags = flags, reason = reason)

def _require_sorted(entries, what):
    for entry, expected in zip(entries, sorted(entries)):
        if entry != expected:
            fail("{} must be sorted: {} comes before {}".format(what, expected, entry))

def _target_name(suite, cell):
    parts = [suite, file_stem(cell.src)]
    for flag, value in cell.flags.items():
        parts += [flag, value.replace("/", "_")]
    return "__".join(parts)

def _suite(name, tests, tags):
    # Bazel reads an empty list as every test of the package. A suite that `//...` matched would
    # bring its manual tests along.
    if tests:
        native.test_suite(name = name, tests = tests, tags = tags + ["manual"])

def _declare(name, cells, reference_backend, sampling, tags, env = {}, **attributes):
    """Declares a test for each cell, their suites, and their part of the coverage table."""
    reference = ["--reference_backend=" + reference_backend] if reference_backend else []
    passing, failing, coverage, counts = [], [], [], {}
    for cell in cells:
        target = _target_name(name, cell)
        backend = cell.flags[_BACKEND_FLAG]
        if cell.reason:
            failing.append(target)
            run_tags = ["failing"]
        else:
            passing.append(target)
            position = counts.get(backend, 0)
            counts[backend] = position + 1
            every = sampling.get(backend, 1)
            run_tags = [] if every and position % every == 0 else ["extended"]
        python_test(
            name = target,
            main = cell.src,
            srcs = [cell.src],
            args = reference + ["--{}={}".format(*flag) for flag in cell.flags.items()],
            env = _ENVIRONMENTS.get(backend, {}) | env,
            tags = tags + run_tags,
            **attributes
        )
        settings = [value for flag, value in cell.flags.items() if flag != _BACKEND_FLAG]
        coverage.append({
            "backend": backend,
            "reason": cell.reason,
            "suite": name,
            "tags": tags + run_tags,
            "test": " ".join(settings) or cell.src,
        })
    _suite(name, passing, [])
    _suite(name + "_failing", failing, ["failing"])
    json_file(name = name + "_coverage", value = coverage, tags = [_COVERAGE_TAG])

def e2e_test_suite(
        name,
        backends_to_srcs,
        reference_backend = "tf",
        tags = [],
        deps = [],
        size = "medium",
        known_failures = {},
        sampling = {},
        **attributes):
    """Makes a test for each file and backend, and the suites `<name>` and `<name>_failing`.

    Args:
      name: The suite. Its tests are `<name>__<file stem>__target_backends__<backend>`.
      backends_to_srcs: The files to run on each backend.
      reference_backend: What they are compared with; None leaves that to the file.
      tags: Tags for every test.
      deps: The libraries that the files import.
      size: Bazel's size for every test.
      known_failures: For each backend, a sorted dict from a file to the reason why it fails.
      sampling: For each backend, n: the default run takes every nth of its tests, or none if
        n is 0. 1 if absent.
      **attributes: Further attributes of py_test.
    """
    for backend, failures in known_failures.items():
        _require_sorted(list(failures), "{}: the known failures on {}".format(name, backend))
        for src in failures:
            if src not in backends_to_srcs.get(backend, []):
                fail("{}: the known failure {} is no test on {}".format(name, src, backend))
    cells = [
        _cell(src, {_BACKEND_FLAG: backend}, known_failures.get(backend, {}).get(src))
        for backend, srcs in backends_to_srcs.items()
        for src in srcs
    ]
    _declare(name, cells, reference_backend, sampling, tags, deps = deps, size = size, **attributes)

def _product(matrix):
    """Every way to give each flag one of its values."""
    settings = [{}]
    for flag, values in matrix.items():
        settings = [flags | {flag: value} for flags in settings for value in values]
    return settings

def _failure_reasons(name, matrix, failing_configurations):
    """Maps the values of each failing setting of the flags to its reason."""
    reasons, order = {}, []
    for configuration in failing_configurations:
        narrowed = dict(configuration)
        reason = narrowed.pop("reason", "")
        for flag, value in narrowed.items():
            if value not in matrix.get(flag, []):
                fail("{}: the known failure --{}={} is not in the matrix".format(name, flag, value))
        order.append([narrowed.get(flag, "") for flag in matrix])
        for flags in _product(matrix | {flag: [value] for flag, value in narrowed.items()}):
            reasons[tuple(flags.values())] = reason
    _require_sorted(order, name + ": the failing configurations")
    return reasons

def e2e_matrix_suite(
        name,
        src,
        matrix,
        failing_configurations = [],
        reference_backend = "tf",
        tags = [],
        size = "medium",
        sampling = {},
        **attributes):
    """Makes a test for each setting of one file's flags, and the same suites as e2e_test_suite.

    Args:
      name: The suite. Its tests are `<name>__<file stem>__<flag>__<value>__...`.
      src: The test file.
      matrix: The values of each flag, among them `target_backends`.
      failing_configurations: Sorted dicts of a "reason" and the flags' values that fail.
        A flag that is left out fails with every value.
      reference_backend: As in e2e_test_suite.
      tags: As in e2e_test_suite.
      size: As in e2e_test_suite.
      sampling: As in e2e_test_suite.
      **attributes: Further attributes of py_test, such as `deps`.
    """
    reasons = _failure_reasons(name, matrix, failing_configurations)
    cells = [_cell(src, flags, reasons.get(tuple(flags.values()))) for flags in _product(matrix)]
    _declare(name, cells, reference_backend, sampling, tags, size = size, **attributes)

def e2e_coverage(name, **attributes):
    """Groups the coverage of the suites above it, as JSON files for build_tools/coverage_table.py."""
    parts = [
        target["name"]
        for target in native.existing_rules().values()
        if _COVERAGE_TAG in target.get("tags", [])
    ]
    native.filegroup(name = name, srcs = parts, **attributes)
