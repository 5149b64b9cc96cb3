/* The processor's rounding mode. fesetround would also set the x87 unit's, at thrice the cost. */
#ifndef WL_ROUNDING_H
#define WL_ROUNDING_H

#include <stdint.h>

enum wl_rounding { WL_NEAREST, WL_DOWN, WL_UP, WL_TOWARD_ZERO, WL_NEAREST_AWAY };

/* Also keeps subnormals and masks every exception. WL_NEAREST_AWAY has no hardware mode. */
static inline void wl_set_rounding(enum wl_rounding mode)
{
    uint32_t control = 0x1fbf | (uint32_t)mode << 13;
    __asm__ volatile("ldmxcsr %0" : : "m"(control) : "memory");
}

#endif
