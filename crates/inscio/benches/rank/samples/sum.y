%{
int total;
%}
%union { int number; char *text; }
%token <number> NUMBER 300
%type <number> sum
%left '+' '-'
%start list
%%
list: | list sum ';' { total += $2; } | error ';' ;
sum: NUMBER | sum '+' sum { $$ = $1 + $<number>3; } | '-' sum %prec '+' { $$ = -$2; } ;
%%
