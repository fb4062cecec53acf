/* A 16550 UART with byte-wide registers, at the baud rate that it wakes with. */
#include "aotc_board.h"

#define UART ((volatile uint8_t *)UART_BASE)

enum { DATA = 0, FIFO_CONTROL = 2, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { EIGHT_BITS = 3, DEEPEST_FIFO = 0xc1, RX_READY = 0x01, TX_EMPTY = 0x20 };

void board_start(void) {
    UART[LINE_CONTROL] = EIGHT_BITS;
    UART[FIFO_CONTROL] = DEEPEST_FIFO;
    (void)UART[DATA]; /* makes QEMU look for waiting input again */
}

int aotc_port_read(void) { return UART[LINE_STATUS] & RX_READY ? UART[DATA] : -1; }

void aotc_port_write(uint8_t byte) {
    while (!(UART[LINE_STATUS] & TX_EMPTY)) {}
    UART[DATA] = byte;
}
