/* The UART of the nRF51, clocked from the 16 MHz crystal. */
#include "aotc_board.h"

#define CLOCK_START_CRYSTAL REGISTER(0x40000000)
#define GPIO_SET_HIGH REGISTER(0x50000508)
#define GPIO_CONFIGURE(pin) REGISTER(0x50000700 + 4 * (pin))
#define UART(offset) REGISTER(0x40002000 + (offset))

enum { START_RX = 0x000, START_TX = 0x008, RX_READY = 0x108, TX_READY = 0x11c, ENABLE = 0x500 };
enum { TX_PIN = 0x50c, RX_PIN = 0x514, RX_DATA = 0x518, TX_DATA = 0x51c, BAUD_RATE = 0x524 };
enum { PIN_INPUT = 0, PIN_OUTPUT = 3, UART_ON = 4 };

void board_start(void) {
    CLOCK_START_CRYSTAL = 1;
    GPIO_SET_HIGH = 1u << UART_TX_PIN;
    GPIO_CONFIGURE(UART_TX_PIN) = PIN_OUTPUT;
    GPIO_CONFIGURE(UART_RX_PIN) = PIN_INPUT;
    UART(TX_PIN) = UART_TX_PIN;
    UART(RX_PIN) = UART_RX_PIN;
    UART(BAUD_RATE) = (uint32_t)((((uint64_t)BOARD_BAUD << 32) / 16000000 + 0x800) & 0xfffff000);
    UART(ENABLE) = UART_ON;
    UART(START_TX) = 1;
    UART(START_RX) = 1;
    (void)aotc_port_counter(); /* a running timer makes QEMU look for input that came before the receiver was on */
}

int aotc_port_read(void) {
    if (!UART(RX_READY)) return -1;
    UART(RX_READY) = 0;
    return (int)(UART(RX_DATA) & 0xff);
}

void aotc_port_write(uint8_t byte) {
    UART(TX_DATA) = byte;
    while (!UART(TX_READY)) {}
    UART(TX_READY) = 0;
}
