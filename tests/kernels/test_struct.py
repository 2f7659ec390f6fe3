import copy

import numpy as np
import pytest
from numba.core.errors import TypingError

from edgeverify.kernels.jit import kernel
from edgeverify.kernels.struct import KernelStruct


class InnerStruct(KernelStruct):
    def __init__(self, counts):
        self.counts = counts
        self.increment = np.float32(-1.5)
        self.row = np.int64(1)


class OuterStruct(KernelStruct):
    def __init__(self):
        self.inner = InnerStruct(np.zeros((2, 3, 4), np.float32))
        self.is_enabled = np.True_
        self.label = "initial"
        self._scratch = np.zeros(1)


@kernel
def increment_count(outer):
    if outer.is_enabled:
        outer.inner.counts[outer.inner.row, -1, 2] += outer.inner.increment


@pytest.fixture
def bound_struct():
    """A struct that has been passed to a kernel once."""
    outer = OuterStruct()
    increment_count(outer)
    return outer


def test_kernel_reads_and_writes_members(bound_struct):
    assert bound_struct.inner.counts[1, 2, 2] == bound_struct.inner.counts.sum() == -1.5


def test_deep_copy_is_independent_of_original(bound_struct):
    duplicate = copy.deepcopy(bound_struct)
    increment_count(duplicate)
    assert (bound_struct.inner.counts.sum(), duplicate.inner.counts.sum()) == (-1.5, -3)


def test_noncontiguous_array_raises_error():
    outer = OuterStruct()
    outer.inner.counts = outer.inner.counts[:, :, ::2]
    with pytest.raises((ValueError, TypingError), match="counts is not C-contiguous"):
        increment_count(outer)


@pytest.mark.usefixtures("bound_struct")
def test_layout_mismatch_within_class_raises_error():
    outer = OuterStruct()
    outer.inner.counts = outer.inner.counts.astype(np.float64)
    with pytest.raises(ValueError, match="InnerStruct instances must have the same layout"):
        increment_count(outer)


def test_dispatch_distinguishes_struct_classes():
    class OtherStruct(KernelStruct):
        def __init__(self):
            self.row = np.int64(7)

    get_row = kernel(lambda struct: struct.row)
    assert [get_row(struct) for struct in (OuterStruct().inner, OtherStruct()) * 2] == [1, 7, 1, 7]


def test_rebinding_member_after_first_call_raises_error(bound_struct):
    with pytest.raises(AttributeError, match=r"OuterStruct\.is_enabled"):
        bound_struct.is_enabled = np.False_
    with pytest.raises(AttributeError, match=r"OuterStruct\.inner"):
        bound_struct.inner = OuterStruct().inner
    with pytest.raises(AttributeError, match=r"InnerStruct\.counts"):
        bound_struct.inner.counts = bound_struct.inner.counts.copy()
    with pytest.raises(AttributeError, match=r"InnerStruct\.row"):
        bound_struct.inner.row += 1
    with pytest.raises(AttributeError, match=r"InnerStruct\.counts"):
        del bound_struct.inner.counts


def test_in_place_updates_and_python_attributes_remain_assignable(bound_struct):
    bound_struct.inner.counts *= 2
    bound_struct.label = "changed"
    bound_struct._scratch = np.ones(2)
    increment_count(bound_struct)
    assert bound_struct.inner.counts.sum() == -4.5
