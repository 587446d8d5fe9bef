/* More feeds than movers, and more sleeping readers than a mover wakes itself. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "client/lib/feed/tie.h"
#include "proto/thread.h"
#include "tests/feed/pages.h"

#define FEEDS 40
#define READERS 50
#define PAGE_SIZE 4096

static unsigned count_threads(pid_t pid, const char *prefix) {
    char path[300];
    unsigned count = 0;

    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *tasks = opendir(path);
    assert_non_null(tasks);
    for (const struct dirent *task; (task = readdir(tasks));) {
        char name[16] = "";
        snprintf(path, sizeof path, "/proc/%d/task/%s/comm", pid, task->d_name);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        count += read(fd, name, sizeof name) > 0 && strncmp(name, prefix, strlen(prefix)) == 0;
    }
    closedir(tasks);
    return count;
}

static void a_few_movers_serve_many_feeds(void **state) {
    const struct test_daemon *daemon = *state;
    unsigned movers = count_threads(daemon->pid, "mover");
    struct rig rigs[FEEDS] = {0};
    gpustage_reader *readers[FEEDS];
    uint64_t seed = 1;

    assert_in_range(movers, 2, 32);
    for (unsigned i = 0; i < FEEDS; i++) {
        char name[16];
        snprintf(name, sizeof name, "crowd%u", i);
        json_decref(ask(daemon->connection,
                        "{\"op\": \"feed.add\", \"feed\": \"%s\", \"settings\": {\"slots\": 4, "
                        "\"page-size\": %d, \"ring-size\": \"64K\", \"route\": \"dma\"}}",
                        name, PAGE_SIZE));
        rigs[i].connection = daemon->connection;
        ok(gpustage_producer_open(daemon->connection, name, 0, &rigs[i].producer));
        gpustage_producer_info(rigs[i].producer, &rigs[i].info);
        ok(gpustage_reader_open(daemon->connection, name, NULL, 0, &readers[i]));
    }
    /* Some feeds go on while others fall asleep and wake, so that they change hands. */
    for (unsigned round = 0; round < 12; round++) {
        uint64_t flowing = 1 + random_below(&seed, FEEDS);
        for (unsigned i = 0; i < flowing; i++)
            rig_produce(&rigs[i], 4);
        for (unsigned i = 0; i < flowing; i++)
            rig_consume(&rigs[i], readers[i], 4, rigs[i].sequence - 4);
    }
    /* A mover has the name of the feed that it last took up. On `host`, streams have their own. */
    assert_int_equal(count_threads(daemon->pid, "mover") + count_threads(daemon->pid, "crowd"),
                     movers);
    for (unsigned i = 0; i < FEEDS; i++) {
        ok(gpustage_reader_close(readers[i]));
        ok(gpustage_producer_close(rigs[i].producer));
    }
}

static void one_page_wakes_every_sleeping_reader(void **state) {
    gpustage_reader *readers[READERS];
    struct gpustage_window window;
    struct rig rig;

    rig_open(&rig, state, "\"page-size\": 4096, \"ring-size\": \"64K\"", 0);
    for (unsigned i = 0; i < READERS; i++)
        ok(gpustage_reader_open(rig.connection, "f", NULL, 0, &readers[i]));
    for (unsigned page = 0; page < 5; page++) {
        for (unsigned i = 0; i < READERS; i++)
            refused(gpustage_reader_acquire(readers[i], 1, 0, &window), -ETIMEDOUT, "timed out");
        rig_produce(&rig, 1);
        for (unsigned i = 0; i < READERS; i++) {
            struct pollfd watch = {.fd = gpustage_reader_fd(readers[i]), .events = POLLIN};
            assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
            rig_consume(&rig, readers[i], 1, page);
        }
    }
    /* They go while their bells may still be queued. */
    for (unsigned i = 0; i < READERS; i++)
        refused(gpustage_reader_acquire(readers[i], 1, 0, &window), -ETIMEDOUT, "timed out");
    rig_produce(&rig, 1);
    for (unsigned i = 0; i < READERS; i++)
        ok(gpustage_reader_close(readers[i]));
    rig_close(&rig);
}

static void readers_spin_again_when_the_crowd_has_gone(void **state) {
    gpustage_reader *readers[READERS];
    struct rig rig;

    rig_open(&rig, state, "\"page-size\": 4096, \"ring-size\": \"64K\"", 0);
    for (unsigned i = 0; i < READERS; i++) {
        char name[16];
        snprintf(name, sizeof name, "r%u", i);
        ok(gpustage_reader_open(rig.connection, "f", name, 0, &readers[i]));
    }
    /* A reader starts with its tie. */
    const word_t *crowded = &((const struct tie *)readers[0])->state->crowded;
    assert_int_equal(word_load(crowded), thread_cpus(0) * 3 / 4 < READERS);
    /* Their places stay. */
    for (unsigned i = 1; i < READERS; i++)
        ok(gpustage_reader_close(readers[i]));
    assert_false(word_load(crowded));
    ok(gpustage_reader_close(readers[0]));
    rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(a_few_movers_serve_many_feeds),
        DAEMON_TEST(readers_spin_again_when_the_crowd_has_gone),
        DAEMON_TEST(one_page_wakes_every_sleeping_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
