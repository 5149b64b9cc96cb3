#include <string.h>

#include "entry.h"

void wl_enter(void);

__asm__(".text\n"
        ".globl wl_enter\n"
        ".type wl_enter, @function\n"
        "wl_enter:\n"
        "  .cfi_startproc\n"
        "  endbr64\n"
        "  sub $56, %rsp\n"
        "  .cfi_adjust_cfa_offset 56\n"
        "  mov %rdi, (%rsp); mov %rsi, 8(%rsp); mov %rdx, 16(%rsp)\n"
        "  mov %rcx, 24(%rsp); mov %r8, 32(%rsp); mov %r9, 40(%rsp)\n"
        "  mov %r11, %rdi; mov %rsp, %rsi; lea 64(%rsp), %rdx; mov 56(%rsp), %rcx\n"
        "  call wl_dispatch\n"
        "  add $56, %rsp\n"
        "  .cfi_adjust_cfa_offset -56\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size wl_enter, . - wl_enter\n");

void wl_write_redirection(uint8_t *function, uint8_t trampoline[WL_TRAMPOLINE_BYTES],
                          struct wl_entry *entry)
{
    void (*target)(void) = wl_enter;
    memcpy(trampoline, "\x49\xbb", 2); /* movabs $entry, %r11 */
    memcpy(trampoline + 2, &entry, 8);
    memcpy(trampoline + 10, "\xff\x25\0\0\0\0", 6); /* jmp *target(%rip) */
    memcpy(trampoline + 16, &target, 8);
    int32_t distance = trampoline - (function + WL_JUMP_BYTES);
    function[0] = 0xe9;
    memcpy(function + 1, &distance, 4);
}
