"""JIT support, SIMD intrinsics and matrix products, with no speech concepts."""
