"""Rules for a backend that lives in the user's workspace, and for its conformance run."""

load("//build_tools:json_file.bzl", "json_file")
load("//build_tools:python.bzl", "python_test")
load("//build_tools:python_rules.bzl", "venv_library")

visibility("private")

def _distribution(context):
    """The two files by which Python finds an installed package's entry points."""
    name = "tflower_backend_" + context.attr.backend.replace("-", "_")
    texts = {
        "METADATA": "Metadata-Version: 2.1\nName: {}\nVersion: 0\n".format(name),
        "entry_points.txt": "[tflower.backends]\n{} = {}\n".format(context.attr.backend, context.attr.entry_point),
    }
    files = []
    for file_name, text in texts.items():
        files.append(context.actions.declare_file("{}/{}-0.dist-info/{}".format(context.label.name, name, file_name)))
        context.actions.write(files[-1], text)
    return [DefaultInfo(files = depset(files))]

_distribution_rule = rule(implementation = _distribution, attrs = {"backend": attr.string(), "entry_point": attr.string()})

def tflower_backend(name, entry_point, data = [], imports = [], **attributes):
    """A Python library that gives the targets which depend on it the backend `name`.

    Args:
      name: The target, and the backend.
      entry_point: The object with `level` and `compile`, as `module` or `module:attribute`.
      data: The files that it needs to run, such as its compiler.
      imports: Folders for Python's path, relative to the package. The workspace's root is on it.
      **attributes: `srcs`, `deps` and the attributes of any rule.
    """
    folder = name + "_distribution"
    _distribution_rule(name = folder, backend = name, entry_point = entry_point)
    venv_library(name = name, data = data + [folder], imports = imports + [folder], **attributes)

def tflower_conformance_test(
        name,
        backend,
        families = ["*"],
        known_failures = {},
        allow_refusals = True,
        args = [],
        data = [],
        deps = [],
        size = "enormous",
        **attributes):
    """Puts a backend through tflower's suites, and prints a table of what passes.

    Args:
      name: The test. `bazel run` shows its table at once.
      backend: The backend's name.
      families: What to run, each as `FAMILY` or `FAMILY:CASE`, with the shell's wildcards.
      known_failures: A dict from such a pattern to the reason why its cases are wrong.
      allow_refusals: Whether a case that is refused needs no entry there.
      args: Options of e2e/conformance/main.py.
      data: As for any test.
      deps: The backend, unless it is a package of the Python environment.
      size: As for any test.
      **attributes: Further attributes of a test, such as `env` and `tags`.
    """
    for pattern, reason in known_failures.items():
        if not reason:
            fail("{}: the known failure {} needs its reason".format(name, pattern))
    settings = name + "_settings"
    json_file(
        name = settings,
        value = {
            "allow_refusals": allow_refusals,
            "backend": backend,
            "known_failures": known_failures,
            "patterns": families,
        },
    )
    python_test(
        name = name,
        main = Label("//e2e:conformance/main.py"),
        args = ["--settings=$(rootpath {})".format(settings)] + args,
        data = data + [settings],
        deps = deps + [Label("//e2e:conformance")],
        size = size,
        **attributes
    )
