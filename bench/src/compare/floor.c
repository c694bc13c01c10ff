/* An NSS module that looks nothing up, so that what a call costs is glibc's own share. Every key gets the same record,
 * of the size that the generated directory's have. questions.rs expects exactly these. */
#include <errno.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <stdint.h>
#include <string.h>

enum { FIRST_UNKNOWN_ID = 9000000, UID = 112345, GID = 702345, MEMBERS = 55, GROUPS = 5 };

static enum nss_status fail(enum nss_status status, int code, int *error) {
    *error = code;
    return status;
}

static enum nss_status user(struct passwd *out, char *buffer, size_t size, int *error) {
    static const struct text {
        char name[8], password[2], gecos[29], home[14], shell[10];
    } text = {"u012345", "*", "User 12345,Room 345,555-0100", "/home/u012345", "/bin/bash"};
    if (size < sizeof text) return fail(NSS_STATUS_TRYAGAIN, ERANGE, error);
    struct text *copy = memcpy(buffer, &text, sizeof text);
    *out = (struct passwd){copy->name, copy->password, UID, GID, copy->gecos, copy->home, copy->shell};
    return NSS_STATUS_SUCCESS;
}

static enum nss_status group(struct group *out, char *buffer, size_t size, int *error) {
    static const struct text {
        char name[8], password[2], members[MEMBERS][8];
    } text = {"g002345", "*", {[0 ... MEMBERS - 1] = "u012345"}};
    if (size < sizeof text + (MEMBERS + 2) * sizeof(char *)) return fail(NSS_STATUS_TRYAGAIN, ERANGE, error);
    char **members = (char **)(buffer + -(uintptr_t)buffer % sizeof(char *));
    struct text *copy = memcpy(members + MEMBERS + 1, &text, sizeof text);
    for (int i = 0; i < MEMBERS; i++) members[i] = copy->members[i];
    members[MEMBERS] = NULL;
    *out = (struct group){copy->name, copy->password, GID, members};
    return NSS_STATUS_SUCCESS;
}

enum nss_status _nss_floor_getpwuid_r(uid_t uid, struct passwd *out, char *buffer, size_t size, int *error) {
    return uid < FIRST_UNKNOWN_ID ? user(out, buffer, size, error) : fail(NSS_STATUS_NOTFOUND, ENOENT, error);
}

enum nss_status _nss_floor_getpwnam_r(const char *name, struct passwd *out, char *buffer, size_t size, int *error) {
    return *name == 'u' ? user(out, buffer, size, error) : fail(NSS_STATUS_NOTFOUND, ENOENT, error);
}

enum nss_status _nss_floor_getgrgid_r(gid_t gid, struct group *out, char *buffer, size_t size, int *error) {
    (void)gid;
    return group(out, buffer, size, error);
}

enum nss_status _nss_floor_getgrnam_r(const char *name, struct group *out, char *buffer, size_t size, int *error) {
    (void)name;
    return group(out, buffer, size, error);
}

enum nss_status _nss_floor_initgroups_dyn(const char *name, gid_t skip, long *used, long *size, gid_t **groups,
                                          long limit, int *error) {
    (void)name, (void)skip, (void)limit, (void)error;
    for (gid_t gid = 1; gid <= GROUPS && *used < *size; gid++) (*groups)[(*used)++] = gid;
    return NSS_STATUS_SUCCESS;
}
