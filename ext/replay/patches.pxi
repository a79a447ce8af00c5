# How one frame differs from another, as a list of patches. A patch is an offset, little-endian, and the
# eight bytes that belong there. Lists join: applying two in turn is applying them as one.

cdef enum:
    WORD = 8


cdef inline int64_t offset_bytes(int64_t frame_bytes) noexcept nogil:
    return 2 if frame_bytes <= 65536 else 4


cdef inline uint64_t word_at(const char* address) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, address, WORD)
    return word


cdef int64_t find_patches(const char* old, const char* new, int64_t size, char* out, int64_t room) noexcept nogil:
    """Write the patches that turn `old` into `new`. Returns their length, or -1 if it would exceed `room`."""
    cdef int64_t width = offset_bytes(size), last = size - WORD, offset = 0, length = 0
    cdef uint64_t changes
    cdef int byte
    while offset < size:
        if offset > last:
            if memcmp(old + offset, new + offset, size - offset) == 0:
                break
            offset = last
        changes = word_at(old + offset) ^ word_at(new + offset)
        if changes:
            if length + width + WORD > room:
                return -1
            offset = min(offset + leading_zero_bytes(changes), last)  # so that one patch covers a small sprite
            for byte in range(4):  # the word overwrites what a short offset does not need
                out[length + byte] = <char>(offset >> 8 * byte)
            memcpy(out + length + width, new + offset, WORD)
            length += width + WORD
        offset += WORD
    return length


cdef bint apply_patches(char* frame, int64_t size, const char* patches, int64_t length) noexcept nogil:
    """Returns whether the patches were sound. Whatever they hold, only the frame is written."""
    cdef int64_t width = offset_bytes(size), offset
    cdef uint32_t mask = 0xFFFFU if width == 2 else 0xFFFFFFFFU
    cdef const uint8_t* patch = <const uint8_t*>patches
    while length >= width + WORD:
        offset = (patch[0] | patch[1] << 8 | patch[2] << 16 | <uint32_t>patch[3] << 24) & mask
        if offset > size - WORD:
            return False
        memcpy(frame + offset, patch + width, WORD)
        patch += width + WORD
        length -= width + WORD
    return length == 0


def pack_frames(frames):
    """Rows of bytes as lengths and content: the first row whole, and each later one as patches if they are shorter."""
    rows = byte_rows(frames)
    cdef int64_t count = len(rows), size = rows.shape[1], end = 0, length, i
    lengths, content = np.empty(count, np.uint32), np.empty(count * size, np.uint8)
    cdef const char* frame = data(rows)
    cdef uint32_t* length_of = <uint32_t*>data(lengths)
    cdef char* out = data(content)
    with nogil:
        for i in range(count):
            length = find_patches(frame - size, frame, size, out + end, size - 1) if i else -1
            if length < 0:
                length = size
                memcpy(out + end, frame, size)
            length_of[i] = <uint32_t>length
            end += length
            frame += size
    return lengths, content[:end]


def unpack_frames(lengths, content, frame_bytes):
    """The rows that `pack_frames` was given."""
    cdef int64_t size = integer(frame_bytes, "frame_bytes", WORD, INT32_MAX), i
    lengths, content = column(lengths, "lengths", INT64).copy(), column(content, "content", UINT8)
    if len(lengths) and not (lengths[0] == lengths.max() == size and lengths.min() >= 0):
        raise InputError("a frame's length is impossible")
    if lengths.sum() != len(content):
        raise InputError("the frames' lengths do not add up")
    rows = np.empty((len(lengths), size), UINT8)
    cdef const int64_t* length = <int64_t*>data(lengths)
    cdef const char* source = data(content)
    cdef char* frame = data(rows)
    for i in range(len(lengths)):
        memcpy(frame, source if length[i] == size else frame - size, size)
        if length[i] < size and not apply_patches(frame, size, source, length[i]):
            raise InputError("a patch is cut short or lies outside its frame")
        source += length[i]
        frame += size
    return rows


cdef object byte_rows(frames):
    rows = np.ascontiguousarray(frames)
    if rows.dtype != UINT8 or rows.ndim != 2 or not WORD <= rows.shape[1] <= INT32_MAX:
        raise InputError(f"frames must be rows of at least {WORD} bytes")
    return rows
