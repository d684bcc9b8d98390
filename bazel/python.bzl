"""Gives tflower's targets their Python, from WORKSPACE or MODULE.bazel. See docs/bazel.md."""

_OVERRIDE = "TFLOWER_PYTHON"
_INSTALL_SECONDS = 3600

# A link in its place would hide from Python which environment it belongs to. The lines about packages
# make Bazel repeat its work when one changes.
_SCRIPT = """\
#!/bin/sh
{versions}
python='{python}'
if [ ! -x "$python" ]; then
  echo "$python is missing. If Bazel's sandbox hides /tmp, pass --sandbox_add_mount_pair=/tmp" >&2
  exit 127
fi
exec "$python" "$@"
"""

_ATTRIBUTES = {
    "extras": attr.string_list(default = ["tensorflow"], doc = "Those of tflower's to install."),
    "interpreter": attr.string(doc = "A Python with tflower's dependencies, to use as it is."),
    "requirements": attr.label(doc = "A requirements file of further packages to install."),
}

def _run(context, what, command, **options):
    result = context.execute(command, **options)
    if result.return_code:
        fail("tflower could not {}:\n{}{}".format(what, result.stdout, result.stderr))
    return result.stdout

def _found(context, interpreter):
    """A name is looked up in PATH, and a relative path starts at the user's workspace."""
    path = context.workspace_root.get_child(interpreter) if "/" in interpreter else context.which(interpreter)
    if not path or not path.exists:
        fail("tflower's Python, {}, does not exist".format(path or interpreter))
    return path

def _watched(context, label):
    path = context.path(label)
    context.watch(path)
    return path

def _installed(context):
    """Makes an environment in this repository, at the versions of the lock file."""
    _watched(context, Label("//:pyproject.toml"))
    _watched(context, Label("//build_tools:requirements.lock"))
    command = [
        _found(context, context.getenv("PYTHON") or "python3"),
        _watched(context, Label("//build_tools:environment.py")),
        "create",
        context.path("environment"),
    ] + ["--extra=" + extra for extra in context.attr.extras]
    if context.attr.requirements:
        command.append("--requirements={}".format(_watched(context, context.attr.requirements)))
    context.report_progress("Installing tflower's Python packages")
    _run(context, "install its Python packages", command, timeout = _INSTALL_SECONDS)
    return context.path("environment/bin/python")

def _environment(context):
    if context.attr.interpreter and context.attr.requirements:
        fail("tflower installs nothing into an `interpreter`: leave out `requirements`, or that")
    interpreter = context.getenv(_OVERRIDE) or context.attr.interpreter
    python = _found(context, interpreter) if interpreter else _installed(context)
    script = _watched(context, Label("//bazel:list_packages.py"))
    packages = json.decode(_run(context, "use {}".format(python), [python, "-I", script]))
    if interpreter:
        for record in packages["records"]:
            context.watch(record)

    versions = "\n".join(["# " + package for package in packages["versions"]])
    context.file("python", _SCRIPT.format(python = str(python).replace("'", "'\\''"), versions = versions))
    context.file("BUILD", 'exports_files(["python"])\n', executable = False)

_repository = repository_rule(implementation = _environment, attrs = _ATTRIBUTES)

def tflower_python(**attributes):
    """For WORKSPACE. It takes `extras` and `requirements`, or `interpreter`."""
    _repository(name = "tflower_python", **attributes)

def _extension(context):
    tags = [tag for module in context.modules if module.is_root for tag in module.tags.environment]
    if len(tags) > 1:
        fail("tflower has one Python environment, but MODULE.bazel describes {}".format(len(tags)))
    tflower_python(**{name: getattr(tag, name) for tag in tags for name in _ATTRIBUTES})
    return context.extension_metadata(reproducible = True)

python = module_extension(
    doc = "For MODULE.bazel. The root module's `environment` takes what `tflower_python` does.",
    implementation = _extension,
    tag_classes = {"environment": tag_class(attrs = _ATTRIBUTES)},
)
