// Shows a folder as slow storage would: each read takes 5 ms longer, and 32 are served at a time.
// Usage: slow_storage FOLDER MOUNT_POINT
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MICROSECONDS = 5000, IN_FLIGHT = 32, PAGE = 4096, LARGEST = 1 << 20, ROOM = 2 << 20 };

static int folder;
static sem_t places;

static void *slow_init(struct fuse_conn_info *connection, struct fuse_config *config) {
  connection->max_write = LARGEST;  // which also bounds reads
  connection->max_background = connection->congestion_threshold = 2 * IN_FLIGHT;
  config->kernel_cache = 1;
  return NULL;
}

static int slow_getattr(const char *path, struct stat *status, struct fuse_file_info *file) {
  return fstatat(folder, path + 1, status, AT_EMPTY_PATH) ? -errno : 0;
}

// Around the page cache, which would otherwise hold everything a second time.
static int slow_open(const char *path, struct fuse_file_info *file) {
  int opened = file->fh = openat(folder, path + 1, O_RDONLY | O_DIRECT);
  return opened < 0 ? -errno : 0;
}

static int slow_read(const char *path, char *to, size_t size, off_t at, struct fuse_file_info *file) {
  static __thread char *room;
  if (!room) madvise(room = aligned_alloc(ROOM, ROOM), ROOM, MADV_HUGEPAGE);
  const ssize_t before = at % PAGE;
  sem_wait(&places);
  usleep(MICROSECONDS);
  ssize_t count = pread(file->fh, room, (before + size + PAGE - 1) / PAGE * PAGE, at - before);
  sem_post(&places);
  if (count < 0) return -EIO;
  count = count < before ? 0 : count - before < (ssize_t)size ? count - before : (ssize_t)size;
  memcpy(to, room + before, count);
  return count;
}

static int slow_release(const char *path, struct fuse_file_info *file) { return close(file->fh); }

int main(int count, char **arguments) {
  const struct fuse_operations operations = {
      .init = slow_init, .getattr = slow_getattr, .open = slow_open, .read = slow_read, .release = slow_release};
  char *options[] = {arguments[0], arguments[2], "-f", "-o", "ro,max_threads=48"};
  folder = open(arguments[1], O_DIRECTORY);
  sem_init(&places, 0, IN_FLIGHT);
  return fuse_main(5, options, &operations, NULL);
}
