"""Reading numbers, raw bytes, base64 and CSV records out of strings."""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_runtime.routines import lengths, routine
from tflower_tf.host.registry import as_bytes, each, runs, scalar, splits_of

_MINUS, _POINT, _ZERO, _QUOTE, _EQUALS, _RETURN, _NEWLINE = b'-.0"=\r\n'
_EXACT_DIGITS = 15
"""A float64 holds any integer of so many digits, so one division rounds a decimal correctly."""
_BASE64 = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}-_".encode()
_BASE64_VALUES = bytes(_BASE64.find(byte) % 256 for byte in range(256))


def _number(text: bytes, dtype: np.dtype) -> int | float:
    try:
        if b"_" in text:
            raise ValueError
        if dtype.kind == "f":
            is_hexadecimal = b"x" in text or b"X" in text
            return float.fromhex(text.decode()) if is_hexadecimal else float(text)
        return int(dtype.type(int(text)))
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a number of type {dtype}") from None


@routine
def _decimals(texts: np.ndarray) -> tuple[list[int], list[int]]:
    """Each plain decimal number as a fraction, whose divisor has the sign. Any other gets 0 / 0."""
    dividends: list[int] = []
    divisors: list[int] = []
    for text in texts:
        is_negative = len(text) > 0 and text[0] == _MINUS
        dividend, divisor, digits, growth = 0, 1 - 2 * is_negative, 0, 1
        for byte in text[is_negative:]:
            if _ZERO <= byte < _ZERO + 10:
                dividend, divisor, digits = (
                    10 * dividend + byte - _ZERO,
                    divisor * growth,
                    digits + 1,
                )
            elif byte == _POINT and growth == 1:
                growth = 10
            else:
                divisor = 0
        is_plain = 0 < digits <= _EXACT_DIGITS and (growth == 1 or not -1 <= divisor <= 1)
        dividends.append(dividend if is_plain else 0)
        divisors.append(divisor if is_plain else 0)
    return dividends, divisors


def _numbers(texts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    dividends, divisors = _decimals(texts)
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            numbers, is_other = (dividends / divisors).astype(dtype), divisors == 0
        else:
            numbers = (exact := dividends * divisors).astype(dtype)
            is_other = (abs(divisors) != 1) | (numbers != exact)
        numbers[is_other] = each(lambda text: _number(text, dtype), texts.ravel()[is_other], dtype)
    return np.reshape(numbers, texts.shape)


@runs("tf.StringToNumber")
def to_number(x: np.ndarray, *, op: ir.Op) -> np.ndarray:
    return _numbers(x, op.types[0].dtype)


@routine
def _copy_into(memory: np.ndarray, texts: np.ndarray) -> None:
    at = 0
    for text in texts:
        memory[at : at + len(text)] = text
        at += len(text)


@runs("tf.DecodeRaw")
def decode_raw(x: np.ndarray, *, little_endian: bool = True, op: ir.Op) -> np.ndarray:
    dtype, sizes = op.types[0].dtype, lengths(x)
    count, rest = divmod(sizes.max(initial=0), dtype.itemsize)
    if rest or (sizes != count * dtype.itemsize).any():
        raise InputError(f"the strings must have one length, a multiple of {dtype.itemsize}")
    numbers = np.empty((*x.shape, count), dtype)
    _copy_into(numbers.reshape(-1).view(np.uint8), x)
    return numbers if little_endian else numbers.byteswap()


@runs("tf.DecodePaddedRaw")
def decode_padded_raw(
    x: np.ndarray, fixed_length: np.ndarray, *, little_endian: bool = True, op: ir.Op
) -> np.ndarray:
    length = scalar(fixed_length, "the length")
    if length <= 0:
        raise InputError(f"the length must be positive, not {length}")
    padded = each(lambda text: text[:length].ljust(length, b"\0"), x)
    numbers = decode_raw(padded, little_endian=little_endian, op=op)
    return numbers.reshape(*x.shape, length // numbers.itemsize)


@routine
def _to_base64(texts: np.ndarray, pads: int) -> list[bytes]:
    codes: list[bytes] = []
    code: bytearray = bytearray()
    for text in texts:
        code.clear()
        bits, count = 0, 0
        for byte in text:
            bits, count = bits << 8 | byte, count + 8
            while count >= 6:
                count -= 6
                code.append(_BASE64[bits >> count & 63])
        if count:
            code.append(_BASE64[bits << 6 - count & 63])
        while pads and len(code) & 3:
            code.append(_EQUALS)
        codes.append(bytes(code))
    return codes


@routine
def _from_base64(codes: np.ndarray) -> list[bytes]:
    """It ends before a string that is no code."""
    texts: list[bytes] = []
    text: bytearray = bytearray()
    for code in codes:
        text.clear()
        bits, count, seen, end = 0, 0, 0, len(code)
        while end > max(len(code) - 2, 0) and code[end - 1] == _EQUALS:
            end -= 1
        for byte in code[:end]:
            value = _BASE64_VALUES[byte]
            bits, count, seen = bits << 6 | value, count + 6, seen | value
            if count >= 8:
                count -= 8
                text.append(bits >> count & 0xFF)
        if seen > 63 or count == 6:
            break
        texts.append(bytes(text))
    return texts


@runs("tf.EncodeBase64")
def encode_base64(x: np.ndarray, *, pad: bool = False) -> np.ndarray:
    return np.reshape(_to_base64(x, pad), x.shape)


@runs("tf.DecodeBase64")
def decode_base64(x: np.ndarray) -> np.ndarray:
    if len(texts := _from_base64(x)) < x.size:
        raise InputError(f"{x.flat[len(texts)]!r} is not web-safe base64")
    return np.reshape(texts, x.shape)


def _unquoted(record: bytes, at: int, field: bytearray) -> int:
    """Reads on from an opening quote, and gives the place after the closing one, or -1."""
    while at < len(record):
        if record[at] == _QUOTE:
            at += 1
            if at == len(record) or record[at] != _QUOTE:
                return at
        field.append(record[at])
        at += 1
    return -1


@routine
def _fields(records: np.ndarray, delimiter: int, has_quotes: int) -> tuple[list[bytes], list[int]]:
    """The fields of all records, and the count of each. It ends before a malformed record."""
    fields: list[bytes] = []
    counts: list[int] = []
    field: bytearray = bytearray()
    for record in records:
        before, at = len(fields), 0
        while record and at <= len(record):
            start = at
            if has_quotes and at < len(record) and record[at] == _QUOTE:
                field.clear()
                at = _unquoted(record, at + 1, field)
                fields.append(bytes(field))
            else:
                while at < len(record) and record[at] != delimiter:
                    byte = record[at]
                    if byte in (_RETURN, _NEWLINE) or (has_quotes and byte == _QUOTE):
                        return fields, counts
                    at += 1
                fields.append(record[start:at])
            if at < 0 or (at < len(record) and record[at] != delimiter):
                return fields, counts
            at += 1
        counts.append(len(fields) - before)
    return fields, counts


@runs("tf.DecodeCSV")
def decode_csv(
    records: np.ndarray,
    *defaults: np.ndarray,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] = (),
) -> list[np.ndarray]:
    if len(delimiter := as_bytes(field_delim)) != 1:
        raise InputError(f"the delimiter must be one byte, not {delimiter!r}")
    fields, counts = _fields(records, delimiter[0], use_quote_delim)
    if len(counts) < records.size:
        raise InputError(f"{records.flat[len(counts)]!r} has a misplaced quote or a line break")
    chosen = sorted(select_cols) or [*range(len(defaults))]
    found = np.searchsorted(chosen, counts) if select_cols else counts
    if (wrong := np.flatnonzero(found != len(defaults))).size:
        record, count = records.flat[wrong[0]], found[wrong[0]]
        raise InputError(f"{record!r} has {count} fields, not {len(defaults)}")
    starts, absent = splits_of(counts)[:-1], np.array(as_bytes(na_value), ir.STRING)

    def column(texts: np.ndarray, default: np.ndarray) -> np.ndarray:
        is_given = (lengths(texts) > 0) & (texts != absent if na_value else True)
        values = np.empty(len(texts), default.dtype)
        if not is_given.all():
            if default.size != 1:
                raise InputError("a field without a default is missing")
            values[:] = default.ravel()
        given = texts[is_given]
        values[is_given] = given if default.dtype == ir.STRING else _numbers(given, default.dtype)
        return values.reshape(records.shape)

    return [column(fields[starts + number], default) for number, default in zip(chosen, defaults)]
