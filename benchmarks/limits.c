// The limits that shardfeed is compared with. Each function returns bytes a second.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { HUGE_PAGE = 2 << 20, MOST_THREADS = 256, DEPTH = 64 };

typedef struct {
  const char *rows;
  int file, around_cache;
  const int64_t *picks;
  size_t row_bytes, batch, batches, first, threads;
  char *room;
  size_t side, size, lead;
} Share;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static char *touched_pages(size_t bytes) {
  bytes = (bytes / HUGE_PAGE + 1) * HUGE_PAGE;
  char *pages = aligned_alloc(HUGE_PAGE, bytes);
  madvise(pages, bytes, MADV_HUGEPAGE);
  return memset(pages, 0xFF, bytes);
}

// Each thread fills every n-th batch, into two buffers in turn.
static void *gather_share(void *argument) {
  const Share s = *(Share *)argument;
  const size_t lead = s.row_bytes < 1000 ? 16 : 2, wanted = s.row_bytes < 512 ? s.row_bytes : 512;
  const int64_t *end = s.picks + s.batches * s.batch - lead;
  for (size_t number = s.first; number < s.batches; number += s.threads) {
    char *to = s.room + number / s.threads % 2 * s.batch * s.row_bytes;
    for (const int64_t *pick = s.picks + number * s.batch, *last = pick + s.batch; pick < last; pick++, to += s.row_bytes) {
      for (size_t line = 0; pick < end && line < wanted; line += 64) __builtin_prefetch(s.rows + pick[lead] * s.row_bytes + line);
      const char *from = s.rows + *pick * s.row_bytes;
#ifdef __AVX2__
      if (s.around_cache && s.row_bytes % 32 == 0) {
        for (size_t n = 0; n < s.row_bytes / 32; n++) _mm256_stream_si256((__m256i *)to + n, _mm256_loadu_si256((__m256i *)from + n));
        continue;
      }
#endif
      memcpy(to, from, s.row_bytes);
    }
  }
  return NULL;
}

// Appends to a batch around the cache. `line` holds the start of a cache line that is not full yet.
typedef struct {
  char *to;
  size_t held;
  _Alignas(64) char line[128];
} Stream;

static inline void stream_line(char *to, const char *from) {
#ifdef __AVX2__
  for (int half = 0; half < 2; half++) _mm256_stream_si256((__m256i *)to + half, _mm256_loadu_si256((__m256i *)from + half));
#else
  memcpy(to, from, 64);
#endif
}

static inline void append(Stream *out, const char *from, size_t bytes, size_t lead) {
  if (!bytes) return;
  memcpy(out->line + out->held, from, 64);
  if (out->held + bytes < 64) return (void)(out->held += bytes);
  size_t at = 64 - out->held;
  char *to = out->to;
  __builtin_prefetch(from + lead), __builtin_prefetch(from + lead + bytes - 1);
  for (stream_line(to, out->line), to += 64; at + 64 <= bytes; at += 64, to += 64)
    __builtin_prefetch(from + lead + at), stream_line(to, from + at);
  memcpy(out->line, from + at, 64);
  out->to = to, out->held = bytes - at;
}

// A pick is the number of a window's first element. Lines wrap at the edges of its grid.
static void *window_share(void *argument) {
  const Share s = *(Share *)argument;
  const size_t stride = 4 * s.side, width = 4 * s.size;
  for (size_t number = s.first; number < s.batches; number += s.threads) {
    Stream out = {s.room + number / s.threads % 2 * s.batch * s.row_bytes};
    for (const int64_t *pick = s.picks + number * s.batch, *last = pick + s.batch; pick < last; pick++) {
      const size_t left = 4 * (*pick % s.side), first = stride - left < width ? stride - left : width;
      const char *grid = s.rows + *pick / (s.side * s.side) * s.side * stride;
      for (size_t done = 0, y = *pick / s.side % s.side; done < s.size; done++, y = y + 1 == s.side ? 0 : y + 1) {
        const char *row = grid + y * stride;
        if (s.around_cache) {
          append(&out, row + left, first, s.lead * stride), append(&out, row, width - first, s.lead * stride);
        } else {
          memcpy(out.to, row + left, first), memcpy(out.to + first, row, width - first);
          out.to += width;
        }
      }
    }
  }
  return NULL;
}

static void *read_share(void *argument) {
  const Share s = *(Share *)argument;
  for (size_t number = s.first; number < s.batches; number += s.threads)
    if (pread(s.file, s.room + number / s.threads % s.batch * s.row_bytes, s.row_bytes, s.picks[number] * s.row_bytes) != (ssize_t)s.row_bytes) abort();
  return NULL;
}

static double on_threads(void *(*work)(void *), Share all) {
  Share shares[MOST_THREADS];
  pthread_t threads[MOST_THREADS];
  for (size_t n = 0; n < all.threads; n++) {
    shares[n] = all;
    shares[n].first = n;
    shares[n].room = touched_pages(2 * all.batch * all.row_bytes);
  }
  double taken = -seconds();
  for (size_t n = 0; n < all.threads; n++) pthread_create(&threads[n], NULL, work, &shares[n]);
  for (size_t n = 0; n < all.threads; n++) pthread_join(threads[n], NULL);
  taken += seconds();
  for (size_t n = 0; n < all.threads; n++) free(shares[n].room);
  return all.batches * all.batch * all.row_bytes / taken;
}

// Copies the picked rows into batches, and nothing else.
double gather(const char *rows, const int64_t *picks, size_t count, size_t row_bytes, size_t batch, size_t threads, int around_cache) {
  return on_threads(gather_share, (Share){rows, -1, around_cache, picks, row_bytes, batch, count / batch, 0, threads, NULL});
}

// Cuts square windows of float32 out of square grids, after which 64 more bytes must be readable. With a `lead`, it
// writes around the cache and asks for the line so many ahead.
double windows(const char *grids, const int64_t *picks, size_t count, size_t side, size_t size, size_t batch, size_t threads, size_t lead) {
  return on_threads(window_share, (Share){grids, -1, lead > 0, picks, 4 * size * size, batch, count / batch, 0, threads, NULL, side, size, lead});
}

// Direct reads of the picked blocks into huge pages. Each thread has so many `buffers`, which it fills in turn.
double read_blocks(const char *path, const int64_t *picks, size_t count, size_t block, size_t threads, size_t buffers) {
  int file = open(path, O_RDONLY | O_DIRECT);
  double rate = on_threads(read_share, (Share){NULL, file, 0, picks, block, buffers, count, 0, threads, NULL});
  close(file);
  return rate / buffers;
}

// Direct reads of the picked 4 KiB pages, 64 in flight.
double read_pages(const char *path, const int64_t *picks, size_t count) {
  int file = open(path, O_RDONLY | O_DIRECT);
  char *room = touched_pages(DEPTH * 4096);
  aio_context_t context = 0;
  struct iocb reads[DEPTH], *ready[DEPTH];
  struct io_event events[DEPTH];
  if (syscall(SYS_io_setup, DEPTH, &context)) abort();
  long idle = DEPTH;
  for (long n = 0; n < DEPTH; n++) {
    reads[n] = (struct iocb){.aio_fildes = file, .aio_lio_opcode = IOCB_CMD_PREAD, .aio_buf = (uintptr_t)(room + n * 4096), .aio_nbytes = 4096};
    ready[n] = &reads[n];
  }
  double taken = -seconds();
  size_t started = 0;
  while (started + idle <= count) {
    for (long n = 0; n < idle; n++) ready[n]->aio_offset = picks[started++] * 4096;
    if (syscall(SYS_io_submit, context, idle, ready) != idle) abort();
    if ((idle = syscall(SYS_io_getevents, context, 1, DEPTH, events, NULL)) < 0) abort();
    for (long n = 0; n < idle; n++) ready[n] = (struct iocb *)(uintptr_t)events[n].obj;
  }
  taken += seconds();
  syscall(SYS_io_destroy, context);
  close(file);
  free(room);
  return (started - DEPTH + idle) * 4096 / taken;
}
