// Reads lines of "SERVICE USER", and prints 1 for each login that needs no password and would succeed, else 0.
// As for sshd and cron, the name must resolve, and then pass the account phase as it was typed.
#include <dlfcn.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

// Takes any message, and answers none. A response is a pointer and an int.
static int converse(int count, const void *messages, void **responses, void *data) {
    (void)messages, (void)data;
    *responses = calloc(count, 2 * sizeof(void *));
    return 0;
}

int main(void) {
    void *library = dlopen("libpam.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library) return 2;
    int (*start)(const char *, const char *, const void *, void **) = dlsym(library, "pam_start");
    int (*account)(void *, int) = dlsym(library, "pam_acct_mgmt");
    int (*end)(void *, int) = dlsym(library, "pam_end");

    void *conversation[2] = {converse, 0}, *handle, *first = 0;
    char service[64], user[64];
    while (scanf("%63s %63s", service, user) == 2) {
        // An open handle keeps the modules loaded, which takes most of a login's time.
        if (!first && start(service, user, conversation, &first) != 0) return 2;
        if (start(service, user, conversation, &handle) != 0) return 2;
        printf("%d\n", getpwnam(user) && account(handle, 0) == 0);
        end(handle, 0);
    }
    return 0;
}
