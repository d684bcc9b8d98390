"""Hands what the BUILD files know to Python programs."""

visibility("//...")

def _text_file(context):
    output = context.actions.declare_file(context.label.name + ".json")
    context.actions.write(output, context.attr.text)
    return [DefaultInfo(files = depset([output]), runfiles = context.runfiles([output]))]

_text_file_rule = rule(implementation = _text_file, attrs = {"text": attr.string()})

def json_file(name, value, **attributes):
    """Writes a value to `<name>.json`."""
    _text_file_rule(name = name, text = json.encode(value), **attributes)
