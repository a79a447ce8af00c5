# A sum-tree whose nodes are cache lines of eight doubles. Batches walk it level by level, so that the
# cache misses of all their paths overlap.

cdef enum:
    FAN = 8
    MAX_LEVELS = 16

cdef int64_t MAX_LEAVES = 1 << 40
cdef double MAX_VALUE = 1e290  # so that the total stays finite


cdef inline double node_sum(const double* node) noexcept nogil:
    return ((node[0] + node[4]) + (node[2] + node[6])) + ((node[1] + node[5]) + (node[3] + node[7]))


cdef inline int choose_child(const double* node, double* mass) noexcept nogil:
    """The child whose interval holds `mass`, which becomes the offset into that interval."""
    cdef double[FAN] start
    cdef int child = 0, i
    start[0] = 0
    for i in range(1, FAN):
        start[i] = start[i - 1] + node[i - 1]
        child += start[i] <= mass[0]
    mass[0] -= start[child]
    while node[child] == 0:  # the mass lay past the end: take the last leaf that has any
        child -= 1
        mass[0] = INFINITY
    return child


@cython.final
cdef class SumTree:
    """`capacity` non-negative values, all 0 at first, that can be drawn in proportion to their size."""

    cdef readonly int64_t capacity
    cdef double* level[MAX_LEVELS]  # level[0] holds the leaves, level[height] the total
    cdef int height
    cdef list memory

    def __cinit__(self, capacity):
        self.capacity = integer(capacity, "capacity", 1, MAX_LEAVES)
        require_memory(self.capacity * 10, f"a sum-tree of {self.capacity:,} leaves", "lower the capacity")
        self.memory = []
        cdef int64_t width = self.capacity, nodes
        while True:
            nodes = (width + FAN - 1) // FAN
            self.level[self.height] = <double*>aligned_zeros(self.memory, nodes * FAN * sizeof(double))
            if width == 1:
                break
            width = nodes
            self.height += 1

    @property
    def total(self):
        """The sum of all values."""
        return self.sum()

    def update(self, indices, values):
        """Set leaves to values; of equal indices the last wins. After an error nothing has changed."""
        cdef cnp.ndarray leaves = column(indices, "indices", INT64).copy()
        cdef int64_t count = len(leaves), i
        cdef cnp.ndarray masses = column(values, "values", FLOAT64, count)
        cdef int64_t* leaf = <int64_t*>data(leaves)
        cdef double* mass = <double*>data(masses)
        for i in range(count):
            if not 0 <= leaf[i] < self.capacity:
                raise InputError(f"indices[{i}] is {leaf[i]}; it must be from 0 to {self.capacity - 1}")
            check_range(mass[i], "values", 0, MAX_VALUE, i)
        self.assign(leaf, mass, count)

    def find(self, masses):
        """For each mass, the first leaf at which the running sum exceeds it.

        A leaf of value 0 is never found: a mass at or past the total finds the last positive leaf.
        """
        cdef cnp.ndarray offsets = column(masses, "masses", FLOAT64).copy()
        cdef int64_t count = len(offsets), i
        cdef cnp.ndarray leaves = np.empty(count, INT64)
        cdef double* mass = <double*>data(offsets)
        for i in range(count):
            check_range(mass[i], "masses", 0, MAX_VALUE * MAX_LEAVES, i)
        if count and self.sum() == 0:
            raise InputError("every value in the tree is 0; call update before find")
        self.descend(mass, <int64_t*>data(leaves), count)
        return leaves

    cdef inline double sum(self) noexcept nogil:
        return self.level[self.height][0]

    cdef void assign(self, const int64_t* leaves, const double* values, int64_t count) noexcept nogil:
        cdef int64_t i, parent
        cdef int height
        for i in range(count):
            self.level[0][leaves[i]] = values[i]
        # Parents are recomputed, not adjusted: no error builds up, and the leaves determine the tree.
        for height in range(1, self.height + 1):
            for i in range(count):
                parent = leaves[i] >> (3 * height)
                self.level[height][parent] = node_sum(self.level[height - 1] + FAN * parent)

    cdef void descend(self, double* masses, int64_t* leaves, int64_t count) noexcept nogil:
        """Find the leaves for `masses`, which are used up. The total must be positive."""
        cdef int64_t i, first
        cdef int height
        memset(leaves, 0, count * sizeof(int64_t))
        for height in reversed(range(self.height)):
            for i in range(count):
                first = FAN * leaves[i]
                leaves[i] = first + choose_child(self.level[height] + first, masses + i)
                if height:
                    prefetch(self.level[height - 1] + FAN * leaves[i])
