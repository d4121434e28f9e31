/* How threads share a pass. It is a run of stages, each a list of independent items.
 *
 * OpenMP only starts the threads. Its barrier goes to sleep once a process has more threads than
 * cores, as a server or an overlapped draft does, and a small draft meets one every few microseconds.
 */
#pragma once
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>

#include "vectors.h"

#define MOST_THREADS 256
#define SPINS 1000 /* how often a waiting thread looks before it offers its core to others */

/* How many items of one thread's share are taken: from the front in the low half, from the back in
 * the high half. Stages use the two counters in turn, so one is cleared while the other is in use. */
typedef struct { _Alignas(128) _Atomic uint64_t taken[2]; } Share;
typedef struct {
    _Alignas(128) atomic_uint arrivals;
    Share shares[MOST_THREADS];
} Team;
typedef struct { Team *team; int index, size, helped; unsigned stage; } Worker;

static Worker join(Team *team) {
    Worker worker = {team, omp_get_thread_num(), omp_get_num_threads(), 0, 0};
    return worker;
}

static int start_team(Team *team, int threads) {
    threads = least(threads, MOST_THREADS);
    memset(team, 0, offsetof(Team, shares) + threads * sizeof(Share));
    return threads;
}

static void wait_for_all(Worker *w) {
    atomic_store_explicit(&w->team->shares[w->index].taken[++w->stage % 2], 0, memory_order_relaxed);
    w->helped = 0;
    atomic_fetch_add(&w->team->arrivals, 1);
    for (unsigned spins = 0; (int)(atomic_load(&w->team->arrivals) - w->stage * w->size) < 0; spins++) {
        if (spins > SPINS) sched_yield();
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

/* This thread's next item of `count`, or -1 once the whole stage is done.
 *
 * A thread goes through its own share in order, so that it reads one stream of memory. Then it takes
 * from the back of the others' shares, so that a core that is held up delays the stage little. */
static int next_item(Worker *w, int count) {
    for (; w->helped < w->size; w->helped++) {
        int owner = (w->index + w->helped) % w->size;
        int first = parts(count * owner, w->size), end = parts(count * (owner + 1), w->size);
        if (w->helped && end - first < 2) continue;
        uint64_t taken = atomic_fetch_add_explicit(&w->team->shares[owner].taken[w->stage % 2],
                                                   w->helped ? 1ull << 32 : 1, memory_order_relaxed);
        int front = (uint32_t)taken, back = taken >> 32;
        if (first + front < end - back) return w->helped ? end - back - 1 : first + front;
    }
    wait_for_all(w);
    return -1;
}

/* A stage. Every thread of the team must run it to its end. */
#define FOR_EACH(item, count, worker) for (int item; (item = next_item(worker, count)) >= 0;)
