/* What main.c needs from the board. board.S provides it for qemu's mps2-an386. */
#ifndef BOARD_H
#define BOARD_H

void board_print(const char *text);

#endif
