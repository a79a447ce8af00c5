"""The edits that the build makes to the bundled sources: each a file, a pattern, and its replacement."""

_CHAINER = [
    # The check needs numpy.distutils and pkg_resources, and only warns about CuPy versions of 2020.
    ("__init__.py", r"(?m)^.*_environment_check.*\n", ""),
    ("functions/array/as_strided.py", r"np\.sctypes\['int'\]", "(np.int8, np.int16, np.int32, np.int64)"),
    ("functions/array/as_strided.py", r"np\.sctypes\['float'\]", "(np.float16, np.float32, np.float64)"),
    ("functions/array/resize_images.py", r"numpy\.float\b", "float"),
    ("testing/helper.py", r"(?m)^import pkg_resources\n", ""),
    ("testing/helper.py", r"(?m)^(?=    ws = pkg_resources)", "    import pkg_resources\n"),
    # CuPy 14 has no cuDNN, so the advice to reinstall it with cuDNN cannot be followed.
    ("backends/cuda.py", r"(?m)^(?=        libcudnn = object\(\))", "        _cudnn_disabled_by_user = True\n"),
]

_CACHING = ("action_value", "distribution", "envs/multiprocess_vector_env")
_CACHING_LINKS = ("links/stateless_recurrent", "links/stateless_recurrent_sequential")
_CHAINERRL = [
    *((f"{name}.py", "from cached_property ", "from functools ") for name in _CACHING + _CACHING_LINKS),
    ("recurrent.py", r"collections\.Iterable", "collections.abc.Iterable"),
    # Only one rare function needs SciPy.
    ("functions/mellowmax.py", r"(?m)^import scipy\.optimize\n", ""),
    ("functions/mellowmax.py", r"(?m)^(?=    # Move data to CPU because)", "    import scipy.optimize\n"),
    # It asks pkg_resources for the version of atari-py, which is our stand-in.
    ("envs/ale.py", r"(?s)    from distutils.*?(atari_py_available = True)", r"    \1"),
]

EDITS = {"chainer": _CHAINER, "chainerrl": _CHAINERRL}
