"""Giving methods to types that are written in C, such as NumPy's array."""

cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        unsigned long tp_flags

    const unsigned long Py_TPFLAGS_IMMUTABLETYPE


def set_method(type owner not None, str name not None, method):
    """`setattr`, with the type unlocked meanwhile. CPython itself then updates the C slots and the subclasses."""
    cdef PyTypeObject *raw = <PyTypeObject *>owner
    cdef unsigned long lock = raw.tp_flags & Py_TPFLAGS_IMMUTABLETYPE
    if name in ("__bases__", "__class__", "__name__", "__qualname__") or not callable(method):
        raise TypeError(f"{name} must be a method")
    raw.tp_flags &= ~lock
    try:
        setattr(owner, name, method)
    finally:
        raw.tp_flags |= lock
