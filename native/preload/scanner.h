/* Finds every copy of the CUDA runtime in the process, static or shared, and redirects it. */
#ifndef WL_SCANNER_H
#define WL_SCANNER_H

/* The path of the object around `address` if it has a runtime that could not be redirected. */
const char *wl_uncaptured_object(const void *address);

#endif
