/* An STM32H743 or H753 on a Nucleo-144. The core runs from the PLL, fed by the internal 64 MHz oscillator, at up to
 * 400 MHz, which every revision of the chip allows. USART3 on PD8 and PD9 is wired to the ST-LINK. */
#include "stm32_usart.h"

#define RCC_CR REGISTER(0x58024400)
#define RCC_CFGR REGISTER(0x58024410)
#define RCC_D1CFGR REGISTER(0x58024418)
#define RCC_D2CFGR REGISTER(0x5802441c)
#define RCC_D3CFGR REGISTER(0x58024420)
#define RCC_PLLCKSELR REGISTER(0x58024428)
#define RCC_PLLCFGR REGISTER(0x5802442c)
#define RCC_PLL1DIVR REGISTER(0x58024430)
#define RCC_AHB4ENR REGISTER(0x580244e0)
#define RCC_APB1LENR REGISTER(0x580244e8)
#define PWR_CSR1 REGISTER(0x58024804)
#define PWR_CR3 REGISTER(0x5802480c)
#define PWR_D3CR REGISTER(0x58024818)
#define FLASH_ACR REGISTER(0x52002000)
#define DBGMCU_IDCODE REGISTER(0x5c001000)
#define AXI_SRAM_ISSUING REGISTER(0x51008108)
#define GPIOD 0x58020c00u

enum { SUPPLY_IS_LDO = 1 << 1, SUPPLY_FIELDS = 7, VOLTAGE_SCALE_1 = 3 << 14, VOLTAGE_READY = 1 << 13 };
enum { PLL_M = 8, PLL_P = 2, PLL_N = BOARD_CLOCK_HZ / (64000000 / PLL_M / PLL_P) };
enum { PLL_INPUT_4_TO_8_MHZ = 2 << 2, PLL_P_ENABLE = 1 << 16, PLL_N_AND_P = 0xffff };
enum { PLL_ON = 1 << 24, PLL_READY = 1 << 25, CLOCK_IS_PLL = 3, AHB_BY_2 = 8, APB_BY_2 = 4 };
enum { FLASH_AT_200_MHZ = 2 | 2 << 4 }; /* the wait states, and the delay for programming */
enum { GPIOD_ENABLE = 1 << 3, USART3_ENABLE = 1 << 18, REVISION_X = 0x2000 };

static void raise_voltage(void) {
    PWR_CR3 = (PWR_CR3 & ~(uint32_t)SUPPLY_FIELDS) | SUPPLY_IS_LDO; /* the voltage is fixed until this is written */
    while (!(PWR_CSR1 & VOLTAGE_READY)) {}
    PWR_D3CR |= VOLTAGE_SCALE_1;
    (void)PWR_D3CR;
    while (!(PWR_D3CR & VOLTAGE_READY)) {}
}

static void raise_clocks(void) {
    RCC_PLLCKSELR = PLL_M << 4;
    RCC_PLLCFGR = PLL_INPUT_4_TO_8_MHZ | PLL_P_ENABLE;
    RCC_PLL1DIVR = (RCC_PLL1DIVR & ~(uint32_t)PLL_N_AND_P) | (PLL_N - 1) | (PLL_P - 1) << 9;
    RCC_CR |= PLL_ON;
    while (!(RCC_CR & PLL_READY)) {}
    FLASH_ACR = FLASH_AT_200_MHZ;
    (void)FLASH_ACR;
    RCC_D1CFGR = AHB_BY_2 | APB_BY_2 << 4;
    RCC_D2CFGR = APB_BY_2 << 4 | APB_BY_2 << 8;
    RCC_D3CFGR = APB_BY_2 << 4;
    RCC_CFGR |= CLOCK_IS_PLL;
    while ((RCC_CFGR >> 3 & 7) != CLOCK_IS_PLL) {}
}

void board_start(void) {
    if (DBGMCU_IDCODE >> 16 < REVISION_X) AXI_SRAM_ISSUING = 1; /* an erratum: two reads at once may be corrupted */
    raise_voltage();
    raise_clocks();
    RCC_AHB4ENR |= GPIOD_ENABLE;
    RCC_APB1LENR |= USART3_ENABLE;
    (void)RCC_AHB4ENR, (void)RCC_APB1LENR; /* a peripheral needs a moment after its clock starts */
    usart_start(BOARD_CLOCK_HZ / 4, GPIOD, 8, 9);
}
