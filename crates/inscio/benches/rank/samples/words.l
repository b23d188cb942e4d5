%option noyywrap
%x QUOTED
DIGIT [0-9]
%%
{DIGIT}+(\.{DIGIT}{1,3})? return 1;
^[[:alpha:]_]+/"(" { return 2; }
\" BEGIN(QUOTED);
<QUOTED>[^"\n]*|\\. ;
<<EOF>> return 0;
%%
