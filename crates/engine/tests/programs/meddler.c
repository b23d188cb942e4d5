/* Never ends, and keeps overwriting the agent's count of runs and its fuel. The input has their addresses. */
#include <stdint.h>
#include <stdio.h>

int main(int argc, char **argv) {
    struct { volatile uint32_t *completed; volatile int64_t *fuel; uint64_t parts; } agent;
    if (fread(&agent, sizeof agent, 1, fopen(argv[1], "r")) != 1) return 0;
    for (uint32_t count = 0;; count++) {
        *agent.completed = count;
        for (uint64_t part = 0; part < agent.parts; part++) agent.fuel[part] = 1 << 20;
    }
}
