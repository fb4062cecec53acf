/* The USART with FIFOs that the STM32H7 and STM32U5 have. The chip's own file starts the clocks. */
#include "stm32_usart.h"

#define CONTROL1 REGISTER(UART_BASE + 0x00)
#define CONTROL3 REGISTER(UART_BASE + 0x08)
#define BAUD_RATE REGISTER(UART_BASE + 0x0c)
#define STATUS REGISTER(UART_BASE + 0x1c)
#define RECEIVED REGISTER(UART_BASE + 0x24)
#define TRANSMIT REGISTER(UART_BASE + 0x28)

enum { USART_ENABLE = 1, RX_ENABLE = 1 << 2, TX_ENABLE = 1 << 3, FIFO_ENABLE = 1 << 29 }; /* CONTROL1 */
enum { IGNORE_OVERRUN = 1 << 12 };                                                        /* CONTROL3 */
enum { RX_READY = 1 << 5, TX_HAS_ROOM = 1 << 7 };                                         /* STATUS */
enum { GPIO_MODER = 0x00, GPIO_PUPDR = 0x0c, GPIO_AFR = 0x20 };
enum { ALTERNATE_MODE = 2, PULL_UP = 1, USART_FUNCTION = 7 };

/* Sets a pin's field in an array of GPIO registers that has `width` bits for each pin. */
static void set_field(uint32_t array, uint32_t width, uint32_t pin, uint32_t value) {
    const uint32_t address = array + pin * width / 32 * 4, shift = pin * width % 32;
    REGISTER(address) = (REGISTER(address) & ~(((1u << width) - 1) << shift)) | value << shift;
}

static void connect_pin(uint32_t gpio, uint32_t pin) {
    set_field(gpio + GPIO_AFR, 4, pin, USART_FUNCTION);
    set_field(gpio + GPIO_PUPDR, 2, pin, PULL_UP);
    set_field(gpio + GPIO_MODER, 2, pin, ALTERNATE_MODE);
}

void usart_start(uint32_t bus_hz, uint32_t gpio, uint32_t tx_pin, uint32_t rx_pin) {
    connect_pin(gpio, tx_pin);
    connect_pin(gpio, rx_pin);
    BAUD_RATE = (bus_hz + BOARD_BAUD / 2) / BOARD_BAUD;
    CONTROL3 = IGNORE_OVERRUN;
    CONTROL1 = FIFO_ENABLE; /* which can be set only while the USART is off */
    CONTROL1 = FIFO_ENABLE | USART_ENABLE | TX_ENABLE | RX_ENABLE;
}

int aotc_port_read(void) { return STATUS & RX_READY ? (int)(RECEIVED & 0xff) : -1; }

void aotc_port_write(uint8_t byte) {
    while (!(STATUS & TX_HAS_ROOM)) {}
    TRANSMIT = byte;
}
