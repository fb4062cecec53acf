/* An STM32U575 or U585 on a Nucleo-144, with TrustZone off, as it is sold. The core runs from the PLL, fed by the
 * internal 16 MHz oscillator, at up to 160 MHz. USART1 on PA9 and PA10 is wired to the ST-LINK. */
#include "stm32_usart.h"

#define RCC_CR REGISTER(0x46020c00)
#define RCC_CFGR1 REGISTER(0x46020c1c)
#define RCC_PLL1CFGR REGISTER(0x46020c28)
#define RCC_PLL1DIVR REGISTER(0x46020c34)
#define RCC_AHB2ENR1 REGISTER(0x46020c8c)
#define RCC_AHB3ENR REGISTER(0x46020c94)
#define RCC_APB2ENR REGISTER(0x46020ca4)
#define PWR_VOSR REGISTER(0x4602080c)
#define FLASH_ACR REGISTER(0x40022000)
#define ICACHE_CR REGISTER(0x40030400)
#define ICACHE_SR REGISTER(0x40030404)
#define GPIOA 0x42020000u

enum { HSI_ON = 1 << 8, HSI_READY = 1 << 10, PLL_ON = 1 << 24, PLL_READY = 1 << 25, CLOCK_IS_PLL = 3 };
enum { PLL_R = 2, PLL_N = BOARD_CLOCK_HZ / (16000000 / PLL_R), PLL_N_AND_R = 0x7f0001ff };
enum { PLL_FROM_HSI = 2, PLL_INPUT_8_TO_16_MHZ = 3 << 2, PLL_R_ENABLE = 1 << 18 };
enum { VOLTAGE_RANGE_1 = 3 << 16, BOOSTER_ENABLE = 1 << 18, VOLTAGE_AND_BOOSTER_READY = 3 << 14 };
enum { FLASH_WAITS_AT_160_MHZ = 4, PREFETCH = 1 << 8, CACHE_ENABLE = 1, CACHE_BUSY = 1 };
enum { PWR_ENABLE = 1 << 2, GPIOA_ENABLE = 1, USART1_ENABLE = 1 << 14 };

/* The booster runs from the PLL's input, so that is chosen first. */
static void raise_voltage(void) {
    RCC_CR |= HSI_ON;
    while (!(RCC_CR & HSI_READY)) {}
    RCC_PLL1CFGR = PLL_FROM_HSI | PLL_INPUT_8_TO_16_MHZ | PLL_R_ENABLE;
    RCC_AHB3ENR |= PWR_ENABLE;
    (void)RCC_AHB3ENR;
    PWR_VOSR |= VOLTAGE_RANGE_1 | BOOSTER_ENABLE;
    while ((PWR_VOSR & VOLTAGE_AND_BOOSTER_READY) != VOLTAGE_AND_BOOSTER_READY) {}
}

static void raise_clocks(void) {
    RCC_PLL1DIVR = (RCC_PLL1DIVR & ~(uint32_t)PLL_N_AND_R) | (PLL_N - 1) | (PLL_R - 1) << 24;
    RCC_CR |= PLL_ON;
    while (!(RCC_CR & PLL_READY)) {}
    FLASH_ACR = FLASH_WAITS_AT_160_MHZ | PREFETCH;
    (void)FLASH_ACR; /* the wait states must be in force before the clock rises */
    RCC_CFGR1 |= CLOCK_IS_PLL;
    while ((RCC_CFGR1 >> 2 & 3) != CLOCK_IS_PLL) {}
}

void board_start(void) {
    raise_voltage();
    raise_clocks();
    while (ICACHE_SR & CACHE_BUSY) {} /* it empties itself after a reset */
    ICACHE_CR |= CACHE_ENABLE;        /* despite its name, for constants too */
    RCC_AHB2ENR1 |= GPIOA_ENABLE;
    RCC_APB2ENR |= USART1_ENABLE;
    (void)RCC_AHB2ENR1, (void)RCC_APB2ENR; /* a peripheral needs a moment after its clock starts */
    usart_start(BOARD_CLOCK_HZ, GPIOA, 9, 10);
}
