"""Every template below, on every choice of its operands. The .xz beside this file has NumPy 1's answers.

To make it, run `python numpy_expressions.py record` with NumPy 1.16.6, and then with 1.26.4, which answers only CORRECTED.
Under `chainerdqn run`, this program prints where today's answers differ.
"""

# ruff: noqa

import itertools
import json
import lzma
import math
import os
import sys
import warnings

import numpy as np

RECORD = os.path.splitext(__file__)[0] + ".xz"
ELEMENTS = {
    "bool": [True, False], "uint8": [200, 3], "int8": [-100, 2], "uint16": [40000, 2], "int16": [300, -7],
    "uint32": [3000000000, 5], "int32": [-70000, 3], "uint64": [220, 1], "int64": [5, -300],
    "float16": [0.1, -2], "float32": [0.1, 2.5], "float64": [0.1, -1e5], "complex64": [1 + 2j, 3],
}  # fmt: skip
ARRAYS = ["np.array({}, '{}')".format(values, dtype) for dtype, values in sorted(ELEMENTS.items())]
SCALARS = [array + "[0]" for array in ARRAYS] + ["np.float32(2)", "np.int64(2)", "np.float64(1e300)", "np.uint8(8)"]
NO_AXES = ["np.array(3, 'B')", "np.array(300)", "np.array(-1)", "np.array(0.1, 'f')", "np.array(0.1)"]
PYTHON = "True 0 1 2 8 -1 127 128 255 256 -129 40000 100000 2**31 2**40 0.1 0.5 2.0 -7e4 1e39 1j".split()
OPERANDS = {
    "a": ARRAYS + SCALARS + NO_AXES + PYTHON + ["[1, 300]"],
    "b": ARRAYS + SCALARS + NO_AXES + PYTHON + ["[1, 300]"],
    # Shorter lists, for templates with many operands: arrays, NumPy's other operands, and numbers.
    "x": [array for array in ARRAYS if "complex" not in array],
    "y": ["np.array([3, 200], 'B')", "np.array([0.1, 2.5], 'f')", "np.uint8(200)", "np.float32(0.1)", "np.array(2, 'f')"],
    "m": "1 -1 300 100000 0.1 np.int64(3) np.int64(-300) np.float64(0.1) np.uint8(3) np.float32(0.5) np.array(0.1)".split(),
    "n": "5 -5 300 0.7 np.int64(100) np.float64(0.7)".split(),
    "k": "1 3 np.int64(2) np.uint8(7) np.array(4)".split(),
}  # fmt: skip

TEMPLATES = ["a {} b".format(sign) for sign in "+ - * / // % & | ^ == < >=".split()]
TEMPLATES += ["in_place('{}', x, b)".format(name) for name in "add sub mul truediv floordiv mod and or".split()]
TEMPLATES += ["np.{}(a, m)".format(name) for name in """
    add subtract multiply divide floor_divide mod fmod maximum minimum fmax fmin hypot arctan2 copysign logaddexp
    not_equal less_equal greater logical_and bitwise_xor heaviside float_power gcd lcm dot outer isclose append kron
""".split()]  # fmt: skip
TEMPLATES += ["np.{}(a)".format(name) for name in """
    floor ceil trunc rint fix round abs negative sign sqrt square exp log1p tanh invert sum prod cumsum mean std var
    median max min argmax argsort sort ptp average nansum nanmean nanmax diff unique linalg.norm nan_to_num
    count_nonzero ones_like array atleast_1d real sinc
""".split()]  # fmt: skip
TEMPLATES += [text.strip() for text in """
    a << k; a >> k; k << a % 8; in_place('lshift', x, k); in_place('rshift', x, k); a ** k; x ** m; y ** m; n ** y; a ** 0.5
    a ** 2; a ** 2.0; a ** -1; a ** 0; a ** 1; a ** np.float32(2); np.power(y, m); in_place('pow', x, m); np.ldexp(y, k)
    divmod(a, m); divmod(m, y); a != m; a > m; a <= m; -a; ~a; abs(a); int(a); float(a); round(a); round(a, 1)
    (x[0] << 8) | x[1]; (x[0] & 15) - (x[0] >> 4); x[0] * 256 + x[1]; sum(x); max(x) - m; x.sum() - m; x.max() * m
    x.mean() + m; x.argmax() - m; x.dot(x) + m; x.cumsum() - m; x.std() / m; (x - x.mean()) / (x.std() + 1e-8)
    x / x.sum(); x.astype('f') / len(x) * m; (x > 2) * m; 1 - (x > 2); x.round(1); x.ptp(); x.view(np.matrix) * m
    np.where([True, False], a, m); np.where([True, False], m, a); np.where(True, m, n); np.choose([0, 1], [x, m])
    np.select([x > 2], [x], m); np.result_type(a, m); np.result_type(x.dtype, m, n); np.can_cast(m, x.dtype)
    np.clip(a, 0, 1); np.clip(a, np.int64(1), np.int64(5)); np.clip(a, -1.0, np.float64(0.7)); x.clip(max=np.int64(5))
    np.clip(a, np.float64(0), None); np.clip(x, y, 100); x.clip(min=np.int64(1), max=np.float64(9))
    np.clip(abs(x).astype('B'), -1, 300); np.clip(y * 0.5, -100000, 100000); np.clip(y, y * 0, np.float64(1))
    np.add(x, m, out=np.zeros(2, 'f')); np.multiply(x, m, dtype='d'); np.add(x, m, np.zeros(2)); np.add.outer(x, m)
    np.add.reduce(x) + m; np.maximum.accumulate(x) - m; np.sum(x, initial=3); np.add(x, m, dtype=None)
    np.array([y, y * m]); np.array([m, n]); np.array([m, n], x.dtype); np.asarray(m, x.dtype); np.hstack([x, m])
    np.full(2, m, x.dtype); np.full_like(x, m); np.full(2, m); x.dtype.type(m); assigned(x, 0, m); assigned(x, ..., m)
    filled(x, m); np.pad(x, 1, 'constant', constant_values=k); np.insert(x, 0, k); np.searchsorted(x, m); np.isin(x, m)
    np.linspace(m, n, 3); np.linspace(y, n, 3); np.arange(m % 2, 3); np.interp(m, [0, 9], x); np.polyval(x, m)
    np.percentile(x, 30); np.percentile(x, [30, 50]); np.average(x, weights=[1, 2]); np.histogram(x, 2)
    np.convolve(x, [1, 2]); np.trapz(x, dx=m); np.allclose(x, m); np.array_equal(x[0], m); np.cov(x); np.gradient(x)
    np.logspace(m % 2, n % 2, 3); np.linspace(start=m, stop=n, num=2); np.nanpercentile(x, 30); np.unwrap(y * 0.5)
    np.fft.fft(x)
    np.unique([x, x], return_inverse=True); np.argsort(np.tile(x, 8)); np.tile(x, 8).argsort(axis=0)
    (np.ma.array(x) * m).data; np.vectorize(lambda each: each * m)(x); str([x[0], m]); '{} {!r}'.format(x, x[0])
    x + 2**63; x * 2**70; float(x[0] * 2**70); x[0] + 2**63; x[0] in [m, 0.1]; m in x; [0, 1] * k; math.floor(y * m)
""".replace("\n", ";").split(";") if text.strip()]  # fmt: skip
# NumPy 1 itself corrected these after 1.16: a float // 0 was nan, round gave no int, and the others wrapped around.
CORRECTED = "a // b; in_place('floordiv', x, b); round(a); np.gradient(x); np.choose([0, 1], [x, m])".split("; ")
CORRECTED += ["np.clip(x, y, 100)", "np.clip(abs(x).astype('B'), -1, 300)"]


def in_place(name, array, other):
    return getattr(array.copy(), "__i{}__".format(name))(other)


def assigned(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def filled(array, value):
    array = array.copy()
    array.fill(value)
    return array


def plain(result):
    """A dtype and the elements."""
    if isinstance(result, tuple):
        return [part for each in result for part in plain(each)]
    if isinstance(result, (np.dtype, str)):
        return [str(result)]
    kind = str(result.dtype) + str(result.shape or "") if hasattr(result, "dtype") else type(result).__name__
    values = np.ravel(result).tolist()
    return [kind] + [part for each in values for part in ((each.real, each.imag) if type(each) is complex else (each,))]


def answers():
    """Each expression's template and operands, with its answer or its error."""
    values = {text: eval(text) for texts in OPERANDS.values() for text in texts}
    for template in TEMPLATES:
        names = sorted(set(compile(template, "", "eval").co_names + ("m",) * ("each" in template)) & set(OPERANDS))
        function = eval("lambda {}: {}".format(", ".join(names), template))
        for texts in itertools.product(*(OPERANDS[name] for name in names)):
            try:
                yield template, texts, plain(function(*(values[text] for text in texts)))
            except Exception as error:
                yield template, texts, error


def agree(today, old):
    """Floats may differ in their last digits, since the routines behind them have changed."""
    tolerance = {"float16": 2e-3, "float32": 1e-6, "complex64": 1e-5}.get(old[0].partition("(")[0], 1e-12)
    return len(today) == len(old) and all(
        new == was
        or type(new) is type(was) is float
        and (math.isclose(new, was, rel_tol=tolerance) or new != new and was != was)
        for new, was in zip(today, old)
    )


warnings.simplefilter("ignore")
if sys.argv[1:] == ["record"]:
    record = [(template, None if isinstance(old, Exception) else old) for template, _, old in answers()]
    if np.__version__ != "1.16.6":
        with lzma.open(RECORD, "rt") as file:
            record = [(name, late if name in CORRECTED else old) for (name, late), old in zip(record, json.load(file))]
    with lzma.open(RECORD, "wt", preset=9 | lzma.PRESET_EXTREME) as file:
        json.dump([old for _, old in record], file, separators=",:")
else:
    from chainerdqn import InputError
    from chainerdqn.compat.advice import remedy

    report = {"compared": 0, "wrong": [], "refused with an edit": []}
    with lzma.open(RECORD, "rt") as file:
        for (template, texts, today), old in zip(answers(), json.load(file), strict=True):
            if old is None:  # No old program did this.
                continue
            report["compared"] += 1
            is_error = isinstance(today, Exception)
            if is_error or (today != old and not agree(today, old)):
                has_edit = is_error and (remedy(today) or isinstance(today, InputError))
                verdict = "refused with an edit" if has_edit else "wrong"
                report[verdict].append([template, texts, repr(today), old])
    print(json.dumps(report))
