/* UARTE0 of the nRF52, one byte to a DMA transfer, with the crystal and the instruction cache on. */
#include "aotc_board.h"

#define CLOCK_START_CRYSTAL REGISTER(0x40000000)
#define CLOCK_CRYSTAL_STARTED REGISTER(0x40000100)
#define INSTRUCTION_CACHE REGISTER(0x4001e540)
#define GPIO_SET_HIGH REGISTER(0x50000508)
#define GPIO_CONFIGURE(pin) REGISTER(0x50000700 + 4 * (pin))
#define UART(offset) REGISTER(0x40002000 + (offset))

enum { START_RX = 0x000, START_TX = 0x008, RX_ENDED = 0x110, TX_ENDED = 0x120, ENABLE = 0x500 };
enum { TX_PIN = 0x50c, RX_PIN = 0x514, BAUD_RATE = 0x524 };
enum { RX_POINTER = 0x534, RX_COUNT = 0x538, TX_POINTER = 0x544, TX_COUNT = 0x548 };
enum { PIN_INPUT = 0, PIN_OUTPUT = 3, UARTE_ON = 8 };

static volatile uint8_t received, sending; /* the DMA reaches only RAM */

void board_start(void) {
    CLOCK_START_CRYSTAL = 1;
    while (!CLOCK_CRYSTAL_STARTED) {}
    INSTRUCTION_CACHE = 1;
    GPIO_SET_HIGH = 1u << UART_TX_PIN;
    GPIO_CONFIGURE(UART_TX_PIN) = PIN_OUTPUT;
    GPIO_CONFIGURE(UART_RX_PIN) = PIN_INPUT;
    UART(TX_PIN) = UART_TX_PIN;
    UART(RX_PIN) = UART_RX_PIN;
    UART(BAUD_RATE) = UART_BAUD_SETTING;
    UART(ENABLE) = UARTE_ON;
    UART(RX_POINTER) = (uintptr_t)&received;
    UART(RX_COUNT) = 1;
    UART(START_RX) = 1;
}

int aotc_port_read(void) {
    if (!UART(RX_ENDED)) return -1;
    const uint8_t byte = received;
    UART(RX_ENDED) = 0;
    UART(START_RX) = 1; /* bytes that arrive in between wait in the UART's FIFO */
    return byte;
}

void aotc_port_write(uint8_t byte) {
    sending = byte;
    UART(TX_POINTER) = (uintptr_t)&sending;
    UART(TX_COUNT) = 1;
    UART(TX_ENDED) = 0;
    UART(START_TX) = 1;
    while (!UART(TX_ENDED)) {}
}
