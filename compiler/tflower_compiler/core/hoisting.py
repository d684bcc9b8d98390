"""Takes the input projection of a recurrent layer out of its loop.

A product of one row of a fixed tensor with fixed weights becomes a product of all rows, made once
before the loop, where it can use a register tile and reads the weights only once.
"""

from __future__ import annotations

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr.sizes import typical

_LARGEST_TABLE = 1 << 24
"""The most elements that the hoisted products may have.

A judgement: 64 MB of float32 in the arena holds 4,096 steps of an LSTM with 1,024 units.
"""


@ir.register_pass("core-hoist-products")
def hoist_products(module: ir.Module) -> ir.Module:
    """Compute before a loop the products that it takes of a fixed tensor's rows."""
    return rewriting.rewrite_kernels(module, _hoist)


def _hoist(op: ir.Op, kernel: Kernel) -> Kernel | None:
    loop = op.parent_op()
    if not isinstance(loop, ir.Op) or loop.name != tensors.WHILE or not kernel.value.nesting:
        return None
    reductions = expr.reductions_in(kernel.value)
    if len(reductions) != 1 or reductions[0].data not in expr.CONTRACTIONS:
        return None
    [product] = reductions
    # The row is the one part of an index that comes from a tensor.
    atoms = {atom for load in expr.loads_in(product) for atom in expr.terms_of(load.args[0])[0]}
    rows = [atom for atom in atoms if not atom.variables and atom.low == 0]
    if len(rows) != 1:
        return None
    [row] = rows
    steps = expr.span(row)[1] + 1
    if typical(steps * rewriting.points(product.variables)) > _LARGEST_TABLE:
        return None
    [step] = expr.fresh_variables([steps])
    for_all = expr.rewriter({row: step}.get)(product)
    sources = [tensors.Tensor(load.data) for load in expr.loads_in(for_all)]
    inside = [source for source in sources if loop.is_ancestor(source.ssa.owner)]
    if any(source.literal is None for source in inside):
        return None
    axes = [axis for axis in kernel.domain if axis in product.variables]
    with rewriting.before(loop) as builder:
        for source in inside:
            assert source.producer is not None
            source.producer.detach()
            builder.append(source.producer)
        table = rewriting.tabulate(for_all, [step, *axes])
    return kernel.rewritten(expr.rewriter({product: table[row, *axes]}.get))
