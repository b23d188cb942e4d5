%%{
machine words;
action seen { count++; }
word = [a-z]+ >seen;
main := (word . ' '* | digit{2,3} %seen | 'if'i)** :>> '\n';
write data;
write exec;
}%%
