"""The base class of tests that compare backends."""

from __future__ import annotations

import inspect
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl.testing import absltest, parameterized

from tflower.testing import artifacts, flags
from tflower.testing.data import set_random_seed
from tflower.testing.modules import BackendModule, Modules, reinitialize_all
from tflower.testing.traces import Call, TracedModule, describe_error, differences
from tflower_runtime.errors import BackendRefusal

_REFUSED = "refused: "


class RefusalFailure(AssertionError):
    """Outside backends refused the model, and no result was wrong. Test reports show the name."""


class TracedModuleTestCase(absltest.TestCase, metaclass=parameterized.TestGeneratorMetaclass):
    """Each test starts from the same seed, and with every module in its initial state."""

    def run(self, result: Any = None) -> Any:
        reinitialize_all()
        set_random_seed()
        return super().run(result)

    def compare_backends(self, trace_function: Callable[[Any], Any], modules: Modules) -> None:
        """Runs `trace_function` on the reference, then makes its calls on each target.

        A call takes `rtol` and `atol` for its float results, or `tolerance` for a fraction of each
        result's largest value. A call that raises on the reference, where the test catches that,
        must raise `InputError` on the targets.
        """
        expected: list[Call] = []
        traced = TracedModule(modules.ref_module, expected)
        set_random_seed()
        trace_function(traced)
        if all(call.is_reset for call in expected):
            self.fail("the trace function made no call on the module, so nothing was compared")
        self._keep(modules, modules.ref_module, expected, [])
        failures, is_wrong = [], False
        for target in modules.tar_modules:
            actual, problems = _replay(expected, target)
            self._keep(modules, target, actual, problems)
            failures += [f"{target.backend}: {problem}" for problem in problems]
            differs = any(not problem.startswith(_REFUSED) for problem in problems)
            is_wrong |= differs
            if differs or flags.value("log_all_traces"):
                _log(modules.ref_module, expected)
                _log(target, actual)
        if failures and not is_wrong:
            raise RefusalFailure("\n".join(failures))
        if failures:
            heading = f"differences from the reference {modules.ref_module.backend!r}:"
            self.fail("\n".join([heading, *failures]))

    def __getattr__(self, name: str) -> Any:
        # Deriving from tf.test.TestCase would make tests of TFLite models need TensorFlow.
        if name.startswith("assert") and "tensorflow" in sys.modules:
            return getattr(sys.modules["tensorflow"].test.TestCase(), name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _keep(
        self, modules: Modules, module: BackendModule, trace: Sequence[Call], problems: list[str]
    ) -> None:
        if modules.artifacts_dir is None:
            return
        test = f"{type(self).__name__}.{self._testMethodName}"
        folder = artifacts.trace_folder(modules.artifacts_dir, module.backend, test)
        for number, call in enumerate(trace):
            inputs = {f"input_{position}": value for position, value in enumerate(call.args)}
            artifacts.save_call(folder, number, inputs | dict(call.kwargs), call.result)
        if problems:
            command = [
                "python",
                inspect.getfile(type(self)),
                f"--reference_backend={modules.ref_module.backend}",
                f"--target_backends={module.backend}",
                *flags.given_to_test(type(self).__module__),
                test,
            ]
            (folder / "reproduce.sh").write_text(shlex.join(command) + "\n", "utf-8")
            (folder / "differences.txt").write_text("\n".join(problems) + "\n", "utf-8")


def _replay(expected: Sequence[Call], target: BackendModule) -> tuple[list[Call], list[str]]:
    try:
        target.open()
    except BackendRefusal as refusal:
        return [], [f"{_REFUSED}{refusal}"]
    except Exception as error:
        return [], [f"compiling raised {describe_error(error)}"]
    if target.backend == "tosa":
        # An export has no checks, so what it does with a faulty call is not defined.
        expected = [call for call in expected if not call.error]
    actual: list[Call] = []
    for call in expected:
        made = call.made_on(target)
        if isinstance(made.error, BackendRefusal):
            # Later calls would find another state than the reference had.
            return actual, [
                *differences(expected[: len(actual)], actual),
                f"{_REFUSED}{made.error}",
            ]
        actual.append(made)
    return actual, list(differences(expected, actual))


def _log(module: BackendModule, trace: Sequence[Call]) -> None:
    with np.printoptions(threshold=16 if flags.value("summarize") else sys.maxsize, edgeitems=2):
        for number, call in enumerate(trace):
            print(f"[{module.backend}] call {number}: {call}", file=sys.stderr)
