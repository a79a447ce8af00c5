# The losses of Q-learning. Their twins, in NumPy, are in agent/losses.py and agent/quantiles.py.

from libc.math cimport expf, fabsf, logf


cdef dim best_action(const float *values, dim actions) noexcept:
    """The first of the highest, or the first NaN."""
    cdef dim action, best = 0
    for action in range(1, actions):
        if values[best] == values[best] and not values[action] <= values[best]:
            best = action
    return best


cdef float soft_maximum(const float *values, dim actions, float temperature) noexcept:
    cdef float highest = values[best_action(values, actions)], total = 0
    cdef dim action
    for action in range(actions):
        total += expf((values[action] - highest) / temperature)
    return highest + temperature * logf(total)


cdef inline float clipped(float value, float limit) noexcept:
    return limit if value > limit else -limit if value < -limit else value


cdef float munchausen_bonus(const float *values, dim actions, dim taken, float temperature) noexcept:
    return <float>0.9 * clipped(values[taken] - soft_maximum(values, actions, temperature), 1)


cdef inline float td_slope(float difference, float huber) noexcept:
    """A threshold of 0 stands for the squared error."""
    return clipped(difference, huber) if huber else difference + difference


cdef inline double td_loss(float difference, float huber) noexcept:
    return td_slope(difference, huber) * (difference - 0.5 * clipped(difference, huber)) if huber else difference * difference


cdef ndarray checked_actions(actions, dim rows, dim count):
    """A copy, which no other thread can change once it is checked."""
    cdef ndarray taken = cnp.PyArray_NewCopy(checked(actions, cnp.NPY_INT64), cnp.NPY_CORDER)
    require(taken.ndim == 1 and taken.shape[0] == rows)
    cdef dim row
    for row in range(rows):
        require(0 <= action_of(taken, row) < count, "an action out of range")
    return taken


cdef inline dim action_of(ndarray taken, dim row) noexcept:
    return (<cnp.int64_t *>cnp.PyArray_DATA(taken))[row]


cdef ndarray checked_matrix(array, dim rows, dim columns):
    cdef ndarray matrix = checked(array)
    require(matrix.ndim == 2 and matrix.shape[0] == rows and matrix.shape[1] == columns)
    return in_c_order(matrix)


def q_learning_loss(values, next_values, chooser, actions, returns, discounts, weights, huber, munchausen, float divisor):
    """The loss, its gradient with respect to `values`, and each transition's error."""
    cdef ndarray q = in_c_order(checked(values))
    require(q.ndim == 2)
    cdef dim rows = q.shape[0], count = q.shape[1], row, start, action
    cdef ndarray following = None if next_values is None else checked_matrix(next_values, rows, count)
    cdef ndarray choosing = following if chooser is None else checked_matrix(chooser, rows, count)
    cdef ndarray taken = checked_actions(actions, rows, count)
    returns, weights = checked_vector(returns, rows), checked_vector(weights, rows)
    discounts = None if following is None else checked_vector(discounts, rows)
    cdef ndarray gradient = cnp.PyArray_ZEROS(2, q.shape, NPY_FLOAT32, False), errors = new_vector(rows)

    cdef float threshold = huber or 0, temperature = munchausen or 0, value, target, difference, share
    cdef double loss = 0
    for row in range(rows):
        start, action = row * count, action_of(taken, row)
        value, target = floats(q)[start + action], floats(returns)[row]
        if following is not None and temperature:
            target += floats(discounts)[row] * soft_maximum(floats(following) + start, count, temperature)
        elif following is not None:
            target += floats(discounts)[row] * floats(following)[start + best_action(floats(choosing) + start, count)]
        if temperature:
            target += munchausen_bonus(floats(q) + start, count, action, temperature)
        difference, share = value - target, floats(weights)[row] / divisor / rows
        loss += share * td_loss(difference, threshold)
        floats(gradient)[start + action], floats(errors)[row] = share * td_slope(difference, threshold), fabsf(difference)
    return float32(loss), gradient, errors


cdef void next_quantiles(float *out, const float *all, const float *values, dim actions, dim size, float temperature) noexcept:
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


def quantile_loss(quantiles, fractions, following, values, chooser, actions, returns, discounts, weights, huber, munchausen):
    """The loss, its gradient with respect to `quantiles`, and each transition's error."""
    cdef ndarray z = in_c_order(checked(quantiles)), later = in_c_order(checked(following))
    require(z.ndim == 3 and cnp.PyArray_SAMESHAPE(z, later))
    cdef dim rows = z.shape[0], count = z.shape[1], size = z.shape[2], row, start, i, j
    cdef bint is_shared = checked(fractions).shape[0] == 1
    cdef float threshold = huber or 0, temperature = munchausen or 0
    fractions, chooser = checked_matrix(fractions, 1 if is_shared else rows, size), checked_matrix(chooser, rows, count)
    values = checked_matrix(values, rows, count) if temperature else None
    returns, discounts, weights = [checked_vector(column, rows) for column in (returns, discounts, weights)]
    cdef ndarray taken = checked_actions(actions, rows, count), scratch = new_vector(size)
    cdef ndarray gradient = cnp.PyArray_ZEROS(3, z.shape, NPY_FLOAT32, False), errors = new_vector(rows)

    cdef float *targets = floats(scratch)
    cdef float reward, scale, fraction, difference, share, slope, error
    cdef double loss = 0
    for row in range(rows):
        next_quantiles(targets, floats(later) + row * count * size, floats(chooser) + row * count, count, size, temperature)
        reward = floats(returns)[row]
        if temperature:
            reward += munchausen_bonus(floats(values) + row * count, count, action_of(taken, row), temperature)
        for j in range(size):
            targets[j] = reward + floats(discounts)[row] * targets[j]
        start, scale, error = (row * count + action_of(taken, row)) * size, 2 * floats(weights)[row] / rows / size / size, 0
        for i in range(size):
            fraction, slope = floats(fractions)[i if is_shared else row * size + i], 0
            for j in range(size):
                difference = floats(z)[start + i] - targets[j]
                share = scale * fabsf(fraction - (difference > 0))
                loss += share * td_loss(difference, threshold)
                slope += share * td_slope(difference, threshold)
            floats(gradient)[start + i] = slope
            error += floats(z)[start + i] - targets[i]
        floats(errors)[row] = fabsf(error / size)
    return float32(loss), gradient, errors
