/* One behaviour of Linux for each name. Usage: cases INPUT NAME. */
#include "../alike/input.h"
#include <dirent.h>
#include <dlfcn.h>
#include <ftw.h>
#include <grp.h>
#include <ifaddrs.h>
#include <libgen.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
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
static void closed_library(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*root)(double) = dlsym(library, "cbrt");
    SHOW(root(8)), dlclose(library), SHOW(root(8));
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
static void full_device(void) { SHOW(write(open("/dev/full", O_WRONLY), "x", 1)); }
static long count;
static int delete_one(const char *name, const struct stat *about, int kind, struct FTW *place) { return count += about->st_mode, remove(name); }
static void extracted_tree(void) {
    mkdir("a", 0700), mkdir("a/b", 0755), file_with("a/b/f", "text"), SHOW(symlink("b/f", "a/l")), SHOW(link("a/b/f", "a/h")), SHOW(mkfifo("a/p", 0600));
    SHOW(lchown("a/l", getuid(), getgid())), SHOW(chmod("a", 02755)), SHOW(rename("a", "c")), SHOW(read(open("c/l", O_RDONLY), text, 99));
    SHOW(nftw("c", delete_one, 9, FTW_DEPTH | FTW_PHYS)), SHOW(count);
}
static void add_files(int number) {
    mkdir("many", 0755);
    while (number--) sprintf(text, "many/%d", number), close(file_with(text, "x"));
}
static void many_files(void) { add_files(3000), SHOW(nftw("many", delete_one, 9, FTW_DEPTH | FTW_PHYS)), SHOW(count); }
static int open_one(const char *name, const struct stat *about, int kind, struct FTW *place) { return close(open(name, O_RDONLY)), ++count == 6000; }
/* Over two runs, it asks for more names than are remembered. */
static void many_real_paths(void) {
    SHOW(nftw("/usr/include", open_one, 9, FTW_PHYS)), SHOW(count);
    for (int i = 0; i < 30000; i++) sprintf(text, "/usr/%s-%d", input, i), count += access(text, F_OK);
    SHOW(count);
}
static void long_path(void) {
    char *end = text;
    do end = memset(end, 'n', 200) + 200, *end++ = '/', count++;
    while (!mkdir(text, 0755));
    SHOW(-count);
}
static void fill_folder(void) { add_files(40); }
static void renamed_while_listing(void) {
    DIR *folder = opendir("many");
    for (struct dirent *entry; (entry = readdir(folder));)
        sprintf(text, "%s.new", entry->d_name), count += !renameat(dirfd(folder), entry->d_name, dirfd(folder), text);
    SHOW(count);
}
static void begin_listing(void) { fill_folder(), getdents64(ends[0] = open("many", O_RDONLY), text, 240); }
static void resumed_listing(void) { SHOW(getdents64(ends[0], text, sizeof text)), SHOW(getdents64(ends[0], text, sizeof text)); }
static void leave_no_folder(void) { mkdir("gone", 0755), chdir("gone"), rmdir("../gone"); }
static void deleted_working_folder(void) { SHOW(getcwd(text, 99) ? 0 : -1), SHOW(mkdir("a", 0755)), SHOW(access(".", F_OK)); }
static void make_sparse(void) { pwrite(ends[0] = file_with("f", ""), "x", 1, 3 * 4096); }
static void sparse_file(void) {
    struct stat about;
    SHOW(lseek(ends[0], 0, SEEK_DATA)), pwrite(ends[1] = file_with("g", "x"), "x", 1, 5 * 4096), SHOW(lseek(ends[1], 0, SEEK_HOLE));
    fstat(ends[1], &about), SHOW(about.st_blocks);
}
static void take_lock(void) { flock(ends[0] = file_with("f", ""), LOCK_EX); }
static void *wait_for_lock(void *nothing) { return SHOW(flock(file_with("f", ""), LOCK_SH)), NULL; }
static void awaited_lock(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_lock, NULL), usleep(2000), puts("closing"), close(ends[0]), pthread_join(thread, NULL);
}
static void sent_to_pipe(void) { pipe(ends), SHOW(sendfile(ends[1], open(path, O_RDONLY), NULL, 99)), SHOW(read(ends[0], text, 99)), puts(text); }
static void dropped_privileges(void) {
    mkdir("jail", 0755), file_with("jail/f", ""), SHOW(chroot("jail")), SHOW(initgroups("nobody", 7)), SHOW(setgid(7)), SHOW(setuid(7));
    SHOW(open("/../f", O_RDONLY)), SHOW(open("/f", O_WRONLY)), SHOW(setuid(0)), SHOW(getcwd(text, 99) ? 0 : -1);
}
static void fill_packets(void) { socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), write(ends[1], "one", 3), write(ends[1], "two", 3); }
static void start_timer(void) { timerfd_settime(ends[0] = timerfd_create(CLOCK_MONOTONIC, 0), 0, &(struct itimerspec){{0}, {0, 300000000}}, NULL); }
static void make_signal_file(void) {
    sigset_t set = only(SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL), ends[0] = signalfd(-1, &set, 0);
}
static void read_signal(void) { raise(SIGUSR1), read_when_ready(); }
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
static void own_stack(void) {
    pthread_attr_t about;
    char *start;
    size_t size;
    map_input(), SHOW(pthread_getattr_np(pthread_self(), &about)), pthread_attr_getstack(&about, (void **)&start, &size), SHOW((size_t)((char *)&size - start) < size);
}
static void huge_reservation(void) {
    view = mmap(NULL, 1L << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    SHOW(mprotect((char *)view + (1L << 39), 4096, PROT_READ | PROT_WRITE)), SHOW(view[1L << 39]++), SHOW(munmap((void *)view, 1L << 40));
}
static char *hinted[100];
static void map_all_over(void) {
    for (long i = 0; i < 100; i++) hinted[i] = mmap((void *)(i * 0xe000000000), 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *hinted[i] = i;
}
static void random_hints(void) {
    for (int i = 0; i < 100; i++) count += *hinted[i], munmap(hinted[i], 4096);
    map_all_over(), SHOW(count);
}
static void shared_segment(void) {
    SHOW(shmget(7, 9, 0600)), SHOW((ends[0] = shmget(7, 5000, IPC_CREAT | 0600)) >= 0), SHOW(shmget(7, 9000, 0)), SHOW(shmget(7, 9, IPC_CREAT | IPC_EXCL));
    view = shmat(ends[0], NULL, 0), view[0] = 1, fflush(stdout);
    if (!fork()) shmdt((void *)view), view = shmat(shmget(7, 0, 0), NULL, 0), view[8000] = view[0] + 1, _exit(0);
    wait(NULL), SHOW(shmctl(ends[0], IPC_RMID, NULL)), SHOW(view[8000]), SHOW(shmdt((void *)view)), SHOW(shmget(7, 9, 0));
}
static void *read_first_end(void *nothing) { return SHOW(read(ends[0], text, 9)), NULL; }
static void closed_under_reader(void) {
    pthread_t thread;
    pipe(ends), pthread_create(&thread, NULL, read_first_end, NULL), usleep(100000);
    close(ends[0]), open(path, O_RDONLY), write(ends[1], "x", 1), pthread_join(thread, NULL), signal(SIGPIPE, SIG_IGN), SHOW(write(ends[1], "x", 1));
}
static void short_sleeps(void) { fflush(stdout), SHOW(system("for i in $(seq 40); do sleep 0.001; done; echo end")); }
static void *echo(void *nothing) { while (read(ends[1], text, 1) > 0) write(ends[1], text, 1); }
static void busy_threads(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), pthread_create(&(pthread_t){0}, NULL, echo, NULL);
    if (!fork()) usleep(1000), _exit(3);
    int status;
    while (!waitpid(-1, &status, WNOHANG)) write(ends[0], "x", 1), read(ends[0], &count, 1);
    SHOW(status);
}
static void *leave_when_told(void *nothing) { write(ends[1], "x", 1), read(ends[1], text, 1), _exit(0); }
static void killed_threads(void) {
    int child, status;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (!(child = fork())) pthread_create(&(pthread_t){0}, NULL, leave_when_told, NULL), pause();
    read(ends[0], text, 1), kill(child, SIGKILL), write(ends[0], "x", 1), wait(&status), SHOW(status);
}
static void *kill_own_process(void *nothing) { kill(getpid(), SIGKILL), *(volatile char *)0 = 1; }
static void killed_itself(void) {
    int status;
    if (!fork()) pthread_create(&(pthread_t){0}, NULL, kill_own_process, NULL), pause();
    wait(&status), SHOW(status);
}
static void new_folder(void) {
    struct stat about;
    mkdir("a", 0755), file_with("a/f", ""), stat("a", &about), SHOW(about.st_size), SHOW(about.st_blocks);
}
static void other_mount(void) { file_with("f", ""), SHOW(rename("f", "/tmp/moved")), SHOW(link("f", "/tmp/linked")); }
static void no_privilege(void) {
    SHOW(mknod("c", S_IFCHR | 0600, 0x103)), SHOW(mknod("/tmp/c", S_IFCHR | 0600, 0)), SHOW(mknod("z", S_IFCHR | 0600, 0));
    SHOW(setpriority(PRIO_PROCESS, 0, -20)), SHOW(setrlimit(RLIMIT_CORE, &(struct rlimit){9, 9}));
    struct stat about;
    fchmod(ends[0] = file_with("f", ""), 04755), write(ends[0], "x", 1), fstat(ends[0], &about), SHOW(about.st_mode);
    SHOW(kill(23222, 0)), SHOW(access("/proc/self/absent", F_OK));
}
static void probed_kernel(void) {
    SHOW(syscall(SYS_seccomp, 0, 1, NULL)), SHOW(syscall(SYS_seccomp, 1, 1, NULL)), SHOW(syscall(SYS_seccomp, 1, 1 << 20, NULL));
    SHOW(syscall(SYS_seccomp, 2, 0, &(unsigned){0x7ffc0000})), SHOW(syscall(SYS_seccomp, 3, 0, text)), SHOW(text[0]);
    SHOW(ioctl(open(path, O_RDONLY), BLKSSZGET, text)), SHOW(read(open("/proc/net/tcp", O_RDONLY), text, sizeof text));
    SHOW(syscall(SYS_get_mempolicy, ends, text, 1024, NULL, 0)), SHOW(sched_setaffinity(0, 128, memset(text, 0xff, 128)));
}
static void small_buffer(void) {
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), SHOW(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){8000}, sizeof(int)));
    SHOW(write(ends[0], text, sizeof text));
}
static void interfaces(void) {
    struct ifaddrs *each;
    for (SHOW(getifaddrs(&each)); each; each = each->ifa_next) printf("%s %d\n", each->ifa_name, each->ifa_addr ? each->ifa_addr->sa_family : 0);
}
static void timer_signal(void) {
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer), timer_settime(timer, 0, &(struct itimerspec){{0}, {0, 2000000}}, NULL);
    read_when_ready(), SHOW(((struct signalfd_siginfo *)text)->ssi_code);
}
static struct io_uring_params ring;
static struct io_uring_sqe *requests;
#define IN_RING(offset) (*(volatile unsigned *)(view + (offset)))
static void make_ring(void) {
    if ((ends[0] = syscall(SYS_io_uring_setup, 4, &ring)) < 0) return;
    view = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ends[0], IORING_OFF_SQ_RING);
    requests = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ends[0], IORING_OFF_SQES);
    epoll_ctl(ends[1] = epoll_create1(0), EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN});
}
static void make_polled_ring(void) { ring.flags = IORING_SETUP_SQPOLL, make_ring(); }
static int submit(struct io_uring_sqe request) {
    unsigned index = IN_RING(ring.sq_off.tail) & IN_RING(ring.sq_off.ring_mask);
    requests[index] = request, IN_RING(ring.sq_off.array + 4 * index) = index, IN_RING(ring.sq_off.tail)++, __sync_synchronize();
    if (!ring.flags || IN_RING(ring.sq_off.flags) & IORING_SQ_NEED_WAKEUP) syscall(SYS_io_uring_enter, ends[0], 1, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0);
    while (epoll_wait(ends[1], &(struct epoll_event){0}, 1, -1) < 1) continue;
    return IN_RING(ring.cq_off.cqes + 16 * (IN_RING(ring.cq_off.head)++ & IN_RING(ring.cq_off.ring_mask)) + 8);
}
static void use_ring(void) {
    if (!requests) return (void)puts("this machine allows no ring");
    for (int round = 0; round < 3; round++) {
        int file = submit((struct io_uring_sqe){IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (long)(round ? path : "absent")});
        SHOW(submit((struct io_uring_sqe){IORING_OP_READV, .fd = file < 0 ? open(path, O_RDONLY) : file, .off = 1, .addr = (long)&(struct iovec){text, 9}, .len = 1})), puts(text);
        SHOW(submit((struct io_uring_sqe){IORING_OP_EPOLL_CTL, .fd = ends[1], .off = 0, .addr = (long)&(struct epoll_event){0}, .len = EPOLL_CTL_MOD}));
    }
}
static void new_ring(void) { make_ring(), use_ring(); }

/* It hands these over. */
static void watch_folder(void) { mkdir("w", 0755), inotify_add_watch(ends[0] = inotify_init(), "w", IN_CREATE); }
static void read_change(void) { file_with("w/f", ""), read_when_ready(); }
static void make_packet_pipe(void) { pipe2(ends, O_DIRECT | O_NONBLOCK); }
static void own_sockets(void) { SHOW(read(open("/proc/net/unix", O_RDONLY), text, 99)); }
static void other_device(void) { SHOW(open("/dev/ptmx", O_RDWR)); }
static void unknown_request(void) { SHOW(ioctl(open(path, O_RDONLY), 0x4321, text)); }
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
    CASE(closed_library), CASE(past_end), CASE(read_only), CASE(unmapped_input), CASE(freed_block), CASE(past_break), CASE(given_back, grow_heap),
    {"queued_bytes", read_when_ready, fill_pipe}, CASE(read_counter, make_semaphore), CASE(full_folder), CASE(slash),
    CASE(through_link, make_link), CASE(sent_file), CASE(dropped_pages), CASE(rewritten_output), CASE(few_descriptors),
    CASE(time_left), CASE(sleep_is_no_work), CASE(restarted_wait), CASE(no_socket_file), CASE(still_pending, raise_blocked),
    CASE(zeroes_over_file, map_writable), CASE(write_only, map_writable), CASE(guard_page), CASE(shut_in),
    CASE(full_device), CASE(extracted_tree), CASE(many_files), CASE(many_real_paths), CASE(long_path), CASE(renamed_while_listing, fill_folder),
    CASE(resumed_listing, begin_listing), CASE(deleted_working_folder, leave_no_folder), CASE(sparse_file, make_sparse), CASE(awaited_lock, take_lock),
    CASE(sent_to_pipe), CASE(dropped_privileges),
    {"queued_packets", read_when_ready, fill_packets}, {"timer", read_when_ready, start_timer}, CASE(read_signal, make_signal_file),
    CASE(read_change, watch_folder), {"child", read_when_ready, start_child}, CASE(address_limit), CASE(own_maps), CASE(full_pipe),
    CASE(mapped_and_written), CASE(own_stack), CASE(closed_under_reader), CASE(short_sleeps), CASE(small_buffer), CASE(no_privilege), CASE(probed_kernel),
    CASE(other_mount), CASE(busy_threads), CASE(killed_threads), CASE(new_folder), CASE(killed_itself),
    CASE(shared_segment), CASE(random_hints, map_all_over), CASE(huge_reservation), CASE(interfaces), CASE(timer_signal, make_signal_file),
    {"old_ring", use_ring, make_ring}, {"polled_ring", use_ring, make_polled_ring}, CASE(new_ring),
    {"packet_pipe", read_when_ready, make_packet_pipe}, CASE(own_sockets), CASE(other_device), CASE(unknown_request), CASE(dead_owner), CASE(unknown_instruction),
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
