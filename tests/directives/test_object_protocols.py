"""Objects that use Python's less common protocols, and objects inside a resident object."""

import collections
import functools
import gc
import queue
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import ClauseError, offload, offload_wait, present, resident, stats

pytestmark = pytest.mark.usefixtures("either")
Namespace = types.SimpleNamespace


class Field:
    def __init__(self):
        self.u = np.ones(3)


def test_objects_that_share_a_dict_go_on_sharing_it():
    a, b = Field(), Field()
    b.__dict__ = a.__dict__

    @offload
    def step(a, b):
        a.u = a.u + 1
        b.u = b.u * 3

    step(a, b)
    assert a.__dict__ is b.__dict__
    same(a.u, [6, 6, 6])


def test_state_that_is_keyed_by_id_is_found_in_the_next_call():
    @offload
    def step(optimizer, field):
        velocity = optimizer.velocities.get(id(field), 0) + field.u
        optimizer.velocities[id(field)] = velocity

    optimizer, field = Namespace(velocities={}), Field()
    for _ in range(3):
        step(optimizer, field)
    assert [*optimizer.velocities] == [id(field)]
    same(optimizer.velocities[id(field)], [3, 3, 3])


def test_a_weak_set_holds_the_same_objects():
    @offload
    def step(field, watched):
        for each in watched:
            each.u += 1
        return field.u.sum()

    field = Field()
    assert step(field, weakref.WeakSet([field])) == 6
    same(field.u, [2, 2, 2])


def test_an_object_may_change_its_class():
    class Frozen(Field):
        pass

    @offload
    def freeze(field):
        field.u *= 2
        field.__class__ = Frozen

    field = Field()
    freeze(field)
    assert type(field) is Frozen
    same(field.u, [2, 2, 2])


def test_an_assigned_array_with_no_axes_stays_an_array():
    @offload
    def reduce(field):
        field.array, field.scalar = np.array(field.u.sum()), field.u.sum()

    field = Field()
    reduce(field)
    assert (type(field.array), type(field.scalar)) == (np.ndarray, np.float64)
    assert field.array == field.scalar == 3


def test_background_calls_share_what_a_read_stores():
    class Mesh(Field):
        @functools.cached_property
        def visits(self):
            return np.zeros(1)

    @offload(signal=True, detach=True)
    def visit(mesh, totals):
        mesh.visits[0] += mesh.u[0]
        totals["u"][0] += mesh.u[0]

    mesh, totals = Mesh(), collections.defaultdict(lambda: np.zeros(1))
    for _ in range(4):
        visit(mesh, totals)
    offload_wait()
    assert mesh.visits[0] == totals["u"][0] == 4


def test_a_subclass_with_its_own_arithmetic_is_not_taken_for_a_plain_array():
    class Angles(np.ndarray):
        def __add__(self, other):
            return (np.asarray(self).tolist()[0] + other) % 360

    @offload
    def turn(field):
        return field.u * (field.heading + 20)

    field = Field()
    field.heading = np.array([350.0]).view(Angles)
    same(turn(field), [10, 10, 10])

    field.heading = field.u.view(Angles)
    with resident(inout=field.u), pytest.raises(ClauseError, match="only the host can hold"):
        turn(field)


def test_a_librarys_object_that_holds_moved_data_is_reported():
    @offload
    def step(field):
        field.u += 1
        return field.pending.qsize()

    field = Field()
    field.pending = queue.Queue()
    field.pending.put(field.u)
    with pytest.warns(RuntimeWarning, match="Queue that refers to data which this call moves"):
        assert step(field) == 1


def test_an_attribute_that_no_body_reads_is_current_on_the_host_in_a_region():
    @offload
    def step(field):
        field.u = field.u + 1
        field.squares = field.u**2

    field = Field()
    field.squares = np.zeros(3)
    with resident(inout=field):
        for expected in (4, 9):
            step(field)
            same(field.squares, [expected] * 3)
            assert np.isnan(field.u).all()
    same(field.u, [3, 3, 3])


def test_the_host_may_write_to_an_inner_objects_small_arrays_in_a_region():
    @offload
    def step(u, control):
        u *= control.gains[0]
        control.gains[1] += 1

    field = Field()
    field.control, field.log = Namespace(gains=np.zeros(2)), Namespace(times=np.zeros(1 << 14))
    with resident(inout=field):
        for k in (2, 3):
            field.control.gains[0] = field.log.times[k] = k
            step(field.u, field.control)
        field.control.gains[0] = 7
    same(field.u, [6, 6, 6])
    same(field.control.gains, [7, 2])
    same(field.log.times[:4], [0, 0, 2, 3])


def test_inner_arrays_that_partly_overlap_do_not_stop_a_region():
    @offload
    def step(field):
        field.u += 1

    field, line = Field(), np.arange(4.0)
    field.stencil = Namespace(left=line[:-1], right=line[1:])
    with resident(inout=field):
        step(field)
    same(field.u, [2, 2, 2])


def test_state_that_dies_before_its_call_retires_leaves_no_entry():
    @offload(signal=True)
    def step(field):
        field.u = field.u + 1

    field = Field()
    with resident(inout=field):
        for _ in range(20):
            step(field)
        offload_wait()
    same(field.u, [21, 21, 21])
    gc.collect()
    assert not present() and stats().bytes_in_use == 0
