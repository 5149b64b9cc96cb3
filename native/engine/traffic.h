/* Sector and bank counts of one request, from the lanes' byte offsets.
 * Lanes that do not take part must repeat the offset of one that does. */
#ifndef WL_TRAFFIC_H
#define WL_TRAFFIC_H

#include <string.h>

#include "engine.h"

/* `ideal` sectors could hold the bytes asked for, and `excess` more were touched. `groups` of
 * lanes went to shared memory, in that many passes and `conflicts` more. */
struct wl_traffic {
    uint16_t ideal, excess, groups, conflicts;
};

typedef uint32_t wl_words __attribute__((vector_size(32)));
typedef int32_t wl_flags __attribute__((vector_size(32)));

/* Sets `repeats` to -1 for each lane whose key an earlier lane has too, else to 0. */
WL_INLINE void wl_find_repeats(const uint32_t offsets[WL_LANES], unsigned shift,
                               int32_t repeats[WL_LANES])
{
    const wl_flags position = {0, 1, 2, 3, 4, 5, 6, 7};
    uint32_t keys[WL_LANES];
    wl_words vectors[4];
    wl_flags found[4] = {0};
    WL_EACH_LANE (lane)
        keys[lane] = offsets[lane] >> shift;
    memcpy(vectors, keys, sizeof keys);
    __asm__("" : "+m"(keys)); /* Broadcasts from memory are cheaper than shuffles. */
#pragma GCC unroll 32
    for (int lane = 0; lane < WL_LANES - 1; lane++) {
        found[lane / 8] |= (vectors[lane / 8] == keys[lane]) & (position > lane % 8);
#pragma GCC unroll 4
        for (int later = lane / 8 + 1; later < 4; later++)
            found[later] |= vectors[later] == keys[lane];
    }
    memcpy(repeats, found, sizeof found);
}

/* The number of distinct values of `offset >> shift`. No offset is above `highest`. */
WL_INLINE unsigned wl_distinct(const uint32_t offsets[WL_LANES], unsigned shift, uint32_t highest)
{
    if (highest >> shift < 64) {
        uint32_t low = 0, high = 0;
        WL_EACH_LANE (lane) {
            uint32_t key = offsets[lane] >> shift, bit = 1u << (key & 31), upper = -(key >> 5);
            low |= bit & ~upper;
            high |= bit & upper;
        }
        return __builtin_popcount(low) + __builtin_popcount(high);
    }
    int32_t repeats[WL_LANES], count = WL_LANES;
    wl_find_repeats(offsets, shift, repeats);
    WL_EACH_LANE (lane)
        count += repeats[lane];
    return count;
}

/* The most distinct units that the lanes in `mask` ask of one of `banks` banks. */
static inline unsigned wl_group_passes(const uint32_t offsets[WL_LANES], uint32_t mask,
                                       unsigned shift, unsigned banks)
{
    uint32_t units[WL_LANES][WL_LANES];
    uint8_t counts[WL_LANES] = {0};
    unsigned most = 0;
    WL_EACH_SET (lane, mask) {
        uint32_t unit = offsets[lane] >> shift, bank = unit & (banks - 1), seen = 0;
        while (seen < counts[bank] && units[bank][seen] != unit)
            seen++;
        if (seen == counts[bank]) {
            units[bank][counts[bank]++] = unit;
            most = counts[bank] > most ? counts[bank] : most;
        }
    }
    return most;
}

WL_INLINE unsigned wl_warp_passes(const uint32_t offsets[WL_LANES], uint32_t mask, uint32_t span)
{
    uint32_t banks = 0;
    WL_EACH_LANE (lane)
        banks |= 1u << (offsets[lane] >> 2 & 31);
    if (span < 128 - 3 || __builtin_popcount(banks) == __builtin_popcount(mask))
        return 1;
    int32_t repeats[WL_LANES], words = WL_LANES;
    wl_find_repeats(offsets, 2, repeats);
    WL_EACH_LANE (lane)
        words += repeats[lane];
    if (words == __builtin_popcount(banks) || !(banks & (banks - 1)))
        return words / __builtin_popcount(banks);
    uint8_t counts[WL_LANES] = {0}, most = 0;
    WL_EACH_LANE (lane)
        counts[offsets[lane] >> 2 & 31] += 1 + repeats[lane];
    WL_EACH_LANE (bank)
        most = counts[bank] > most ? counts[bank] : most;
    return most;
}

/* Aligned accesses of one width cover whole groups of banks, so a group counts as one bank.
 * `span` is the highest offset less the lowest. */
WL_INLINE void wl_count_banks(const uint32_t offsets[WL_LANES], uint32_t mask, unsigned width_log,
                              uint32_t span, struct wl_traffic *traffic)
{
    if (width_log <= 2) {
        traffic->groups = 1;
        traffic->conflicts = wl_warp_passes(offsets, mask, span) - 1;
        return;
    }
    unsigned size = 128 >> width_log;
    for (unsigned first = 0; first < WL_LANES; first += size) {
        uint32_t group = mask & ((1u << size) - 1) << first, banks = 0;
        if (!group)
            continue;
        traffic->groups++;
        WL_EACH_SET (lane, group)
            banks |= 1u << (offsets[lane] >> width_log & (size - 1));
        if (__builtin_popcount(banks) != __builtin_popcount(group))
            traffic->conflicts += wl_group_passes(offsets, group, width_log, size) - 1;
    }
}

#endif
