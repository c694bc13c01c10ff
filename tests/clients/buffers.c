/* Asks for every entry with every buffer size from 0 to past its need, at every alignment, between guard bytes.
 * Prints how many users and groups it went through. */
#include "check.h"

enum { GUARD = 64, ROOM = 1024, MOST = 64, WORD = sizeof(char *), FILL = 0xa5 };
enum call { BY_NAME, BY_ID, NEXT };

struct entry {
    char name[64], text[ROOM];
    unsigned id;
    size_t strings, array;
};

static _Alignas(16) unsigned char arena[GUARD + WORD + ROOM + GUARD];
static char *buffer;
static size_t size;

static void take(struct entry *entry, const char *string) {
    CHECK(string >= buffer && string + strlen(string) < buffer + size);
    entry->strings += strlen(string) + 1;
    strcat(strcat(entry->text, string), ":");
}

static int ask(int is_group, enum call call, const struct entry *key, struct entry *got) {
    struct passwd pw, *user = NULL;
    struct group gr, *group = NULL;
    int result;
    memset(arena, FILL, sizeof arena);
    if (is_group)
        result = call == BY_NAME ? getgrnam_r(key->name, &gr, buffer, size, &group)
                 : call == BY_ID ? getgrgid_r(key->id, &gr, buffer, size, &group)
                                 : getgrent_r(&gr, buffer, size, &group);
    else
        result = call == BY_NAME ? getpwnam_r(key->name, &pw, buffer, size, &user)
                 : call == BY_ID ? getpwuid_r(key->id, &pw, buffer, size, &user)
                                 : getpwent_r(&pw, buffer, size, &user);
    for (unsigned char *at = arena; at < arena + sizeof arena; at++)
        CHECK(*at == FILL || ((char *)at >= buffer && (char *)at < buffer + size));
    CHECK((result == 0) == (user || group));

    *got = (struct entry){0};
    if (user) {
        const char *fields[] = {pw.pw_name, pw.pw_passwd, pw.pw_gecos, pw.pw_dir, pw.pw_shell};
        for (int i = 0; i < 5; i++) take(got, fields[i]);
        strcpy(got->name, pw.pw_name);
        got->id = pw.pw_uid;
    } else if (group) {
        take(got, gr.gr_name);
        take(got, gr.gr_passwd);
        CHECK((uintptr_t)gr.gr_mem % WORD == 0);
        got->array = WORD;
        for (char **member = gr.gr_mem; *member; member++) take(got, *member), got->array += WORD;
        CHECK((char *)gr.gr_mem >= buffer && (char *)gr.gr_mem + got->array <= buffer + size);
        strcpy(got->name, gr.gr_name);
        got->id = gr.gr_gid;
    }
    return result;
}

/* The member array may come before the strings or after them, with the padding that either takes. */
static size_t need(const struct entry *entry) {
    size_t before = -(uintptr_t)buffer % WORD, after = -((uintptr_t)buffer + entry->strings) % WORD;
    return entry->strings + entry->array + (!entry->array ? 0 : before > after ? before : after);
}

static void sweep(int is_group, enum call call, const struct entry *wanted) {
    struct entry got;
    for (size = 0; size <= need(wanted) + WORD; size++) {
        int result = ask(is_group, call, wanted, &got);
        if (result == ERANGE) {
            CHECK(errno == ERANGE && size < need(wanted));
            continue;
        }
        CHECK(result == 0 && got.id == wanted->id && !strcmp(got.text, wanted->text));
        if (call == NEXT) break;
    }
}

static int database(int is_group) {
    static struct entry entries[MOST];
    void (*rewind)(void) = is_group ? setgrent : setpwent;
    int count = 0;
    buffer = (char *)arena + GUARD, size = ROOM;
    while (ask(is_group, NEXT, NULL, &entries[count]) == 0) CHECK(++count < MOST);

    for (int offset = 0; offset < WORD; offset++) {
        buffer = (char *)arena + GUARD + offset;
        rewind();
        for (int i = 0; i < count; i++)
            for (enum call call = BY_NAME; call <= NEXT; call++) sweep(is_group, call, &entries[i]);
        CHECK(ask(is_group, NEXT, NULL, &entries[count]) == ENOENT);
    }
    return count;
}

int main(void) {
    int users = database(0);
    printf("%d users, %d groups\n", users, database(1));
    return 0;
}
