"""Counts, work and live bytes, against what the programs plainly do."""

import numpy as np

from tflower_compiler import expr, ir, pipeline
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.cpu.llvm_program import ProgramEmitter
from tflower_compiler.cpu.targets import host_target
from tflower_compiler.profiling.peaks import Peaks
from tflower_compiler.profiling.timing import TimingBackend
from tflower_compiler.profiling.work import Work, work_of

LOOP = """
func.func @main(%x: tensor<256xf32>, %count: tensor<i32>) -> tensor<256xf32> {
  %zero = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %wave = "stablehlo.sine"(%x) : (tensor<256xf32>) -> tensor<256xf32> loc("wave")
  %end:2 = "stablehlo.while"(%x, %zero) ({
  ^bb0(%y: tensor<256xf32>, %n: tensor<i32>):
    %more = "stablehlo.compare"(%n, %count) {comparison_direction = #stablehlo<comparison_direction LT>} : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "stablehlo.return"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%y: tensor<256xf32>, %n: tensor<i32>):
    %sum = "stablehlo.add"(%y, %wave) : (tensor<256xf32>, tensor<256xf32>) -> tensor<256xf32> loc("sum")
    %next = "stablehlo.add"(%n, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32> loc("next")
    "stablehlo.return"(%sum, %next) : (tensor<256xf32>, tensor<i32>) -> ()
  }) : (tensor<256xf32>, tensor<i32>) -> (tensor<256xf32>, tensor<i32>)
  return %end#0 : tensor<256xf32>
}
"""  # noqa: E501


def test_a_timed_loop_counts_its_runs_and_keeps_its_result():
    executable = TimingBackend(1).compile(ir.parse_module(LOOP))
    x = np.linspace(0, 1, 256, dtype=np.float32)
    [result] = executable.run([x, np.array(7, np.int32)], {})
    np.testing.assert_allclose(result, x + 7 * np.sin(x), rtol=1e-5)
    steps = {"+".join(step.nodes): n for n, step in enumerate(executable.dispatches)}
    counts = executable.take_counts()
    assert [counts[steps[name], 1] for name in ("wave", "sum", "next")] == [1, 7, 7]
    assert counts[steps["wave"], 0] > 0 and not executable.take_counts().any()
    assert executable.dispatches[steps["sum"]].work == Work(256, 3 * x.nbytes)
    assert list(executable.dispatches[steps["wave"]].lasting_bytes.values()) == [x.nbytes]
    # The next iteration reads the wave again, so it outlives the sum.
    assert executable.dispatches[steps["next"]].live_bytes > x.nbytes
    assert max(step.live_bytes for step in executable.dispatches) <= executable.arena_bytes


def test_other_programs_read_no_clock():
    module = pipeline.lower_to_loops(ir.parse_module(LOOP), host_target())
    text = ProgramEmitter(module, pipeline.entry_function(module), host_target()).text
    assert "clock" not in text


def test_a_packed_dot_counts_each_of_its_products():
    def body(words):
        [row] = domain_of([5])
        left, right = (expr.load(words.ssa, expr.I32, row + offset) for offset in (0, 5))
        return [Kernel.dense([5], expr.apply("dot_u8s8", left, right)).emit()]

    with ir.Builder().active():
        block = ir.build_block([ir.Type([10], np.int32)], body, "func.return")
    assert work_of(block.first_op) == Work(5 * (4 + 3), 40 + 20, is_integer=True)


def test_a_kernel_is_held_to_the_peaks_of_its_type_and_its_size():
    peaks = Peaks(float_operations=10, int8_operations=40, bandwidths={100: 50, 1000: 5})
    assert [peaks.arithmetic(Work(80, 50, is_integer)) for is_integer in (False, True)] == [10, 40]
    assert [peaks.bandwidth(size) for size in (50, 999, 2000)] == [50, 50, 5]
