import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tflower_compiler.loops.arena import Lifetime, plan_arena

LIFETIMES = st.builds(
    lambda size, first, span: Lifetime(size, first, first + span),
    st.integers(0, 1000),
    st.integers(0, 20),
    st.integers(0, 8),
)


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(LIFETIMES, max_size=25))
def test_live_buffers_never_overlap(lifetimes):
    offsets, total = plan_arena(lifetimes, 64)
    placed = list(zip(lifetimes, offsets, strict=True))
    assert all(offset % 64 == 0 and offset + buffer.size <= total for buffer, offset in placed)
    for (a, a_offset), (b, b_offset) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(a_offset, b_offset) >= min(a_offset + a.size, b_offset + b.size)


def test_a_chain_needs_room_for_two():
    assert plan_arena([Lifetime(128, step, step + 1) for step in range(10)], 64)[1] == 256
