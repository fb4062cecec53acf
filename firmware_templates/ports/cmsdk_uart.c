/* The APB UART of Arm's MPS2 and MPS3 boards. */
#include "aotc_board.h"

#define DATA REGISTER(UART_BASE + 0x00)
#define STATE REGISTER(UART_BASE + 0x04)
#define CONTROL REGISTER(UART_BASE + 0x08)
#define BAUD_DIVIDER REGISTER(UART_BASE + 0x10)

enum { TX_FULL = 1, RX_FULL = 2, TX_ENABLE = 1, RX_ENABLE = 2 };

void board_start(void) {
    BAUD_DIVIDER = BOARD_CLOCK_HZ / BOARD_BAUD;
    CONTROL = TX_ENABLE | RX_ENABLE;
    (void)DATA; /* QEMU holds back input that came before the receiver was on until this is read */
}

int aotc_port_read(void) { return STATE & RX_FULL ? (int)(DATA & 0xff) : -1; }

void aotc_port_write(uint8_t byte) {
    while (STATE & TX_FULL) {}
    DATA = byte;
}
