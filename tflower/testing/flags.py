"""The harness's flags."""

from __future__ import annotations

from typing import Any

from absl import flags

flags.DEFINE_string("reference_backend", None, "By default, the model's own framework.")
flags.DEFINE_list("target_backends", None, "By default, all of tflower's that run here.")
flags.DEFINE_string("artifacts_dir", None, "Where to keep the IR, inputs and outputs.")
flags.DEFINE_bool("summarize", True, "Whether logged traces shorten large arrays.")
flags.DEFINE_bool("log_all_traces", False, "Whether to log the traces that match as well.")


def value(name: str) -> Any:
    """A flag's value, or its default under a runner that parses no flags, such as pytest."""
    return flags.FLAGS[name].value


def given_to_test(module: str) -> list[str]:
    """The flags on the command line that a test's module itself defines."""
    return [flag.serialize() for flag in flags.FLAGS.get_flags_for_module(module) if flag.present]
