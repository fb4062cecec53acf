/* UART0 of the SiFive FE310, at the baud rate that the boot loader left. */
#include "aotc_board.h"

#define TX_DATA REGISTER(UART_BASE + 0x00)
#define RX_DATA REGISTER(UART_BASE + 0x04)
#define TX_CONTROL REGISTER(UART_BASE + 0x08)
#define RX_CONTROL REGISTER(UART_BASE + 0x0c)
#define FULL_OR_EMPTY 0x80000000u

void board_start(void) {
    TX_CONTROL = 1;
    RX_CONTROL = 1;
}

int aotc_port_read(void) {
    const uint32_t received = RX_DATA;
    return received & FULL_OR_EMPTY ? -1 : (int)(received & 0xff);
}

void aotc_port_write(uint8_t byte) {
    while (TX_DATA & FULL_OR_EMPTY) {}
    TX_DATA = byte;
}
