  .org 0x100
  .equ limit, 10
  .flag ready, 0x20.1
start: mov a, #limit+2
  mov dptr, #text
  jb ready, start
  cjne a, #3, start
text: .byte "hello", 0
  .word start
