# Memory that a buffer takes as it goes, in blocks of one size: so it cannot fragment.

cdef int64_t HEADROOM = 1 << 26  # left to the process, so that it can still save and report


class OutOfMemory(InputError, MemoryError):
    """The buffer cannot grow. It is as it was before the call."""


@cython.final
cdef class Pool:
    cdef int64_t block_bytes, total_bytes
    cdef char* used  # a linked list of the blocks that were given back
    cdef int64_t used_count
    cdef char* fresh  # the rest of the newest slab, whose pages are untouched
    cdef int64_t fresh_count
    cdef list memory

    def __cinit__(self, int64_t block_bytes):
        self.block_bytes = (block_bytes + 7) & ~7
        self.memory = []

    cdef inline int reserve(self, int64_t count) except -1:
        """Make sure that so many blocks can be taken."""
        return 0 if count <= self.used_count + self.fresh_count else self.grow(count)

    cdef int grow(self, int64_t count) except -1:
        count = max(count, min(max(self.total_bytes // 32, 1 << 16), 1 << 25) // self.block_bytes)
        cdef int64_t size = count * self.block_bytes
        cdef char* slab
        remedy = "lower its capacity or free some memory"
        try:
            if size >= 1 << 20:  # the system would grant more than it has, and kill the process later
                require_memory(size + HEADROOM, "the replay buffer's growth", remedy)
            slab = <char*>aligned_zeros(self.memory, size)
        except InputError as error:
            raise OutOfMemory(str(error)) from None
        except MemoryError:
            raise OutOfMemory(f"there is no memory left for the replay buffer's frames; {remedy}") from None
        while self.fresh_count:
            self.give_back(self.take_fresh())
        self.fresh, self.fresh_count = slab, count
        self.total_bytes += size
        return 0

    cdef inline char* take(self) noexcept nogil:
        if not self.used_count:
            return self.take_fresh()
        cdef char* block = self.used
        self.used = (<char**>block)[0]
        self.used_count -= 1
        return block

    cdef inline char* take_fresh(self) noexcept nogil:
        self.fresh += self.block_bytes
        self.fresh_count -= 1
        return self.fresh - self.block_bytes

    cdef inline void give_back(self, void* block) noexcept nogil:
        (<char**>block)[0] = self.used
        self.used = <char*>block
        self.used_count += 1
