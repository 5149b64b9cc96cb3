/* Requests to the device process. warplens/cuda/client.py is the other end.
 *
 * A request carries a call's name and raw arguments. Python decides what they mean, and answers
 * with actions for this process to take, the last of which gives the call's result. */
#ifndef WL_CHANNEL_H
#define WL_CHANNEL_H

#include "entry.h"

void wl_channel_init(char **environment);

/* Whether this process has a device. It gets one at its first request. */
bool wl_is_connected(void);

/* Returns a CUDA error code if there is no device to be had. `arguments` may be null. */
uint64_t wl_request(const struct wl_entry *entry, const uint64_t arguments[WL_ARGUMENTS],
                    const void *payload, size_t size);

/* Drops what is remembered about kernels' arguments, whose addresses may now mean other ones. */
void wl_forget_kernels(void);

uint64_t wl_report_uncaptured(const char *path);

#endif
