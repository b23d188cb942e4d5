/* A library of functions that take other things than just an input, and of buggy ones that do not. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct parser { int magic, state; int *depth; char text[600]; int line; };

static int *volatile nowhere, *volatile table;

void set_up(void) { table = calloc(256, sizeof *table); }

/* Correct, if they are called properly. */
int with_handle(struct parser *parser) { return parser->depth ? ++*parser->depth : 0; }
int getter(struct parser *parser) { return parser->line; }
void initialise(struct parser *parser) { *parser = (struct parser){.line = 1}; }
int data_second(int flags, const char *data, size_t size) { return size ? data[0] + flags : 0; }
void with_result(const char *data, size_t size, size_t *used) { *used = size; }
int after_set_up(const unsigned char *data, size_t size) { return *table + (size ? *data : 0); }
void path_and_result(const char *path, int *first) { *first = getc(fopen(path, "r")); }

/* The same, but only some inputs show what they need. */
int guarded_handle(struct parser *parser) { return parser->magic == 0x21676162 ? *parser->depth : 0; }
void rare_result(const char *data, size_t size, int flags, int *error) {
    if (size > 3 && !memcmp(data, "bag!", 4)) *error = 1;
}
int near_getter(struct parser *parser) { return parser->text[8]; }
void asserting(struct parser *parser) { if (parser->magic != 12345) abort(); }

/* Each has a bug on an input that starts with "bag!". */
static int is_bad(const char *data, size_t size) { return size > 3 && !memcmp(data, "bag!", 4); }

void optional_result(const char *data, size_t size, int *used) {
    if (is_bad(data, size)) *nowhere = 1;
    if (used) *used = size;
}
void stored_pointer(const char *data, size_t size) {
    if (size >= 16 && is_bad(data, size)) **(int **)(data + 8) = 1;
}
void string_only(const char *text) {
    char name[8];
    if (!strncmp(text, "bag!", 4)) puts(strcpy(name, text));
}
int unchecked_header(const volatile char *data, size_t size) { return data[0] ? data[20] : size; }
int needs_colon(const char *text) { return strchr(text, ':')[1]; }

/* Correct: it owns the buffer that it is given. */
void owner(char *data, size_t size) { free(data); }
