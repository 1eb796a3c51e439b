/*
 * The hash of a device's memory, which finds faults and resists no attacker. It is a sum with a
 * term for each 64-bit word, so threads can share the work in any way. A word's term is a bijection
 * of its bits, so a change within one word always changes the hash.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define HASH_INLINE static inline __host__ __device__
#else
#define HASH_INLINE static inline
#endif

HASH_INLINE uint64_t hash_term(uint64_t word, uint64_t index)
{
    uint64_t mixed = word + (index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return mixed ^ mixed >> 29;
}

/* The term of up to 8 bytes, which zeros fill out to a word. */
HASH_INLINE uint64_t hash_last_term(const uint8_t *bytes, size_t count, uint64_t index)
{
    uint64_t word = 0;
    for (size_t i = 0; i < count; i++)
        word |= (uint64_t)bytes[i] << (8 * i);
    return count > 0 ? hash_term(word, index) : 0;
}
