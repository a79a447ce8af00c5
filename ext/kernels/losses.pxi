# The losses of Q-learning. Their twins, in NumPy, are in agent/losses.py.

from libc.math cimport expf, fabsf, logf


cdef dim best_action(const float *values, dim actions) noexcept nogil:
    """The first of the highest, or the first NaN."""
    cdef dim action, best = 0
    for action in range(1, actions):
        if values[best] == values[best] and not values[action] <= values[best]:
            best = action
    return best


cdef float soft_maximum(const float *values, dim actions, float temperature) noexcept nogil:
    cdef float highest = values[best_action(values, actions)], total = 0
    cdef dim action
    for action in range(actions):
        total += expf((values[action] - highest) / temperature)
    return highest + temperature * logf(total)


cdef inline float clipped(float value, float limit) noexcept nogil:
    return limit if value > limit else -limit if value < -limit else value


cdef float munchausen_bonus(const float *values, dim actions, dim taken, float temperature) noexcept nogil:
    return <float>0.9 * clipped(values[taken] - soft_maximum(values, actions, temperature), 1)


cdef inline float td_slope(float difference, float huber) noexcept nogil:
    """A threshold of 0 stands for the squared error."""
    return clipped(difference, huber) if huber else difference + difference


cdef inline double td_loss(float difference, float huber) noexcept nogil:
    return td_slope(difference, huber) * (difference - 0.5 * clipped(difference, huber)) if huber else difference * difference


cdef inline dim action_of(workspace *space, const loss_call *c, dim row) noexcept nogil:
    cdef int64_t action = c.taken[row]
    if 0 <= action < c.actions:
        return action
    space.refusal = "an action out of range"
    return 0


cdef void q_learning_kernel(workspace *space, const void *call) noexcept nogil:
    cdef loss_call c = (<loss_call *>call)[0]
    cdef dim row, start, action
    cdef float target, difference, share
    cdef double loss = 0
    memset(c.gradient, 0, c.rows * c.actions * sizeof(float))
    for row in range(c.rows):
        start, action, target = row * c.actions, action_of(space, &c, row), c.returns[row]
        if c.following and c.temperature:
            target += c.discounts[row] * soft_maximum(c.following + start, c.actions, c.temperature)
        elif c.following:
            target += c.discounts[row] * c.following[start + best_action(c.chooser + start, c.actions)]
        if c.temperature:
            target += munchausen_bonus(c.x + start, c.actions, action, c.temperature)
        difference, share = c.x[start + action] - target, c.weights[row] / c.divisor / c.rows
        loss += share * td_loss(difference, c.huber)
        c.gradient[start + action], c.errors[row] = share * td_slope(difference, c.huber), fabsf(difference)
    c.loss[0] = loss


cdef void choose_quantiles(float *out, const float *all, const float *values, dim actions, dim size, float temperature) noexcept nogil:
    """Those of the best action; or with a temperature, their average under the soft policy, plus its entropy."""
    if not temperature:
        memmove(out, all + best_action(values, actions) * size, size * sizeof(float))
        return
    cdef float soft_value = soft_maximum(values, actions, temperature), chance, mean = 0
    cdef dim action, j
    for j in range(size):
        out[j] = 0
    for action in range(actions):
        chance = expf((values[action] - soft_value) / temperature)
        for j in range(size):
            out[j] += chance * all[action * size + j]
    for j in range(size):
        mean += out[j] / size
    for j in range(size):
        out[j] += soft_value - mean


cdef void quantile_kernel(workspace *space, const void *call) noexcept nogil:
    cdef loss_call c = (<loss_call *>call)[0]
    cdef dim size = c.size, row, first, action, start, i, j
    cdef float reward, scale, fraction, difference, share, slope, error
    cdef double loss = 0
    cdef float *targets = <float *>take(space, size, sizeof(float))
    if space.out_of_memory:
        return
    memset(c.gradient, 0, c.rows * c.actions * size * sizeof(float))
    for row in range(c.rows):
        first, action, reward = row * c.actions, action_of(space, &c, row), c.returns[row]
        choose_quantiles(targets, c.following + first * size, c.chooser + first, c.actions, size, c.temperature)
        if c.temperature:
            reward += munchausen_bonus(c.values + first, c.actions, action, c.temperature)
        for j in range(size):
            targets[j] = reward + c.discounts[row] * targets[j]
        start, scale, error = (first + action) * size, 2 * c.weights[row] / c.rows / size / size, 0
        for i in range(size):
            fraction, slope = c.fractions[i if c.shares_fractions else row * size + i], 0
            for j in range(size):
                difference = c.x[start + i] - targets[j]
                share = scale * fabsf(fraction - (difference > 0))
                loss += share * td_loss(difference, c.huber)
                slope += share * td_slope(difference, c.huber)
            c.gradient[start + i] = slope
            error += c.x[start + i] - targets[i]
        c.errors[row] = fabsf(error / size)
    c.loss[0] = loss


cdef ndarray checked_matrix(array, dim rows, dim columns):
    cdef ndarray matrix = checked(array)
    require(matrix.ndim == 2 and matrix.shape[0] == rows and matrix.shape[1] == columns)
    return in_c_order(matrix)


cdef tuple run_loss(kernel function, loss_call *c, ndarray x, batch, huber, munchausen):
    """The loss, its gradient with respect to `x`, and each transition's error."""
    cdef ndarray taken = in_c_order(checked(batch.actions, cnp.NPY_INT64))
    require(taken.ndim == 1 and taken.shape[0] == c.rows)
    returns, weights = checked_vector(batch.returns, c.rows), checked_vector(batch.weights, c.rows)
    discounts = checked_vector(batch.discounts, c.rows) if c.following else None
    loss, gradient, errors = new_array(0, NULL), new_like(x), new_vector(c.rows)
    c.huber, c.temperature, c.x, c.taken = huber or 0, munchausen or 0, floats(x), <int64_t *>floats(taken)
    c.returns, c.discounts, c.weights = floats(returns), floats(discounts), floats(weights)
    c.loss, c.gradient, c.errors = floats(loss), floats(gradient), floats(errors)
    run(function, c)
    return loss, gradient, errors


def q_learning_loss(values, next_values, batch, *, chooser=None, huber=None, munchausen=None, divisor=1):
    cdef ndarray q = in_c_order(checked(values))
    require(q.ndim == 2)
    cdef loss_call c
    memset(&c, 0, sizeof(c))
    c.rows, c.actions, c.divisor = q.shape[0], q.shape[1], divisor
    next_values = None if next_values is None else checked_matrix(next_values, c.rows, c.actions)
    chooser = next_values if chooser is None else checked_matrix(chooser, c.rows, c.actions)
    c.following, c.chooser = floats(next_values), floats(chooser)
    return run_loss(q_learning_kernel, &c, q, batch, huber, munchausen)


def quantile_loss(quantiles, next_quantiles, batch, *, fractions, chooser, values=None, huber=None, munchausen=None):
    cdef ndarray z = in_c_order(checked(quantiles)), following = in_c_order(checked(next_quantiles))
    require(z.ndim == 3 and cnp.PyArray_SAMESHAPE(z, following))
    cdef loss_call c
    c.rows, c.actions, c.size, c.shares_fractions = z.shape[0], z.shape[1], z.shape[2], checked(fractions).shape[0] == 1
    fractions = checked_matrix(fractions, 1 if c.shares_fractions else c.rows, c.size)
    chooser = checked_matrix(chooser, c.rows, c.actions)
    values = checked_matrix(values, c.rows, c.actions) if munchausen else None
    c.following, c.chooser, c.values, c.fractions = floats(following), floats(chooser), floats(values), floats(fractions)
    return run_loss(quantile_kernel, &c, z, batch, huber, munchausen if values is not None else None)
