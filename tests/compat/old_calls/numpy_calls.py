"""numpy 1.16.6, scipy 1.1.0, Pillow 6.2.2"""

# ruff: noqa

import math

import numpy as np
import scipy.misc
from recording import keep, record, report

one, square = np.array([2.5]), np.array([[7]])
floats, octets, signed = np.array([1.5, 3], "f"), np.array([3, 200], np.uint8), np.array([3, -100], np.int8)
z = np.zeros

for text in """
    float(one); int(square); math.exp(one); '%.1f %d' % (one, square); complex(one).real; float(np.matrix([[3.0]]))
    np.array([one, 1.0]); np.array([1.0, one], 'f'); np.array([[1, one], [2, one]]); np.asarray([[one, 1], [one, 2]], 'f')
    np.array([z(2), 1, 2.0, z(2), True]); np.asanyarray([[z(2), 1], [z(2), 2]]); np.asarray([z(2), z(3)])
    np.array([[1, 2], [3]]); np.array([None, z(2)]); np.array([z(2), 1], 'f'); np.array([[1], 2], 'f'); float(floats)
    np.array([1], copy=False); np.array(floats, copy=False) is floats; np.asarray(a=[1]); np.array(object=[1], ndmin=2)
    np.random.RandomState(0).permutation([(z(2), 1), (z(2), 2), (z(2), 3)])
    floats * np.power(0.99, 3); np.sqrt(2) * floats; floats / np.int64(3); np.int64(3) - floats; floats ** np.float64(2)
    floats + np.array(1.0); np.array(1.0) - floats; floats * one; floats % np.float64(2); floats // np.float64(2)
    octets * np.int64(1); octets + 300; octets * -1; 1000 - octets; octets + 100; octets / 255; octets * np.float64(2)
    signed + 200; signed * 1000; signed - np.int64(1); octets * np.float32(2); (floats > 2) * np.float64(2)
    octets[1] * 256; octets[1] + 100; 0 - octets[1]; sum(octets[[1, 1]]); octets[1] + octets[0]; octets[1] / 2.0
    floats[0] * 0.1; floats[0] * floats[1]; 1 - floats[0]; np.int32(5) // 2; np.int32(2) * [1]; np.float64(2) ** 2
    np.zeros(1, np.float); np.zeros(1, np.int); np.zeros(1, np.bool); np.zeros(1, np.object); np.float(3); -np.Inf < 0
    np.asscalar(one); np.product([2, 3]); np.alltrue([1, 0]); np.in1d([[1, 2]], [2]); np.asfarray([1]); octets.ptp()
    np.fromstring(octets.tostring(), np.uint8); np.fromstring('1 2', sep=' '); np.linspace(0, 1, 3.0)
    np.stack(x for x in (one, one)); np.hstack(map(abs, (one, one))); np.vstack({1: one}.values())
""".replace("\n", ";").split(";"):
    if text.strip():
        try:
            keep(text.strip(), eval(text))
        except (TypeError, ValueError):
            keep(text.strip(), "refused")


@record
def one_element_is_assigned():
    arrays = [np.zeros((1, 2), kind) for kind in ("f", "d", "b", "B", "l")]
    for array in arrays:
        array[0, 1] = one
    return arrays


@record
def pictures():
    grey = np.random.RandomState(0).uniform(20, 90, (9, 6))
    colour = np.random.RandomState(1).randint(0, 256, (6, 5, 3)).astype(np.uint8)
    resize = scipy.misc.imresize
    scipy.misc.imsave("grey.png", grey[:2])
    return [
        *(resize(grey, size) for size in ((4, 3), 0.5, 50)),
        *(resize(colour, (3, 2), interp) for interp in ("nearest", "bilinear", "bicubic", "lanczos")),
        resize(colour.transpose(2, 0, 1), (2, 2)),
        resize(grey, (2, 2), mode="F"),
        resize(np.ones((4, 4)), (2, 2)),
        scipy.misc.imread("grey.png"),
        scipy.misc.imread("grey.png", flatten=True),
    ]


report()
