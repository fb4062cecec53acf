/* The port on a PC, over standard input and output. */
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "aotc_board.h"

void board_start(void) {
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
}

int aotc_port_read(void) {
    const int byte = getchar();
    if (byte == EOF) exit(EXIT_SUCCESS);
    return byte;
}

void aotc_port_write(uint8_t byte) {
    putchar(byte);
    if (!byte) fflush(stdout);
}

uint32_t aotc_port_counter(void) { return 0; }
