"""Refusing what does not fit a device, before any of it is allocated."""

import coopml as cm


def check_room(
    device: cm.Device, subject: str, parts: dict[str, list[int]], advice: str, released: int = 0
) -> None:
    """`parts` names groups of arrays' sizes, and `released` bytes will be freed for them."""
    memory, most = device.memory(), device.limits["max_allocation"]
    free = memory.total - memory.in_use + released
    sizes = [size for part in parts.values() for size in part]
    if sum(sizes) > free:
        needs = " and ".join(f"{_size(sum(part))} for its {name}" for name, part in parts.items())
        problem = f"{needs}, but {_size(free)} of memory is free"
    elif max(sizes) > most:
        problem = f"an array of {_size(max(sizes))}, and the limit is {_size(most)}"
    else:
        return
    raise MemoryError(f"{subject} is too large for {device.name}: it needs {problem}. {advice}")


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 10) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB"
