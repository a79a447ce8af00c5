from chainerdqn.compat.notices import notice


def mention() -> None:
    """Called at each sure sign of Chainer 1, since some calls look alike in 1 and 7 and do not mean the same."""
    notice(
        "this is Chainer 1 code, and runs as on 1.24 but for Chainer 7's defaults; to undo them, give LSTM "
        "forget_bias_init=0, BatchNormalization initial_avg_var=0, ConvolutionND nobias=True, "
        "copyparams copy_persistent=False and split_axis force_tuple=False, and write x.size for len(x)"
    )
