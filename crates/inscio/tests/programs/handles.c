// A library whose functions need a handle, an earlier call, or more than six arguments.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct parser {
    int *mode;
    char scratch[200];
};

static int initializations;

int LLVMFuzzerInitialize(int *count, char ***words) {
    initializations += *count == 1 && (*words)[0] && !(*words)[1];
    return 0;
}

int is_licensed(void) { return 1; }

int parse(const char *bytes, size_t length) {
    if (initializations == 1 && length >= 4 && !memcmp(bytes, "boom", 4)) *(volatile int *)8 = 1;
    return 0;
}

int LLVMFuzzerTestOneInput(const char *bytes, size_t length) { return parse(bytes, length); }

struct parser *parser_new(int mode) {
    struct parser *parser = calloc(1, sizeof *parser);
    *(parser->mode = malloc(sizeof mode)) = mode;
    return parser;
}

int parser_feed(struct parser *parser, const char *bytes, size_t length) {
    return *parser->mode == 0 ? parse(bytes, length) : 0;
}

void parser_open(const char *name, struct parser **result) { *result = parser_new(strcmp(name, "a \"b\"")); }

void parser_init(struct parser *parser) {
    static int mode;
    parser->mode = &mode;
    memset(parser->scratch, 1, 16);
}

int feed_late(int a, int b, int c, int d, int e, long minus, struct parser *parser, char **bytes, size_t *length) {
    return minus == -6 ? parser_feed(parser, *bytes, *length) : 0;
}

// It refuses most inputs.
char *load(const char *bytes, size_t length) { return strncmp(bytes, "good", 4) ? NULL : strdup(bytes + 4); }

int walk(const char *document) { return *document && parse(document + 1, strlen(document + 1)); }

// With optimisation it leaves no frame.
void *small_new(void) { return calloc(1, 24); }

void copy_all(char *to, const char *bytes, size_t length) {
    if (length > 30 && *bytes == '!') memset(to, 1, bytes[1] == '!' ? 4 << 20 : 30);
}
