/* Start-up and output for qemu's mps2-an386, by semihosting. On a real board, use its vendor's. */
    .syntax unified
    .thumb

    .section .vectors, "a"
    .word stack_top, reset, fail, fail, fail, fail, fail

    .text
    .global reset, board_print, board_stack_used
    .equ PAINT, 0xA5

    .thumb_func
reset:
    ldr r0, =0xE000ED88         /* CPACR: turn the FPU on */
    ldr r1, =0xF << 20
    str r1, [r0]
    dsb
    isb
    ldr r0, =data_start
    ldr r1, =data_in_flash
    ldr r2, =data_size
    bl memcpy
    ldr r0, =bss_start
    movs r1, #0
    ldr r2, =bss_size
    bl memset
    ldr r0, =stack_limit
    movs r1, #PAINT
1:  strb r1, [r0], #1
    cmp sp, r0
    bne 1b
    bl main
    ldr r1, =0x20026            /* ADP_Stopped_ApplicationExit */
    cbz r0, stop
    .thumb_func
fail:
    ldr r1, =0x20023            /* ADP_Stopped_RunTimeErrorUnknown */
stop:
    movs r0, #0x18              /* SYS_EXIT */
    bkpt 0xAB

    .thumb_func
board_print:
    mov r1, r0
    movs r0, #4                 /* SYS_WRITE0 */
    bkpt 0xAB
    bx lr

    .thumb_func
board_stack_used:
    ldr r1, =stack_limit - 4
1:  ldr r0, [r1, #4]!
    cmp r0, #PAINT * 0x01010101
    beq 1b
    ldr r0, =stack_top
    subs r0, r1
    bx lr
