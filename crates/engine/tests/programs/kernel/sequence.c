/* Makes the system calls that its input picks, with ordinary and odd arguments, and prints what each
 * gives. The first byte picks a family. Nothing that it prints depends on addresses or on the time.
 * It works in a folder beside its input. */
#include "sequence.h"

#include "sequence/descriptors.c"
#include "sequence/names.c"

#include "sequence/addresses.c"
#include "sequence/channels.c"
#include "sequence/contents.c"
#include "sequence/credentials.c"
#include "sequence/memory.c"
#include "sequence/process.c"

#include "sequence/proc.c"
#include "sequence/relatives.c"

static void (*const FAMILIES[])(void) = {on_names, on_channels, on_memory, on_process, on_contents, on_credentials, on_proc, on_relatives, on_addresses};

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "describe")) return describe_start(argv);
    static char output[1 << 12];
    setvbuf(stdout, output, _IOLBF, sizeof output);
    for (size_t i = 0; i < sizeof data; i++) data[i] = 'a' + i % 23;
    input_path = strdup(argv[1]);
    must(chdir(dirname(argv[1])) || mkdir("own", 0755) || mkdir("own/work", 0755) || chmod("own/work", 0777) || chdir("own/work"));
    prepare_files(), prepare_contents(), prepare_channels(), prepare_memory(), prepare_signals(), prepare_relatives();

    int input = open(input_path, O_RDONLY);
    long size = read(input, choices, sizeof choices);
    must(dup2(input, 11) < 0 || close(input));
    void (*family)(void) = FAMILIES[pick(sizeof FAMILIES / sizeof *FAMILIES)];
    if (family == on_names || family == on_contents || family == on_credentials || family == on_relatives) open_more_files();
    /* A step that takes more choices than this gets zeroes. */
    while (next_choice + 24 < choices + size) family();
    puts("");
}
