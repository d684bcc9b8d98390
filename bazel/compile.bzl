"""Rules that run `tflower compile`."""

load("@rules_cc//cc:defs.bzl", "cc_library")

visibility("private")

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_THIS_MACHINE = "native"

# As a C compiler does, build for any processor of the platform, so that caches can share the result.
_PLATFORM_TRIPLE = select(
    {Label("//bazel:linux_" + cpu): cpu + "-linux-gnu" for cpu in ("aarch64", "x86_64")},
    no_match_error = "tflower compiles for Linux on x86-64 and on 64-bit Arm.",
)

def _model_path(files):
    """The one file or folder, or else the folder of the one SavedModel among the files."""
    folders = [file.dirname for file in files if file.basename in _SAVED_MODEL_FILES]
    if len(folders) == 1:
        return folders[0]
    if len(files) != 1:
        fail("`model` must be one file, or the files of one SavedModel, but is", [file.short_path for file in files])
    return files[0].path

def _compile(context, outputs, output_arguments):
    options = context.attr
    is_native = options.cpu == _THIS_MACHINE
    values = {
        "backend": getattr(options, "backend", ""),
        "cpu": "" if is_native else options.cpu,
        "function": options.function,
        "inputs": ",".join(options.inputs),
        "outputs": ",".join(options.outputs),
        "tags": ",".join(options.saved_model_tags),
        "target": options.target,
    }
    arguments = context.actions.args()
    arguments.add_all(["--{}={}".format(name, value) for name, value in values.items() if value])
    arguments.add_all(options.input_shapes, format_each = "--input-shape=%s")
    requirements = {"no-remote": ""} if is_native else {}
    if any([file.is_directory or file.basename in _SAVED_MODEL_FILES for file in context.files.model]):
        # In a sandbox each asset is a link out of the model's folder, which tflower refuses to follow.
        requirements["no-sandbox"] = ""
    context.actions.run(
        executable = context.executable._tflower,
        arguments = ["compile", _model_path(context.files.model), arguments] + output_arguments,
        inputs = context.files.model + context.files.data,
        outputs = outputs,
        env = {"TFLOWER_CACHE": "off"},
        execution_requirements = requirements,
        mnemonic = "TflowerCompile",
        progress_message = "Compiling the model of %{label}",
        use_default_shell_env = True,
    )

def _file(context):
    output = context.outputs.out
    _compile(context, [output], ["--output=" + output.path])
    return [DefaultInfo(files = depset([output]), runfiles = context.runfiles([output]))]

def _c_export(context):
    header = context.outputs.header
    arguments = ["--emit=c", "--name=" + header.basename.removesuffix(".h"), "--output=" + header.dirname]
    _compile(context, [header, context.outputs.object], arguments)

_ATTRIBUTES = {
    "cpu": attr.string(),
    "data": attr.label_list(allow_files = True),
    "function": attr.string(),
    "input_shapes": attr.string_list(),
    "inputs": attr.string_list(),
    "model": attr.label_list(allow_files = True, mandatory = True),
    "outputs": attr.string_list(),
    "saved_model_tags": attr.string_list(),
    "target": attr.string(),
    "_tflower": attr.label(cfg = "exec", default = "//bazel:tflower", executable = True),
}

_tflower_file = rule(implementation = _file, attrs = _ATTRIBUTES | {"backend": attr.string(), "out": attr.output()})
_tflower_c_export = rule(implementation = _c_export, attrs = _ATTRIBUTES | {"header": attr.output(), "object": attr.output()})

def _options(model, cpu = "", target = None, **options):
    """Takes one label for a list of them, and fills in the platform."""
    if target == None and cpu != _THIS_MACHINE and options.get("backend", "cpu") == "cpu":
        target = _PLATFORM_TRIPLE
    return options | {"cpu": cpu, "model": [model] if type(model) in ("string", "Label") else model, "target": target}

def tflower_file(name, model, **options):
    """Compiles a model to `<name>.tflower`.

    Args:
      name: The target, which gives that file.
      model: A model's file, or all the files of a SavedModel.
      **options: `backend`, `cpu`, `function`, `input_shapes`, `inputs`, `outputs`, `saved_model_tags`
        and `target`, as for `tflower compile`; `data`, the files that the model names, such as
        one of weights; and the attributes of any rule.
    """
    _tflower_file(name = name, out = name + ".tflower", **_options(model, **options))

def tflower_cc_library(name, model, **options):
    """Compiles a model to a `cc_library` with the header `<name>.h`.

    Args:
      name: The library, and the start of every name in its header.
      model: As in tflower_file.
      **options: As in tflower_file, without `backend`.
    """
    shared = {key: options[key] for key in ("tags", "target_compatible_with", "testonly", "visibility") if key in options}
    _tflower_c_export(name = name + "_export", header = name + ".h", object = name + ".o", **_options(model, **options))
    cc_library(
        name = name,
        srcs = [name + ".o"],
        hdrs = [name + ".h"],
        linkopts = ["-lm", "-lpthread"],
        linkstatic = True,
        **shared
    )
