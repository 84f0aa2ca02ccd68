"""The least time that a device could take."""

import sys

from tests.bench.settings import bandwidth_of

OPERATIONS = 989e12  # a second, in 16 bits: the published peak of both the H100 SXM and the H200


class Floors:
    def __init__(self, device: str) -> None:
        self._bandwidth = bandwidth_of(device)
        self._is_hopper = "H100" in device or "H200" in device
        if not self._bandwidth:
            print(f"No floors: set BANDWIDTH to the TB/s of '{device}'.", file=sys.stderr)

    def beside(self, seconds: float, read: int, operations: int = 0) -> dict[str, float | None]:
        """A report's columns for work that reads so many bytes and does so much arithmetic."""
        floor = None
        if self._bandwidth and (self._is_hopper or not operations):
            floor = max(read / self._bandwidth, operations / OPERATIONS)
        return {
            "us": seconds * 1e6,
            "floor_us": floor and floor * 1e6,
            "share_of_floor": floor and floor / seconds,
        }
