#include "tests/bench/feeds/mps.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "client/ctl/measure/rig.h"
#include "proto/error.h"

#define CONTROL "nvidia-cuda-mps-control"
#define PIPE_VARIABLE "CUDA_MPS_PIPE_DIRECTORY"
#define LOG_VARIABLE "CUDA_MPS_LOG_DIRECTORY"
#define PATIENCE_MS 10000
#define EXIT_NOT_FOUND 127

struct mps {
    char *directory;
    pid_t control;
};

/* Runs the control program with `input`, and gives its pid. `option` may be NULL. */
static int spawn_control(const char *option, int input) {
    int pid = fork_tied(SIGTERM);
    if (pid != 0)
        return pid;

    int quiet = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(input < 0 ? quiet : input, STDIN_FILENO);
    dup2(quiet, STDOUT_FILENO);
    execlp(CONTROL, CONTROL, option, NULL);
    _exit(EXIT_NOT_FOUND);
}

static int await_socket(struct mps *mps) {
    char path[128];
    int status;

    snprintf(path, sizeof path, "%s/control", mps->directory);
    for (uint64_t deadline = deadline_after(PATIENCE_MS); access(path, F_OK) < 0;) {
        if (waitpid(mps->control, &status, WNOHANG) == mps->control) {
            mps->control = 0;
            if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND)
                return fail(-ENOENT, CONTROL " is not installed");
            return fail(-EIO, CONTROL " ended at once");
        }
        if (now_ns() > deadline)
            return fail(-ETIMEDOUT, CONTROL " did not create %s", path);
        sleep_ns(2 * MILLISECOND);
    }
    return 0;
}

int mps_start(struct mps **out) {
    AUTO(mps_stop) struct mps *mps = calloc(1, sizeof *mps);
    if (!mps)
        return fail_memory();

    TRY(scratch_create(&mps->directory));
    if (setenv(PIPE_VARIABLE, mps->directory, true) < 0 ||
        setenv(LOG_VARIABLE, mps->directory, true) < 0)
        return fail_memory();
    int pid = spawn_control("-f", -1);
    TRY(pid);
    mps->control = pid;
    TRY(await_socket(mps));
    *out = TAKE(mps);
    return 0;
}

/* Unlike a signal, the command also ends the server and waits for it. */
static void ask_to_quit(void) {
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    dprintf(ends[1], "quit\n");
    close(ends[1]);
    int pid = spawn_control(NULL, ends[0]);
    close(ends[0]);
    if (pid > 0)
        waitpid(pid, NULL, 0);
}

void mps_stop(struct mps *mps) {
    if (!mps)
        return;
    if (mps->control) {
        ask_to_quit();
        for (uint64_t deadline = deadline_after(PATIENCE_MS);
             waitpid(mps->control, NULL, WNOHANG) == 0; sleep_ns(2 * MILLISECOND))
            if (now_ns() > deadline)
                kill(mps->control, SIGKILL);
    }
    unsetenv(PIPE_VARIABLE);
    unsetenv(LOG_VARIABLE);
    scratch_remove(mps->directory);
    free(mps);
}
