"""Macros that run e2e files on backends. See docs/development.md."""

load(":json_file.bzl", "json_file")
load(":python.bzl", "file_stem", "python_test")

visibility("//...")

_BACKEND_FLAG = "target_backends"
_COVERAGE_TAG = "coverage_cells"

# Most shaders of a test run once, so lavapipe should compile them quickly rather than well.
_QUICK_SHADERS = {"GALLIVM_PERF": "nopt", "LP_NATIVE_VECTOR_WIDTH": "128"}

def _cell(src, flags, reason):
    """One file with one setting of its flags. `reason` says why it fails, and is None otherwise."""
    if reason == "":
        fail("{} {}: a known failure needs its reason".format(src, flags))
    return struct(src = src, flags = flags, reason = reason)

def _require_sorted(entries, what):
    for entry, expected in zip(entries, sorted(entries)):
        if entry != expected:
            fail("{} must be sorted: {} comes before {}".format(what, expected, entry))

def _name(src, flags):
    parts = [file_stem(src)]
    for flag, value in flags.items():
        parts += [flag, value.replace("/", "_")]
    return "__".join(parts)

def _target_name(suite, cell):
    return suite + "__" + _name(cell.src, cell.flags)

def _settings(cell):
    """Its flags, but for the backend."""
    return {flag: value for flag, value in cell.flags.items() if flag != _BACKEND_FLAG}

def _arguments(flags):
    return ["--{}={}".format(*flag) for flag in flags.items()]

def _run_path(src):
    """Where a test finds a file, which may be another package's or repository's."""
    label = native.package_relative_label(src)
    repository = ["..", label.repo_name] if label.repo_name else []
    return "/".join([part for part in repository + [label.package, label.name] if part])

def _jobs(suite, cells, reference):
    """Cells that pass and differ only in their backend are one job, with one model and one reference."""
    groups = {}
    for cell in cells:
        groups.setdefault(_name(cell.src, cell.flags if cell.reason else _settings(cell)), []).append(cell)
    jobs = []
    for name, group in groups.items():
        backends = ",".join([cell.flags[_BACKEND_FLAG] for cell in group])
        jobs.append({
            "arguments": _arguments(reference | group[0].flags | {_BACKEND_FLAG: backends}),
            "file": _run_path(group[0].src),
            "known_failure": group[0].reason,
            "name": name,
            "targets": [
                "//{}:{}".format(native.package_name(), _target_name(suite, cell))
                for cell in group
            ],
        })
    return jobs

def _batch(name, srcs, jobs, shared_imports, jobs_per_shard, writes_artifacts, data = [], **attributes):
    """One test that runs all the jobs. See build_tools/batch_main.py."""
    plan = name + "_batch"
    json_file(
        name = plan,
        value = {
            "imports": ["tflower.testing"] + shared_imports,
            "jobs": jobs,
            "writes_artifacts": writes_artifacts,
        },
    )
    shards = (len(jobs) + jobs_per_shard - 1) // jobs_per_shard
    python_test(
        name = name,
        main = Label("//build_tools:batch_main.py"),
        srcs = depset(srcs).to_list(),
        args = ["$(rootpath {})".format(plan)],
        data = data + [plan],
        shard_count = shards,
        **attributes
    )

def _sample(cells, sampling):
    """Every nth cell of each backend."""
    chosen, counts = [], {}
    for cell in cells:
        backend = cell.flags[_BACKEND_FLAG]
        position, every = counts.get(backend, 0), sampling.get(backend, 1)
        counts[backend] = position + 1
        if every and position % every == 0:
            chosen.append(cell)
    return chosen

def _declare(
        name,
        cells,
        reference_backend,
        sampling,
        tags,
        deps = [],
        env = {},
        shared_imports = [],
        jobs_per_shard = 8,
        writes_artifacts = False,
        **attributes):
    """Declares a test for each cell, the batches that run them, and their part of the coverage."""
    reference = {"reference_backend": reference_backend} if reference_backend else {}
    attributes["deps"] = deps + [Label("//bazel:testing")]
    attributes["env"] = _QUICK_SHADERS | env
    passing = [cell for cell in cells if not cell.reason]
    sample = _sample(passing, sampling)
    failing, coverage = [], []
    for cell in cells:
        target = _target_name(name, cell)
        if cell.reason:
            failing.append(target)
        python_test(
            name = target,
            main = cell.src,
            srcs = [cell.src],
            args = _arguments(reference | cell.flags),
            tags = tags + (["failing"] if cell.reason else ["repeated", "manual"]),
            **attributes
        )
        run_tags = ["failing"] if cell.reason else [] if cell in sample else ["extended"]
        coverage.append({
            "backend": cell.flags[_BACKEND_FLAG],
            "reason": cell.reason,
            "suite": name,
            "tags": tags + run_tags,
            "test": " ".join(_settings(cell).values()) or cell.src,
        })
    json_file(name = name + "_coverage", value = coverage, tags = [_COVERAGE_TAG])

    # Bazel reads an empty list as every test of the package. A suite that `//...` matched would
    # bring its manual tests along.
    if failing:
        native.test_suite(name = name + "_failing", tests = failing, tags = ["failing", "manual"])
    batches = [(name, cells, [], writes_artifacts)]
    if sample != passing:
        batches = [
            (name, cells, ["extended"], writes_artifacts),
            (name + "_sample", sample, ["repeated"], False),
        ]
    for target, members, run_tags, writes in batches:
        if members:
            srcs, jobs = [cell.src for cell in members], _jobs(name, members, reference)
            _batch(target, srcs, jobs, shared_imports, jobs_per_shard, writes, tags = tags + run_tags, **attributes)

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
    """Makes a test for each file and backend, and the targets that run them together.

    `<name>` runs them all, and requires the known failures to fail. `<name>_sample` runs those of the
    default run if they are fewer, and `<name>_failing` shows how the known failures fail.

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
      **attributes: Further attributes of a test, and for the targets that run many tests:
        `shared_imports`, the slow modules that the tests share; `jobs_per_shard`, how many files or
        settings one process runs; and `writes_artifacts`, whether `<name>` prints the IR
        of each level, as a single test does.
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
    """Makes a test for each setting of one file's flags, and the same targets as e2e_test_suite.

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
      **attributes: As in e2e_test_suite, and `deps`.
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
