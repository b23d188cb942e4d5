LIMIT = 10
* = $1000
start: ldx #0
loop: lda text,x
  sta ($20),y
  inx
  cpx #LIMIT+2*3
  bne loop
  jmp start
text: .byte "hello", 0, <start, >start
  .word start
