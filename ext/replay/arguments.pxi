# The border: Python objects become checked C values and plain C arrays here, or raise InputError.

cdef inline char* data(cnp.ndarray array) noexcept:
    return cnp.PyArray_BYTES(array)


cdef inline cnp.ndarray empty(int ndim, cnp.npy_intp* shape, cnp.dtype dtype):
    return cnp.PyArray_EMPTY(ndim, shape, dtype.type_num, 0)


cdef inline bint is_plain(value, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape):
    """Whether C code can read `value` as it is."""
    if not cnp.PyArray_CheckExact(value):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>value
    if cnp.PyArray_NDIM(array) != ndim or not cnp.PyArray_ISCARRAY_RO(array):
        return False
    for axis in range(ndim):
        if cnp.PyArray_DIM(array, axis) != shape[axis]:
            return False
    return array.descr is dtype or cnp.PyArray_EquivTypes(array.descr, dtype)


cdef cnp.dtype INT64 = np.dtype(np.int64)
cdef cnp.dtype UINT8 = np.dtype(np.uint8)
cdef cnp.dtype FLOAT32 = np.dtype(np.float32)
cdef cnp.dtype FLOAT64 = np.dtype(np.float64)
cdef cnp.dtype BOOL = np.dtype(np.bool_)
cdef dict SOURCE_KINDS = {"b": "biuf", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


cdef str shown(value):
    return " ".join(repr(value).split())[:60]


cdef cnp.ndarray as_array(values, str name):
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array ({first_line(error)}); pass a NumPy array") from None


cdef cnp.ndarray converted(values, str name, cnp.dtype dtype, tuple shape):
    """`values` as a plain array. Floats may be rounded; any other value must survive unchanged."""
    array = as_array(values, name)
    found = (<object>array).shape
    if found != shape:
        raise InputError(f"{name} must have shape {shape}, not {found}")
    if array.size == 0:
        return np.empty(shape, dtype)
    kind = (<object>dtype).kind
    if array.dtype.kind not in SOURCE_KINDS[kind]:
        raise InputError(f"{name} must hold {dtype} values, not {array.dtype}")
    if np.can_cast(array.dtype, dtype):
        return np.array(array, dtype, order="C")
    with np.errstate(over="ignore"):
        result = np.array(array, dtype, order="C")
    if not np.array_equal(*((np.isinf(result), np.isinf(array)) if kind in "fc" else (result, array))):
        raise InputError(f"{name} has values that do not fit {dtype}")
    return result


cdef cnp.ndarray column(values, str name, cnp.dtype dtype, cnp.npy_intp rows=-1):
    """`values` as a plain vector of `rows` numbers; -1 admits any length."""
    if not cnp.PyArray_CheckExact(values):
        values = as_array(values, name)
    if rows < 0:
        if cnp.PyArray_NDIM(values) != 1:
            raise InputError(f"{name} must have one dimension, not shape {values.shape}")
        rows = cnp.PyArray_DIM(values, 0)
    if is_plain(values, dtype, 1, &rows):
        return values
    if dtype is FLOAT64 and is_plain(values, FLOAT32, 1, &rows):
        return widened(values, rows)
    return converted(values, name, dtype, (rows,))


cdef cnp.ndarray widened(cnp.ndarray singles, cnp.npy_intp rows):
    """float32 as float64, in a fraction of the time that NumPy takes to set up a cast."""
    cdef cnp.ndarray doubles = empty(1, &rows, FLOAT64)
    cdef int64_t row
    for row in range(rows):
        (<double*>data(doubles))[row] = (<float*>data(singles))[row]
    return doubles


cdef inline bint is_marked(cnp.ndarray flags, int64_t row) noexcept:
    """A row of a column of flags that the caller may have left out."""
    return flags is not None and data(flags)[row]


cdef int64_t integer(value, str name, int64_t low, int64_t high) except? -1:
    cdef int64_t result
    try:
        result = PyNumber_Index(value)
        if low <= result <= high:
            return result
    except (TypeError, OverflowError):
        pass
    raise InputError(f"{name} must be an integer from {low} to {high}, not {shown(value)}")


cdef double number(value, str name) except? -1:
    try:
        return value
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a number, not {shown(value)}") from None


cdef bint flag(value, str name) except -1:
    try:
        return value
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be True or False, not {shown(value)}") from None


cdef inline int check_range(double value, str name, double low, double high, int64_t row=-1) except -1:
    return 0 if low <= value <= high else refuse_number(value, name, low, high, row)


cdef int refuse_number(double value, str name, double low, double high, int64_t row) except -1:
    place = name if row < 0 else f"{name}[{row}]"
    raise InputError(f"{place} is {value}; it must be a finite number from {low:.3g} to {high:.3g}")


cdef void* aligned_zeros(list owner, size) except NULL:
    """Zeroed bytes that start a cache line and live as long as `owner`. Their pages stay untouched."""
    block = np.zeros(size + (ALIGNMENT - 1), np.uint8)
    owner.append(block)
    return <void*>((<uintptr_t>data(block) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT)
