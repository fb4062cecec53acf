/* What the batch program needs from the machine under it. */
#ifndef AOTC_PLATFORM_H
#define AOTC_PLATFORM_H

#include <stddef.h>
#include <stdint.h>

typedef void (*platform_function)(void);

/* Read from the file `inputs`, and append to the file `outputs`. */
void platform_read(void *bytes, size_t count);
void platform_write(const void *bytes, size_t count);

/* Calls function(a, b, c), fails if it breaks the calling convention, and returns the deepest stack so far. */
uint32_t platform_call(platform_function function, uintptr_t a, uintptr_t b, uintptr_t c);

/* Prints the message and ends the program: with success when there is none. */
void platform_exit(const char *message);

#endif
