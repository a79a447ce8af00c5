# Memory that a buffer takes as it goes, in blocks of one size: so it cannot fragment.

cdef int64_t HEADROOM = 1 << 26  # left to the process, so that it can still save and report

cdef struct Run:  # stands at the start of `count` free blocks in a row, and leaves the pages of the others untouched
    Run* next
    int64_t count


class OutOfMemory(InputError, MemoryError):
    """The buffer cannot grow. It is as it was before the call."""


@cython.final
cdef class Pool:
    cdef int64_t block_bytes, total_bytes, free_count
    cdef Run* free
    cdef list memory

    def __cinit__(self, int64_t block_bytes):
        self.block_bytes = max((block_bytes + 7) & ~7, <int64_t>sizeof(Run))
        self.memory = []

    cdef inline int reserve(self, int64_t count) except -1:
        """Make sure that so many blocks can be taken."""
        while self.free_count < count:
            self.grow(count - self.free_count)
        return 0

    cdef int grow(self, int64_t count) except -1:
        count = max(count, min(max(self.total_bytes // 32, 1 << 16), 1 << 25) // self.block_bytes)
        cdef int64_t size = count * self.block_bytes
        remedy = "lower its capacity or free some memory"
        try:
            if size >= 1 << 20:  # the system would grant more than it has, and kill the process later
                require_memory(size + HEADROOM, "the replay buffer's growth", remedy)
            slab = <Run*>aligned_zeros(self.memory, size)
        except InputError as error:
            raise OutOfMemory(str(error)) from None
        except MemoryError:
            raise OutOfMemory(f"there is no memory left for the replay buffer's frames; {remedy}") from None
        cdef Run** end = &self.free  # new pages are used last, as they cost nothing until then
        while end[0]:
            end = &end[0].next
        slab[0] = Run(NULL, count)
        end[0] = slab
        self.free_count += count
        self.total_bytes += size
        return 0

    cdef inline char* take(self) noexcept nogil:
        cdef Run* run = self.free
        if run.count == 1:
            self.free = run.next
        else:
            self.free = <Run*>(<char*>run + self.block_bytes)
            self.free[0] = Run(run.next, run.count - 1)
        self.free_count -= 1
        return <char*>run

    cdef inline void give_back(self, void* block) noexcept nogil:
        (<Run*>block)[0] = Run(self.free, 1)
        self.free = <Run*>block
        self.free_count += 1
