"""Accelerators whose work is done as late as their streams and events allow, behind the parts of torch that we use.

Their allocators follow torch's rules. A pinned block is a power of two long, is held while a copy from it is queued,
and is never given back to the system. A freed device block goes straight back to the stream that allocated it, unless
`record_stream` names another that still has work.

So does their driver. Almost any call starts it, after which a forked process cannot use it. Making a device the
current one opens a context there, and so does pinning while no device has one.
"""

import contextlib
import types
import weakref

import torch

DEVICES = 2


class Event:
    def __init__(self, stream):
        self.stream, self.mark = stream, len(stream.work)

    def query(self):
        return self.stream.done >= self.mark

    def synchronize(self):
        self.stream.run(self.mark)


class Stream:
    def __init__(self, gpu, index):
        self.gpu, self.index, self.work, self.done = gpu, index, [], 0

    def __enter__(self):
        self.before = self.gpu.device, self.gpu.current[self.index]
        self.gpu.set_device(self.index)
        self.gpu.current[self.index] = self

    def __exit__(self, *exception):
        device, self.gpu.current[self.index] = self.before
        self.gpu.set_device(device)

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.work.append(event.synchronize)

    def run(self, until=None):
        while self.done < (len(self.work) if until is None else until):
            self.done += 1
            job, self.work[self.done - 1] = self.work[self.done - 1], None
            job()


class OnDevice:
    def __init__(self, gpu, like, stream):
        self.users, self.index, self.inference = [], stream.index, torch.is_inference_mode_enabled()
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
        self.mains, self.sides = [Stream(self, index) for index in range(DEVICES)], []
        self.current, self.device = list(self.mains), 0
        self.driver_started, self.initialized, self.contexts = False, False, set()
        self.freed, self.reused, self.device_blocks = [], 0, 0
        self.free_pinned, self.pinned_bytes = [], 0
        gpu = self

        class Pinned(torch.Tensor):
            def to(self, device, non_blocking=False):
                assert non_blocking
                index = gpu.device if (index := torch.device(device).index) is None else index
                gpu.open(index)
                copy = OnDevice(gpu, self, gpu.current[index])
                memory = copy.memory
                gpu.current[index].work.append(lambda: memory.copy_(self.as_subclass(torch.Tensor)))
                return copy

        def empty(shape, *, pin_memory, **options):
            tensor = torch.empty(shape, **options)
            if pin_memory:
                tensor = tensor.as_subclass(Pinned)
                weakref.finalize(tensor, self.free_pinned.append, self.pin(tensor.nbytes))
            return tensor

        def new_stream(device):
            if device.index >= DEVICES:
                raise RuntimeError("invalid device ordinal")
            self.open(device.index)
            self.sides.append(Stream(self, device.index))
            return self.sides[-1]

        def is_available():
            self.driver_started = True
            return True

        def current_device_index():
            self.driver_started = self.initialized = True
            return self.device

        @contextlib.contextmanager
        def made_current(index):
            """Unlike a stream's `with`, this opens no context on the device that it goes back to."""
            before = self.device
            self.set_device(index)
            try:
                yield
            finally:
                self.device = before

        accelerator = types.SimpleNamespace(
            is_available=is_available,
            current_accelerator=lambda: torch.device("cuda"),
            current_device_index=current_device_index,
            current_stream=lambda device: self.current[device.index],
        )
        cuda = types.SimpleNamespace(is_initialized=lambda: self.initialized, device=made_current, _sleep=self.sleep)
        self.Pinned = Pinned
        self.torch = types.SimpleNamespace(
            **vars(torch) | {"empty": empty, "Stream": new_stream, "accelerator": accelerator, "cuda": cuda}
        )

    def open(self, index):
        self.driver_started = self.initialized = True
        self.contexts.add(index)

    def set_device(self, index):
        self.open(index)
        self.device = index

    def pin(self, size):
        if not self.contexts:
            self.open(self.device)
        block = 1 << (size - 1).bit_length()
        if block in self.free_pinned:
            self.free_pinned.remove(block)
        else:
            self.pinned_bytes += block
        return block

    def allocate(self, stream, like):
        """Takes the block that was freed last, which is the likeliest to be still in use."""
        for at, (owner, memory, events) in reversed(list(enumerate(self.freed))):
            fits = (memory.shape, memory.dtype) == (like.shape, like.dtype)
            if owner is stream and fits and all(each.query() for each in events):
                self.reused += 1
                return self.freed.pop(at)[1]
        self.device_blocks += 1
        return torch.full(like.shape, -1, dtype=like.dtype)

    def compute(self, tensor, results):
        """Queues a kernel that reads `tensor` without keeping it."""
        memory = tensor.memory
        self.current[tensor.index].work.append(lambda: results.append(memory.clone()))

    def sleep(self, cycles):
        """Holds up the current stream, so the others get ahead of it."""
        for stream in [*self.mains, *self.sides]:
            if stream is not self.current[self.device]:
                stream.run()

    def synchronize(self, copies_first=False):
        for stream in [*self.sides, *self.mains] if copies_first else [*self.mains, *self.sides]:
            stream.run()
