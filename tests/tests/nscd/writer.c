/* Asks for a map as libc does, tries each way to change it, and prints whether that was refused. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET "/var/run/nscd/socket"

static int ask_for_map(int type, const char *name) {
    struct { int version, type, length; char key[8]; } request = {2, type, strlen(name) + 1, ""};
    struct sockaddr_un address = {AF_UNIX, SOCKET};
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } control;
    char reply[32];
    struct msghdr message = {
        .msg_iov = &(struct iovec){reply, sizeof reply}, .msg_iovlen = 1,
        .msg_control = &control, .msg_controllen = sizeof control,
    };
    int map, server = socket(AF_UNIX, SOCK_STREAM, 0);
    strcpy(request.key, name);
    if (connect(server, (struct sockaddr *)&address, sizeof address) || write(server, &request, 12 + request.length) < 0
        || recvmsg(server, &message, 0) <= 0 || !CMSG_FIRSTHDR(&message))
        abort();
    memcpy(&map, CMSG_DATA(&control.header), sizeof map);
    return map;
}

static void report(const char *way, int worked) { printf("%s %s\n", worked ? "allowed" : "refused", way); }

int main(int count, char **arguments) {
    if (count != 3) abort();
    int map = ask_for_map(atoi(arguments[1]), arguments[2]);
    char link[64], path[256] = "";
    sprintf(link, "/proc/self/fd/%d", map);
    if (readlink(link, path, sizeof path - 1) < 0) abort();

    void *mapping = mmap(NULL, 4096, PROT_READ, MAP_SHARED, map, 0);
    report("read", mapping != MAP_FAILED);
    report("mprotect", !mprotect(mapping, 4096, PROT_READ | PROT_WRITE));
    report("madvise", !madvise(mapping, 4096, MADV_REMOVE));
    report("mmap", mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, map, 0) != MAP_FAILED);
    fcntl(map, F_SETFL, O_RDWR);
    report("write", pwrite(map, "x", 1, 0) == 1);
    report("ftruncate", !ftruncate(map, 0));
    report("punch", !fallocate(map, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096));
    report("lease", !fcntl(map, F_SETLEASE, F_RDLCK));
    report("chmod", !fchmod(map, 0666));
    report("chown", !fchown(map, getuid(), -1));
    report("reopen", open(link, O_RDWR) >= 0 || open(link, O_RDONLY | O_TRUNC) >= 0);
    report("truncate", !truncate(link, 0));
    report("open", open(path, O_RDWR) >= 0);
    report("unlink", !unlink(path) || !unlink(SOCKET));
    return 0;
}
