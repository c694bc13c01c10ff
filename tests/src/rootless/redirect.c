// Preloaded into each program of a rootless host, whose folder is the working directory.
//
// It makes nsswarm's fixed paths relative, so that /run/nsswarm is ./run/nsswarm. It refuses every
// other socket address, and has glibc ask the service "warm" alone. The dynamic loader ignores
// LD_PRELOAD in set-uid programs, and the product itself has no such setting.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <nss.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

static const char *const PRIVATE[] = {
    "/etc/group",   "/etc/nsswarm",     "/etc/nsswitch.conf", "/etc/pam.d", "/etc/passwd",
    "/run/nscd",    "/run/nsswarm",     "/srv",               "/var/lib/nsswarm",
};

__attribute__((constructor)) static void start(void) {
    const char *databases[] = {"passwd", "group", "initgroups", "shadow", "netgroup"};
    for (size_t i = 0; i < sizeof databases / sizeof *databases; i++)
        __nss_configure_lookup(databases[i], "warm");
    // A test that is killed leaves no daemon behind.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static int is_private(const char *path) {
    for (size_t i = 0; path && i < sizeof PRIVATE / sizeof *PRIVATE; i++)
        if (strncmp(path, PRIVATE[i], strlen(PRIVATE[i])) == 0) return 1;
    return 0;
}

// Takes the leading slash off a private path.
static long redirect(long path) { return path + is_private((const char *)path); }

// On 64-bit Linux, each argument of these functions travels in a register of its own, whether or
// not the function is variadic. So one type serves for all of them.
typedef long function(long, long, long, long, long, long);

// Wraps a function. `paths` has a bit for each of the first four arguments that is a path.
#define WRAP(name, paths)                                                      \
    function wrap_##name __asm__(#name);                                       \
    long wrap_##name(long a, long b, long c, long d, long e, long f) {         \
        function *real = (function *)dlsym(RTLD_NEXT, #name);                  \
        if ((paths) & FIRST) a = redirect(a);                                  \
        if ((paths) & SECOND) b = redirect(b);                                 \
        if ((paths) & THIRD) c = redirect(c);                                  \
        if ((paths) & FOURTH) d = redirect(d);                                 \
        return real(a, b, c, d, e, f);                                         \
    }
#define WRAP_WITH_64(name, paths) WRAP(name, paths) WRAP(name##64, paths)

enum { FIRST = 1, SECOND = 2, THIRD = 4, FOURTH = 8 };

WRAP(access, FIRST)
WRAP(chmod, FIRST)
WRAP(chown, FIRST)
WRAP(faccessat, SECOND)
WRAP(fchmodat, SECOND)
WRAP(fchownat, SECOND)
WRAP(inotify_add_watch, SECOND)
WRAP(lchown, FIRST)
WRAP(link, FIRST | SECOND)
WRAP(linkat, SECOND | FOURTH)
WRAP(mkdir, FIRST)
WRAP(mkdirat, SECOND)
WRAP(opendir, FIRST)
WRAP(readlink, FIRST)
WRAP(readlinkat, SECOND)
WRAP(realpath, FIRST)
WRAP(rename, FIRST | SECOND)
WRAP(renameat, SECOND | FOURTH)
WRAP(renameat2, SECOND | FOURTH)
WRAP(rmdir, FIRST)
WRAP(symlink, SECOND)
WRAP(symlinkat, THIRD)
WRAP(unlink, FIRST)
WRAP(unlinkat, SECOND)
WRAP(utimensat, SECOND)
WRAP(utimes, FIRST)
WRAP_WITH_64(fopen, FIRST)
WRAP_WITH_64(fstatat, SECOND)
WRAP_WITH_64(lstat, FIRST)
WRAP_WITH_64(open, FIRST)
WRAP_WITH_64(openat, SECOND)
WRAP_WITH_64(stat, FIRST)
WRAP_WITH_64(statfs, FIRST)
WRAP_WITH_64(statvfs, FIRST)
WRAP_WITH_64(truncate, FIRST)
// The names of the stat family before glibc 2.33.
WRAP_WITH_64(__fxstatat, THIRD)
WRAP_WITH_64(__lxstat, SECOND)
WRAP_WITH_64(__xstat, SECOND)

static long real_syscall(long number, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    return real(number, a, b, c, d, e, f);
}

// Binds or connects a socket, if its address is a private path.
static long use_address(long number, long socket, long address, long size) {
    struct sockaddr_un copy = {0};
    if ((size_t)size < sizeof copy)
        memcpy(&copy, (const void *)address, size);
    else
        memcpy(&copy, (const void *)address, sizeof copy - 1);
    if (copy.sun_family != AF_UNIX || !is_private(copy.sun_path)) {
        errno = number == SYS_bind ? EADDRNOTAVAIL : ECONNREFUSED;
        return -1;
    }
    memmove(copy.sun_path, copy.sun_path + 1, strlen(copy.sun_path));
    return real_syscall(number, socket, (long)&copy, sizeof copy, 0, 0, 0);
}

// The modules make their system calls this way.
long wrap_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
    switch (number) {
    case SYS_bind:
    case SYS_connect:
        return use_address(number, a, b, c);
    case SYS_renameat2:
        d = redirect(d);
        // fall through
    case SYS_newfstatat:
    case SYS_openat:
#ifdef SYS_statx
    case SYS_statx:
#endif
        b = redirect(b);
    }
    return real_syscall(number, a, b, c, d, e, f);
}

#ifdef SYS_statx
// Not by WRAP, since Rust calls it wherever it is defined, and glibc lacks it before 2.28.
int wrap_statx(int folder, long path, int flags, unsigned mask, long result) __asm__("statx");
int wrap_statx(int folder, long path, int flags, unsigned mask, long result) {
    return wrap_syscall(SYS_statx, folder, path, flags, mask, result, 0);
}
#endif

int wrap_bind(int socket, long address, socklen_t size) __asm__("bind");
int wrap_bind(int socket, long address, socklen_t size) {
    return use_address(SYS_bind, socket, address, size);
}

int wrap_connect(int socket, long address, socklen_t size) __asm__("connect");
int wrap_connect(int socket, long address, socklen_t size) {
    return use_address(SYS_connect, socket, address, size);
}
