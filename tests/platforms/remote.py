"""A pytest plugin that sends each native kernel call to another platform's library.

INTERPOL_TEST_RUNNER is the command of a build of runner.cpp, with {isa} in the library's name.
A call is sent as its kernel's name, blocks of memory, and links: (block, offset) of a pointer and
(block, offset) of its target. The first block holds the arguments. A status and the blocks return.
"""

import ctypes
import functools
import os
import shlex
import struct
import subprocess
import threading

import torch

from interpol._backends import native


def memory_of(value):
    """The address and the size of each block of memory in an argument."""
    if isinstance(value, torch.Tensor):
        yield value.untyped_storage().data_ptr(), value.untyped_storage().nbytes()
    elif isinstance(value, ctypes.Structure):
        yield ctypes.addressof(value), ctypes.sizeof(value)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from memory_of(item)
    elif isinstance(value, native.Call):
        yield from memory_of(value.plan)


def remembering_operands(method):
    def wrapper(self, *args):
        with self.lock:
            self.memory = sorted({block for block in memory_of(args) if block[1]})
            return method(self, *args)

    return wrapper


class Remote(native.Native):
    run = remembering_operands(native.Native.run)
    run_filter = remembering_operands(native.Native.run_filter)
    run_tables = remembering_operands(native.Native.run_tables)
    run_suppress = remembering_operands(native.Native.run_suppress)

    def __init__(self, isa):
        self.name, self.detail, self.lock = f"native-{isa}", "remote", threading.Lock()
        self._kernels = {name: functools.partial(self.call, name) for name in native._POINTERS}
        command = shlex.split(os.environ["INTERPOL_TEST_RUNNER"].format(isa=isa))
        if not os.path.exists(command[-1]):
            raise native.UnavailableError(f"the {isa} library was not built")
        self.runner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def prepare(self, target):
        pass

    def call(self, name, *addresses):
        arguments = (ctypes.c_void_p * 8)(*addresses)
        holders = [(ctypes.addressof(arguments), ctypes.sizeof(arguments))]
        if name == "tables":
            holders.append((addresses[1], ctypes.sizeof(native.TableBuffers)))
        blocks, links = holders + self.memory, []
        for i, (start, size) in enumerate(holders):
            for at, (pointer,) in enumerate(struct.iter_unpack("Q", ctypes.string_at(start, size))):
                inside = [
                    (j, pointer - a) for j, (a, n) in enumerate(blocks) if a <= pointer < a + n
                ]
                links += [(i, 8 * at, *place) for place in inside[:1]]

        def sized(data):
            return struct.pack("q", len(data)) + data

        message = [sized(f"interpol_{name}".encode()), struct.pack("q", len(blocks))]
        sent = [ctypes.string_at(*block) for block in blocks]
        message += [*map(sized, sent), struct.pack("q", len(links))]
        self.runner.stdin.writelines(message + [struct.pack("4q", *link) for link in links])
        self.runner.stdin.flush()
        status = self.runner.stdout.read(1)
        assert status, f"the runner ended in {name}"
        for (start, size), before in zip(blocks, sent, strict=True):
            if (after := self.runner.stdout.read(size)) != before:  # An input may be read-only.
                ctypes.memmove(start, after, size)
        return native._check_status(status[0])


def pytest_load_initial_conftests():
    """Before conftest.py loads the back ends. Not at import: collecting doctests imports this."""
    native.Native = Remote
