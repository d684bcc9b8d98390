"""Calls libm for the rare vector that a polynomial cannot serve, away from the usual path."""

from __future__ import annotations

from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register

_RARELY = '!prof !{!"branch_weights", i32 1, i32 2000}'
"""With it, LLVM spills registers around the call only where the call is made."""


def patched(
    builder: FunctionBuilder, usual: Register, is_rare: Register, function: str, x: Register
) -> Register:
    """`usual`, but with `function(x)` in the lanes of `is_rare`. It leaves loops if it can."""
    level = max(builder.scopes[-1].floor, usual.level, is_rare.level, x.level)
    lanes, element, scope = x.lanes, x.element, builder.scopes[level]
    vector = f"<{lanes} x {element}>"
    is_any = builder.binary("icmp ne", builder.convert("bitcast", is_rare, f"i{lanes}"), 0)
    arguments = builder.convert("bitcast", x, vector)
    loop, done, after = (builder.name(label) for label in ("rare", "called", "after"))
    lane, following, is_last, argument, result = (builder.name() for _ in range(5))
    kept, filled, exact, chosen, merged = (builder.name() for _ in range(5))
    before = scope.label
    scope.lines += [
        f"br {is_any}, label %{loop}, label %{after}, {_RARELY}",
        f"{loop}:",
        f"{lane} = phi i32 [0, %{before}], [{following}, %{loop}]",
        f"{kept} = phi {vector} [poison, %{before}], [{filled}, %{loop}]",
        f"{argument} = extractelement {arguments}, i32 {lane}",
        f"{result} = {builder.call_text(function, element, [Register(element, argument)])}",
        f"{filled} = insertelement {vector} {kept}, {element} {result}, i32 {lane}",
        f"{following} = add i32 {lane}, 1",
        f"{is_last} = icmp eq i32 {following}, {lanes}",
        f"br i1 {is_last}, label %{done}, label %{loop}",
        f"{done}:",
        f"{exact} = bitcast {vector} {filled} to {x.type}",
        f"{chosen} = select {is_rare}, {x.type} {exact}, {usual}",
        f"br label %{after}",
        f"{after}:",
        f"{merged} = phi {x.type} [{usual.name}, %{before}], [{chosen}, %{done}]",
    ]
    scope.label = after
    return Register(x.type, merged, level)
