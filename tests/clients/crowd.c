/* A careless client of the daemon's socket. Keeps COUNT connections open until its input closes, and opens a new one
 * for each that the daemon ends. Prints "ready" once all have been tried.
 *
 *   crowd COUNT FILE once | slowly | endlessly
 *
 * Each connection sends FILE: in one go, a byte at a time, or followed by zeros without end. None reads its reply.
 */
#include "check.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

struct link { int fd; size_t sent; };
static char message[4096], zeros[65536];

static int open_link(void) {
    struct sockaddr_un address = {AF_UNIX, "/run/nsswarm/socket"};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(fd >= 0);
    if (connect(fd, &address, sizeof address) == 0) return fd;
    CHECK(errno == EAGAIN);
    close(fd);
    return 0;
}

int main(int argc, char **argv) {
    struct rlimit limit;
    CHECK(argc == 4 && !getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
    int count = atoi(argv[1]), slowly = !strcmp(argv[3], "slowly"), endlessly = !strcmp(argv[3], "endlessly");
    ssize_t length = read(open(argv[2], O_RDONLY), message, sizeof message);
    CHECK(length >= 0);
    struct link *links = calloc(count, sizeof *links);

    for (int round = 0; poll(&(struct pollfd){0, POLLIN, 0}, 1, round ? 200 : 0) == 0; round++) {
        for (struct link *link = links; link < links + count; link++) {
            if (link->fd && poll(&(struct pollfd){link->fd, POLLRDHUP, 0}, 1, 0) > 0) close(link->fd), link->fd = 0;
            if (!link->fd) *link = (struct link){open_link(), 0};
            if (!link->fd) continue;
            size_t left = length - link->sent;
            ssize_t sent = left ? send(link->fd, message + link->sent, slowly ? 1 : left, MSG_NOSIGNAL) : 0;
            if (sent > 0) link->sent += sent;
            if (endlessly) send(link->fd, zeros, sizeof zeros, MSG_NOSIGNAL);
        }
        if (round == 0) dprintf(1, "ready\n");
    }
    return 0;
}
