/* A USART of the STM32F4. Where the board defines PLL_P, the core runs from the PLL, fed by the internal 16 MHz
 * oscillator, and the link is USART2 on PA2 and PA3, which a Nucleo-64 wires to its ST-LINK. */
#include "aotc_board.h"

#define STATUS REGISTER(UART_BASE + 0x00)
#define DATA REGISTER(UART_BASE + 0x04)
#define BAUD_RATE REGISTER(UART_BASE + 0x08)
#define CONTROL REGISTER(UART_BASE + 0x0c)

enum { OVERRUN = 1 << 3, RX_READY = 1 << 5, TX_EMPTY = 1 << 7 };
enum { RX_ENABLE = 1 << 2, TX_ENABLE = 1 << 3, USART_ENABLE = 1 << 13 };

#ifdef PLL_P
#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB1ENR REGISTER(0x40023840)
#define FLASH_ACR REGISTER(0x40023c00)
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_PUPDR REGISTER(0x4002000c)
#define GPIOA_AFRL REGISTER(0x40020020)

enum { PLL_M = 8, PLL_N = 168, PLL_Q = 7 }; /* 16 MHz / 8 * 168 = 336 MHz, which PLL_P divides */
enum { PLL_FIELDS = 0x0f437fff, PLL_ON = 1 << 24, PLL_READY = 1 << 25, CLOCK_IS_PLL = 2 };
enum { PREFETCH_AND_CACHES = 7 << 8, GPIOA_ENABLE = 1, USART2_ENABLE = 1 << 17 };

/* An APB prescaler field, for a divider of 1, 2 or 4. */
#define PRESCALER(divider) ((divider) == 1 ? 0u : 3u + (divider) / 2)

static void start_clocks_and_pins(void) {
    RCC_PLLCFGR = (RCC_PLLCFGR & ~(uint32_t)PLL_FIELDS) | PLL_M | PLL_N << 6 | (PLL_P / 2 - 1) << 16 | PLL_Q << 24;
    RCC_CR |= PLL_ON;
    while (!(RCC_CR & PLL_READY)) {}
    FLASH_ACR = PREFETCH_AND_CACHES | FLASH_WAIT_STATES;
    (void)FLASH_ACR; /* the wait states must be in force before the clock rises */
    RCC_CFGR = PRESCALER(UART_BUS_DIVIDER) << 10 | PRESCALER(UART_BUS_DIVIDER / 2) << 13;
    RCC_CFGR |= CLOCK_IS_PLL;
    while ((RCC_CFGR >> 2 & 3) != CLOCK_IS_PLL) {}

    RCC_AHB1ENR |= GPIOA_ENABLE;
    RCC_APB1ENR |= USART2_ENABLE;
    (void)RCC_APB1ENR;         /* a peripheral needs two cycles after its clock starts */
    GPIOA_AFRL |= 0x77u << 8;  /* PA2 and PA3: alternate function 7 */
    GPIOA_PUPDR |= 1u << 6;    /* PA3: pulled up */
    GPIOA_MODER |= 0xau << 4;
}
#endif

void board_start(void) {
#ifdef PLL_P
    start_clocks_and_pins();
#endif
    BAUD_RATE = (BOARD_CLOCK_HZ / UART_BUS_DIVIDER + BOARD_BAUD / 2) / BOARD_BAUD;
    CONTROL = USART_ENABLE | TX_ENABLE | RX_ENABLE;
    (void)DATA; /* makes QEMU look for waiting input again */
}

/* Reading STATUS and then DATA also clears an overrun. */
int aotc_port_read(void) { return STATUS & (RX_READY | OVERRUN) ? (int)(DATA & 0xff) : -1; }

void aotc_port_write(uint8_t byte) {
    while (!(STATUS & TX_EMPTY)) {}
    DATA = byte;
}
