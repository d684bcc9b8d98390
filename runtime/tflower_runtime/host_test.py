"""What works on macOS and Windows, in a process that lacks what they lack."""

import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tflower
from tflower_tflite.format.writer import ModelWriter, Spec

HALVING = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32>
    attributes {tflower.flushes_subnormals = true} {
  %half = "stablehlo.constant"() {value = dense<0.5> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "stablehlo.multiply"(%x, %half) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""

# Other packages come first, since they would look for the real system's libraries.
DISGUISE = """
import concurrent.futures.thread, ctypes, hashlib, mmap, multiprocessing.connection, os, pathlib
import select, shutil, signal, subprocess, sys, tarfile, tempfile, time, types, uuid, zipfile
import ai_edge_litert.schema_py_generated, llvmlite.binding, ml_dtypes, numpy.testing, PIL.Image
import platformdirs, tqdm, xdsl.parser

def remove(module, names):
    for name in names.split():
        vars(module).pop(name, None)

sys.platform = sys.argv[1]
remove(os, "sched_getaffinity memfd_create O_TMPFILE getxattr setxattr listxattr removexattr")
remove(os, "sendfile pidfd_open posix_fadvise posix_fallocate copy_file_range")
ctypes.CDLL = lambda *_, **__: types.SimpleNamespace()
if sys.platform == "win32":
    remove(os, "fork register_at_fork fchown fchmod getuid O_NOFOLLOW O_NONBLOCK sysconf uname")
    remove(mmap, "MAP_PRIVATE MAP_SHARED PROT_READ MADV_DONTNEED")
    remove(signal, "SIGPIPE SIGALRM SIGUSR1 setitimer")
    remove(select, "poll")
    remove(time, "CLOCK_MONOTONIC")
    sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)
    os.O_BINARY, rename = 0, os.replace

    def replace(old, new):
        for link in pathlib.Path("/proc/self/fd").iterdir():
            assert os.path.realpath(link) not in map(os.path.realpath, (old, new)), "it is open"
        rename(old, new)

    def replace_file(new, old, *_):
        replace(old, new)
        return 1

    os.replace = replace
    ctypes.WinDLL = lambda *_, **__: types.SimpleNamespace(ReplaceFileW=replace_file)
"""

TOUR = """
import contextlib, io, pickle
import numpy as np
import tflower
from tflower_runtime.routines import lengths
from tflower_tools.cli import main

def command(line, status=0):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        assert main(line.split()) == status, text.getvalue()
    return text.getvalue()

x, found = np.load("x.npy"), {}
module = tflower.compile("model.tflite", "interpreter")
for _ in range(2):
    module.save("interpreted.tflower")
copies = tflower.load("interpreted.tflower"), pickle.loads(pickle.dumps(module))
copies += tuple(tflower.compile(path, "interpreter") for path in ["model.tar", "linux.tflower"])
found["results"] = [one(x) for one in (module, module, *copies)]
found["halves"] = tflower.compile("halving.mlir", "interpreter")(np.float32([1.5e-38, 3]))
found["lengths"] = lengths(np.array([b"abc", b""], object))
found["inspect"] = command("inspect model.tflite")
command("import model.tflite --to tosa -o model.mlir")
found["opt"] = command("opt model.mlir --canonicalize")
command("run model.tflite --backend interpreter --input x.npy --output run.npz")
command("compile model.tflite --target x86_64-linux-gnu -o x86_64.tflower")
command("compile model.tflite --target aarch64-linux-gnu -o aarch64.tflower")
command("compile model.tflite --target aarch64-linux-gnu --emit c -o c")
found["refusals"] = [
    command(line, status=2)
    for line in ["run model.tflite", "run linux.tflower", "compile model.tflite -o no.tflower"]
]
try:
    tflower.load("linux.tflower")(x)
except tflower.UnsupportedError as error:
    found["refusals"].append(str(error))
found["vulkan"] = command("run model.tflite --backend vulkan", status=2)
np.savez("found.npz", **found)
"""


def prepare(folder):
    """Writes what the tour reads, and returns LiteRT's result. The model takes over a megabyte."""
    random, model = np.random.default_rng(0), ModelWriter()
    x = model.feed(random.integers(-128, 128, (1, 1100), np.int8), scale=0.1)
    weights = model.constant(random.integers(-127, 128, (1000, 1100), np.int8), scale=0.01)
    content = model.finish(model.op("FULLY_CONNECTED", [x, weights], Spec(np.int8, 4.0)))
    (folder / "model.tflite").write_bytes(content)
    (folder / "halving.mlir").write_text(HALVING)
    np.save(folder / "x.npy", *model.samples)
    with tarfile.open(folder / "model.tar", "w") as archive:
        archive.add(folder / "model.tflite", "folder/model.tflite")
    tflower.compile(content).save(folder / "linux.tflower")
    kernels = OpResolverType.BUILTIN_REF
    litert = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], *model.samples)
    litert.invoke()
    return litert.get_tensor(litert.get_output_details()[0]["index"])


def check(folder, expected, name):
    found, x = np.load(folder / "found.npz"), np.load(folder / "x.npy")
    crossed = tflower.load(folder / f"{os.uname().machine}.tflower")
    for result in *found["results"], *np.load(folder / "run.npz").values(), crossed(x):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert found["halves"].tolist() == [0, 1.5]
    assert found["lengths"].tolist() == [3, 0]
    assert "tfl.fully_connected" in found["inspect"].item()
    assert "tosa." in found["opt"].item()
    assert (folder / "c" / "model.o").read_bytes().startswith(b"\x7fELF")
    assert len(found["refusals"]) == 4
    for refusal in found["refusals"]:
        assert f"the cpu backend runs only on Linux, and this is {name}" in refusal
    assert "the vulkan backend runs only on Linux" in found["vulkan"].item()
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(("system", "name"), [("darwin", "macOS"), ("win32", "Windows")])
def test_all_but_running_compiled_code(tmp_path, system, name):
    expected = prepare(tmp_path)
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TFLOWER_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", DISGUISE + TOUR, system]
    subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True)
    check(tmp_path, expected, name)
