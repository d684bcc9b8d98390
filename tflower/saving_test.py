"""Saved, loaded and pickled modules, of sources that need no TensorFlow."""

import copy
import dataclasses
import gc
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower import _loading
from tflower._staging import custom_ops
from tflower._staging.compiler import ModelCompiler
from tflower_compiler import pipeline
from tflower_runtime import archive, saved_code
from tflower_tflite.format.writer import ModelWriter, Spec

KEPT = Path(__file__).parent / "testdata"

COUNTER = """
"ml_program.global"() {sym_name = "total", sym_visibility = "private", is_mutable,
    type = tensor<i32>, value = dense<10> : tensor<i32>} : () -> ()
func.func @main(%step: tensor<i32>) -> tensor<i32> {
  %0 = "ml_program.global_load"() {global = @total} : () -> tensor<i32>
  %1 = "stablehlo.add"(%0, %step) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  "ml_program.global_store"(%1) {global = @total} : (tensor<i32>) -> ()
  return %1 : tensor<i32>
}
"""
WEIGHTS = np.float32([[1, 10, 100]])
ROW, ROWS = np.float32([[1, 2, 3]]), np.float32([[1, 2, 3], [4, 5, 6]])


def scaler(batch=1, weights=WEIGHTS):
    model = ModelWriter()
    x = model.input([batch, weights.size], name="x")
    model.signature("scale", {"y": model.op("MUL", [x, model.constant(weights)])})
    return model.finish()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "模型 one.tflower"


@pytest.fixture
def counter(tmp_path):
    (tmp_path / "counter.mlir").write_text(COUNTER)
    return tmp_path / "counter.mlir"


@pytest.fixture
def compilations(monkeypatch):
    """The shapes for which a module has turned to the compiler."""
    seen, compiled = [], ModelCompiler.ready

    def record(self, graph, shapes):
        seen.append(shapes)
        return compiled(self, graph, shapes)

    monkeypatch.setattr(ModelCompiler, "ready", record)
    return seen


def test_a_new_process_runs_it_without_the_compiler(path):
    tflower.compile(scaler()).save(path)
    script = """if True:
        import pickle, sys, tflower
        module = pickle.loads(pickle.dumps(tflower.load(sys.argv[1], threads=2)))
        assert module([[1, 2, 3]]).tolist() == [[1, 20, 300]]
        assert module.scale(x=[[3, 2, 1]])["y"].tolist() == [[3, 20, 100]]
        heavy = {"ai_edge_litert", "tensorflow", "tflower_compiler", "xdsl"}
        assert not heavy & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script, path], check=True)


@pytest.mark.parametrize("backend", sorted(pipeline.BACKENDS))
def test_state_goes_on_and_resets(counter, path, backend):
    module = tflower.compile(counter, backend)
    module(5)
    module.save(path)
    for loaded in (tflower.load(path), tflower.compile(path, "interpreter")):
        assert [loaded(1), loaded.main(input_0=1)] == [16, 17]
        loaded.reset()
        assert loaded(1) == 11
    assert module(0) == 15


def test_ports_and_errors_are_those_of_the_original(path):
    module = tflower.compile(scaler(batch=-1), "interpreter")
    module.save(path)
    loaded = tflower.load(path)
    assert (loaded.scale.inputs, loaded.scale.outputs) == (
        module.scale.inputs,
        module.scale.outputs,
    )
    for args in [(), (ROW, ROW), (ROW[0],), (ROWS.T,), ("text",)]:
        with pytest.raises(tflower.InputError) as expected:
            module(*args)
        with pytest.raises(tflower.InputError) as actual:
            loaded(*args)
        assert str(actual.value) == str(expected.value)


def test_only_a_new_shape_compiles_and_the_next_save_keeps_it(path, compilations):
    module = tflower.compile(scaler(batch=-1))
    module(ROW)
    module.save(path)
    for expected in ([((2, 3),)], []):
        compilations.clear()
        loaded = tflower.load(path)
        for rows in (ROW, ROWS):
            np.testing.assert_array_equal(loaded(rows), rows * WEIGHTS)
        assert compilations == expected
        loaded.save(path)


@pytest.mark.parametrize(
    "change", [{"features": ["sse2", "unheard-of"]}, {"architecture": "z80"}, {"convention": "0"}]
)
def test_code_that_cannot_run_here_is_compiled_again(path, compilations, change):
    tflower.compile(scaler()).save(path)
    index = archive.read(path)
    index["programs"][0]["code"][0] |= change | {"object": np.zeros(8, np.uint8)}
    archive.write(path, archive.encode(index))
    compilations.clear()
    np.testing.assert_array_equal(tflower.load(path)(ROW), ROW * WEIGHTS)
    assert compilations == [((1, 3),)]


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_nothing_done_to_the_file_reaches_the_module(path, monkeypatch, has_temporary_folder):
    weights = np.arange(2**18, dtype=np.float32)[None]
    tflower.compile(scaler(-1, weights), input_shapes=[weights.shape]).save(path)
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent if has_temporary_folder else path))

    def mappings():
        return Path("/proc/self/maps").read_text("utf-8").count(str(path.parent))

    descriptors = len(os.listdir("/proc/self/fd"))
    loaded = tflower.load(path)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert (mappings(), list(path.parent.iterdir())) == (has_temporary_folder, [path])
    for rows, content in enumerate([bytes(path.stat().st_size), b""], 1):
        path.write_bytes(content)
        x = np.full((rows, weights.size), 2, np.float32)
        np.testing.assert_array_equal(loaded(x), x * weights)
    np.testing.assert_array_equal(copy.deepcopy(loaded)(x), x * weights)
    del loaded
    # The table of expressions holds the weights until the first pass has freed them.
    gc.collect()
    gc.collect()
    assert mappings() == 0


def test_a_custom_op_is_needed_again_after_a_load(path, monkeypatch):
    model = ModelWriter()
    repeated = model.op("CUSTOM:Repeat", [model.input([2], np.float32)], custom_options=b"\x02")
    content = model.finish(model.op("NEG", [repeated], Spec(np.float32)))
    monkeypatch.setattr(custom_ops, "_FUNCTIONS", {})
    tflower.custom_op("Repeat")(lambda x, *, options: x.repeat(options[0]))
    tflower.compile(content).save(path)
    assert tflower.load(path)([1, 2]).tolist() == [-1, -1, -2, -2]
    monkeypatch.setattr(custom_ops, "_FUNCTIONS", {})
    with pytest.raises(tflower.UnsupportedError, match="Repeat"):
        tflower.load(path)([1, 2])


def test_a_pickle_is_a_copy_whose_functions_share_their_state(counter):
    module = tflower.compile(counter, threads=1)
    module(1)
    twin, function = pickle.loads(pickle.dumps((module, module.main)))
    assert [twin(1), function(1), copy.deepcopy(twin)(5), twin(0), module(0)] == [
        12,
        13,
        18,
        13,
        11,
    ]


def test_every_changed_byte_and_every_truncation_is_refused():
    content = _loading.to_bytes(tflower.compile(scaler())._instance)
    for position in range(len(content)):
        changed = bytearray(content)
        changed[position] ^= 1 << position % 8
        for damaged in (bytes(changed), content[:position]):
            with pytest.raises(tflower.Error):
                _loading.from_bytes(damaged, None)


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda content: b"", tflower.InvalidModelError, "is empty"),
        (lambda content: content[:-1], tflower.InvalidModelError, "truncated"),
        (lambda content: content + b"\0", tflower.InvalidModelError, "checksum does not match"),
        (lambda content: scaler(), tflower.InvalidModelError, "not a .tflower file"),
        (
            lambda c: c[:8] + b"\3" + c[9:],
            tflower.UnsupportedError,
            "version 3, .* a newer tflower",
        ),
        (
            lambda c: b"".join(archive.encode({})),
            tflower.InvalidModelError,
            "not follow the format",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_fault(path, damage, error, message):
    path.write_bytes(damage((KEPT / "version_1_tf.tflower").read_bytes()))
    with pytest.raises(error, match=f"one.tflower: .*{message}"):
        tflower.load(path)


def test_bad_paths_and_threads(tmp_path):
    module = tflower.compile(scaler(), "interpreter")
    for unreadable in (tmp_path / "absent", tmp_path):
        with pytest.raises(tflower.InvalidModelError, match=unreadable.name):
            tflower.load(unreadable)
    os.mkfifo(tmp_path / "pipe")
    for unwritable in (tmp_path / "absent" / "file", tmp_path, tmp_path / "pipe"):
        with pytest.raises(tflower.InputError, match="cannot be written"):
            module.save(unwritable)
    for function in (tflower.compile, tflower.load, module.save):
        for name in ("a\0b", "\ud800"):
            with pytest.raises(tflower.InputError, match="no file can have the name"):
                function(name)
    with pytest.raises(tflower.InputError, match="threads must be"):
        tflower.load(KEPT / "version_1_tf.tflower", threads=0)


def test_a_save_that_fails_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tflower.InputError, match="No space left"):
        tflower.compile(scaler(), "interpreter").save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.fixture(params=["as it is", "on another processor"])
def load_kept(request, monkeypatch):
    """testdata/README.md has the sources of the files."""
    if request.param != "as it is":
        from_record = saved_code.SavedCode.from_record

        def foreign(record):
            code, elsewhere = from_record(record), saved_code.Processor("z80", frozenset())
            return code and dataclasses.replace(code, processor=elsewhere)

        monkeypatch.setattr(saved_code.SavedCode, "from_record", foreign)
    return lambda name: tflower.load(KEPT / f"{name}.tflower")


def test_version_1_of_a_tensorflow_program(load_kept):
    module = load_kept("version_1_tf")
    result = module.add({"x": [1, 2], "more": ([10, 20], 2)})
    np.testing.assert_equal(result, {"total": 1 + 63, "parts": [[1, 2], [20, 40]]})
    assert module.find([b"b", b"late", b"other"]).tolist() == [2, 7, -1]
    assert module.power(np.float32([2, 3]), 2).tolist() == [4, 9]
    module.reset()
    assert module.add({"x": [0, 0], "more": ([0, 0], 0)})["total"] == 0
    assert module.find([b"b", b"late"]).tolist() == [2, -1]


def test_version_1_of_a_quantized_model(load_kept):
    module = load_kept("version_1_tfl")
    assert module.add.inputs[0].type.quantization.scales == (0.5,)
    np.testing.assert_array_equal(module([[2, 4, 6]]), np.int8([[5, 8, 11]]), strict=True)
    assert module.add(x=[[0, 0, 0], [2, 2, 2]])["y"].tolist() == [[4, 6, 8], [5, 7, 9]]


def test_a_pickle_of_the_first_release():
    module, function = pickle.loads((KEPT / "version_1.pickle").read_bytes())
    assert [module(1), function(1), module.main(0)] == [12, 13, 13]
    module.reset()
    assert function(0) == 10


def test_version_2_runs_its_own_code(compilations):
    """If this fails after a change to how code is called, raise `native.CONVENTION`."""
    dense = tflower.load(KEPT / "version_2_tfl.tflower")
    for count in (1, 5):
        expected = np.arange(1280).reshape(32, 40).T[:count]
        np.testing.assert_array_equal(dense(np.eye(count, 40)), expected)
    assert tflower.load(KEPT / "version_2_keras.tflower")({"x": [[1, 2]]}).tolist() == [[3]]
    general, matrix = tflower.load(KEPT / "version_2_sizes.tflower"), np.arange(12).reshape(4, 3)
    for ones in (np.ones((count, 3)) for count in (0, 1, 45)):
        np.testing.assert_array_equal(general(ones), ones @ matrix.T @ matrix)
    rows = pickle.loads((KEPT / "version_2.pickle").read_bytes())
    assert [rows.write(index, np.ones(8)) for index in (3, 4, 3)] == [8, 16, 16]
    with pytest.raises(tflower.InputError):
        rows.write(1024, np.ones(8))
    assert rows.write(3, np.zeros(8)) == 8
    assert rows.draw().tolist() != copy.deepcopy(rows).draw().tolist()
    tflower.load(KEPT / "version_2_compressed.tflower")(np.ones((3, 128)))
    tflower.load(KEPT / "version_2_state.tflower").add([2, -1, 1])
    assert bool(compilations) == (platform.machine() != "x86_64")


def test_version_2_compiles_new_shapes():
    dense = tflower.load(KEPT / "version_2_tfl.tflower")
    np.testing.assert_array_equal(dense(np.eye(40)), np.arange(1280).reshape(32, 40).T)


def test_version_2_of_a_range_with_compressed_weights_and_metadata(load_kept):
    module, matrix = (
        load_kept("version_2_compressed"),
        np.arange(72 * 128).reshape(72, 128) % 15 - 7,
    )
    weights = {
        "int4": matrix * np.repeat([1, 2, 3, 4], 32),
        "int8": matrix[:40] * np.arange(1, 41)[:, None],
        "float16": matrix[:24],
    }
    for rows in (np.eye(count, 128, 29) for count in (1, 8)):
        results = module.project(x=rows)
        for name, real in weights.items():
            np.testing.assert_allclose(results[name], rows @ real.T, rtol=1e-6)
    [x], metadata = module.metadata.inputs, module.metadata
    assert (metadata.name, metadata.labels) == ("Projections", ("tea", "café"))
    assert (x.mean, x.std) == ((2,), (4,))


def test_version_2_of_state_and_sizes_that_depend_on_data(load_kept):
    module = load_kept("version_2_state")
    np.testing.assert_equal(module.add([3, -1, 1, 2]), ([1, 2, 3], 5 + 6))
    np.testing.assert_equal(module.add([-1]), ([], 11))
    assert [module.swap("a", 8), module.swap("a", 9), module.swap("b", 1)] == [7, 8, -1]
    module.reset()
    assert (module.add([2])[1], module.swap("a", 0)) == (2, -1)
