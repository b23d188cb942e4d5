/* Calls that change who the process runs as, among calls on files that depend on it. */
#include "../sequence.h"

static long id(void) { return ONE_OF(-1, 0, 0, 7, 7, 8, 9, geteuid()); }

static void show_credentials(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    unsigned users[3], groups[3];
    getresuid(users, users + 1, users + 2), getresgid(groups, groups + 1, groups + 2), syscall(SYS_capget, &header, sets);
    for (int i = 0; i < 3; i++) printf(" %u:%u", users[i], groups[i]);
    printf(" %ld:%ld", syscall(SYS_setfsuid, -1), syscall(SYS_setfsgid, -1));
    for (int i = 0; i < 2; i++) printf(" %x/%x/%x", sets[i].effective, sets[i].permitted, sets[i].inheritable);
}

static void on_capabilities(void) {
    struct __user_cap_header_struct header = {pick(8) ? _LINUX_CAPABILITY_VERSION_3 : ONE_OF(0, _LINUX_CAPABILITY_VERSION_1), pick(12) ? 0 : -1};
    struct __user_cap_data_struct sets[2] = {0};
    long capability = ONE_OF(CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_SETUID, CAP_SETPCAP, 63);
    switch (pick(8)) {
    case 0 ... 2:
        CALL(capget, (long)&header, pick(8) ? (long)sets : 0), printf("%x", header.version);
        ((unsigned *)sets)[pick(3)] ^= 1u << capability % 32;
        if (pick(2)) sets[0].effective &= sets[0].permitted;
        CALL(capset, (long)&header, (long)sets);
        break;
    case 3: CALL(prctl, ONE_OF(PR_SET_KEEPCAPS, PR_SET_KEEPCAPS, PR_GET_KEEPCAPS), ONE_OF(0, 1, 1, 2)); break;
    case 4: CALL(prctl, ONE_OF(PR_CAPBSET_READ, PR_CAPBSET_DROP), capability); break;
    case 5: case 6: CALL(prctl, PR_CAP_AMBIENT, 1 + pick(5), capability); break;
    case 7: CALL(prctl, ONE_OF(PR_GET_SECUREBITS, PR_SET_SECUREBITS), ONE_OF(0, 4, 0xc, 0x10, 0x20, 0x40));
    }
}

static void on_credentials(void) {
    unsigned groups[40] = {id(), id(), 9};
    switch (pick(36)) {
    case 0: CALL(setuid, id()); break;
    case 1: CALL(setgid, id()); break;
    case 2: pick(2) ? CALL(setreuid, id(), id()) : CALL(setregid, id(), id()); break;
    case 3: case 4: CALL(setresuid, pick(2) ? -1 : id(), id(), pick(2) ? -1 : id()); break;
    case 5: CALL(setresgid, id(), id(), id()); break;
    case 6: pick(2) ? CALL(setfsuid, id()) : CALL(setfsgid, id()); break;
    case 7:
        if (CALL(setgroups, ONE_OF(0, 1, 3, 3, -1), pick(12) ? (long)groups : 8)) break;
        CALL(getgroups, ONE_OF(0, 1, 40, -1), (long)groups), printf("%u %u %u", groups[0], groups[1], groups[2]);
        break;
    case 8 ... 10: on_capabilities(); break;
    case 11: has_own_root |= !CALL(chroot, pick(2) ? (long)"." : path()); break;
    default: return on_names();
    }
    show_credentials();
}
