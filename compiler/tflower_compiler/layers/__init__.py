"""Optimises one of a model's equal layers, and copies the result for the others.

`search` finds the layers, `rolling` builds a short function with one of each kind, and `unrolling`
copies its optimised kernels. Storage is planned after that, so state stays in place. The whole
function goes through the passes instead if too few ops would be spared, if a pass measures a fact
of a weight that differs between layers, or if a residual would have been fused away or shrunk.

Reading and legalizing still take each layer in turn, since a lowering may depend on a weight's
values.
"""
