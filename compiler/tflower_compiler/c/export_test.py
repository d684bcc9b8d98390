"""`tflower compile --emit c`, as a C programmer meets it."""

import shutil
import subprocess

import numpy as np
import pytest

import tflower
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tools import cli

AWKWARD = 'a */ "b" \\ ??/\n#error é1 %s $name {}\\'

COUNTER = """
"ml_program.global"() {sym_name = "total", is_mutable, type = tensor<2xi32>,
                       value = dense<[10, 20]> : tensor<2xi32>} : () -> ()
"ml_program.global"() {sym_name = "step", is_mutable, type = tensor<2xi32>,
                       value = dense<[1, 2]> : tensor<2xi32>} : () -> ()
func.func @main(%ok: tensor<i1>) -> tensor<2xi32> {
  %total = "ml_program.global_load"() {global = @total} : () -> tensor<2xi32>
  %step = "ml_program.global_load"() {global = @step} : () -> tensor<2xi32>
  %sum = "stablehlo.add"(%total, %step) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  "ml_program.global_store"(%sum) {global = @total} : (tensor<2xi32>) -> ()
  "tflower.check"(%ok) {message = "it is */ not \\22ok\\22"} : (tensor<i1>) -> ()
  return %sum : tensor<2xi32>
}
"""


def scaling(factor, batch=1):
    model = ModelWriter()
    return model.finish(model.op("MUL", [model.input([batch, 3], name="x"), [float(factor)]]))


def printed_by(host, source, *flags, compiler="cc", suffix=".c"):
    path = (host.folder / "main").with_suffix(suffix)
    path.write_text(f"#include <stdio.h>\n{source}")
    host.build(path, *flags, compiler=compiler)
    return host.run().decode()


def test_state_is_kept_on_success_only_and_can_be_reset(host):
    host.load(COUNTER)
    good, bad = [np.array(True)], [np.array(False)]
    results = host.call(good, bad, good, good, None, good)
    assert results.pop(1) == 'it is */ not "ok"'
    assert [total.tolist() for [total] in results] == [[11, 22], [12, 24], [13, 26], [11, 22]]


def test_models_of_one_export_have_their_own_state(host):
    assert host.export(COUNTER) == 0
    source = """
        #include "model.h"
        int main(void) {
          model_t *first = model_create(2), *second = model_create(0);
          model_input_0_t ok = 1;
          model_output_0_t total[MODEL_OUTPUT_0_SIZE];
          const void *inputs[] = {&ok};
          void *outputs[] = {total};
          for (int n = 0; n < 4; n++)
            printf("%d ", model_run(n < 3 ? first : second, inputs, outputs) ? -1 : total[0]);
          model_destroy(first);
          model_destroy(second);
        }"""
    assert printed_by(host, source) == "11 12 13 11 "


def test_an_export_of_a_saved_module_goes_on_from_its_state(host):
    (host.folder / "counter.mlir").write_text(COUNTER)
    module, good = tflower.compile(host.folder / "counter.mlir", "interpreter"), [np.array(True)]
    module(*good)
    module.save(saved := host.folder / "counter.tflower")
    host.load(saved)
    assert [total.tolist() for [total] in host.call(good, None, good)] == [[12, 24], [11, 22]]
    text = host.folder / "imported.mlir"
    assert cli.main(["import", str(saved), "--to", "stablehlo", "-o", str(text)]) == 0
    assert tflower.compile(text, "interpreter")(*good).tolist() == [12, 24]


FORKING = """
#include <sys/wait.h>
#include <unistd.h>
#include "model.h"
static void draw(model_t *model) {
  static float unseeded[MODEL_OUTPUT_0_SIZE], seeded[MODEL_OUTPUT_1_SIZE];
  void *outputs[] = {unseeded, seeded};
  if (model_run(model, NULL, outputs)) _exit(1);
  printf("%a,%a,%a %a\\n", unseeded[0], unseeded[1], unseeded[MODEL_OUTPUT_0_SIZE - 1], seeded[0]);
  fflush(stdout);
}
int main(void) {
  model_t *model = model_create(3), *other = model_create(3);
  draw(other);
  model_reset(other);
  draw(other);
  draw(model);
  for (int child = 0; child < 2; child++) {
    int status;
    usleep(20000); /* The workers fall asleep. */
    if (!fork()) {
      alarm(60);
      draw(model);
      model_destroy(model);
      model_destroy(other);
      _exit(0);
    }
    if (wait(&status) < 0 || status) return 1;
  }
  draw(model);
}"""


def test_each_model_reset_and_forked_child_has_its_own_unseeded_numbers(host):
    model = ModelWriter()
    unseeded = model.op("RANDOM_UNIFORM", [[100_000]], np.float32)
    content = model.finish(unseeded, model.op("RANDOM_UNIFORM", [[1]], np.float32, seed=7))
    assert host.export(content) == 0
    unseeded, seeded = zip(*map(str.split, printed_by(host, FORKING).splitlines()))
    assert len(set(unseeded)) == 6
    litert = reference.load(content)
    expected = np.repeat([litert()[1][0], litert()[1][0]], 3)
    assert list(map(float.fromhex, seeded)) == expected.tolist()


@pytest.mark.parametrize("threads", [-1, 0, 40])
def test_any_number_of_threads_will_do(host, threads):
    host.load(scaling(2, batch=100_000))
    x = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    for [result] in host.call([x], [x], threads=threads):
        np.testing.assert_array_equal(result, 2 * x)


def test_the_default_threads_keep_to_a_quota(host):
    assert host.export(scaling(2)) == 0
    source = r"""
        #include <string.h>
        #include <sys/stat.h>
        #include "model.h"
        static char *limit, *quota;
        FILE *fmemopen(void *, size_t, const char *);
        FILE *fopen(const char *path, const char *mode) {
          char *text = !strcmp(path, "/sys/fs/cgroup/cpu.max") ? limit
              : !strcmp(path, "/sys/fs/cgroup/cpu/cpu.cfs_quota_us") ? quota
              : !strcmp(path, "/sys/fs/cgroup/cpu/cpu.cfs_period_us") && quota ? "100000\n" : 0;
          return text ? fmemopen(text, strlen(text), mode) : 0;
        }
        int sched_getaffinity(int process, size_t size, unsigned char *set) {
          return set[0] = 0xff, process * size;
        }
        static long threads(void) {
          struct stat tasks;
          return stat("/proc/self/task", &tasks), tasks.st_nlink;
        }
        static void create(char *of_v2, char *of_v1) {
          long before = threads();
          limit = of_v2, quota = of_v1;
          model_create(0);
          printf("%ld,", threads() - before + 1);
        }
        int main(void) {
          create(0, 0), create("max 100000\n", 0), create("125000 50000\n", 0);
          create("2000000 100000\n", 0), create(0, "-1\n"), create(0, "200000\n");
        }"""
    assert printed_by(host, source) == "8,8,3,8,8,2,"


def test_two_exports_link_into_one_program(host):
    # The second name is that of the object's own inner functions.
    assert host.export(scaling(2), "--name", "Twice") == 0
    assert host.export(scaling(3), "--name", "tflower") == 0
    source = """
        #include "Twice.h"
        #include "tflower.h"
        int main(void) {
          float x[TWICE_INPUT_0_SIZE] = {1, 2, 3}, y[3], z[TFLOWER_OUTPUT_0_SIZE];
          const void *first[] = {x}, *second[] = {y};
          void *middle[] = {y}, *last[] = {z};
          if (Twice_run(Twice_create(2), first, middle)) return 1;
          if (tflower_run(tflower_create(2), second, last)) return 1;
          printf("%g %g %g", z[0], z[1], z[2]);
        }"""
    assert printed_by(host, source) == "6 12 18"
    symbols = subprocess.check_output(["nm", "-gj", "--defined-only", host.folder / "Twice.o"])
    assert symbols.split() == [b"Twice_create", b"Twice_destroy", b"Twice_reset", b"Twice_run"]


def test_the_object_goes_into_a_shared_library(host):
    assert host.export(COUNTER) == 0
    strict = ["-Wl,-z,text", "-Wl,--no-undefined", "-Wl,--fatal-warnings"]
    command = ["cc", "-shared", *strict, "model.o", "-lm", "-lpthread", "-o", "libmodel.so"]
    subprocess.run(command, cwd=host.folder, check=True)


@pytest.mark.parametrize(
    ("compiler", "standard", "suffix"), [("cc", "c99", ".c"), ("c++", "c++11", ".cpp")]
)
def test_the_header_describes_inputs_and_outputs(host, compiler, standard, suffix):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} must be installed")
    model = ModelWriter()
    x = model.input([2, 3], np.int8, AWKWARD, scale=0.25, zero_point=-3)
    model.input([1, 2], np.int8, "channels", scale=[1e-9, 2.0], zero_point=[0, 5], axis=1)
    model.input([], np.complex64, "scalar")
    model.input([0], bool, "empty")
    result = model.op("DEQUANTIZE", [x], np.float32)
    result.table.name = "real"
    assert host.export(model.finish(result)) == 0
    source = """
        #include "model.h"
        static void list(const model_tensor_t *t) {
          for (; t->name; t++) {
            printf("%s: %s, %zu bytes,", t->name, t->type, t->bytes);
            for (int n = 0; n < t->rank; n++) printf(" %d", (int)t->shape[n]);
            for (int n = 0; n < t->scale_count; n++)
              printf(" (%d %g %d)", t->scale_axis, t->scales[n], (int)t->zero_points[n]);
            puts("");
          }
        }
        int main(void) {
          list(model_inputs);
          list(model_outputs);
          printf("%d %d %zu", MODEL_INPUT_COUNT, MODEL_OUTPUT_COUNT, sizeof(model_input_2_t));
          model_destroy(model_create(1));
        }"""
    printed = printed_by(host, source, f"-std={standard}", compiler=compiler, suffix=suffix)
    assert printed == (
        f"{AWKWARD}: int8, 6 bytes, 2 3 (-1 0.25 -3)\n"
        "channels: int8, 2 bytes, 1 2 (1 1e-09 0) (1 2 5)\n"
        "scalar: complex64, 8 bytes,\n"
        "empty: bool, 0 bytes, 0\n"
        "real: float32, 24 bytes, 2 3\n"
        "4 1 8"
    )


def test_a_long_loop_runs_with_nobody_to_poll(host):
    host.load("""
        func.func @main(%limit: tensor<i32>) -> tensor<i32> {
          %one = "stablehlo.constant"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
          %count = "stablehlo.while"(%one) ({
          ^condition(%n: tensor<i32>):
            %more = "stablehlo.compare"(%n, %limit) {
              comparison_direction = #stablehlo<comparison_direction LT>
            } : (tensor<i32>, tensor<i32>) -> tensor<i1>
            "stablehlo.return"(%more) : (tensor<i1>) -> ()
          }, {
          ^step(%m: tensor<i32>):
            %next = "stablehlo.add"(%m, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
            "stablehlo.return"(%next) : (tensor<i32>) -> ()
          }) : (tensor<i32>) -> tensor<i32>
          return %count : tensor<i32>
        }""")
    assert host.call([np.int32(5_000_000)]) == [[5_000_000]]


def test_a_function_may_have_no_inputs(host):
    host.load("""
        func.func @main() -> tensor<f32> {
          %0 = "stablehlo.constant"() {value = dense<1.5> : tensor<f32>} : () -> tensor<f32>
          return %0 : tensor<f32>
        }""")
    assert host.call([]) == [[1.5]]


@pytest.mark.parametrize(("flags", "rows"), [([], 1), (["--input-shape", "4x3"], 4)])
def test_an_unknown_dimension_takes_the_given_or_the_recorded_size(host, flags, rows):
    host.load(scaling(2, batch=-1), *flags)
    [[result]] = host.call([np.ones((rows, 3), np.float32)])
    np.testing.assert_array_equal(result, np.full((rows, 3), 2))


def test_exporting_needs_no_other_program(host, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert host.export(scaling(2), "--target", "aarch64-linux-gnu", "--cpu", "cortex-a76") == 0
    assert (host.folder / "model.o").read_bytes().startswith(b"\x7fELF")


HOST_STEPS = """
        func.func @main(%x: tensor<2xf32>) -> tensor<2xi32> {
          %0 = "tf.AsString"(%x) : (tensor<2xf32>) -> tensor<2x!tf_type.string> loc("spell")
          %1 = "tf.StringLength"(%0) : (tensor<2x!tf_type.string>) -> tensor<2xi32> loc("count")
          return %1 : tensor<2xi32>
        }"""

ANY_NUMBER_OF_STRINGS = """
        func.func @main(%x: tensor<?x!tf_type.string>) -> tensor<?xi32> {
          %0 = "tf.StringLength"(%x) : (tensor<?x!tf_type.string>) -> tensor<?xi32> loc("count")
          return %0 : tensor<?xi32>
        }"""


def with_a_size_from_data():
    model = ModelWriter()
    found = model.op("WHERE", [model.input([4], bool)], np.int64)
    found.table.name = "found"
    return model.finish(found)


def with_strings():
    model = ModelWriter()
    return model.finish(model.input([1], object, "text"))


def with_an_unknown_op():
    model = ModelWriter()
    return model.finish(model.op("CUSTOM:Odd", [model.input([2])], Spec(np.float32)))


@pytest.mark.parametrize(
    ("model", "flags", "parts"),
    [
        (HOST_STEPS, [], ["AsString", "spell", "StringLength", "count", "on the host"]),
        (ANY_NUMBER_OF_STRINGS, [], ["holds strings", "StringLength", "count", "on the host"]),
        (with_a_size_from_data(), [], ["where", "found", "a size depends on data"]),
        (with_strings(), [], ["the input 'text' holds strings"]),
        (with_an_unknown_op(), [], ["Odd", "not supported"]),
        (scaling(2), ["--name", "my-model"], ["'my-model' will not do in C"]),
        (scaling(2), ["--name", "../model"], ["will not do in C"]),
        (scaling(2), ["--name", "pthread"], ["the C library has a pthread_create"]),
        (scaling(2), ["--name", "int8"], ["the C library has a type int8_t"]),
        (scaling(2), ["--backend", "vulkan"], ["cpu backend"]),
        (scaling(2), ["--target", "wasm32"], ["there is no target 'wasm32'"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) and value else "",
)
def test_a_refusal_says_why_and_writes_nothing(host, capsys, model, flags, parts):
    assert host.export(model, *flags) == 2
    message = capsys.readouterr().err
    assert [part for part in parts if part not in message] == [], message
    assert list(host.folder.glob("*.[ho]")) == []


ROWS = """
!rows = tensor<1024x16xf32>
!row = tensor<1x16xf32>
!i32 = tensor<i32>
"ml_program.global"() {sym_name = "a_rows", is_mutable, type = !rows,
                       value = dense<1.0> : !rows} : () -> ()
"ml_program.global"() {sym_name = "b_step", is_mutable, type = !row,
                       value = dense<1.0> : !row} : () -> ()
func.func @main(%at: !i32, %ok: tensor<i1>) -> !rows {
  %zero = stablehlo.constant dense<0> : !i32
  %rows = "ml_program.global_load"() {global = @a_rows} : () -> !rows
  %step = "ml_program.global_load"() {global = @b_step} : () -> !row
  %twice = stablehlo.add %step, %step : !row
  %new = stablehlo.dynamic_update_slice %rows, %twice, %at, %zero
    : (!rows, !row, !i32, !i32) -> !rows
  "ml_program.global_store"(%new) {global = @a_rows} : (!rows) -> ()
  "ml_program.global_store"(%twice) {global = @b_step} : (!row) -> ()
  "tflower.check"(%ok) {message = "refused"} : (tensor<i1>) -> ()
  return %new : !rows
}
"""


def test_rows_written_in_place_are_taken_back_when_a_later_check_fails(host):
    host.load(ROWS)
    steps = [(3, True), (4, False), (3, False), (5, True), (6, False), None, (7, True)]
    calls = [step and [np.int32(step[0]), np.bool_(step[1])] for step in steps]
    written = [
        result if result == "refused" else {n: x for n, x in enumerate(result[0][:, 0]) if x != 1}
        for result in host.call(*calls)
    ]
    assert written == [{3: 2}, "refused", "refused", {3: 2, 5: 4}, "refused", {7: 2}]
