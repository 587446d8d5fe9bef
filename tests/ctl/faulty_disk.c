/* Preloaded: while the file $FAULTY_DISK exists, a sync hangs if it is empty, and fails if not. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int fildes) {
    const char *path = getenv("FAULTY_DISK");
    struct stat status;

    while (path && stat(path, &status) == 0) {
        if (status.st_size) {
            errno = EIO;
            return -1;
        }
        usleep(1000);
    }
    return (int)syscall(SYS_fdatasync, fildes);
}
