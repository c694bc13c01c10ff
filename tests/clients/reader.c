/* Reads without pause until its input closes, and checks that each answer is whole, from one generation and not older
 * than the one before. Prints "ready", and at the end the generations that it saw and the most snapshots it had mapped.
 *
 * In generation N every user has the gecos "N" and the home "/home/N", and the group "moving" lists "mN" and then
 * the first N % 50 users.
 */
#include "check.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

enum { USERS = 200, MOVING_GID = 5000, ROOM = 4096 };
static atomic_int stop;

static unsigned generation_of(const struct passwd *user) {
    char name[8];
    site_name(name, 'u', user->pw_uid - FIRST_UID);
    CHECK(!strcmp(user->pw_name, name) && !strcmp(user->pw_shell, "/bin/bash"));
    CHECK(!strncmp(user->pw_dir, "/home/", 6) && !strcmp(user->pw_dir + 6, user->pw_gecos));
    return atoi(user->pw_gecos);
}

static void *keyed(void *seen) {
    unsigned last_user = 0, last_group = 0;
    for (unsigned turn = 0; !stop; turn++) {
        struct passwd pw, *user;
        struct group gr, *group;
        char buffer[ROOM], name[8];
        gid_t gids[16];
        int count = 16;

        CHECK(!getpwuid_r(FIRST_UID + turn % USERS, &pw, buffer, ROOM, &user) && user);
        CHECK(pw.pw_uid == FIRST_UID + turn % USERS && generation_of(user) >= last_user);
        *(unsigned *)seen += generation_of(user) != last_user;
        last_user = generation_of(user);
        CHECK(getgrouplist(pw.pw_name, 1, gids, &count) >= 4);

        CHECK(!getgrgid_r(MOVING_GID, &gr, buffer, ROOM, &group) && group && gr.gr_mem[0][0] == 'm');
        unsigned generation = atoi(gr.gr_mem[0] + 1);
        CHECK(generation >= last_group);
        last_group = generation;
        for (unsigned i = 0; i < generation % 50; i++) {
            site_name(name, 'u', i);
            CHECK(gr.gr_mem[i + 1] && !strcmp(gr.gr_mem[i + 1], name));
        }
        CHECK(!gr.gr_mem[generation % 50 + 1]);
        if (turn % 32 == 0) usleep(1000); /* leaves the daemon some of a small machine */
    }
    return NULL;
}

static void enumerate(void) {
    char seen[USERS] = {0};
    unsigned count = 0, first = 0;
    setpwent();
    for (struct passwd *user; (user = getpwent()); count++) {
        if (count == 0) first = generation_of(user);
        CHECK(generation_of(user) == first && user->pw_uid - FIRST_UID < USERS && !seen[user->pw_uid - FIRST_UID]++);
        if (count % 20 == 0) usleep(first % 7 * 2000);
    }
    endpwent();
    CHECK(count == USERS);
}

static int mappings(void) {
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, " /run/nsswarm/") != NULL;
    fclose(maps);
    return count;
}

int main(void) {
    pthread_t threads[2];
    unsigned seen[2] = {0};
    int most = 0;
    enumerate();
    for (int i = 0; i < 2; i++) CHECK(!pthread_create(&threads[i], NULL, keyed, &seen[i]));
    dprintf(1, "ready\n");
    while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0) {
        enumerate();
        int now = mappings();
        if (now > most) most = now;
    }
    stop = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    printf("%u %d\n", seen[0], most);
    return 0;
}
