import ctypes
import math
import shutil
import subprocess

import pytest

from tflower_compiler.cpu import elf
from tflower_compiler.cpu.machine_code import CodeGenerator
from tflower_compiler.cpu.targets import target_for
from tflower_runtime import linker

CALLER = """
declare hidden double @first(i64)
declare hidden double @second(i64)
define double @total(i64 %n) {
  %a = call double @first(i64 %n)
  %b = call double @second(i64 %n)
  %sum = fadd double %a, %b
  ret double %sum
}"""
# Both have a table and a constant under the same local names, and call the C library.
CALLEE = """
@table = internal constant [2 x double] [double {0}.0, double {0}.5], align {1}
declare double @cbrt(double)
define hidden double @{2}(i64 %n) {{
  %at = getelementptr double, ptr @table, i64 %n
  %x = load double, ptr %at
  %root = call double @cbrt(double %x)
  %y = fmul double %root, {0}.123
  ret double %y
}}"""
EXPECTED = math.cbrt(3.5) * 3.123 + math.cbrt(7.5) * 7.123


def joined(triple):
    texts = [CALLEE.format(3, 8, "first"), CALLER, CALLEE.format(7, 64, "second")]
    return elf.joined(list(map(CodeGenerator(target_for(triple, None)).object_of, texts)))


def test_the_joined_object_runs():
    library = linker.link(joined(None), ["total"], {})
    total = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(library["total"])
    assert total(1) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("triple", "compiler", "emulator"),
    [
        (None, "cc", []),
        ("aarch64-linux-gnu", "aarch64-linux-gnu-gcc", ["qemu-aarch64"]),
    ],
)
def test_the_systems_linker_takes_it(triple, compiler, emulator, tmp_path):
    if not all(map(shutil.which, [compiler, *emulator])):
        pytest.skip(f"{' and '.join([compiler, *emulator])} must be installed")
    (tmp_path / "joined.o").write_bytes(joined(triple))
    source = '#include <stdio.h>\ndouble total(long); int main() {printf("%f", total(1));}'
    (tmp_path / "main.c").write_text(source)
    command = [compiler, "main.c", "joined.o", "-lm", "-znoexecstack", *["-static"] * len(emulator)]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.check_output([*emulator, tmp_path / "a.out"])
    assert float(printed) == pytest.approx(EXPECTED)
