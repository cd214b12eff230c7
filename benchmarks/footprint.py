"""What a process holds, for the benchmarks that look for leaks."""

from typing import NamedTuple

import psutil


class Footprint(NamedTuple):
    threads: int
    descriptors: int
    megabytes: float  # without mapped files, which the kernel may evict and so hide a leak

    @classmethod
    def of(cls, pid: int) -> "Footprint":
        process = psutil.Process(pid)
        memory = process.memory_info()
        return cls(process.num_threads(), process.num_fds(), (memory.rss - memory.shared) / 1e6)

    def __str__(self) -> str:
        return f"{self.threads} threads, {self.descriptors} descriptors, {self.megabytes:.2f} MB"
