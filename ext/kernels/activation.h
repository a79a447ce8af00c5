/* A ReLU or leaky ReLU on its own. */
#pragma once
#include "arrays.h"

enum { ACTIVATIONS_PER_TASK = 16384 };

static void activation_task(const void *context, dim task, int thread) {
    const activation_call a = *(const activation_call *)context;
    dim end = min((task + 1) * ACTIVATIONS_PER_TASK, a.size);
    for (dim i = task * ACTIVATIONS_PER_TASK; i < end; i += LANES) {
        vec v = load_up_to(a.x + i, end - i);
        if (a.gy)
            v = gate(load_up_to(a.gy + i, end - i), v, a.slope);
        else /* A slope of zero would turn minus infinity into a NaN. */
            v = a.slope ? activate(v, a.slope) : larger(splat(0), v);
        store_up_to(a.out + i, v, end - i);
    }
}

static void apply_activation(workspace *space, const void *call) {
    const activation_call *a = call;
    run_tasks(space, activation_task, a, ceil_div(a->size, ACTIVATIONS_PER_TASK), 0.5 * a->size);
}
