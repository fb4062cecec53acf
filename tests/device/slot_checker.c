/* Checks each slot on its input, in a heap block of its exact size, and answers with the status. */
#include <stdio.h>
#include <stdlib.h>

#include "net_interface.h"

int main(void) {
    const aotc_image_offer offer = {NET_CORE, NET_INTERFACE, 8192, 128, 2048};
    for (uint32_t bytes; fread(&bytes, 4, 1, stdin) == 1;) {
        void *const block = malloc(bytes);
        if (fread(block, 1, bytes, stdin) != bytes) return 1;
        const aotc_slot slot = {block, bytes};
        puts(aotc_image_reason(aotc_image_check(&slot, &offer)));
        fflush(stdout);
        free(block);
    }
    return 0;
}
