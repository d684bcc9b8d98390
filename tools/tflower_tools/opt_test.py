"""The options of passes. The rest of `tflower opt` is tested in test/."""

import pytest

from tflower_compiler import ir
from tflower_tools import cli


@pytest.fixture
def run(monkeypatch, tmp_path):
    calls = []

    def example(
        module: ir.Module,
        *,
        tile_size: int = 4,
        fast: bool = False,
        name: str | None = None,
        axes: tuple[int, ...] = (),
    ) -> ir.Module:
        """Do nothing."""
        calls.append((tile_size, fast, name, axes))
        return module

    monkeypatch.setitem(ir.PASSES, "example", example)
    (tmp_path / "empty.mlir").write_text("module {}")
    return lambda *flags: (cli.main(["opt", *flags, str(tmp_path / "empty.mlir")]), calls)


def test_passes_run_in_order_with_their_options(run):
    flags = ["--example=tile-size=8 fast name={a b} axes=1,2", "-example", "-example=fast=false"]
    assert run(*flags) == (0, [(8, True, "a b", (1, 2)), *[(4, False, None, ())] * 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("size=1", "no option 'size=1'; its options are: tile-size, fast, name, axes"),
        ("tile-size=big", "'tile-size=big' has a bad value"),
        ("fast=perhaps", "'fast=perhaps' has a bad value"),
        ("name", "'name' has a bad value"),
    ],
)
def test_bad_options(run, capsys, options, message):
    assert run(f"--example={options}") == (2, [])
    assert message in capsys.readouterr().err


def test_help_lists_every_pass_and_option(run, capsys):
    with pytest.raises(SystemExit):
        run("--help")
    printed = capsys.readouterr().out
    assert all(f"--{name} " in printed for name in ir.PASSES)
    assert "Do nothing." in printed and "tile-size=" in printed


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_only_core_can_be_scheduled(tmp_path, capsys, backend):
    (path := tmp_path / "tosa.mlir").write_text("""
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = tosa.exp %x : (tensor<2xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    assert cli.main(["opt", f"--{backend}-schedule", str(path)]) == 2
    assert "not an op of the core level" in capsys.readouterr().err
    assert cli.main(["opt", "--convert-to-core", f"--{backend}-schedule", str(path)]) == 0
