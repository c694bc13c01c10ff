/* Looks accounts up in the situations that have broken NSS modules. Exits 0 if every answer was right.
 *
 *   hazards fork | exit | stack | cancel | descriptors
 */
#include "check.h"

#include <fcntl.h>
#include <nss.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { USERS = 100, GROUPS = 10, ROOM = 4096, THREADS = 8, DESCRIPTORS = 64 };
static atomic_int stop, finished;

static void look_up_with(unsigned turn, char *buffer) {
    struct passwd pw, *user;
    struct group gr, *group;
    char name[8];
    int count = 16;

    site_name(name, 'u', turn % USERS);
    CHECK(!getpwuid_r(FIRST_UID + turn % USERS, &pw, buffer, ROOM, &user) && user && !strcmp(pw.pw_name, name));
    CHECK(!getpwnam_r(name, &pw, buffer, ROOM, &user) && user && pw.pw_uid == FIRST_UID + turn % USERS);
    CHECK(getgrouplist(name, 1, (gid_t *)buffer, &count) >= 4);
    site_name(name, 'g', turn % GROUPS);
    CHECK(!getgrgid_r(FIRST_GID + turn % GROUPS, &gr, buffer, ROOM, &group) && group && !strcmp(gr.gr_name, name));
    CHECK(!getgrnam_r(name, &gr, buffer, ROOM, &group) && group && gr.gr_mem[0][0] == 'u');
    if (turn % 16 == 0) CHECK(!getpwuid_r(UNKNOWN_ID + turn, &pw, buffer, ROOM, &user) && !user);
}

static void look_up(unsigned turn) {
    _Alignas(gid_t) char buffer[ROOM];
    look_up_with(turn, buffer);
}

static void enumerate(void) {
    int count = 0;
    setpwent();
    while (getpwent()) count++;
    endpwent();
    CHECK(count >= USERS);
}

static void *keep_looking(void *first) {
    for (unsigned turn = (uintptr_t)first; !stop; turn++) {
        look_up(turn);
        pthread_testcancel();
    }
    return NULL;
}

static int open_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void succeeds(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void) {
    pthread_t threads[THREADS];
    look_up(0); /* glibc itself does not survive a fork while another thread is loading a module */
    for (uintptr_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, keep_looking, (void *)(i * 1000)));
    for (int i = 0; i < 100; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            look_up(i);
            enumerate();
            _exit(0);
        }
        succeeds(child);
    }
    stop = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void at_thread_end(void *unused) {
    (void)unused;
    look_up(16);
    finished++;
}

static void at_process_end(void) {
    look_up(32);
    enumerate();
    _exit(finished == 2 ? 0 : 1);
}

static void *end_with_destructor(void *look_up_first) {
    pthread_key_t key;
    if (look_up_first) look_up(0);
    CHECK(!pthread_key_create(&key, at_thread_end) && !pthread_setspecific(key, &stop));
    return NULL;
}

static void exits(void) {
    atexit(at_process_end); /* before the module loads, so that it runs after any handler of the module's */
    for (uintptr_t look_up_first = 0; look_up_first < 2; look_up_first++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, end_with_destructor, (void *)look_up_first));
        pthread_join(thread, NULL);
    }
    exit(2);
}

static void *on_small_stack(void *buffer) {
    for (unsigned turn = 0; turn < 50; turn++) look_up_with(turn, buffer);
    enumerate();
    return NULL;
}

static void small_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    long least = sysconf(_SC_THREAD_STACK_MIN);
    pthread_attr_init(&attributes);
    CHECK(!pthread_attr_setstacksize(&attributes, least > 16384 ? least : 16384));
    CHECK(!pthread_create(&thread, &attributes, on_small_stack, malloc(ROOM)));
    pthread_join(thread, NULL);
}

static void cancels(void) {
    /* Keeps glibc from trying nscd's socket, which it leaks when it is cancelled there. */
    CHECK(!__nss_configure_lookup("passwd", "warm") && !__nss_configure_lookup("group", "warm"));
    look_up(0);
    int before = open_descriptors();
    for (uintptr_t i = 0; i < 100; i++) {
        pthread_t thread;
        void *result;
        CHECK(!pthread_create(&thread, NULL, keep_looking, (void *)(i * 1600)));
        usleep(i * 20);
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
    }
    look_up(0);
    enumerate();
    CHECK(open_descriptors() == before);
}

static void reuses_descriptors(void) {
    struct stat files[DESCRIPTORS], now;
    int before = open_descriptors();
    look_up(0);
    setpwent();
    CHECK(getpwent() && open_descriptors() == before);

    /* As a daemon does. From here on a failed check shows in the exit status alone. */
    for (int fd = 0; fd < 1024; fd++) close(fd);
    look_up(16);
    CHECK(open_descriptors() == 0);
    for (int fd = 0; fd < DESCRIPTORS; fd++) CHECK(memfd_create("own", 0) == fd && !fstat(fd, &files[fd]));
    CHECK(getpwent());
    for (unsigned turn = 0; turn < 300; turn++) look_up(turn), usleep(1000);
    enumerate();
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        CHECK(!fstat(fd, &now) && now.st_ino == files[fd].st_ino && now.st_size == 0 && fcntl(fd, F_GETFD) == 0);
    CHECK(open_descriptors() == DESCRIPTORS);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(200);
    if (!strcmp(argv[1], "fork")) forks();
    else if (!strcmp(argv[1], "exit")) exits();
    else if (!strcmp(argv[1], "stack")) small_stack();
    else if (!strcmp(argv[1], "cancel")) cancels();
    else if (!strcmp(argv[1], "descriptors")) reuses_descriptors();
    else return 2;
    return 0;
}
