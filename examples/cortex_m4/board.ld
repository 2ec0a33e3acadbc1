/* As much of mps2-an386's memory as a small microcontroller has. There is no heap. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
    RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 32K
}

ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { *(.data*) } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) } > RAM
}

data_start = ADDR(.data);
data_in_flash = LOADADDR(.data);
data_size = SIZEOF(.data);
bss_start = ADDR(.bss);
bss_size = SIZEOF(.bss);
stack_limit = ALIGN(bss_start + bss_size, 4);
stack_top = ORIGIN(RAM) + LENGTH(RAM);
