/* The port in the unicorn emulator, where one address stands for the link and nothing is counted. */
#include "aotc_board.h"

void board_start(void) {}

int aotc_port_read(void) { return (int)REGISTER(MAILBOX); }

void aotc_port_write(uint8_t byte) { REGISTER(MAILBOX) = byte; }

uint32_t aotc_port_counter(void) { return 0; }
