"""What a call asks of its device."""

import itertools
import math
from unittest import mock

import pytest

from tflower_runtime.vulkan import journal
from tflower_runtime.vulkan.calls import LoadedProgram
from tflower_runtime.vulkan.device import Device, Launch, Transfer
from tflower_runtime.vulkan.program import (
    Binding,
    Branch,
    Copy,
    DeviceProgram,
    Dispatch,
    Measure,
    Pace,
)
from tflower_runtime.vulkan.variables import Storage, Version
from tflower_runtime.vulkan.workspace import Workspace

STEPS = [
    Dispatch(f"shader {n}", (Binding(n + 1, 0, 16), Binding(n, 0, 16)), 1, (1, 1)) for n in (0, 1)
]
PACE = Pace(1 << 20, workgroups=4)
RESULTS = [Copy(2, 3, 16, 16)]
PLAIN = DeviceProgram(
    [16, 16, 16, 32], {}, STEPS, [0], RESULTS, 3, [], [], frozenset(), {}, None, PACE
)


@pytest.fixture
def device():
    """Its `made` are the buffers that it has made."""
    device = mock.create_autospec(Device, instance=True)
    device.reading.return_value.__enter__.return_value = bytes(64)
    device.made = []
    device.buffer.side_effect = lambda size: (
        device.made.append(mock.Mock(size=size)) or device.made[-1]
    )
    device.readable_buffer.side_effect = lambda size: mock.Mock(size=size)
    return device


def call(program, *state):
    memory = mock.Mock(view=lambda size: memoryview(bytearray(size)))
    return program.call(memory, [0, 16], state, poll=lambda: None, numbers=(0,))[0]


@pytest.mark.parametrize(
    ("steps", "trips"),
    [(STEPS, 1), ([*STEPS, Branch(1, STEPS, STEPS)], 2), ([*STEPS, Measure(1, 0, 0), *STEPS], 2)],
)
def test_one_submission_and_read_back_and_one_more_for_each_decision_or_count(device, steps, trips):
    program = LoadedProgram(Workspace(device), PLAIN._replace(steps=steps), {})
    call(program)
    device.reset_mock()
    call(program)
    assert (device.submit.call_count, device.reading.call_count) == (trips, trips)
    assert device.write.call_count == 1, "only the input goes to the device"
    assert not (device.pipelines.called or device.launch.called or device.buffer.called)


def test_pieces_hold_all_the_work_in_order_and_none_holds_too_much(device):
    light = [STEPS[0]._replace(work=PACE.work // 50, workgroups=(n, 1)) for n in range(1, 30)]
    heavy = STEPS[1]._replace(work=PACE.work // 50, workgroups=(20, 7), takes_start=True)
    device.launch.side_effect = lambda one, *_: Launch(None, None, one.workgroups)
    device.record.side_effect = lambda commands: [x for x in commands if type(x) is Launch]
    program = LoadedProgram(Workspace(device), PLAIN._replace(steps=[*light, heavy, *light]), {})
    call(program)
    pieces = [[*itertools.chain(*made.args[0])] for made in device.submit.call_args_list]
    groups = [[math.prod(launch.workgroups) for launch in piece] for piece in pieces]
    assert [*itertools.chain(*groups)] == [*range(1, 30), 40, 40, 40, 20, *range(1, 30)]
    assert max(map(sum, groups)) <= 50
    assert [made.args[0] for made in device.start_slice_at.call_args_list] == [0, 40, 80, 120]


def test_working_memory_follows_the_largest_program(device):
    workspace = Workspace(device)
    programs = [
        LoadedProgram(workspace, PLAIN._replace(sizes=[*sizes, 32]), {})
        for sizes in [(32, 160, 16), (64, 480, 16), (320, 48, 16)]
    ]
    for program in programs * 2:
        call(program)
    held = [buffer.size for buffer in device.made if not buffer.destroy.called]
    assert sorted(held) == [16, 64, 480]


def test_a_row_of_a_variable_is_written_without_a_copy_or_a_new_buffer(device):
    size = 1 << 20
    [keep] = journal.keeping(5, [Binding(4, 0, size)], Binding(1, 0, 16), runs=1, length=1024)
    writing = PLAIN._replace(
        sizes=[*PLAIN.sizes, size, journal.buffer_bytes(size)],
        steps=[keep, *STEPS],
        state_inputs=[4],
        state_outputs=[4],
        bound_variables=frozenset([4]),
        journals={4: 5},
    )
    program = LoadedProgram(Workspace(device), writing, {})
    state = call(program, Version(Storage(device, size)))
    device.reset_mock()
    for _ in range(2 * journal.capacity(size) // keep.entries):
        state = call(program, *state)
    assert not (device.launch.called or device.buffer.called)
    commands = [command for made in device.record.call_args_list for command in made.args[0]]
    assert {command.size for command in commands if isinstance(command, Transfer)} == {16}
