"""The commands, as their user meets them."""

import contextlib
import csv
import functools
import json
import os
import re
import resource
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tflower
from tflower.internal import Source
from tflower_compiler import pipeline
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tools import cli, outputs
from tflower_tools.numerics import TOLERANCES, describe_arithmetic, numerics_of

A, B = np.float32([[1, 2, 3]]), np.float32([[10, 30, 50]])


def difference(batch=1, dtype=np.float32, **quantization):
    model = ModelWriter()
    a, b = (model.input([batch, 3], dtype, name, **quantization) for name in "ab")
    result = model.op("SUB", [a, b], Spec(dtype, **quantization))
    result.table.name = "difference"
    return model.finish(result)


def mean_colour():
    model = ModelWriter()
    image = model.input([1, 4, 4, 3], name="image")
    return model.finish(model.op("MEAN", [image, model.constant([1, 2])]))


def unsupported():
    model = ModelWriter()
    first = model.op("CUSTOM:Odd\x1b[2J", [model.input([2])])
    return model.finish(model.op("CUSTOM:Odder", [first]))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {
        "sub.tflite": difference(),
        "batch.tflite": difference(batch=-1),
        "int8.tflite": difference(dtype=np.int8, scale=0.5, zero_point=1),
        "colour.tflite": mean_colour(),
        "odd.tflite": unsupported(),
        "cut.tflite": difference()[:100],
        "empty.tflite": b"",
        "text.tflite": b"This is not a model.",
        "notes.txt": b"Nor is this.",
        "bad.mlir": b"func.func @main() {\n  %0 = = 1\n}",
        "colours.txt": b"red\ngreen\nblue\n",
    }
    for name, content in contents.items():
        Path(name).write_bytes(content)
    for name, array in {"a": A, "b": B, "wide": np.zeros((1, 4)), "half": A + 0.5}.items():
        np.save(name, array)
    np.save("pickled", np.array([{}]))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-4])
    np.savez("both", b=B, a=A)
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.write("notes.txt")
    Image.new("RGB", (9, 7), (51, 255, 0)).save("lime.png")
    Path("cut.png").write_bytes(Path("lime.png").read_bytes()[:50])


@pytest.mark.parametrize(
    "inputs",
    [
        "--input a.npy --input b.npy",
        "--input b=b.npy --input a=a.npy",
        "--input b.npy --input a=a.npy",
        "--input both.npz",
        "--input a=both.npz --input b.npy",
    ],
)
def test_run_saves_and_prints_its_outputs(command, inputs):
    printed = command(f"run sub.tflite {inputs} --output out.npz")
    assert printed.split() == ["difference", "float32[1,", "3]", "-9", "-28", "-47"]
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["difference"], A - B, strict=True)


def test_random_inputs_follow_the_seed_and_the_given_shapes(command):
    line = "run batch.tflite --json --input-shape 2x3 --input-shape b=1x3"
    [first], [again], [other] = (
        json.loads(command(f"{line} --seed {seed}"))["outputs"] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert np.shape(first["values"]) == (2, 3)


def test_run_names_the_top_classes(command):
    line = "run colour.tflite --input lime.png --labels colours.txt --top 2"
    assert command(line).split("\n")[1:] == ["1      1.0000  green", "0      0.2000  red", ""]
    top = json.loads(command(f"{line} --json --pixel-range -1 1"))["top"]
    assert [(entry["label"], round(entry["score"], 4)) for entry in top] == [
        ("green", 1),
        ("red", -0.6),
    ]


@pytest.mark.parametrize(
    ("model", "photo", "labels", "best"),
    [
        ("coral/mobilenet_v2_1.0_224_quant", "parrot.jpg", "imagenet", ["macaw"]),
        (
            "tflite-support/coco_ssd_mobilenet_v1_quant",
            "grace_hopper.bmp",
            "coco",
            ["person", "tie"],
        ),
    ],
)
def test_real_photos(command, models, model, photo, labels, best):
    files = ["--input", models / "coral" / photo, "--labels", models / f"coral/{labels}_labels.txt"]
    report = json.loads(command(["run", models / f"{model}.tflite", *files, "--json"]))
    assert [entry["label"] for entry in report["top"][: len(best)]] == best


def test_a_detector_has_no_class_for_the_background(command, models):
    Path("labelmap.txt").write_bytes(b"???\n" + (models / "coral/coco_labels.txt").read_bytes())
    model = models / "tflite-support/coco_ssd_mobilenet_v1_quant.tflite"
    files = ["--input", models / "coral/grace_hopper.bmp", "--labels", "labelmap.txt"]
    report = json.loads(command(["run", model, *files, "--json", "--top", 2]))
    assert [entry["label"] for entry in report["top"]] == ["person", "tie"]


def test_compare_has_a_row_for_each_backend_and_output(command):
    lines = command("compare int8.tflite --backends cpu,interpreter").splitlines()
    assert lines[0] == "Against LiteRT; integer arithmetic, so results must be exact."
    assert [line.split() for line in lines[2:]] == [
        ["cpu", "difference", "0", "steps", "ok"],
        ["interpreter", "difference", "0", "steps", "ok"],
    ]


def test_compare_takes_the_models_own_reference_as_a_backend(command):
    assert command("compare int8.tflite --backends tflite").split()[-1] == "ok"
    assert "TensorFlow does not run" in command("compare int8.tflite --backends tf", status=2)


def test_compare_finds_a_mismatch(command, monkeypatch):
    def compile_(module, observe):
        run = pipeline.InterpreterBackend().compile(module, observe).run
        return types.SimpleNamespace(run=lambda *call: [result + 1 for result in run(*call)])

    broken = types.SimpleNamespace(compile=compile_)
    monkeypatch.setitem(pipeline.BACKENDS, "broken", lambda threads: broken)
    line = "compare sub.tflite --input both.npz --backends broken,interpreter --json --reproducer ."
    report = json.loads(command(line, status=1))
    assert report["tolerance"] == 1e-3
    assert [(row["verdict"], row["largest_error"]) for row in report["results"]] == [
        ("MISMATCH", 1),
        ("ok", 0),
    ]
    command(f"{line} --tolerance 0.022")
    command(f"{line} --tolerance 0.021", status=1)
    assert "MISMATCH" in command("compare int8.tflite --backends broken --reproducer .", status=1)


def test_the_tolerance_follows_the_arithmetic_of_real_models(models):
    expected = {"int8": 0, "uint8": 0, "int16x8": 0, "mixed": 5e-2}
    with (models / "manifest.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["format"] == "tflite"]
    # Its float pre-processing feeds the integer body.
    rows = [row for row in rows if "movenet" not in row["path"]]
    graphs = {row["path"]: Source.of(models / row["path"]).read().default.graph for row in rows}
    assert {path: TOLERANCES[numerics_of(graph.module)] for path, graph in graphs.items()} == {
        row["path"]: expected.get(row["numerics"], 1e-3) for row in rows
    }


def test_benchmark(command):
    report = json.loads(command("benchmark sub.tflite --runs 7 --threads 1 --json"))
    assert (report["backend"], report["threads"], report["runs"]) == ("cpu", 1, 7)
    seconds = report["seconds"]
    assert 0 < seconds["fastest"] <= seconds["median"] <= seconds["percentile_90"]
    assert "median" in command("benchmark sub.tflite --runs 1")


def test_a_profile_has_the_work_and_the_nodes_of_each_kernel(command):
    model = ModelWriter()
    weights = np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32)
    dense = model.op("FULLY_CONNECTED", [model.input([16, 48]), weights, weights[:, 0]])
    size = model.op("ABS", [dense])
    dense.table.name, size.table.name = "dense", "size"
    Path("dense.tflite").write_bytes(model.finish(size))
    line = "benchmark dense.tflite --profile --runs 3 --threads 1"
    profile = json.loads(command(f"{line} --json"))["profile"]
    [kernel] = profile["kernels"]
    assert (kernel["nodes"], kernel["ops"]) == (["dense", "size"], ["fully_connected", "abs"])
    # After the products come the bias, the two bounds of the clamp to finite floats, and ABS.
    assert kernel["operations"] == 16 * 32 * (2 * 48 + 4)
    assert kernel["bytes"] == 4 * (16 * 48 + 32 * 48 + 32 + 16 * 32)
    assert kernel["gflops"] == pytest.approx(kernel["operations"] / kernel["seconds"] / 1e9)
    assert 0 < kernel["seconds"] < profile["call_seconds"]
    peaks = profile["peaks"]
    rate, stated = {
        "arithmetic": (kernel["gflops"], [peaks["float_operations"]]),
        "memory": (kernel["gigabytes_per_second"], peaks["bandwidths"].values()),
    }[kernel["limit"]]
    assert pytest.approx(rate / kernel["share_of_peak"] * 1e9) in stated
    assert "fully_connected+abs: dense, size" in command(line)
    assert "not of interpreter" in command(f"{line} --backend interpreter", status=2)


def test_a_profile_sums_kinds_of_op_and_folds_equal_kernels(command):
    model = ModelWriter()
    x = model.input([1, 64])
    for weights in np.random.default_rng(0).normal(size=(40, 64, 64)).astype(np.float32):
        x = model.op("TANH", [model.op("FULLY_CONNECTED", [x, weights, None])])
    Path("deep.tflite").write_bytes(model.finish(x))
    printed = command("benchmark deep.tflite --profile --runs 3 --threads 1")
    assert re.search(r"\nkind of op .*\nfully_connected +40 .* 100\.0%", printed)
    # The first layer and the last differ from those between them.
    assert 1 <= printed.count("fully_connected+tanh") <= 3


@pytest.mark.parametrize("masks", [[], [[1, 1, 2, 256]]], ids=["plain", "masked"])
def test_a_profile_counts_an_attention_once(command, masks):
    model, shapes = ModelWriter(), [[1, 2, 4, 32], [1, 256, 4, 32], [1, 256, 4, 32], *masks]
    result = model.op("CUSTOM:odml.scaled_dot_product_attention", list(map(model.input, shapes)))
    Path("attention.tflite").write_bytes(model.finish(result))
    line = "benchmark attention.tflite --profile --runs 3 --threads 1 --json"
    profile = json.loads(command(line))["profile"]
    [counted] = [k for k in profile["kernels"] if k["kind"] == "attention" and k["operations"]]
    assert counted["operations"] == 2 * 4 * 256 * (4 * 32 + 4)
    # The kernel that merges the shares of the keys comes after it.
    assert counted is not profile["kernels"][-1]
    assert (profile["kinds"]["attention"]["gflops"] is None) == bool(masks)


def test_a_hadamard_matrix_costs_two_small_products(command):
    model, matrix = ModelWriter(), functools.reduce(np.kron, [np.float32([[1, 1], [1, -1]])] * 8)
    Path("h.tflite").write_bytes(
        model.finish(model.op("FULLY_CONNECTED", [model.input([1, 256]), matrix]))
    )
    profile = json.loads(command("benchmark h.tflite --profile --runs 3 --json"))["profile"]
    # Two products with 16 rows, and the two bounds of the clamp.
    assert sum(kernel["operations"] for kernel in profile["kernels"]) == 256 * (2 * 2 * 16 + 2)


def test_inspect_names_the_arithmetic_of_real_models(models):
    expected = {
        "float32": "float: float32",
        "float16": "float: float32, with weights in float16",
        "weight-only": "float: float32, with weights in int8 by channel",
        "dynamic-range": "dynamic-range: float32, with weights in (int8|int4 by blocks of 32)",
        "quantized-body": "(quantized-body|mixed): u?int8 layers, and float32 around them",
        "mixed": "mixed: float32 and int8",
    }
    with (models / "manifest.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["format"] == "tflite"]
    for row in rows:
        found = describe_arithmetic(Source.of(models / row["path"]).read().default.graph.module)
        pattern = expected.get(row["numerics"], f"integer: {row['numerics']}")
        assert re.fullmatch(pattern, found), row["path"]


def test_inspect_counts_shared_weights_once(command):
    model, weights = ModelWriter(), np.arange(4096, dtype=np.float32).reshape(64, 64)
    for graph, name in [(model, "first"), (model.subgraph(), "second")]:
        matrix = graph.constant(weights)
        matrix.table.buffer = 1
        graph.signature(name, {"y": graph.op("FULLY_CONNECTED", [graph.input([64]), matrix, None])})
    Path("shared.tflite").write_bytes(model.finish())
    assert json.loads(command("inspect shared.tflite --json"))["constant_bytes"] == weights.nbytes


def test_inspect_tells_backends_and_exports_apart(command):
    model = ModelWriter()
    double = model.op("CAST", [model.input([4])], np.float64)
    double.table.name = "double"
    Path("double.tflite").write_bytes(model.finish(double))
    model = ModelWriter()
    Path("where.tflite").write_bytes(model.finish(model.op("WHERE", [model.input([4], bool)], int)))

    def obstacles(name):
        [function] = json.loads(command(f"inspect {name}.tflite --json"))["functions"].values()
        found = function["backends"] | function["exports"]
        assert list(found) == ["interpreter", "cpu", "vulkan", "stablehlo", "tosa", "c"]
        return {name: obstacle for name, obstacle in found.items() if obstacle}

    assert obstacles("int8") == {}
    assert len(obstacles("odd")) == 6
    double, where = obstacles("double"), obstacles("where")
    assert list(double) == ["vulkan", "tosa"] and "shader-f64" in double["vulkan"]
    assert "double" in double["vulkan"] and "tfl.cast" in double["tosa"]
    assert list(where) == ["tosa", "c"] and "depends on data" in where["c"]


def test_inspect_counts_a_host_step_once_and_asks_for_no_useless_shape(command, models):
    report = json.loads(command(["inspect", models / "guesslang/model", "--json"]))
    assert report["host_steps"]["tf.StringSplit"] == report["ops"]["tf.StringSplit"]
    obstacles = report["functions"]["serving_default"]["exports"].values()
    assert ["holds strings" in obstacle for obstacle in obstacles] == [True] * 3


def test_inspect(command):
    report = json.loads(command("inspect int8.tflite --json"))
    assert (report["ops"], report["unsupported"]) == ({"tfl.sub": 1}, [])
    printed = command("inspect int8.tflite")
    assert "int8[1, 3]  scale 0.5, zero point 1" in printed
    assert "Every op is supported" in printed
    printed = command("inspect odd.tflite")
    assert "not supported" in printed and "Odder" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize("level", ["tfl", "tosa"])
def test_an_import_compiles_to_the_same_function(command, level):
    command(f"import batch.tflite --to {level} -o out.mlir --input-shape a=2x3")
    text = Path("out.mlir").read_text()
    assert f'"{level}.sub"' in text and 'sym_name = "main"' in text and "tensor<2x3xf32>" in text
    twice = A.repeat(2, axis=0)
    np.testing.assert_array_equal(tflower.compile("out.mlir")(twice, B), twice - B)
    command("compare out.mlir")


@pytest.mark.parametrize("level", ["tfl", "tosa"])
def test_an_import_keeps_the_state(command, models, level):
    path = models / "litert/call_once_mul.tflite"
    command(["import", path, "--to", level, "-o", "out.mlir"])
    imported, reference = tflower.compile("out.mlir"), Source.of(path).reference()
    for value in np.float32([2, 3, 5]):
        np.testing.assert_array_equal(imported(value), reference(value))


@pytest.mark.parametrize("name", ["run", "compare", "benchmark", "inspect", "import --to tosa"])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.tflite", "absent.tflite: No such file"),
        ("cut.tflite", "truncated"),
        ("empty.tflite", "empty.tflite: the file is empty"),
        ("text.tflite", "text.tflite: "),
        ("notes.txt", "notes.txt: not a model"),
        (".", "not a SavedModel"),
        ("bad.mlir", "bad.mlir:2:"),
    ],
)
def test_bad_models(command, name, model, message):
    assert message in command(f"{name} {model}", status=2)


@pytest.mark.parametrize("name", ["run", "compare", "benchmark", "import --to tosa"])
def test_unsupported_ops(command, name):
    printed = command(f"{name} odd.tflite", status=2)
    assert "odd.tflite: " in printed and "Odd\\x1b[2J" in printed and "Odder" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run sub.tflite --input wide.npy", "'a' must be float32[1, 3], but got float32[1, 4]"),
        ("run int8.tflite --input half.npy", "int8 cannot hold its value 1.5"),
        ("run sub.tflite --input absent.npy", "absent.npy: No such file"),
        ("run sub.tflite --input cut.npy", "cut.npy: not a readable NumPy file"),
        ("run sub.tflite --input pickled.npy", "pickled.npy: not a readable NumPy file"),
        ("run sub.tflite --input c=a.npy", "no input 'c'; the inputs are ['a', 'b']"),
        ("run sub.tflite --input a=a.npy --input a=b.npy", "'a' is given twice"),
        ("run sub.tflite --input both.npz --input a.npy", "more values than the inputs"),
        ("run sub.tflite --input lime.png", "float32[1, 3], which is not one image"),
        ("run colour.tflite --input notes.txt", "notes.txt: not an image"),
        ("run colour.tflite --input cut.png", "cut.png: the image cannot be read"),
        ("run colour.tflite --labels notes.txt", "has 1 label, but no output"),
        ("run colour.tflite --input notes.zip", "notes.zip: not an image"),
        ("run colour.tflite --input lime.png --pixel-range nan 1", "not a number"),
        ("run odd.tflite --output absent/out.npz", "absent/out.npz: cannot be written: No such"),
        ("compare odd.tflite --report .", ".: cannot be written: Is a directory"),
        ("import odd.tflite --to tosa -o a.npy/out", "cannot be written: Not a directory"),
        ("run sub.tflite --threads 1025", "more than the limit"),
        ("run sub.tflite --device 0", "--device is for vulkan, not for cpu"),
        ("compare sub.tflite --device 0", "--device is for vulkan, not for cpu"),
        (f"run batch.tflite --input-shape {2**64}x3", "too large"),
        ("run sub.tflite --function other", "no function 'other'"),
        ("run sub.tflite --threads 0", "not a positive whole number"),
        ("run sub.tflite --input-shape 3", "cannot have the shape [3]"),
        ("run sub.tflite --input-shape 1x4", "The model does not resize so: tfl.sub"),
        ("run sub.tflite --input-shape big", "not a shape"),
        ("run batch.tflite --input-shape 2x3 --input-shape 3x3", "batch.tflite: "),
        ("compare sub.tflite --backends cpu,gpu", "no backend 'gpu'"),
        ("compare sub.tflite --tolerance nan", "not a number"),
        ("import sub.tflite --to tf", "or stablehlo, not to tf"),
    ],
)
def test_bad_arguments(command, line, message):
    assert message in command(line, status=2)


@pytest.mark.parametrize(
    "line",
    [
        "run sub.tflite --output sub.tflite",
        "run sub.tflite --input a=both.npz --output ./both.npz",
        "run colour.tflite --labels colours.txt --output colours.txt",
        "compare sub.tflite --report sub.tflite",
        "compile sub.tflite -o sub.tflite",
        "import sub.tflite --to tosa -o sub.tflite",
        "import . --to tf -o saved_model.pb",
    ],
)
def test_no_command_writes_over_what_it_reads(command, line):
    Path("saved_model.pb").write_bytes(b"a graph")
    file = Path(line.split()[-1])
    before = file.read_bytes()
    assert "will not write over it" in command(line, status=2)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "line",
    [
        "run sub.tflite --output model.o",
        "import sub.tflite --to tosa -o model.o",
        "compare sub.tflite --backends interpreter --report model.o",
        "compile sub.tflite --emit c -o .",
    ],
)
def test_a_failed_write_keeps_the_old_file(command, line, monkeypatch):
    Path("model.o").write_bytes(b"old")
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    replacing = outputs.replacing

    @contextlib.contextmanager
    def on_a_full_disk(path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
        try:
            with replacing(path) as file:
                yield file
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(outputs, "replacing", on_a_full_disk)
    assert "model.o: cannot be written: File too large" in command(line, status=2)
    assert (Path("model.o").read_bytes(), set(Path().iterdir())) == (b"old", before)


def test_an_output_goes_through_a_link(command):
    Path("link.npz").symlink_to("out.npz")
    command("run sub.tflite --input both.npz --output link.npz")
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["difference"], A - B)


def test_inputs_may_come_from_pipes(command):
    model = ModelWriter()
    words = model.op("GATHER", [model.input([1], object), [0]])
    Path("echo.tflite").write_bytes(model.finish(words))
    for name, file, expected in [
        ("echo", "notes.txt", ["Nor is this."]),
        ("sub", "both.npz", (A - B).tolist()),
        ("colour", "lime.png", [pytest.approx([0.2, 1, 0])]),
    ]:
        reader, writer = os.pipe()
        with open(reader), open(writer, "wb") as pipe:
            pipe.write(Path(file).read_bytes())
            pipe.close()
            report = json.loads(command(f"run {name}.tflite --input /dev/fd/{reader} --json"))
        assert report["outputs"][0]["values"] == expected


def test_a_model_may_not_come_from_a_pipe():
    os.mkfifo("piped.tflite")
    with pytest.raises(tflower.InvalidModelError, match="cannot come from a pipe"):
        tflower.compile("piped.tflite")


def test_the_output_may_be_closed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert cli.main(["run", "sub.tflite", "--output", "kept.npz"]) == 0
    assert np.load("kept.npz").files


def test_paths_may_have_spaces_and_any_script(command, monkeypatch):
    folder = Path("мои модели", "写真 [1] = é")
    folder.mkdir(parents=True)
    monkeypatch.setenv("TFLOWER_CACHE", str(folder / "cache"))
    model, photo, labels, saved = (
        folder / name for name in ["ä b", "猫 1.png", "λέξεις.txt", "ب.tflower"]
    )
    Path("colour.tflite").rename(model)
    Path("lime.png").rename(photo)
    labels.write_bytes("\ufeff赤\r\n緑\r\n青\r\n".encode())
    command(["compile", model, "-o", saved])
    command(["compare", model, "--backends", "cpu", "--input", photo])
    for source, value in [(model, photo), (saved, f"image={photo}")]:
        options = ["--input", value, "--labels", labels, "--output", folder / "结果 1.npz"]
        assert command(["run", source, *options]).split("\n")[1].split() == ["1", "1.0000", "緑"]
        assert (folder / "结果 1.npz").exists()


def test_ctrl_c_ends_an_endless_run_quietly():
    model = ModelWriter()
    condition, body = model.subgraph(), model.subgraph()
    same = condition.input([])
    condition.outputs(condition.op("EQUAL", [same, same], Spec(bool)))
    body.outputs(body.op("NEG", [body.input([])]))
    loop = model.op(
        "WHILE", [model.input([])], cond_subgraph_index=condition, body_subgraph_index=body
    )
    Path("endless.tflite").write_bytes(model.finish(loop))
    script = """if True:
        import os, signal, sys, threading, tflower
        from tflower_tools.cli import main

        def call(*arguments, call=tflower.Module.__call__):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            return call(*arguments)

        tflower.Module.__call__ = call
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.exit(main(["run", "endless.tflite"]))
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, b"", b"")


def test_the_tflite_path_never_imports_tensorflow():
    script = """if True:
        import sys
        from tflower_tools.cli import main
        for name in ["run", "compare", "inspect", "benchmark --runs 1", "import --to tosa"]:
            assert main([*name.split(), "sub.tflite"]) == 0
        assert "tflower_tflite" in sys.modules and not {"tensorflow", "keras"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_run_and_compile_use_the_disk_cache(monkeypatch, tmp_path):
    script = """if True:
        import pathlib
        from tflower_tools.cli import main
        counts, shapes = [], "--input-shape a=2x3 --input-shape b=2x3"
        for line in ["compare", "benchmark --runs 1", "run", f"compile -o out {shapes}"]:
            assert main([*line.split(), "batch.tflite"]) == 0
            counts.append(len(list(pathlib.Path("tflower/compiled").glob("*"))))
        assert counts[:2] == [0, 0] and 0 < counts[2] < counts[3], counts
    """
    monkeypatch.delenv("TFLOWER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_process_ends_with_status_2_and_no_traceback():
    process = [sys.executable, "-m", "tflower_tools", "run", "cut.tflite"]
    finished = subprocess.run(process, capture_output=True, text=True)
    assert finished.returncode == 2
    assert finished.stderr.startswith("tflower: error: ") and finished.stderr.count("\n") == 1


@pytest.mark.parametrize("name", ["run", "compare", "inspect"])
def test_a_fault_of_ours_has_a_status_of_its_own(command, monkeypatch, tmp_path, name):
    model = ModelWriter()
    (tmp_path / "neg.tflite").write_bytes(
        model.finish(model.op("NEG", [model.feed(np.ones(2, "f4"))]))
    )
    monkeypatch.setattr("tflower_compiler.ir.conversion.clean_up", lambda block: block.nothing)
    message = command([name, tmp_path / "neg.tflite"], status=3)
    assert "Traceback" in message
    assert "internal error: AttributeError" in message
