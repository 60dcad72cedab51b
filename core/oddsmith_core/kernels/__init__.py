"""What compiled code is built from: the compiler's settings, SIMD, ragged arrays and a hash table."""
