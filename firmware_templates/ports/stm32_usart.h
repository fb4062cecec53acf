#ifndef STM32_USART_H
#define STM32_USART_H

#include "aotc_board.h"

/* Starts the USART at UART_BASE, on two pins of the port at `gpio`. The clocks of both must be running. */
void usart_start(uint32_t bus_hz, uint32_t gpio, uint32_t tx_pin, uint32_t rx_pin);

#endif
