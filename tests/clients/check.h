/* What the clients that judge their own answers share. They expect a site from Site::generate. */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_UID = 100000, FIRST_GID = 700000, UNKNOWN_ID = 9000000 };

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            dprintf(2, "line %d: %s (errno %d)\n", __LINE__, #condition, errno); \
            _exit(1);                                                          \
        }                                                                      \
    } while (0)

/* Without printf, which takes much of a small stack. */
static inline void site_name(char name[8], char first, unsigned index) {
    name[0] = first;
    name[7] = 0;
    for (int at = 6; at > 0; at--, index /= 10) name[at] = '0' + index % 10;
}
