"""Tasks that wait for one another and compete for resources, and when each of them runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from nki_samples.emulator._trace import Instruction

Resource = tuple[int, str]  # a core, and one of its engines, queues or ports


@dataclass(slots=True, eq=False)
class Task:
    """An instruction's work on one engine or queue.

    It holds its resources together, unless they are `independent`, as DMA engines are. `start`
    and `end` are those of its first resource.
    """

    instruction: Instruction
    holds: dict[Resource, float]
    latency: float = 0  # from its end until its followers may start
    independent: bool = False
    followers: list[Task] = field(default_factory=list)
    next_in_queue: Task | None = None
    unmet: int = 0
    ready: float = 0
    start: float = 0
    end: float = 0
    order: int = 0

    def wait_for(self, earlier: Iterable[Task]) -> None:
        for task in earlier:
            task.followers.append(self)
            self.unmet += 1


def schedule(tasks: list[Task]) -> float:
    """Give resources to tasks in the order that they become ready, and return the last end."""
    free_at: defaultdict[Resource, float] = defaultdict(float)
    waiting: list[tuple[float, int, Task]] = []

    def release(task: Task, time: float) -> None:
        if time > task.ready:
            task.ready = time
        task.unmet -= 1
        if not task.unmet:
            heappush(waiting, (task.ready, task.order, task))

    for order, task in enumerate(tasks):
        task.order = order
        if not task.unmet:
            waiting.append((0, order, task))
    while waiting:
        ready, _, task = heappop(waiting)
        if not task.independent:
            ready = max(ready, *[free_at[resource] for resource in task.holds])
        end = ready
        for resource, duration in reversed(task.holds.items()):
            task.start = max(ready, free_at[resource])
            free_at[resource] = task.end = task.start + duration
            end = max(end, task.end)
        if task.next_in_queue:
            release(task.next_in_queue, end)
        for follower in task.followers:
            release(follower, end + task.latency)
    return max(free_at.values(), default=0.0)
