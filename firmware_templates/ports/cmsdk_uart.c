/* The APB UART of Arm's MPS2 and MPS3 boards. */
#include "aotc_board.h"

#define DATA REGISTER(UART_BASE + 0x00)
#define STATE REGISTER(UART_BASE + 0x04)
#define CONTROL REGISTER(UART_BASE + 0x08)
#define CLEAR_INTERRUPTS REGISTER(UART_BASE + 0x0c)
#define BAUD_DIVIDER REGISTER(UART_BASE + 0x10)

enum { TX_FULL = 1, RX_FULL = 2, TX_ENABLE = 1, RX_ENABLE = 2, RX_INTERRUPT_ENABLE = 8, RX_INTERRUPT = 2 };

void board_start(void) {
    BAUD_DIVIDER = BOARD_CLOCK_HZ / BOARD_BAUD;
    CONTROL = TX_ENABLE | RX_ENABLE | RX_INTERRUPT_ENABLE;
    (void)DATA; /* QEMU holds back input that came before the receiver was on until this is read */
}

/* Only in firmware that has nothing else to do. A spinning core starves the thread by which QEMU delivers each byte. */
static void sleep_until_input(void) {
#if defined(AOTC_PORT_MAY_SLEEP) && defined(UART_RX_IRQ)
    volatile uint32_t *const nvic = &REGISTER(0xe000e100) + UART_RX_IRQ / 32;
    enum { ENABLE = 0, DISABLE = 32, CLEAR_PENDING = 96 };
    uint32_t exception;
    __asm__ volatile("mrs %0, ipsr\ncpsid i" : "=r"(exception)::"memory"); /* the interrupt wakes, but is not taken */
    CLEAR_INTERRUPTS = RX_INTERRUPT;
    nvic[CLEAR_PENDING] = 1u << UART_RX_IRQ % 32;
    nvic[ENABLE] = 1u << UART_RX_IRQ % 32;
    if (!exception && !(STATE & RX_FULL)) __asm__ volatile("wfi"); /* nothing would wake a fault handler */
    nvic[DISABLE] = 1u << UART_RX_IRQ % 32;
    __asm__ volatile("cpsie i" ::: "memory");
#endif
}

int aotc_port_read(void) {
    if (!(STATE & RX_FULL)) sleep_until_input();
    return STATE & RX_FULL ? (int)(DATA & 0xff) : -1;
}

void aotc_port_write(uint8_t byte) {
    while (STATE & TX_FULL) {}
    DATA = byte;
}
