// The dueling head, and the losses of Q-learning.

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

// The targets [rows, size] of `quantile_loss`, from the next observations' quantiles [rows, actions, size].
// The twin is the first part of `quantile_q_learning_loss` in agent/quantiles.py.
KERNEL quantile_targets(int rows, int actions, int size, float temperature, const float *following, const float *values,
                        const float *chooser, const long long *taken, const float *returns, const float *discounts,
                        float *targets) {
    int index = thread_number(), row = index / size, start = row * actions;
    if (row >= rows) return;
    float reward = returns[row], next;
    if (temperature) {
        float soft_value = next = soft_maximum(chooser + start, actions, temperature);
        for (int action = 0; action < actions; action++) {
            const float *own = following + (start + action) * size;
            float sum = 0;
            for (int j = 0; j < size; j++) sum += own[j];
            next += expf((chooser[start + action] - soft_value) / temperature) * (own[index % size] - sum / size);
        }
        long long action = taken[row];
        float value = action >= 0 && action < actions ? values[start + action] : nanf("");
        reward += 0.9f * clipped(value - soft_maximum(values + start, actions, temperature), 1);
    } else {
        next = following[(start + best_action(chooser + start, actions)) * size + index % size];
    }
    targets[index] = reward + discounts[row] * next;
}

// One block. `fractions` has a row for each transition, or with a `fraction_stride` of 0, one for all.
KERNEL quantile_loss(int rows, int actions, int size, float huber, const float *quantiles, const float *fractions,
                     int fraction_stride, const long long *taken, const float *targets, const float *weights,
                     float *loss, float *gradient, float *errors) {
    float sum = 0;
    for (int index = threadIdx.x; index < rows * size; index += THREADS) {
        int row = index / size, i = index % size;
        long long action = taken[row];
        bool is_known = action >= 0 && action < actions;
        const float *own = quantiles + (row * actions + (is_known ? action : 0)) * size;
        float value = is_known ? own[i] : nanf(""), fraction = fractions[row * fraction_stride + i];
        float scale = 2 * weights[row] / rows / size / size, slopes = 0, error = 0;
        for (int j = 0; j < size; j++) {
            float difference = value - targets[row * size + j], share = scale * fabsf(fraction - (difference > 0));
            float slope = huber ? clipped(difference, huber) : 2 * difference;
            sum += share * (huber ? slope * (difference - 0.5f * slope) : difference * difference);
            slopes += share * slope;
            error += own[j] - targets[row * size + j];
        }
        for (int each = 0; each < actions; each++) gradient[(row * actions + each) * size + i] = each == action ? slopes : 0;
        if (i == 0) errors[row] = fabsf(error / size);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *loss = sum;
}
