"""Structs that are passed to kernels as a single pointer.

numba type-checks and unboxes every array argument on every call, which costs more than the arithmetic of a small
kernel. A `KernelStruct` does this once, and stores the addresses and shapes in a table of 64-bit words.
"""

import ctypes
import zlib
from functools import cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, typeof_impl, unbox
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)
_Layout = tuple[tuple[str, Any, int], ...]  # the name, numba type and word offset of each member
_LAYOUTS: dict[type, _Layout] = {}
_MEMBER_TYPES: dict[object, Any] = {}


class _MemberGuard:
    """Prevents rebinding of one member. It has no `__get__`, so reads use the instance dictionary directly."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, struct: "KernelStruct", value: Any) -> None:
        # An in-place operation such as `struct.array += 1` assigns the same object again.
        if value is not vars(struct).get(self._name):
            self._require_unbound(struct)
        vars(struct)[self._name] = value

    def __delete__(self, struct: "KernelStruct") -> None:
        self._require_unbound(struct)
        del vars(struct)[self._name]

    def _require_unbound(self, struct: "KernelStruct") -> None:
        if "_table" in vars(struct):
            raise AttributeError(
                f"cannot rebind or delete {type(struct).__name__}.{self._name} after the first kernel call: "
                "modify the array in place, or create a new struct"
            )


class KernelStruct(ctypes.Structure):
    """Base class whose members kernels can access: public attributes that are arrays, numpy scalars or structs.

    Arrays must be C-contiguous. The first kernel call captures the members; after it, array contents may change,
    but rebinding or deleting a member raises AttributeError.

    The ctypes base class makes numba cache the argument type by class, which saves 0.6 us per call.
    All instances of a subclass must therefore have the same member names and types.
    """

    _fields_ = (("_unused", ctypes.c_char),)

    @cached_property
    def _address(self) -> int:
        """The address of the member table, which is built on first access."""
        members = {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | np.generic | KernelStruct) and not name.startswith("_")
        }
        fields = []
        words: list[int] = []
        for name, value in members.items():
            fields.append((name, _get_member_type(value), len(words)))
            words += _encode_member(name, value)
        layout = tuple(fields)
        expected_layout = _LAYOUTS.setdefault(type(self), layout)
        if layout != expected_layout:
            raise ValueError(
                f"all {type(self).__name__} instances must have the same layout: "
                f"expected {expected_layout}, got {layout}"
            )
        for name in members:
            setattr(type(self), name, _MemberGuard(name))
        self._table = np.array(words, np.uint64)
        return self._table.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the member table, because a deep copy's arrays have different addresses."""
        attributes = {name: value for name, value in vars(self).items() if name not in ("_address", "_table")}
        return _restore_struct, (type(self), attributes)


def _restore_struct(struct_class: type[KernelStruct], attributes: dict[str, Any]) -> KernelStruct:
    struct = struct_class.__new__(struct_class)
    vars(struct).update(attributes)
    return struct


def _get_member_type(value: Any) -> Any:
    """Return `numba.typeof(value)`, memoized because it takes up to a millisecond for a record array or a struct."""
    key: object = type(value)
    if isinstance(value, np.ndarray):
        key = (value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable, value.flags.aligned)
    if key not in _MEMBER_TYPES:
        _MEMBER_TYPES[key] = numba.typeof(value)
    return _MEMBER_TYPES[key]


def _encode_member(name: str, value: Any) -> list[int]:
    """Return the table words of a member: a struct's address, a scalar's bits, or an array's address and shape."""
    if isinstance(value, KernelStruct):
        return [value._address]
    if isinstance(value, np.generic):
        return [int.from_bytes(value.tobytes(), "little")]
    if not value.flags.c_contiguous:
        raise ValueError(f"KernelStruct member {name} is not C-contiguous: copy it with np.ascontiguousarray")
    return [value.ctypes.data, *value.shape]


class _StructType(types.Type):  # type: ignore[misc]
    def __init__(self, class_name: str, layout: _Layout) -> None:
        self.class_name = class_name
        self.fields = {name: (member_type, offset) for name, member_type, offset in layout}
        super().__init__(f"{class_name}{layout}")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return self.class_name, (zlib.crc32(self.name.encode()),)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, struct_type: Any) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:
        return struct_type.fields[name][0] if name in struct_type.fields else None


def _get_struct_type(struct: KernelStruct, _context: Any) -> _StructType:
    _ = struct._address  # registers the layout in _LAYOUTS
    return _StructType(type(struct).__name__, _LAYOUTS[type(struct)])


def _unbox_struct(_struct_type: _StructType, struct: Any, unbox_context: Any) -> Any:
    builder = unbox_context.builder
    address = unbox_context.pyapi.object_getattr_string(struct, "_address")
    table = cgutils.alloca_once(builder, _WORD.as_pointer())
    is_error = cgutils.is_null(builder, address)
    with builder.if_then(builder.not_(is_error), likely=True):
        builder.store(builder.bitcast(unbox_context.pyapi.long_as_voidptr(address), _WORD.as_pointer()), table)
        unbox_context.pyapi.decref(address)
    return NativeValue(builder.load(table), is_error=is_error)


def _load_member(context: Any, builder: Any, struct_type: _StructType, table: Any, name: str) -> Any:
    member_type, offset = struct_type.fields[name]

    def load_word(index: int, llvm_type: Any) -> Any:
        value = builder.load(builder.bitcast(builder.gep(table, [_WORD(offset + index)]), llvm_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM hoist the load out of loops
        return value

    if not isinstance(member_type, types.Array):
        data = load_word(0, context.get_data_type(member_type))
        return context.data_model_manager[member_type].from_data(builder, data)
    element_type = context.get_data_type(member_type.dtype)
    shape = [load_word(1 + axis, _WORD) for axis in range(member_type.ndim)]
    strides = [_WORD(context.get_abi_sizeof(element_type))]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(member_type)(context, builder)
    return populate_array(array, load_word(0, element_type.as_pointer()), shape, strides, strides[-1], None)._getvalue()


typeof_impl.register(KernelStruct)(_get_struct_type)
unbox(_StructType)(_unbox_struct)
lower_getattr_generic(_StructType)(_load_member)
