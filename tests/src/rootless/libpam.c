// Stands in for libpam.so.0 on a rootless host, where the real one may be missing.
// Every service has the one line `account required pam_warm.so`.
#include <dlfcn.h>
#include <stddef.h>

enum { SUCCESS = 0, OPEN_ERROR = 1, NO_MODULE_DATA = 18, BAD_ITEM = 29 };
enum { ITEM_USER = 2 };

// The handle is the user's name.
int pam_start(const char *service, const char *user, const void *conversation, const void **handle) {
    *handle = user;
    return SUCCESS;
}

int pam_acct_mgmt(void *handle, int flags) {
    void *module = dlopen("pam_warm.so", RTLD_NOW);
    if (!module) return OPEN_ERROR;
    int (*account)(void *, int, int, const char **) = dlsym(module, "pam_sm_acct_mgmt");
    return account(handle, flags, 0, NULL);
}

int pam_end(void *handle, int status) { return SUCCESS; }

int pam_get_item(const void *handle, int item, const void **value) {
    if (item != ITEM_USER) return BAD_ITEM;
    *value = handle;
    return SUCCESS;
}

// Only the auth phase leaves data, and it never runs here.
int pam_get_data(const void *handle, const char *name, const void **data) { return NO_MODULE_DATA; }

int pam_set_data(void *handle, const char *name, void *data, void *cleanup) { return SUCCESS; }

void pam_syslog(const void *handle, int priority, const char *format, ...) {}
