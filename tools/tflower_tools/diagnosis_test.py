"""`tflower compare` finds faults that are put into each level of the compiler."""

import html.parser
import json
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tflower_compiler import expr, ir
from tflower_compiler.core import fusion
from tflower_compiler.cpu.llvm_expressions import Arithmetic
from tflower_compiler.stablehlo import export as stablehlo_export
from tflower_compiler.tosa import ops as tosa
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tflite.general import weights
from tflower_tools import cli

HOSTILE = '</title></svg><script>alert("x")</script><img src=x>&amp;'
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (64, 64)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def named(tensor, name):
    tensor.table.name = name
    return tensor


def write_chain(name_of_root="root"):
    model = ModelWriter()
    x = model.input([4, 64], name="x")
    dense = named(model.op("FULLY_CONNECTED", [x, WEIGHTS, None]), "dense")
    size = named(model.op("ABS", [dense]), "size")
    root = named(model.op("SQRT", [size]), name_of_root)
    wave = named(model.op("SIN", [root]), "wave")
    mixed = named(model.op("FULLY_CONNECTED", [wave, WEIGHTS.T.copy(), None]), "mixed")
    Path("model.tflite").write_bytes(model.finish(named(model.op("ADD", [mixed, x]), "sum")))


def lower_wrongly(monkeypatch, name, spoil):
    lower = ir.Conversion.lower

    def spoilt(self, op, operands):
        results = lower(self, op, operands)
        return [spoil(results[0]), *results[1:]] if op.name == name else results

    monkeypatch.setattr(ir.Conversion, "lower", spoilt)


def fuse_wrongly(monkeypatch):
    """A square root is halved when it is fused into its reader."""
    element = fusion._element

    def spoilt(producer, position, valid):
        value = element(producer, position, valid)
        return value * 0.5 if value.op == "sqrt" else value

    monkeypatch.setattr(fusion, "_element", spoilt)
    monkeypatch.setattr(fusion, "_taken_over", lambda *arguments: None)


def generate_wrongly(monkeypatch):
    apply = Arithmetic.apply

    def spoilt(self, op, scalar, args):
        return apply(self, "neg" if op == "sqrt" and scalar is expr.F32 else op, scalar, args)

    monkeypatch.setattr(Arithmetic, "apply", spoilt)


FAULTS = {
    "legalizing": lambda patch: lower_wrongly(patch, "tfl.sqrt", lambda root: root + root),
    "optimizing": fuse_wrongly,
    "generating code": generate_wrongly,
}


@pytest.fixture
def diagnose(command):
    def run(line):
        report = json.loads(command(f"compare {line} --json --reproducer case", status=1))
        [diagnosis] = report["diagnoses"]
        return diagnosis

    return run


def assert_reproduces(command, monkeypatch, diagnosis):
    """The reproducer differs while the fault is there, and no longer."""
    program, *arguments = shlex.split(diagnosis["reproducer"])
    assert program == "tflower"
    command([*arguments, "--reproducer", "again"], status=1)
    folder = Path.cwd()
    monkeypatch.undo()
    monkeypatch.chdir(folder)
    command(arguments)


@pytest.mark.parametrize(
    ("level", "node", "op", "others"),
    [
        ("legalizing", "root", "SQRT", []),
        ("optimizing", "wave", "SIN", ["root"]),
        ("generating code", "root", "SQRT", []),
    ],
)
def test_names_the_node_and_the_level(command, diagnose, monkeypatch, level, node, op, others):
    write_chain()
    FAULTS[level](monkeypatch)
    found = diagnose("model.tflite")
    assert (found["level"], found["node"], found["op"]) == (level, node, op)
    assert found["together_with"] == others
    assert Path("case/cpu.tflite").stat().st_size < WEIGHTS.nbytes / 10
    Path("model.tflite").unlink()
    assert_reproduces(command, monkeypatch, found)


def test_quantized_differences_are_in_steps(command, monkeypatch, tmp_path):
    model = ModelWriter()
    x = model.input([8], name="x")
    small = named(model.op("QUANTIZE", [x], Spec(np.int8, 0.05, 3)), "small")
    square = named(model.op("MUL", [small, small], Spec(np.int8, 0.02, -10)), "square")
    Path("model.tflite").write_bytes(model.finish(model.op("DEQUANTIZE", [square], np.float32)))
    lower_wrongly(monkeypatch, "tfl.mul", lambda y: tosa.cast(tosa.cast(y, np.int32) + 3, np.int8))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lines = [" ".join(line.split()) for line in command("compare model.tflite", 1).splitlines()]
    assert "3 steps MISMATCH" in lines[2]
    assert lines[5] == "first node square (MUL)"
    assert lines[6].startswith("off by 3 steps;")
    [folder] = tmp_path.glob("tflower-*")
    assert sorted(path.name for path in folder.iterdir()) == ["cpu.npz", "cpu.tflite"]


def test_a_slice_keeps_the_state_that_it_needs(command, diagnose, monkeypatch):
    model = ModelWriter()
    x, handle = model.input([4], name="x"), Spec("RESOURCE")
    start = model.subgraph()
    start.op(
        "ASSIGN_VARIABLE", [start.op("VAR_HANDLE", [], handle, shared_name="v"), [0.0] * 4], []
    )
    model.op("CALL_ONCE", [], [], init_subgraph_index=start)
    variable = model.op("VAR_HANDLE", [], handle, shared_name="v")
    before = model.op("READ_VARIABLE", [variable], Spec(shape=[4]))
    size = named(model.op("ABS", [x]), "size")
    product = named(model.op("MUL", [before, size]), "product")
    model.op("ASSIGN_VARIABLE", [variable, named(model.op("EXP", [x]), "next")], [])
    Path("model.tflite").write_bytes(model.finish(model.op("NEG", [product])))
    # The first call multiplies by zero, so only the later ones differ.
    lower_wrongly(monkeypatch, "tfl.mul", lambda product: product + product)
    found = diagnose("model.tflite")
    assert (found["level"], found["node"]) == ("legalizing", "product")
    assert_reproduces(command, monkeypatch, found)


def test_a_model_that_cannot_be_cut_is_its_own_reproducer(command, diagnose, monkeypatch):
    write_chain()
    command("import model.tflite --to tfl -o model.mlir")
    generate_wrongly(monkeypatch)
    found = diagnose("model.mlir")
    assert (found["level"], found["node"]) == ("generating code", None)
    assert "can be cut" in found["note"]
    assert_reproduces(command, monkeypatch, found)


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.mark.parametrize(
    ("level", "node"), [("legalizing", "root"), ("optimizing", "wave"), ("generating code", "root")]
)
def test_a_saved_model(tf, command, diagnose, monkeypatch, level, node):
    module = tf.Module()
    module.weights, module.total = tf.Variable(WEIGHTS), tf.Variable(np.zeros([4, 64], np.float32))

    @tf.function
    def layer(x):
        return tf.sin(tf.sqrt(tf.abs(x @ module.weights), name="root"), name="wave")

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def call(x):
        return module.total.assign_add(layer(x) @ module.weights)

    tf.saved_model.save(module, "model", call)
    if level == "legalizing":
        lower_wrongly(monkeypatch, "tf.Sqrt", lambda root: root + root)
    else:
        FAULTS[level](monkeypatch)
    found = diagnose("model --input-shape 4x64")
    assert (found["level"], found["node"].rpartition("/")[2]) == (level, node)
    assert Path("case/cpu.pb").stat().st_size < WEIGHTS.nbytes / 5
    assert_reproduces(command, monkeypatch, found)


def test_a_fault_that_shows_only_in_tensorflows_later_calls(tf, command, diagnose, monkeypatch):
    module = tf.Module()
    module.total = tf.Variable(np.zeros(4, np.float32))
    pairs = tf.lookup.KeyValueTensorInitializer(tf.constant([0, 1], tf.int64), [2.0, 5.0])
    module.table = tf.lookup.StaticHashTable(pairs, 0.0)

    @tf.function(input_signature=[tf.TensorSpec([4], tf.int64)])
    def call(keys):
        values = module.table.lookup(keys)
        product = tf.multiply(module.total, values, name="product")
        module.total.assign_add(values)
        return -product

    tf.saved_model.save(module, "model", call)
    lower_wrongly(monkeypatch, "tf.Mul", lambda product: product + product)
    found = diagnose("model")
    assert (found["level"], found["node"].rpartition("/")[2]) == ("legalizing", "product")
    assert_reproduces(command, monkeypatch, found)


def test_a_loop_of_tensorflow_1_is_not_cut_open(tf, command, diagnose, monkeypatch):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.exp(tf.compat.v1.placeholder(tf.float32, [4], "x"))
            _, root = tf.while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, tf.sqrt(y)), (0, x))
            tf.sin(root, name="wave")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    generate_wrongly(monkeypatch)
    found = diagnose("model.pb --outputs wave")
    assert (found["level"], found["op"], found["together_with"]) == ("generating code", "Exit", [])
    assert_reproduces(command, monkeypatch, found)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def test_the_report_stands_alone_and_names_stay_text(command, monkeypatch):
    write_chain(HOSTILE + "\x1b")
    FAULTS["legalizing"](monkeypatch)
    command("compare model.tflite --report page.html --reproducer case", status=1)
    page = Page("page.html")
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert HOSTILE + "\\x1b" in page.texts
    assert {link.removeprefix("#") for link in page.values("href")} <= set(page.values("id"))
    assert {"Verdicts", "Error by layer", "Time by kernel", "Memory over time"} <= set(page.texts)
    rows = [attributes for _, attributes in page.tags if "layer0-" in attributes.get("id", "")]
    assert [row["class"] for row in rows] == ["", "", "bad", "bad", "bad", "bad"]


def test_the_report_says_what_it_lacks(command):
    write_chain()
    command("import model.tflite --to tfl -o model.mlir")
    command("compare model.mlir --backends interpreter --report page.html")
    text = " ".join(Page("page.html").texts)
    assert "could not be cut" in text and "Only the cpu backend is profiled" in text


def write_deep_dynamic_range_model():
    """One large feature makes LiteRT round all the others coarsely, in each of the layers."""
    model, random = ModelWriter(), np.random.default_rng(0)
    x, outlier = model.input([4, 64], name="x"), np.float32([40] + [0] * 63)
    rows = Spec(shape=[4, 64])
    for _ in range(8):
        stored = random.integers(-127, 128, (64, 64)).astype(np.int8)
        stored[:, 0] = 0
        operands = [model.op("ADD", [x, outlier], rows), model.constant(stored, scale=0.002), None]
        x = model.op("TANH", [model.op("FULLY_CONNECTED", operands, rows)], rows)
    Path("model.tflite").write_bytes(model.finish(x))


def test_a_dynamic_range_model_is_held_to_its_real_weights(command):
    write_deep_dynamic_range_model()
    [row] = json.loads(command("compare model.tflite --json --report page.html"))["results"]
    assert row["largest_error"] < 1e-4
    assert float(row["detail"].removeprefix("LiteRT's default kernels are off by ")) > 0.1
    assert "as close to that result as LiteRT" in Path("page.html").read_text("utf-8")
    command("compare model.tflite --tolerance 1e-4")


def test_a_layer_that_rounds_its_inputs_more_finely_than_litert_matches(command):
    """On evenly spread inputs, either of the two largest errors may be the greater."""
    model, random = ModelWriter(), np.random.default_rng(0)
    stored = model.constant(random.integers(-127, 128, (64, 512), np.int8), scale=0.002)
    layer = model.op("FULLY_CONNECTED", [model.input([16, 512]), stored, None])
    Path("model.tflite").write_bytes(model.finish(layer))
    for seed in range(4):
        command(f"compare model.tflite --seed {seed}")


def test_dynamic_range_weights_that_are_3_percent_too_large_are_found(
    command, diagnose, monkeypatch
):
    model = ModelWriter()
    stored = model.constant(np.rint(WEIGHTS * 127).astype(np.int8), scale=0.002)
    dense = model.op("FULLY_CONNECTED", [model.op("SIN", [model.input([4, 64])]), stored, None])
    Path("model.tflite").write_bytes(model.finish(model.op("NEG", [named(dense, "dense")])))
    as_float = weights.as_float
    monkeypatch.setattr(weights, "as_float", lambda *arguments: as_float(*arguments) * 1.03)
    diagnosis = diagnose("model.tflite")
    assert (diagnosis["node"], diagnosis["level"]) == ("dense", "legalizing")
    assert_reproduces(command, monkeypatch, diagnosis)


def cosines_for_sines(text):
    return text.replace('.sin"', '.cos"').replace('.sine"', '.cosine"')


def refusing_sines(text):
    if ".sin" in text:
        raise ValueError("no sines")
    return text


@pytest.mark.parametrize("level", ["stablehlo", "tosa"])
def test_an_outside_backend_is_blamed_for_its_own_fault(command, diagnose, offer_backend, level):
    write_chain()
    offer_backend("mine", level, cosines_for_sines)
    found = diagnose("model.tflite --backends mine --report report.html")
    assert (found["level"], found["node"], found["op"]) == ("backend", "wave", "SIN")
    assert "The mismatch on mine" in Path("report.html").read_text()
    command([*shlex.split(found["reproducer"])[1:], "--reproducer", "again"], status=1)


def test_an_outside_backend_is_not_blamed_for_a_wrong_export(diagnose, offer_backend, monkeypatch):
    write_chain()
    export = stablehlo_export.export_module
    monkeypatch.setattr(stablehlo_export, "export_module", lambda *a: cosines_for_sines(export(*a)))
    found = diagnose(f"model.tflite --backends {offer_backend('mine')}")
    assert (found["level"], found["node"]) == ("exporting", "wave")


def test_a_refusal_is_no_mismatch(command, offer_backend, capsys):
    write_chain()
    offer_backend("picky", "stablehlo", refusing_sines)
    offer_backend("right", "tosa")
    line = "compare model.tflite --backends picky,right --json --report report.html"
    assert cli.main(line.split()) == 2
    report = json.loads(capsys.readouterr().out)
    assert [row["verdict"] for row in report["results"]] == ["REFUSED", "ok"]
    assert "tfl.sin at wave: ValueError: no sines" in report["results"][0]["detail"]
    assert "tfl.sin at wave" in Path("report.html").read_text()
    timed = json.loads(command("benchmark model.tflite --backend right --runs 2 --json"))
    assert (timed["backend"], timed["runs"]) == ("right", 2)
