# The loss of Q-learning. Its twin, in NumPy, is `q_learning_loss` in agent/losses.py.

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


cdef ndarray checked_like(array, ndarray model):
    require(cnp.PyArray_SAMESHAPE(checked(array), model))
    return in_c_order(array)


def q_learning_loss(values, next_values, chooser, actions, returns, discounts, weights, huber, munchausen, float divisor):
    """The loss, its gradient with respect to `values`, and each transition's error."""
    cdef ndarray q = in_c_order(checked(values))
    require(q.ndim == 2)
    cdef dim rows = q.shape[0], count = q.shape[1], row, start, action
    cdef ndarray following = None if next_values is None else checked_like(next_values, q)
    cdef ndarray choosing = following if chooser is None else checked_like(chooser, q)
    cdef ndarray taken = in_c_order(checked(actions, cnp.NPY_INT64))
    require(taken.ndim == 1 and taken.shape[0] == rows)
    returns, weights = checked_vector(returns, rows), checked_vector(weights, rows)
    discounts = None if following is None else checked_vector(discounts, rows)
    cdef ndarray gradient = cnp.PyArray_ZEROS(2, q.shape, NPY_FLOAT32, False), errors = new_vector(rows)

    cdef float threshold = huber or 0, temperature = munchausen or 0, bonus_share = 0.9
    cdef float value, target, difference, slope, share
    cdef double loss = 0
    for row in range(rows):
        start, action = row * count, (<cnp.int64_t *>cnp.PyArray_DATA(taken))[row]
        require(0 <= action < count, "an action out of range")
        value, target = floats(q)[start + action], floats(returns)[row]
        if following is not None and temperature:
            target += floats(discounts)[row] * soft_maximum(floats(following) + start, count, temperature)
        elif following is not None:
            target += floats(discounts)[row] * floats(following)[start + best_action(floats(choosing) + start, count)]
        if temperature:
            target += bonus_share * clipped(value - soft_maximum(floats(q) + start, count, temperature), 1)
        difference, share = value - target, floats(weights)[row] / divisor / rows
        slope = clipped(difference, threshold) if threshold else difference + difference
        loss += share * (slope * (difference - 0.5 * slope) if threshold else difference * difference)
        floats(gradient)[start + action], floats(errors)[row] = share * slope, fabsf(difference)
    return float32(loss), gradient, errors
