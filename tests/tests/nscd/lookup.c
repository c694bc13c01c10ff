/* A client for any libc: one question on each line of input, one line of output for each.
 *
 *   pwnam NAME | pwuid UID | grnam NAME | grgid GID    the entry, "none" or "error ERRNO"
 *   groups NAME | groups:GID NAME                      getgrouplist, in its order, without -1
 *   pid                                                its process id
 *   stall QUESTION                                     "stalled" once libc begins to copy; the answer after a line
 *   crowd FILE QUESTION                                four threads ask until FILE exists; then each distinct answer
 *
 * With --fresh, each question is asked in a child, so that none is affected by how an earlier one went.
 * With --no-map, glibc is first made to give up on shared maps, so that it asks the socket.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(word) (strncmp(question, word, strlen(word)) == 0)
#define SIZE (1 << 20)

static char *new_buffer(void) { return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void groups(FILE *out, const char *question, const char *name, gid_t *list) {
    int count = SIZE / sizeof *list;
    if (getgrouplist(name, IS("groups:") ? (gid_t)strtoul(question + 7, NULL, 10) : (gid_t)-1, list, &count) < 0) {
        fprintf(out, "error %d", errno);
        return;
    }
    for (int i = 0, shown = 0; i < count; i++)
        if (list[i] != (gid_t)-1) fprintf(out, "%s%u", shown++ ? " " : "", list[i]);
}

static void answer(FILE *out, const char *question, char *buffer) {
    const char *key = strchr(question, ' ') + 1;
    struct passwd pw, *user = NULL;
    struct group gr, *group = NULL;
    unsigned id = strtoul(key, NULL, 10);
    int result;

    if (IS("groups")) return groups(out, question, key, (gid_t *)buffer);
    if (IS("pwnam")) result = getpwnam_r(key, &pw, buffer, SIZE, &user);
    else if (IS("pwuid")) result = getpwuid_r(id, &pw, buffer, SIZE, &user);
    else if (IS("grnam")) result = getgrnam_r(key, &gr, buffer, SIZE, &group);
    else if (IS("grgid")) result = getgrgid_r(id, &gr, buffer, SIZE, &group);
    else abort();

    if (user) {
        fprintf(out, "%s:%s:%u:%u:%s:%s:%s", pw.pw_name, pw.pw_passwd, pw.pw_uid, pw.pw_gid, pw.pw_gecos, pw.pw_dir,
                pw.pw_shell);
    } else if (group) {
        fprintf(out, "%s:%s:%u:", gr.gr_name, gr.gr_passwd, gr.gr_gid);
        for (char **name = gr.gr_mem; *name; name++) fprintf(out, "%s%s", name == gr.gr_mem ? "" : ",", *name);
    } else if (result) {
        fprintf(out, "error %d", result);
    } else {
        fprintf(out, "none");
    }
}

static char *own_buffer;

static void on_fault(int number) {
    char byte = 0;
    /* A second fault is a real one. */
    signal(number, SIG_DFL);
    if (write(1, "stalled\n", 8) != 8) abort();
    while (byte != '\n' && read(0, &byte, 1) == 1) continue;
    mprotect(own_buffer, SIZE, PROT_READ | PROT_WRITE);
}

static const char *crowd_end, *crowd_question;
static pthread_mutex_t crowd_lock = PTHREAD_MUTEX_INITIALIZER;

static void *keep_asking(void *unused) {
    char *buffer = new_buffer(), *text = new_buffer(), *last = new_buffer();
    FILE *out = fmemopen(text, SIZE, "w");
    while (access(crowd_end, F_OK)) {
        for (int i = 0; i < 200; i++) {
            rewind(out);
            answer(out, crowd_question, buffer);
            fputc(0, out);
            fflush(out);
            if (!strcmp(text, last)) continue;
            pthread_mutex_lock(&crowd_lock);
            printf("%s|", strcpy(last, text));
            pthread_mutex_unlock(&crowd_lock);
        }
        usleep(100);
    }
    return unused;
}

static void crowd(char *words) {
    pthread_t threads[4];
    crowd_end = strsep(&words, " ");
    crowd_question = words;
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, keep_asking, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void give_up_on_maps(void) {
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    /* With no descriptor to spare beside the socket's, the map's is lost on the way. */
    int lowest = dup(0);
    close(lowest);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest + 1, usual.rlim_max});
    getpwuid(0), getgrgid(0);
    setrlimit(RLIMIT_NOFILE, &usual);
}

int main(int count, char **arguments) {
    char *question = NULL;
    size_t room = 0;
    int fresh = 0, status;
    own_buffer = new_buffer();
    for (int i = 1; i < count; i++) {
        if (!strcmp(arguments[i], "--fresh")) fresh = 1;
        else if (!strcmp(arguments[i], "--no-map")) give_up_on_maps();
        else abort();
    }
    while (getline(&question, &room, stdin) > 0) {
        question[strcspn(question, "\n")] = 0;
        if (fresh && fork()) {
            if (wait(&status) < 0 || status) return 1;
            continue;
        }
        if (IS("pid")) {
            printf("%d", getpid());
        } else if (IS("crowd ")) {
            crowd(question + 6);
        } else if (IS("stall ")) {
            signal(SIGSEGV, on_fault);
            mprotect(own_buffer, SIZE, PROT_NONE);
            answer(stdout, question + 6, own_buffer);
        } else {
            answer(stdout, question, own_buffer);
        }
        putchar('\n');
        fflush(stdout);
        if (fresh) _exit(0);
    }
    return 0;
}
