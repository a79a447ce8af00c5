/* Every kernel, compiled once per instruction set by baseline.c, avx2.c and avx512.c. */
#include "activation.h"
#include "conv.h"
#include "dense.h"
#include "fovea.h"
#include "norm.h"
#include "optimizers.h"
#include "pooling.h"
#include "recurrent.h"

const kernel_set KERNEL_SET = {
    .name = SET_NAME,
    .conv_forward = convolve,
    .conv_backward = differentiate_convolution,
    .deconv_forward = deconv_forward,
    .deconv_backward = deconv_backward,
    .dense_forward = dense_forward,
    .dense_backward = dense_backward,
    .gru_forward = gru_forward,
    .gru_backward = gru_backward,
    .lstm_step = lstm_step,
    .pool_forward = pool_forward,
    .pool_backward = pool_backward,
    .fovea_forward = fovea_forward,
    .fovea_backward = fovea_backward,
    .apply_activation = apply_activation,
    .batch_norm_forward = batch_norm_forward,
    .batch_norm_backward = batch_norm_backward,
    .layer_norm_forward = layer_norm_forward,
    .layer_norm_backward = layer_norm_backward,
    .optimizer_step = optimizer_step,
    .apply_noise = apply_noise,
    .transpose_batch = transpose_batch,
};
