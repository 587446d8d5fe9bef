#include "client/ctl/measure/rig.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "proto/error.h"

int scratch_create(char **out) {
    AUTO_FREE char *path = strdup("/tmp/gpustage-bench-XXXXXX");
    if (!path)
        return fail_memory();
    if (!mkdtemp(path))
        return fail_errno("cannot create a directory in /tmp");
    *out = TAKE(path);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    remove(path);
    return 0;
}

void scratch_remove(char *path) {
    if (path)
        nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(path);
}

static void become_daemon(const struct rig *rig, const char *program) {
    if (rig->log >= 0)
        dup2(rig->log, STDERR_FILENO);
    /* The empty config keeps the machine's own feeds out. */
    execlp(program, program, "--config", "/dev/null", "--gpu", rig->gpu, "--runtime-dir",
           rig->directory, NULL);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", program, strerror(errno));
    _exit(EXIT_FAILURE);
}

int rig_open(const char *program, const char *gpu, bool show_log, struct rig **out) {
    AUTO(rig_close) struct rig *rig = calloc(1, sizeof *rig);
    if (!rig)
        return fail_memory();
    *rig = (struct rig){.gpu = gpu, .log = -1};

    if (!show_log && (rig->log = memfd_create("daemon-log", MFD_CLOEXEC)) < 0)
        return fail_errno("cannot create the daemon's log");
    TRY(scratch_create(&rig->directory));
    TRY(crew_create(gpu, rig->directory, &rig->crew));
    int pid = fork_tied(SIGKILL);
    TRY(pid);
    if (pid == 0)
        become_daemon(rig, program);
    rig->daemon = pid;
    *out = TAKE(rig);
    return 0;
}

void rig_close(struct rig *rig) {
    if (!rig)
        return;
    if (rig->daemon)
        kill(rig->daemon, SIGTERM);
    crew_free(rig->crew);
    if (rig->daemon)
        TEMP_FAILURE_RETRY(waitpid(rig->daemon, NULL, 0));
    scratch_remove(rig->directory);
    close_fd(&rig->log);
    free(rig);
}

static int fail_with_last_words(const struct rig *rig) {
    char text[ERROR_MAX];
    off_t start = lseek(rig->log, 0, SEEK_END) - (off_t)sizeof text;
    ssize_t size = pread(rig->log, text, sizeof text, MAX(start, 0));

    if (size <= 0)
        return fail(-ECHILD, "the private daemon has ended");
    text[size - 1] = '\0';
    const char *line = strrchr(text, '\n');
    return fail(-ECHILD, "the private daemon has ended: %s", line ? line + 1 : text);
}

int rig_finish(struct rig *rig) {
    int r;

    while ((r = crew_poll(rig->crew)) == 0)
        if (waitpid(rig->daemon, NULL, WNOHANG) == rig->daemon) {
            rig->daemon = 0;
            return fail_with_last_words(rig);
        }
    return MIN(r, 0);
}
