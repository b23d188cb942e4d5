define(LIMIT, 10)
integer function mean(x)
for (i = 1; i <= LIMIT; i = i + 1) {
  if (x(i) > 0 & i != 2) next
  else { write(6, "done") ; break }
}
repeat x = x - 1 until (x < 0)
switch (i) { case 1, 2: j = 1 ; default: j = 2 }
return (j)
end
