/* One behaviour of Linux for each name. Usage: cases INPUT NAME. */
#include "../alike/input.h"
#include <libgen.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <time.h>

static char text[1 << 16], *path;
static int ends[2];
static volatile char *view;

static int file_with(const char *name, const char *content) {
    int file = open(name, O_RDWR | O_CREAT, 0644);
    return pwrite(file, content, strlen(content), 0) < 0 ? -1 : file;
}
static void read_when_ready(void) {
    SHOW(poll(&(struct pollfd){ends[0], POLLIN}, 1, 400));
    SHOW(read(ends[0], text, 128));
}
static void map_input(void) { view = mmap(NULL, 4 * 4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0); }

/* These crash. */
static void past_end(void) { map_input(), SHOW(view[4095]), SHOW(view[4096]); }
static void read_only(void) { map_input(), view[0] = 1; }
static void unmapped_input(void) { map_input(), munmap((void *)view, 4096), SHOW(view[0]); }
static void freed_block(void) { view = malloc(1 << 20), view[0] = 1, free((void *)view), SHOW(view[0]); }
static void past_break(void) {
    view = sbrk(0);
    if (input[0] == 'a') sbrk(1 << 16);
    view[8192] = 1;
}
static void grow_heap(void) { view = sbrk(1 << 16), view[8192] = 1; }
static void given_back(void) { sbrk(-(1 << 16)), SHOW(view[8192]); }

/* The agent models these. */
static void fill_pipe(void) { pipe(ends), write(ends[1], "queued", 6); }
static void make_semaphore(void) { ends[0] = eventfd(3, EFD_SEMAPHORE); }
static void read_counter(void) { read_when_ready(), SHOW(text[0]); }
static void full_folder(void) { mkdir("a", 0755), file_with("a/f", ""), SHOW(rmdir("a")), SHOW(unlink("a/f")), SHOW(rmdir("a")); }
static void slash(void) { file_with("f", ""), SHOW(open("f/", O_RDONLY)), SHOW(open("g/", O_WRONLY | O_CREAT, 0644)); }
static void make_link(void) { symlink("later", "link"); }
static void through_link(void) { file_with("later", "text"), SHOW(read(open("link", O_RDONLY), text, 99)); }
static void sent_file(void) { fflush(stdout), SHOW(sendfile(1, open(path, O_RDONLY), NULL, 99)); }
static void dropped_pages(void) { map_input(), SHOW(madvise((void *)view, 4096, MADV_DONTNEED)), SHOW(view[0]); }
static void rewritten_output(void) { write(1, "first", 5), lseek(1, 1, SEEK_SET), write(1, "o", 1), lseek(1, 9, SEEK_SET), write(1, "!", 1); }
static void few_descriptors(void) { SHOW(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4})), SHOW(dup(0)), SHOW(dup(0)); }
static void time_left(void) {
    struct timeval left = {0, 2000};
    select(0, NULL, NULL, NULL, &left), SHOW(left.tv_usec);
}
static void sleep_is_no_work(void) { usleep(300000), SHOW(clock() > CLOCKS_PER_SEC / 4); }
static sem_t semaphore;
static void post(int signal) { sem_post(&semaphore); }
static void restarted_wait(void) { sem_init(&semaphore, 0, 0), signal(SIGALRM, post), ualarm(2000, 0), SHOW(sem_wait(&semaphore)); }
static void no_socket_file(void) {
    struct sockaddr_un address = {AF_UNIX, "absent"};
    SHOW(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
}
static sigset_t only(int signal) {
    sigset_t set;
    return sigemptyset(&set), sigaddset(&set, signal), set;
}
static void raise_blocked(void) {
    sigset_t set = only(SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL), raise(SIGUSR1);
}
static void still_pending(void) {
    sigset_t set;
    sigpending(&set), SHOW(sigismember(&set, SIGUSR1));
}
static void map_writable(void) { view = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file_with("f", "text"), 0); }
static void zeroes_over_file(void) { mmap((void *)view, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), SHOW(view[0]); }
static void write_only(void) { SHOW(mprotect((void *)view, 4096, PROT_WRITE)), SHOW(view[0]); }
static void guard_page(void) {
    view = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SHOW(madvise((void *)view, 4096, 102)), SHOW(write(file_with("f", ""), (void *)view, 1)), SHOW(view[4096]++);
}
static void shut_in(void) {
    SHOW(syscall(444, NULL, 0, 1) > 0);
    long ruleset = syscall(444, &(uint64_t){1}, 8, 0);
    if (ruleset >= 0) SHOW(syscall(446, ruleset, 0));
}

/* It hands these over. */
static void fill_packets(void) { socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), write(ends[1], "one", 3), write(ends[1], "two", 3); }
static void start_timer(void) { timerfd_settime(ends[0] = timerfd_create(CLOCK_MONOTONIC, 0), 0, &(struct itimerspec){{0}, {0, 300000000}}, NULL); }
static void make_signal_file(void) {
    sigset_t set = only(SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL), ends[0] = signalfd(-1, &set, 0);
}
static void read_signal(void) { raise(SIGUSR1), read_when_ready(); }
static void watch_folder(void) { mkdir("w", 0755), inotify_add_watch(ends[0] = inotify_init(), "w", IN_CREATE); }
static void read_change(void) { file_with("w/f", ""), read_when_ready(); }
static void start_child(void) {
    pipe(ends);
    if (!fork()) usleep(200000), write(ends[1], "late", 4), _exit(0);
}
static void address_limit(void) { setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20}), SHOW(malloc(128 << 20) == NULL); }
static void own_maps(void) { SHOW(open("/proc/self/maps", O_RDONLY)); }
static void full_pipe(void) { pipe2(ends, O_NONBLOCK), SHOW(write(ends[1], text, sizeof text)), SHOW(write(ends[1], text, 1)); }
static void mapped_and_written(void) {
    int file = file_with("f", "old");
    view = mmap(NULL, 3, PROT_READ, MAP_SHARED, file, 0), pwrite(file, "n", 1, 0), SHOW(view[0]);
}
static void full_device(void) { SHOW(write(open("/dev/full", O_WRONLY), "x", 1)); }
static void unknown_request(void) { SHOW(ioctl(open(path, O_RDONLY), 0x1234, text)); }
static pthread_mutex_t robust;
static void *die_holding(void *nothing) { return pthread_mutex_lock(&robust), NULL; }
static void dead_owner(void) {
    pthread_mutexattr_t kind;
    pthread_t thread;
    pthread_mutexattr_init(&kind), pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST), pthread_mutex_init(&robust, &kind);
    pthread_create(&thread, NULL, die_holding, NULL), pthread_join(thread, NULL), SHOW(pthread_mutex_lock(&robust));
}
static void unknown_instruction(void) { __asm__ volatile(".byte 0x0f, 0x04"); }

#define CASE(after, ...) {#after, after, __VA_ARGS__}
static const struct { const char *name; void (*after)(void), (*before)(void); } CASES[] = {
    CASE(past_end), CASE(read_only), CASE(unmapped_input), CASE(freed_block), CASE(past_break), CASE(given_back, grow_heap),
    {"queued_bytes", read_when_ready, fill_pipe}, CASE(read_counter, make_semaphore), CASE(full_folder), CASE(slash),
    CASE(through_link, make_link), CASE(sent_file), CASE(dropped_pages), CASE(rewritten_output), CASE(few_descriptors),
    CASE(time_left), CASE(sleep_is_no_work), CASE(restarted_wait), CASE(no_socket_file), CASE(still_pending, raise_blocked),
    CASE(zeroes_over_file, map_writable), CASE(write_only, map_writable), CASE(guard_page), CASE(shut_in),
    {"queued_packets", read_when_ready, fill_packets}, {"timer", read_when_ready, start_timer}, CASE(read_signal, make_signal_file),
    CASE(read_change, watch_folder), {"child", read_when_ready, start_child}, CASE(address_limit), CASE(own_maps), CASE(full_pipe),
    CASE(mapped_and_written), CASE(full_device), CASE(unknown_request), CASE(dead_owner), CASE(unknown_instruction),
};

int main(int argc, char **argv) {
    int index = 0;
    while (strcmp(CASES[index].name, argv[2])) index++;
    path = argv[1];
    if (chdir(dirname(strdup(path)))) return 2;
    if (CASES[index].before) CASES[index].before();
    take_input(argv);
    CASES[index].after();
}
