/* Calls that start, signal and wait for processes. Only one process runs at a time: a child takes steps
 * when its parent writes to its socket, and the parent waits for the answer. No process id is printed. */
#include "../sequence.h"

enum { CHILDREN = 3, MAX_DEPTH = 2, FIRST_SOCKET = 50 };
static struct child { int id, socket; } children[CHILDREN];
static int depth, to_parent;
static char own_program[PAGE], *shared_page;

#define ASK(expression) asked(#expression, expression)
static long asked(const char *text, long result) {
    printf("\n%d: %s = %s", depth, text, result < 0 ? strerror(errno) : result ? "some" : "0");
    return result;
}

static const char *who(long id) {
    static const char *const names[] = {"first child", "second child", "third child"};
    for (int i = 0; i < CHILDREN; i++)
        if (id > 0 && id == children[i].id) return names[i];
    return id == getpid() ? "itself" : id == getppid() ? "parent" : id > 0 ? "another" : "none";
}

static void on_relatives(void);

static void serve_parent(void) {
    for (int order[2]; TEMP_FAILURE_RETRY(read(to_parent, order, sizeof order)) == sizeof order;) {
        next_choice = choices + order[0];
        while (order[1]--) on_relatives();
        fflush(stdout), write(to_parent, &(int){next_choice - choices}, sizeof(int));
    }
    _exit(0);
}

/* Returns once the child waits again, or has ended. A signal from it has been handled by then. */
static void let_run(struct child *child, int steps) {
    int place = next_choice - choices;
    sigset_t all, old;
    if (!child->socket) return;
    fflush(stdout), sigfillset(&all), sigprocmask(SIG_BLOCK, &all, &old);
    send(child->socket, (int[]){place, steps}, 2 * sizeof(int), MSG_NOSIGNAL);
    if (read(child->socket, &place, sizeof place) > 0) {
        next_choice = choices + place;
    } else {
        waitid(P_PID, child->id, &(siginfo_t){0}, WEXITED | WNOWAIT | __WALL);
        close(child->socket), child->socket = 0, next_choice += 8;
    }
    sigprocmask(SIG_SETMASK, &old, NULL);
}

static void start_child(struct child *child) {
    int ends[2];
    if (child->socket || depth == MAX_DEPTH || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends)) return;
    int moved[2] = {fcntl(ends[0], F_DUPFD_CLOEXEC, FIRST_SOCKET), fcntl(ends[1], F_DUPFD_CLOEXEC, FIRST_SOCKET)};
    int is_raw = !pick(3), exit_signal = ONE_OF(SIGCHLD, 0, SIGUSR1);
    close(ends[0]), close(ends[1]), fflush(stdout);
    int id = is_raw ? syscall(SYS_clone, exit_signal, 0, 0, 0) : fork();
    if (id) {
        *child = (struct child){id, moved[0]}, close(moved[1]), let_run(child, 0);
        return;
    }
    for (int number = FIRST_SOCKET; number < FIRST_SOCKET + 20; number++)
        if (number != moved[1]) close(number);
    memset(children, 0, sizeof children), depth++, to_parent = moved[1];
    serve_parent();
}

static void show_end(long id, const siginfo_t *about) { printf(" %s code %d status %d", who(id), about->si_code, about->si_status); }

static void run_program(void) {
    char *path = (char *)ONE_OF((long)"/proc/self/exe", (long)own_program, (long)"script", (long)"nested", (long)"text", (long)"file", (long)"dir", (long)"absent");
    char *words[] = {"name", "describe", pick(2) ? "" : "two words", NULL}, *variables[] = {"ONE=1", "", NULL};
    int is_borrowed = pick(2), has_variables = pick(4), status, id;
    sigset_t all, old;
    printf("\nrun %s: ", path == own_program ? "itself" : path), fflush(stdout), sigfillset(&all), sigprocmask(SIG_BLOCK, &all, &old);
    if (!(id = is_borrowed ? vfork() : fork())) sigprocmask(SIG_SETMASK, &old, NULL), execve(path, words, has_variables ? variables : NULL), _exit(errno);
    if (waitpid(id, &status, 0) == id) printf(" status %x", status);
    sigprocmask(SIG_SETMASK, &old, NULL);
}

static void on_relatives(void) {
    struct child *child = &children[pick(CHILDREN)];
    int status = 0, file, id = child->id ?: 1 << 23, signal = ONE_OF(0, SIGUSR1, SIGUSR2, SIGTERM, SIGKILL, SIGCHLD, SIGRTMIN);
    siginfo_t about = {0};
    switch (pick(28)) {
    case 0 ... 3: start_child(child); break;
    case 4 ... 9: let_run(child, 1 + pick(3)); break;
    case 10:
        /* Its children would end at a time of their own. */
        if (depth && !children[0].socket && !children[1].socket && !children[2].socket) fflush(stdout), pick(3) ? _exit(pick(3)) : (void)kill(getpid(), SIGKILL);
        break;
    case 11:
        printf("\nsignal %d ", signal), fflush(stdout);
        if (depth == MAX_DEPTH - 1 || signal != SIGTERM && signal != SIGKILL) {
            sigset_t all, old;
            sigfillset(&all), sigprocmask(SIG_BLOCK, &all, &old);
            status = pick(2) ? kill(id, signal) : sigqueue(id, signal, (union sigval){7});
            let_run(child, 0), printf("%d", status), sigprocmask(SIG_SETMASK, &old, NULL);
        }
        break;
    case 12: case 13: printf(" %s", who(ASK(wait4(ONE_OF(-1, 0, id, -id), &status, WNOHANG | ONE_OF(0, 0, __WALL, __WCLONE, WUNTRACED), NULL)))), printf(" %x", status); break;
    case 14: ASK(waitid(pick(3), id, &about, WNOHANG | ONE_OF(WEXITED, WEXITED, WEXITED | WNOWAIT, WEXITED | __WALL, 0))), show_end(about.si_pid, &about); break;
    case 15: ASK(setpgid(ONE_OF(0, id), ONE_OF(0, id, children[0].id, -1))); break;
    case 16: if (depth) ASK(setsid()); break;
    case 17: printf(" %s", who(ASK(getpgid(id)))), printf(" %s", who(ASK(getsid(id)))), printf(" %d", getpgid(id) == getpgrp()); break;
    case 18:
        if ((file = ASK(syscall(SYS_pidfd_open, id, 0))) < 0) break;
        ASK(poll(&(struct pollfd){file, POLLIN}, 1, 0)), ASK(syscall(SYS_pidfd_send_signal, file, 0, NULL, 0));
        ASK(waitid(P_PIDFD, file, &about, WEXITED | WNOHANG | __WALL)), show_end(about.si_pid, &about), close(file);
        break;
    case 19: printf("\nshared %d own %d", shared_page[pick(2)]++, own_program[PAGE - 1 - pick(2)]++); break;
    case 20: run_program(); break;
    case 21: on_process(); break;
    case 22: on_contents(); break;
    case 23: on_memory(); break;
    case 24: on_channels(); break;
    case 25: on_names(); break;
    case 26: show_own_process(); break;
    default: on_descriptor();
    }
}

/* What a program that a sequence has started finds. */
static int describe_start(char **words) {
    char text[100] = "";
    sigset_t blocked;
    struct sigaction action;
    for (; *words; words++) printf("[%s]", strchr(*words, '/') ? "path" : *words);
    for (char **variable = environ; *variable; variable++) printf("{%s}", *variable);
    for (int number = 0; number < FIRST_SOCKET + 20; number++)
        if (fcntl(number, F_GETFD) >= 0) printf(" %d", number);
    sigprocmask(SIG_BLOCK, NULL, &blocked), sigaction(SIGUSR1, NULL, &action), prctl(PR_GET_NAME, text);
    printf(" blocks %d handler %d name %s alarm %d", sigismember(&blocked, SIGUSR2), action.sa_handler == SIG_IGN, text, alarm(0));
    printf(" words %ld", read(open("/proc/self/cmdline", O_RDONLY), data, sizeof data));
    printf(" variables %ld", read(open("/proc/self/environ", O_RDONLY), data, sizeof data));
    show_own_file("limits", ""), show_own_file("status", "Name Umask Uid Gid Groups Threads SigBlk SigIgn SigCgt CapEff ");
    printf(" program %ld", readlink("/proc/self/exe", data, sizeof data));
    return 3;
}

static void prepare_relatives(void) {
    must(readlink("/proc/self/exe", own_program, sizeof own_program - 1) < 0);
    must((shared_page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED);
    const char *const scripts[][2] = {{"script", "#! %s  describe \nrest"}, {"nested", "#!script two words\n"}, {"text", "echo\n"}};
    for (int i = 0; i < 3; i++) {
        int file = open(scripts[i][0], O_WRONLY | O_CREAT, 0755);
        must(dprintf(file, scripts[i][1], own_program) < 0 || close(file));
    }
}
