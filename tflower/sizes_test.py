"""When a function gets code for many sizes, and how that code is kept."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tflower
from tflower._staging.generalizing import Generalizer
from tflower.internal import Source, build_module
from tflower_compiler import ir, pipeline
from tflower_runtime import archive
from tflower_runtime.locks import COMPILER_LOCK
from tflower_tflite.format.writer import ModelWriter

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3)


def dense():
    model = ModelWriter()
    return model.finish(model.op("FULLY_CONNECTED", [model.input([-1, 3], name="x"), MATRIX]))


def binary(op, **options):
    model = ModelWriter()
    operands = [model.input([-1, -1], name=name) for name in "ab"]
    return model.finish(model.op(op, operands, **options))


def pairs():
    """It takes only even sizes."""
    model = ModelWriter()
    return model.finish(model.op("RESHAPE", [model.input([-1]), np.int32([-1, 2])]))


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7


def serve(module, *counts):
    for count in counts:
        np.testing.assert_array_equal(module(ramp(count, 3)), ramp(count, 3) @ MATRIX.T)


@pytest.fixture
def compiles(monkeypatch):
    """The programs that have been generated."""
    made, generate = [], pipeline.native_program
    monkeypatch.setattr(pipeline, "native_program", lambda *x: made.append(0) or generate(*x))
    return made


def test_the_second_shape_gets_code_for_all_which_takes_no_lock_and_no_more_memory(compiles):
    module = tflower.compile(dense(), threads=1)
    serve(module, 5, 2, 1, 999)
    with ThreadPoolExecutor(1) as pool, COMPILER_LOCK:
        pool.submit(serve, copy.deepcopy(module), 7, 8).result(timeout=60)
    tracemalloc.start()
    for count in range(1, 900):
        module(np.zeros((count, 3), np.float32))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(compiles) == 2
    assert held < 20_000


def test_shapes_that_do_not_fit_use_up_no_chances(compiles):
    module = tflower.compile(binary("ADD"))
    for count in range(3, 13):
        with pytest.raises(tflower.InputError, match="broadcast"):
            module(ramp(2, 2), ramp(count, 2))
    for count in range(2, 8):
        np.testing.assert_array_equal(module(ramp(count, 2), ramp(count, 2)), 2 * ramp(count, 2))
    assert len(compiles) == 2


@pytest.mark.parametrize("build", [lambda shapes: None, lambda shapes: int(shapes[0][0])])
def test_a_function_that_cannot_be_general_finds_out_once(build):
    attempts = []
    declared = [ir.Type([ir.UNKNOWN], np.float32)]
    generalizer = Generalizer(declared, lambda shapes: attempts.append(0) or build(shapes))
    assert not [code for size in range(2, 20) for code in generalizer.candidates(((size,),))]
    assert len(attempts) == 1


def test_a_file_serves_every_size_without_the_compiler(tmp_path):
    ahead, called = tflower.compile(dense(), input_shapes=[(None, 3)]), tflower.compile(dense())
    serve(called, 0, 3, 4)
    ahead.save(tmp_path / "ahead")
    (tmp_path / "called").write_bytes(pickle.dumps(called))
    script = """if True:
        import pickle, sys, numpy as np, tflower
        for module in tflower.load("ahead"), pickle.load(open("called", "rb")):
            for count in 0, 1, 2, 17, 5000:
                assert module(np.ones((count, 3))).tolist() == [[3, 12, 21, 30]] * count
        assert "tflower_compiler" not in sys.modules
    """
    script = f"import os; os.chdir({str(tmp_path)!r})\n{script}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loaded_module_goes_on_to_general_code_and_keeps_what_it_has(tmp_path, compiles):
    loaded = pickle.loads(pickle.dumps(tflower.compile(dense(), input_shapes=[(2, 3)])))
    serve(loaded, 1, 9, 30)
    loaded.save(tmp_path / "both.tflower")
    serve(tflower.compile(tmp_path / "both.tflower", input_shapes=[(range(1, 99), 3)]), 1, 2, 50)
    [program] = archive.read(tmp_path / "both.tflower")["programs"]
    assert len(program["code"]) == len(compiles) == 2


def test_the_cache_serves_other_sizes_than_it_was_filled_at(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path))
    for counts in (2, 3, 4), (2, 50, 60):
        serve(tflower.compile(dense()), *counts)
        assert len(compiles) == 2
    for _ in range(2):
        serve(tflower.compile(dense(), input_shapes=[(range(5, 10), 3)]), 5, 9)
        assert len(compiles) == 3


@pytest.mark.parametrize(
    "damage",
    [
        {"steps": [("pow", 0, 0)]},
        {"arena_bytes": 10**6},
        {"conditions": [-1]},
        {"constants": [0.5]},
        {"table": None},
    ],
)
def test_a_damaged_layout_is_refused(tmp_path, damage, general_file):
    record = copy.copy(general_file)
    record["programs"] = copy.deepcopy(record["programs"])
    record["programs"][0]["code"][0]["signature"]["layout"] |= damage
    archive.write(tmp_path / "bad.tflower", archive.encode(record))
    with pytest.raises(tflower.InvalidModelError, match=r"bad\.tflower: .* not follow the format"):
        tflower.load(tmp_path / "bad.tflower")


@pytest.fixture(scope="module")
def general_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("general") / "file"
    tflower.compile(dense(), input_shapes=[(range(2, 9), 3)]).save(path)
    return archive.read(path)


def test_a_range_compiles_at_once_and_other_sizes_when_they_come(compiles):
    module = tflower.compile(dense(), input_shapes={"x": (range(1, 9), 3)})
    assert len(compiles) == 1
    serve(module, *range(1, 9))
    assert len(compiles) == 1
    serve(module, 9, 10, 100)
    assert len(compiles) == 2


@pytest.mark.parametrize(
    ("model", "reference", "shapes"),
    [
        (binary("ADD"), np.add, lambda n, m, k: [(n, m), (n, m)]),
        (binary("BATCH_MATMUL"), np.matmul, lambda n, m, k: [(n, m), (m, k)]),
        (
            binary("CONCATENATION", axis=1),
            lambda *x: np.hstack(x),
            lambda n, m, k: [(n, m), (n, k)],
        ),
    ],
    ids=["add", "matmul", "concatenation"],
)
def test_dimensions_that_must_be_equal_are_found(model, reference, shapes, compiles):
    module = tflower.compile(model, input_shapes=[(range(1, 100), range(1, 100))] * 2)
    compiles.clear()
    for sizes in (1, 1, 1), (1, 5, 2), (4, 1, 99), (17, 17, 17), (99, 3, 1), (2, 67, 5):
        inputs = [ramp(*shape) for shape in shapes(*sizes)]
        np.testing.assert_array_equal(module(*inputs), reference(*inputs))
    assert not compiles


@pytest.mark.parametrize("span", [None, range(4, 65, 4)])
def test_sizes_that_the_model_refuses_are_passed_over(span, compiles):
    module = tflower.compile(pairs(), input_shapes=[(span,)])
    compiles.clear()
    for count in 4, 20, 64:
        np.testing.assert_array_equal(module(ramp(count)), ramp(count // 2, 2))
    assert not compiles
    with pytest.raises(tflower.InputError):
        module(ramp(7))


def test_a_model_that_halves_its_input_again_and_again_gets_its_few_sizes(compiles):
    model = ModelWriter()
    x = small = model.input([1, -1, -1, 1])
    window = dict.fromkeys(["stride_h", "stride_w", "filter_height", "filter_width"], 2)
    for _ in range(5):
        small = model.op("MAX_POOL_2D", [small], padding="VALID", **window)
    tiled = model.op("TILE", [small, np.int32([1, 32, 32, 1])])
    content = model.finish(model.op("CONCATENATION", [x, tiled], axis=3))
    module = tflower.compile(content, input_shapes=[(1, range(1, 999), range(1, 999), 1)])
    assert len(compiles) == 1
    for height, width in (32, 992), (160, 96):
        result = module(ramp(1, height, width, 1))
        np.testing.assert_array_equal(result[..., :1], ramp(1, height, width, 1))
        assert (result[..., 1] == 6).all()
    assert len(compiles) == 1


def test_a_static_input_is_resized_as_far_as_its_model_allows(compiles):
    def reshaped(*shape):
        model = ModelWriter()
        return model.finish(model.op("RESHAPE", [model.input([4]), np.int32(shape)]))

    module = tflower.compile(reshaped(-1, 2), input_shapes=[(range(1, 99),)])
    np.testing.assert_array_equal(module(ramp(98)), ramp(49, 2))
    assert len(compiles) == 1
    with pytest.raises(tflower.InputError, match="does not resize so"):
        tflower.compile(reshaped(2, 2), input_shapes=[(range(1, 99),)])


@pytest.mark.parametrize("span", [None, range(1, 9), range(0, 65, 4)], ids=str)
def test_a_device_compiles_ahead_for_open_sizes_also_from_a_file(span, tmp_path, monkeypatch):
    model = ModelWriter()
    product = model.op("FULLY_CONNECTED", [model.input([-1, 3]), MATRIX])
    places = model.op("WHERE", [model.op("GREATER", [product, np.float32(40)])])
    module = tflower.compile(model.finish(product, places), "vulkan", input_shapes=[(span, 3)])
    module.save(path := tmp_path / "file.tflower")
    modules = [module, tflower.compile(path, "vulkan", input_shapes=[(span, 3)])]
    modules += (copies := [tflower.load(path), pickle.loads(pickle.dumps(module))])
    counts = span or (3, 0, 1, 500)
    for loaded, count in itertools.product(copies, {counts[0], counts[1]}):
        loaded(ramp(count, 3))
    monkeypatch.setattr(pipeline.VulkanBackend, "compile", lambda *_: pytest.fail("it compiled"))
    for module, count in itertools.product(modules, counts):
        expected, (found, found_places) = ramp(count, 3) @ MATRIX.T, module(ramp(count, 3))
        np.testing.assert_array_equal(found, expected, strict=True)
        np.testing.assert_array_equal(found_places, np.argwhere(expected > 40), strict=True)


def test_a_backend_without_symbols_compiles_for_each_shape():
    serve(tflower.compile(dense(), "interpreter", input_shapes=[(None, 3)]), 0, 1, 4)


@pytest.mark.parametrize("size", [range(0), range(-1, 4), range(2**40), -1, "?", 1.0])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(tflower.InputError, match="must list sizes"):
        tflower.compile(dense(), input_shapes=[(size, 3)])


def test_observers_can_print_each_level():
    texts = {}
    build_module(
        Source.of(dense()),
        "cpu",
        input_shapes=[(range(1, 9), 3)],
        observe=lambda level, module: texts.update({level: ir.print_module(module)}),
    )
    assert [level for level in texts if "tensor<$0x3xf32>" in texts[level]] == [*texts][1:]
    assert [*texts] == ["tfl", "tosa", "core", "loops"]
