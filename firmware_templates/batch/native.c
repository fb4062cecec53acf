/* The batch program's platform on a PC. */
#include <stdio.h>
#include <stdlib.h>

#include "aotc_platform.h"

void platform_read(void *bytes, size_t count) {
    static FILE *file;
    if (!file) file = fopen("inputs", "rb");
    if (!file || fread(bytes, 1, count, file) != count) platform_exit("cannot read the inputs");
}

void platform_write(const void *bytes, size_t count) {
    static FILE *file;
    if (!file) file = fopen("outputs", "wb");
    if (!file || fwrite(bytes, 1, count, file) != count) platform_exit("cannot write the outputs");
}

void platform_exit(const char *message) {
    if (message) puts(message);
    exit(message ? EXIT_FAILURE : EXIT_SUCCESS);
}
