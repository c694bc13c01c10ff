// Reads lines of a PAM service and a user. For each it prints the result of the account phase, and the
// microseconds that the phase took. Each login loads the modules anew.
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(void) {
    void *library = dlopen("libpam.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library) return 2;
    int (*start)(const char *, const char *, const void *, void **) = dlsym(library, "pam_start");
    int (*account)(void *, int) = dlsym(library, "pam_acct_mgmt");
    int (*end)(void *, int) = dlsym(library, "pam_end");

    char service[256], user[256];
    while (scanf("%255s %255s", service, user) == 2) {
        void *conversation[2] = {0}, *handle;
        if (start(service, user, conversation, &handle) != 0) return 2;
        double began = microseconds();
        int result = account(handle, 0x8000 /* PAM_SILENT */);
        printf("%d %.1f\n", result, microseconds() - began);
        fflush(stdout);
        end(handle, result);
    }
    return 0;
}
