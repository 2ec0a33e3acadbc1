/* Start-up for a Cortex-M with newlib's semihosting library, which supplies the rest. */
#include <stdint.h>
#include <unistd.h>

enum { FAULT_EXIT = 99 };

extern char __stack[];
void _start(void);

static void reset(void) {
    volatile uint32_t *coprocessor_access = (volatile uint32_t *)0xE000ED88;
    *coprocessor_access |= 0xFU << 20; /* turns the FPU on */
    __asm__ volatile("dsb\n\tisb");
    _start();
}

static void fault(void) { _exit(FAULT_EXIT); }

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {__stack, {reset, fault, fault, fault, fault, fault}};
