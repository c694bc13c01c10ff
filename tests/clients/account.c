// Prints the result of the account phase of the service "lab" for a user. What the modules log goes to stderr.
// libpam is opened privately, as by Python or systemd, so a module cannot find its functions among the global symbols.
#include <dlfcn.h>
#include <stdio.h>
#include <syslog.h>

int main(int argc, char **argv) {
    void *library = dlopen("libpam.so.0", RTLD_NOW | RTLD_LOCAL);
    if (argc != 2 || !library) return 2;
    int (*start)(const char *, const char *, const void *, void **) = dlsym(library, "pam_start");
    int (*account)(void *, int) = dlsym(library, "pam_acct_mgmt");
    int (*end)(void *, int) = dlsym(library, "pam_end");

    openlog("account", LOG_PERROR, LOG_AUTHPRIV);
    void *conversation[2] = {0}, *handle;
    if (start("lab", argv[1], conversation, &handle) != 0) return 2;
    printf("%d\n", account(handle, 0));
    return end(handle, 0);
}
