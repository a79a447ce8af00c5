// The dueling head, and the loss of Q-learning.

// out = x - its mean over the actions + shift, for x of [items, actions, atoms]. `shift` and `sums` are optional.
KERNEL centre_actions(int items, int actions, int atoms, const float *x, const float *shift, float *out, float *sums) {
    int index = thread_number();
    if (index >= items * actions * atoms) return;
    int item = index / (actions * atoms), atom = index % atoms;
    float sum = 0;
    for (int action = 0; action < actions; action++) sum += x[(item * actions + action) * atoms + atom];
    out[index] = x[index] + ((shift ? shift[item * atoms + atom] : 0) - sum / actions);
    if (sums && index / atoms % actions == 0) sums[item * atoms + atom] = sum;
}

__device__ inline int best_action(const float *values, int actions) {
    int best = 0;
    float highest = values[0];
    for (int action = 1; action < actions; action++) {
        float value = values[action];
        if (value > highest || value != value) best = action, highest = value;
    }
    return best;
}

__device__ inline float soft_maximum(const float *values, int actions, float temperature) {
    float highest = values[best_action(values, actions)], sum = 0;
    for (int action = 0; action < actions; action++) sum += expf((values[action] - highest) / temperature);
    return highest + temperature * logf(sum);
}

// One block. `chooser` picks the next action. A `temperature` of 0 is plain Q-learning and any other Munchausen's;
// a `huber` of 0 is the squared error. The twin is `q_learning_loss` in agent/losses.py.
KERNEL q_learning_loss(int rows, int actions, float huber, float temperature, const float *values,
                       const float *next_values, const float *chooser, const long long *taken, const float *returns,
                       const float *discounts, const float *weights, float weight_scale, float *loss, float *gradient,
                       float *errors) {
    float sum = 0;
    for (int row = threadIdx.x; row < rows; row += THREADS) {
        int start = row * actions;
        long long action = taken[row];
        // An action out of range spoils the loss, and reads nothing.
        float value = action >= 0 && action < actions ? values[start + action] : nanf(""), target = returns[row];
        if (temperature) {
            float log_policy = value - soft_maximum(values + start, actions, temperature);
            target += discounts[row] * soft_maximum(next_values + start, actions, temperature);
            target += 0.9f * clipped(log_policy, 1);
        } else {
            target += discounts[row] * next_values[start + best_action(chooser + start, actions)];
        }
        float difference = value - target, share = weights[row] * weight_scale / rows;
        float slope = huber ? clipped(difference, huber) : 2 * difference;
        sum += share * (huber ? slope * (difference - 0.5f * slope) : difference * difference);
        for (int each = 0; each < actions; each++) gradient[start + each] = each == action ? share * slope : 0;
        errors[row] = fabsf(difference);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *loss = sum;
}
