"""An accelerator whose work is done as late as its streams and events allow, behind the parts of torch that we use.

Its allocators follow torch's rules: a pinned block is held while a copy from it is queued, and a freed device block
goes straight back to the stream that allocated it, unless `record_stream` names another that still has work.
"""

import types
import weakref

import torch


class Stream:
    def __init__(self, gpu):
        self.gpu, self.work, self.done = gpu, [], 0

    def __enter__(self):
        self.gpu.current.append(self)

    def __exit__(self, *exception):
        self.gpu.current.pop()

    def record_event(self):
        return self, len(self.work)

    def wait_event(self, event):
        self.work.append(lambda: event[0].run(event[1]))

    def run(self, until=None):
        while self.done < (len(self.work) if until is None else until):
            self.done += 1
            job, self.work[self.done - 1] = self.work[self.done - 1], None
            job()


class OnDevice:
    def __init__(self, gpu, like):
        self.users, stream = [], gpu.current[-1]
        self.memory = gpu.allocate(stream, like)
        weakref.finalize(
            self,
            lambda memory, users: gpu.freed.append((stream, memory, [each.record_event() for each in users])),
            self.memory,
            self.users,
        )

    def record_stream(self, stream):
        self.users.append(stream)


class Gpu:
    def __init__(self):
        self.main, self.sides, self.freed, self.reused = Stream(self), [], [], 0
        self.current = [self.main]
        gpu = self

        class Pinned(torch.Tensor):
            def to(self, device, non_blocking=False):
                assert non_blocking
                copy = OnDevice(gpu, self)
                memory, source = copy.memory, self.as_subclass(torch.Tensor)
                gpu.current[-1].work.append(lambda: memory.copy_(source))
                return copy

        def empty(shape, *, pin_memory, **options):
            return torch.empty(shape, **options).as_subclass(Pinned) if pin_memory else torch.empty(shape, **options)

        def new_stream(device):
            self.sides.append(Stream(self))
            return self.sides[-1]

        accelerator = types.SimpleNamespace(
            is_available=lambda: True,
            current_accelerator=lambda: torch.device("cuda"),
            current_device_index=lambda: 0,
            current_stream=lambda device: self.current[-1],
        )
        self.torch = types.SimpleNamespace(
            **vars(torch) | {"empty": empty, "Stream": new_stream, "accelerator": accelerator}
        )

    def allocate(self, stream, like):
        for at, (owner, memory, events) in enumerate(self.freed):
            if (
                owner is stream
                and (memory.shape, memory.dtype) == (like.shape, like.dtype)
                and all(each.done >= mark for each, mark in events)
            ):
                self.reused += 1
                return self.freed.pop(at)[1]
        return torch.full(like.shape, -1, dtype=like.dtype)

    def compute(self, tensor, results):
        """Queues a kernel that reads `tensor` without keeping it."""
        memory = tensor.memory
        self.main.work.append(lambda: results.append(memory.clone()))

    def synchronize(self, copies_first):
        for stream in [*self.sides, self.main] if copies_first else [self.main, *self.sides]:
            stream.run()
