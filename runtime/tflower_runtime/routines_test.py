import numpy as np
import pytest

from tflower_runtime.routines import lengths, routine

TEXTS = np.array([b"", b"ab", b"ab\0", bytes(range(200))], object)


def bounds(text, width):
    if len(text) <= width:
        return 0, len(text)
    return 1, max(width, min(len(text), 5))


@routine
def mixed(texts, width, wanted):
    parts: list[bytes] = []
    numbers: list[int] = []
    everything: bytearray = bytearray()
    for text in texts:
        start, end = bounds(text, width)
        parts.append(text[start:end] if text != wanted else b"it")
        for at in range(0, len(text), 2):
            if text[at] in (4, 97) or not 0 <= at < 150:
                continue
            if text[at] == 148 and width:
                break
            numbers.append(int.from_bytes(text[at : min(at + 3, len(text))], "little") * -width)
            parts.append(text[:at])
        everything.extend(text)
    return parts, numbers, everything


@pytest.mark.parametrize("width", [0, 3])
def test_a_routine_gives_what_python_does(width):
    found = mixed(TEXTS, width, b"ab")
    assert [x.tolist() for x in found] == [*map(list, mixed.__wrapped__(TEXTS, width, b"ab"))]


@routine
def cut(texts, start, end, index):
    parts: list[int] = []
    if start == end:
        raise ValueError("nothing to cut")
    parts.append(texts[0][start:end][index])
    return parts


@pytest.mark.parametrize("numbers", [(-1, 2, 0), (2, 1, 0), (0, 4, 0), (0, 3, 3), (1, 3, -1)])
def test_a_routine_cannot_leave_a_sequence(numbers):
    assert cut(TEXTS[2:], 1, 3, 0).tolist() == [ord("b")]
    with pytest.raises(IndexError):
        cut(TEXTS[2:], *numbers)


def test_errors():
    with pytest.raises(ValueError, match="nothing to cut"):
        cut(TEXTS, 0, 0, 0)
    with pytest.raises(TypeError):
        lengths(np.array([b"a", "b"], object))


@routine
def guarded(texts):
    with texts:
        return


def test_what_a_routine_cannot_have_is_refused():
    with pytest.raises(SyntaxError, match="with texts"):
        guarded(TEXTS)
