"""Rules for Python that runs in the environment `@tflower_python`.

They take the place of rules_python, whose one toolchain would tie all of a user's Python targets to
tflower's environment. Their `deps` may be its libraries all the same.
"""

visibility("//...")

_SourcesInfo = provider(
    "What it takes to import a target and its dependencies.",
    fields = {"files": "A depset of sources.", "folders": "A depset of paths under the runfiles."},
)

# Python finds nothing but what `deps` name: not even the files beside the main one.
_LAUNCHER = """\
#!/bin/sh
if [ -d "$0.runfiles" ]; then
  RUNFILES_DIR=$0.runfiles
fi
RUNFILES_DIR=$(cd "${{RUNFILES_DIR:-${{0%.runfiles/*}}.runfiles}}" && pwd) || exit
export RUNFILES_DIR PYTHONSAFEPATH=1 PYTHONPATH={folders}"${{PYTHONPATH:+:$PYTHONPATH}}"
exec {command} "$@"
"""

def _normalized(path):
    parts = []
    for part in path.split("/"):
        if part == ".." and parts:
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)

def _root(context, label):
    """The folder of a target's repository, under the runfiles."""
    return label.repo_name or context.workspace_name

def _sources(context, label, attributes, files):
    root = _root(context, label)
    folders = [
        _normalized("/".join([root, label.package, path]))
        for path in getattr(attributes, "imports", [])
    ]
    below = [dep[_SourcesInfo] for dep in getattr(attributes, "deps", []) if _SourcesInfo in dep]
    return _SourcesInfo(
        files = depset(files, transitive = [info.files for info in below]),
        folders = depset([root] + folders, transitive = [info.folders for info in below], order = "preorder"),
    )

def _sources_of_target(target, context):
    return [_sources(context, target.label, context.rule.attr, getattr(context.rule.files, "srcs", []))]

# An aspect reads `srcs` and `imports` of any kind of library, where a provider would need loading.
_with_sources = aspect(implementation = _sources_of_target, attr_aspects = ["deps"])

def _runfiles(context, files):
    below = [target[DefaultInfo].default_runfiles for target in context.attr.deps + context.attr.data]
    return context.runfiles(context.files.data, transitive_files = files).merge_all(below)

def _library(context):
    files = depset(context.files.srcs)
    return [DefaultInfo(files = files, runfiles = _runfiles(context, files))]

def _in_runfiles(path):
    return "\"$RUNFILES_DIR\"'/{}'".format(_normalized(path).replace("'", "'\\''"))

def _program(context):
    main = [context.file.main] if context.file.main else []
    sources = _sources(context, context.label, context.attr, context.files.srcs + main)
    command = [context.file._python] + main
    launcher = context.actions.declare_file(context.label.name)
    text = _LAUNCHER.format(
        command = " ".join([_in_runfiles(context.workspace_name + "/" + file.short_path) for file in command]),
        folders = ":".join([_in_runfiles(folder) for folder in sources.folders.to_list()]),
    )
    context.actions.write(launcher, text, is_executable = True)
    variables = {
        name: context.expand_location(value, context.attr.data)
        for name, value in context.attr.env.items()
    }
    return [
        DefaultInfo(executable = launcher, runfiles = _runfiles(context, depset(command, transitive = [sources.files]))),
        RunEnvironmentInfo(variables, context.attr.env_inherit),
    ]

_LIBRARY_ATTRIBUTES = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
    "imports": attr.string_list(doc = "Folders for Python's path, relative to the package."),
    "srcs": attr.label_list(allow_files = [".py"]),
}

_PROGRAM_ATTRIBUTES = _LIBRARY_ATTRIBUTES | {
    "deps": attr.label_list(aspects = [_with_sources]),
    "env": attr.string_dict(),
    "env_inherit": attr.string_list(),
    "main": attr.label(allow_single_file = [".py"], doc = "Without one, the program is Python itself."),
    "_python": attr.label(allow_single_file = True, default = "@tflower_python//:python"),
}

venv_library = rule(implementation = _library, attrs = _LIBRARY_ATTRIBUTES)
venv_binary = rule(implementation = _program, attrs = _PROGRAM_ATTRIBUTES, executable = True)
venv_test = rule(implementation = _program, attrs = _PROGRAM_ATTRIBUTES, test = True)
