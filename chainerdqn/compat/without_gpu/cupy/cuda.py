"""Devices, streams and memory pools that have nothing to do."""

from typing import Any, ClassVar, Self

from chainerdqn.compat import old_cupy


class Device:
    def __init__(self, device: Any = None) -> None:
        self.id = int(device or 0)

    def __int__(self) -> int:
        return self.id

    def __enter__(self) -> Self:
        self.use()
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def use(self) -> None:
        old_cupy.pretend()

    def synchronize(self) -> None:
        pass


class Stream(Device):
    null: ClassVar["Stream"]

    def __init__(self, null: bool = False, non_blocking: bool = False) -> None:
        super().__init__()


Stream.null = Stream()


class MemoryPool:
    def __init__(self, allocator: Any = None) -> None:
        self.malloc = allocator

    def free_all_blocks(self) -> None:
        pass


def set_allocator(allocator: Any = None) -> None:
    pass


def is_available() -> bool:
    return False
