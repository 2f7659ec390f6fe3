"""SIMD intrinsics for loops that numba does not auto-vectorize.

A `Vector` is a portable LLVM vector, lowered to AVX on x86 and NEON on Arm. A float32 vector supports +, - and * with
another vector or a float32 scalar. `offset` is a flat element index into a C-contiguous array and is not
bounds-checked. `lane_count` must be a compile-time constant.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config

Vector = Any

_CPU_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_WIDTH = 8 if "+avx," in f"{_CPU_FEATURES}," else 4  # float32 elements
# Columns in a matrix panel: the accumulators of four rows occupy half of the vector registers.
PANEL_WIDTH = 32 if "+avx512bw" in _CPU_FEATURES else 16
# The number of 16-bit products that one instruction adds to each accumulator.
PRODUCTS_PER_SUM = 2 if "+sse2" in _CPU_FEATURES else 1

_INT32 = ir.IntType(32)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic(prefer_literal=True)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"vector({lane_count} x {dtype})")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        element_type = manager[vector_type.dtype].get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lane_count: int = 0) -> Any:
    """Return a pointer to the element at `offset`, cast to a vector pointer if `lane_count` is nonzero."""
    if array_type.layout != "C":
        raise TypeError(f"SIMD intrinsics require a C-contiguous array, not layout {array_type.layout!r}")
    pointer = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), lane_count)
    return builder.bitcast(pointer, vector_type.as_pointer()) if lane_count else pointer


def _shuffle_vector(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(indices))(indices))


def _broadcast_scalar(builder: Any, scalar: Any, lane_count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _shuffle_vector(builder, vector, [0] * lane_count)


def _register_operator(operation: Any, instruction: str) -> None:
    def generate_code(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        if not isinstance(signature.args[1], _VectorType):
            right = _broadcast_scalar(builder, right, left.type.count)
        # No `reassoc` flag: a row's result must not depend on its index within a block.
        return getattr(builder, instruction)(left, right, flags=["contract"])

    def infer_type(left: Any, right: Any) -> Any:
        is_float_vector = isinstance(left, _VectorType) and left.dtype == types.float32
        return left if is_float_vector and right in (left, types.float32) else None

    extending.type_callable(operation)(lambda _context: infer_type)
    for right_type in (_VectorType, types.Float):
        extending.lower_builtin(operation, _VectorType, right_type)(generate_code)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


@_intrinsic
def create_zeros(_typing: Any, dtype: Any, lane_count: Any) -> Any:
    """Return a vector of `lane_count` zeros of type `dtype`."""
    vector_type = _VectorType(dtype.dtype, lane_count.literal_value)
    return vector_type(dtype, lane_count), lambda context, *_: context.get_value_type(vector_type)(None)


@_intrinsic
def load_vector(_typing: Any, array: Any, offset: Any, lane_count: Any) -> Any:
    """Load `lane_count` consecutive elements of `array`, starting at `offset`."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(
            _get_pointer(context, builder, array, values[0], values[1], lane_count.literal_value), align=1
        )

    return _VectorType(array.dtype, lane_count.literal_value)(array, types.intp, lane_count), generate_code


@_intrinsic
def store_vector(_typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store `vector` in consecutive elements of `array`, starting at `offset`."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(
            values[2], _get_pointer(context, builder, array, values[0], values[1], vector.lane_count), align=1
        )

    return types.void(array, types.intp, vector), generate_code


@_intrinsic
def load_scalar(_typing: Any, array: Any, offset: Any) -> Any:
    """Load the element at `offset`, without numba's negative-index check."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, *values))

    return array.dtype(array, types.intp), generate_code


def _get_lane_pointers(builder: Any, pointer: Any, stride: Any, count: Any, lane_count: int) -> list[Any]:
    """Return a pointer for each lane, `stride` elements apart. Lanes from `count` on repeat the last pointer."""
    last_index = builder.sub(count, count.type(1))
    indices = [
        builder.select(builder.icmp_signed("<", count.type(lane), count), count.type(lane), last_index)
        for lane in range(lane_count)
    ]
    return [builder.gep(pointer, [builder.mul(index, stride)]) for index in indices]


@_intrinsic
def gather_vector(_typing: Any, array: Any, offset: Any, stride: Any, count: Any, lane_count: Any) -> Any:
    """Load `count` elements of `array`, `stride` elements apart from `offset`, and repeat the last to `lane_count`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_pointer(context, builder, array, *values[:2])
        vector = context.get_value_type(signature.return_type)(None)
        for lane, source in enumerate(_get_lane_pointers(builder, pointer, values[2], values[3], vector.type.count)):
            vector = builder.insert_element(vector, builder.load(source), _INT32(lane))
        return vector

    vector_type = _VectorType(array.dtype, lane_count.literal_value)
    return vector_type(array, types.intp, types.intp, types.intp, lane_count), generate_code


@_intrinsic
def scatter_vector(_typing: Any, array: Any, offset: Any, stride: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` elements of `vector` in `array`, `stride` elements apart, starting at `offset`."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        pointer = _get_pointer(context, builder, array, *values[:2])
        targets = _get_lane_pointers(builder, pointer, values[2], values[3], vector.lane_count)
        for lane in reversed(range(vector.lane_count)):  # the last valid lane overwrites those after it
            builder.store(builder.extract_element(values[4], _INT32(lane)), targets[lane])

    return types.void(array, types.intp, types.intp, types.intp, vector), generate_code


@_intrinsic
def sum_elements(_typing: Any, vector: Any) -> Any:
    """Return the horizontal sum of a float `vector`, whose length must be a power of two."""

    def generate_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (sums,) = values
        while half := sums.type.count // 2:
            low = _shuffle_vector(builder, sums, list(range(half)))
            high = _shuffle_vector(builder, sums, list(range(half, 2 * half)))
            sums = builder.fadd(low, high, flags=["contract"])
        return builder.extract_element(sums, _INT32(0))

    return vector.dtype(vector), generate_code


@_intrinsic
def convert_to_float(_typing: Any, vector: Any) -> Any:
    """Convert a signed integer `vector` to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(signature.return_type))

    return _VectorType(types.float32, vector.lane_count)(vector), generate_code


@_intrinsic
def accumulate_products(_typing: Any, sums: Any, weights: Any, array: Any, offset: Any) -> Any:
    """Return `sums`[i] + dot(`weights`[i * n : (i + 1) * n], `array`[offset : offset + n]), n = PRODUCTS_PER_SUM.

    `sums` is an int32 vector, `weights` an int8 vector and `array` an int16 array.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word_type = ir.IntType(16 * PRODUCTS_PER_SUM)
        pointer = builder.bitcast(_get_pointer(context, builder, array, *values[2:]), word_type.as_pointer())
        inputs = _broadcast_scalar(builder, builder.load(pointer, align=2), sums.lane_count)
        inputs = builder.bitcast(inputs, ir.VectorType(ir.IntType(16), weights.lane_count))
        product_type = ir.VectorType(_INT32, weights.lane_count)
        products = builder.mul(builder.sext(inputs, product_type), builder.sext(values[1], product_type))
        terms = [
            _shuffle_vector(builder, products, list(range(term, weights.lane_count, PRODUCTS_PER_SUM)))
            for term in range(PRODUCTS_PER_SUM)
        ]
        return builder.add(values[0], functools.reduce(builder.add, terms))

    return sums(sums, weights, array, types.intp), generate_code


@_intrinsic
def copy_elements(_typing: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, count: Any) -> Any:
    """Copy `count` elements from `source` to `target` with memmove. `count` may be a run-time value."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        target_pointer = _get_pointer(context, builder, target, *values[:2])
        source_pointer = _get_pointer(context, builder, source, *values[2:4])
        element_size = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memmove(builder, target_pointer, source_pointer, values[4], element_size)

    signature = types.void(target, types.intp, source, types.intp, types.intp)
    return (signature, generate_code) if target.dtype == source.dtype else None


@_intrinsic
def accumulate_bit_distances(_typing: Any, sums: Any, vector: Any, pattern: Any, mask: Any) -> Any:
    """Add to each lane of `sums` the number of bits of `mask` in which `vector` differs from the scalar `pattern`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        patterns, masks = (_broadcast_scalar(builder, scalar, sums.lane_count) for scalar in values[2:])
        function_type = ir.FunctionType(masks.type, [masks.type])
        name = f"llvm.ctpop.v{sums.lane_count}i{sums.dtype.bitwidth}"
        count_bits = cgutils.get_or_insert_function(builder.module, function_type, name)
        differences = builder.and_(builder.xor(values[1], patterns), masks)
        return builder.add(values[0], builder.call(count_bits, [differences]))

    return (sums(sums, vector, sums.dtype, sums.dtype), generate_code) if sums == vector else None
