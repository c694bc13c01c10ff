/* A long-running glibc client: one question on each line of input, one line of output for each.
 *
 *   pwnam NAME | pwuid UID | grnam NAME | grgid GID | pwent | grent    the entry, "none" or "error ERRNO"
 *   setpwent | endpwent | setgrent | endgrent                          "ok"
 *   grouplist GID NAME | initgroups GID NAME                           the gids, sorted
 *   timer                                                              "ok"; a signal now arrives every 10 ms
 */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define IS(word) (strcmp(verb, word) == 0)

static void on_timer(int signal) { (void)signal; }

static void block_timer(int how) {
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGALRM);
    sigprocmask(how, &timer, NULL);
}

static void entry(const char *verb, const char *key) {
    struct passwd pw, *user = NULL;
    struct group gr, *group = NULL;
    unsigned id = strtoul(key, NULL, 10);
    char *buffer = NULL;
    int result = ERANGE;

    block_timer(SIG_UNBLOCK);
    errno = 0;
    for (size_t size = 1024; result == ERANGE; size *= 2) {
        if (!(buffer = realloc(buffer, size))) abort();
        if (IS("pwnam")) result = getpwnam_r(key, &pw, buffer, size, &user);
        else if (IS("pwuid")) result = getpwuid_r(id, &pw, buffer, size, &user);
        else if (IS("pwent")) result = getpwent_r(&pw, buffer, size, &user);
        else if (IS("grnam")) result = getgrnam_r(key, &gr, buffer, size, &group);
        else if (IS("grgid")) result = getgrgid_r(id, &gr, buffer, size, &group);
        else if (IS("grent")) result = getgrent_r(&gr, buffer, size, &group);
        else abort();
    }
    int left = errno;
    block_timer(SIG_BLOCK);

    if (user) {
        printf("%s:%s:%u:%u:%s:%s:%s", pw.pw_name, pw.pw_passwd, pw.pw_uid, pw.pw_gid, pw.pw_gecos, pw.pw_dir,
               pw.pw_shell);
    } else if (group) {
        printf("%s:%s:%u:", gr.gr_name, gr.gr_passwd, gr.gr_gid);
        for (char **member = gr.gr_mem; *member; member++) printf("%s%s", member == gr.gr_mem ? "" : ",", *member);
    } else if (left == ERANGE || left == EINTR) {
        /* Slurm tests errno and not the result, and retries these two without end. */
        printf("stale errno %d", left);
    } else if (result == 0 || (result == ENOENT && strstr(verb, "ent"))) {
        printf("none");
    } else {
        printf("error %d", result);
    }
    free(buffer);
}

static int ascending(const void *a, const void *b) {
    return (*(const gid_t *)a > *(const gid_t *)b) - (*(const gid_t *)a < *(const gid_t *)b);
}

static void gids(const char *verb, char *key) {
    static gid_t list[65536];
    char *name;
    gid_t first = strtoul(key, &name, 10);
    int count = 1;
    if (IS("initgroups")) {
        if (initgroups(name + 1, first)) abort();
        count = getgroups(sizeof list / sizeof *list, list);
    } else {
        while (getgrouplist(name + 1, first, list, &count) < 0) continue;
    }
    qsort(list, count, sizeof *list, ascending);
    for (int i = 0; i < count; i++) printf("%s%u", i ? " " : "", list[i]);
}

static void control(const char *verb) {
    if (IS("setpwent")) setpwent();
    else if (IS("endpwent")) endpwent();
    else if (IS("setgrent")) setgrent();
    else if (IS("endgrent")) endgrent();
    else {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    }
    printf("ok");
}

int main(void) {
    char *line = NULL;
    size_t room = 0;
    block_timer(SIG_BLOCK);
    while (getline(&line, &room, stdin) > 0) {
        line[strcspn(line, "\n")] = 0;
        char *key = line, *verb = strsep(&key, " ");
        if (IS("grouplist") || IS("initgroups")) gids(verb, key);
        else if (IS("timer") || !strncmp(verb, "set", 3) || !strncmp(verb, "end", 3)) control(verb);
        else entry(verb, key ? key : "");
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}
