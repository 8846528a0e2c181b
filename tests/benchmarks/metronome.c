/* metronome: an OpenAI-style server that keeps a fixed beat and logs when it really received and sent things.
 * What a load generator reports, minus what the log says, is that generator's error. Linux, loopback only.
 *
 *   cc -O2 -o metronome metronome.c -lm
 *   ./metronome --port 0 --log truth.csv      prints its URL; SIGTERM ends it and flushes the log
 *
 * Routes: POST /v1/chat/completions, POST /v1/completions, GET /v1/models (one model, "metronome"), GET /health.
 * An answer is max_tokens long unless --median-tokens is set, and a word of the request counts as one prompt token.
 *
 *   --port N              8000   0 picks a free one
 *   --ttft-ms N           100    wait before the first token
 *   --itl-ms N            20     wait for each later token
 *   --tokens-per-chunk N  1      1 to 128
 *   --median-tokens N     off    answers with room for more end by themselves, at lognormal lengths (sigma 0.6)
 *   --reasoning-percent N 0      this much of each chat stream is reasoning_content
 *   --slots N             all    requests served at once; the others queue
 *   --early-role 1        off    send a chunk with the role and no text at once
 *   --error-every N       off    every Nth request, if streamed, gets an error event half way, then [DONE]
 *   --cut-every N         off    ... ends half way, with neither a finish reason nor [DONE]
 *   --empty-every N       off    ... gets [DONE] and nothing else
 *   --seconds N           600    lifetime
 *   --log FILE            none   a CSV row for each request that ended
 *   --gap-log FILE        none   a CSV row of gap_us and count for each length of gap between a stream's chunks
 *
 * Log columns: id, outcome (ok, stream_error, cut, empty or abandoned), prompt_tokens, max_tokens, output_tokens, and on
 * CLOCK_MONOTONIC arrived_ns, first_token_ns and last_token_ns (0 if no token was sent).
 * A starved server misses its beat, so compare with the log and never with the options. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define MAX_FD 65536
#define MAX_REQUEST (16 << 20)
#define MS 1000000LL
#define LONGEST_GAP_US 2000000

typedef enum { OK, STREAM_ERROR, CUT, EMPTY } Fate;
static const char *FATES[] = {"ok", "stream_error", "cut", "empty"};

typedef struct {
  char *in;
  size_t len, cap;
  unsigned generation;
  int busy, has_slot, chat, stream, usage, max_tokens, wanted, sent, prompt_tokens;
  long id;
  Fate fate;
  int64_t arrived, first, last;
} Conn;

typedef struct { int64_t at; int fd; unsigned generation; } Timer;

static Conn conns[MAX_FD];
static Timer *heap, *waiting;
static size_t heap_len, heap_cap, wait_head, wait_len, wait_cap;
static long port = 8000, ttft_ms = 100, itl_ms = 20, per_chunk = 1, slots, early_role;
static long median_tokens, reasoning_percent;
static long error_every, cut_every, empty_every, seconds = 600, served, running;
static FILE *truth, *gap_log;
static unsigned gap_counts[LONGEST_GAP_US + 1];
static volatile sig_atomic_t stopping;

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000 * MS + t.tv_nsec;
}

static void schedule(int fd, int64_t at) {
  if (heap_len == heap_cap) heap = realloc(heap, (heap_cap = heap_cap * 2 + 64) * sizeof *heap);
  size_t i = heap_len++;
  for (; i && heap[(i - 1) / 2].at > at; i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
  heap[i] = (Timer){at, fd, conns[fd].generation};
}

static Timer pop_timer(void) {
  Timer top = heap[0], moved = heap[--heap_len];
  size_t i = 0;
  for (size_t kid; (kid = 2 * i + 1) < heap_len; i = kid) {
    if (kid + 1 < heap_len && heap[kid + 1].at < heap[kid].at) kid++;
    if (heap[kid].at >= moved.at) break;
    heap[i] = heap[kid];
  }
  heap[i] = moved;
  return top;
}

static void admit(int fd) {
  conns[fd].has_slot = 1;
  running++;
  schedule(fd, now() + ttft_ms * MS);
}

static void finish(int fd, const char *outcome) {
  Conn *c = &conns[fd];
  if (truth)
    fprintf(truth, "%ld,%s,%d,%d,%d,%lld,%lld,%lld\n", c->id, outcome, c->prompt_tokens, c->max_tokens, c->sent,
            (long long)c->arrived, (long long)c->first, (long long)c->last);
  running -= c->has_slot;
  c->busy = c->has_slot = 0;
  c->generation++;
  while (wait_head < wait_len && running < slots) {
    Timer next = waiting[wait_head++];
    if (conns[next.fd].generation == next.generation) admit(next.fd);
  }
}

static void drop(int fd) {
  if (conns[fd].busy) finish(fd, "abandoned");
  conns[fd].len = 0;
  close(fd);
}

/* A client so slow that its socket buffer fills is dropped: waiting for it would bend the beat. */
static int put(int fd, const char *data, size_t n) {
  if (send(fd, data, n, MSG_NOSIGNAL) == (ssize_t)n) return 1;
  drop(fd);
  return 0;
}

static int reply(int fd, const char *status, const char *body) {
  char *out;
  int n = asprintf(&out, "HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %zu\r\n\r\n%s",
                   status, strlen(body), body);
  int ok = put(fd, out, n);
  free(out);
  return ok;
}

static int event(char *out, const char *data) {
  return sprintf(out, "%zx\r\ndata: %s\n\n\r\n", strlen(data) + 8, data);
}

static int envelope(char *out, const Conn *c) {
  const char *object = !c->chat ? "text_completion" : c->stream ? "chat.completion.chunk" : "chat.completion";
  return sprintf(out, "{\"id\":\"cmpl-%032lx\",\"object\":\"%s\",\"created\":1700000000,\"model\":\"metronome\",",
                 c->id, object);
}

static int usage(char *out, const Conn *c) {
  return sprintf(out, "\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d}}",
                 c->prompt_tokens, c->sent, c->prompt_tokens + c->sent);
}

static int choice(char *out, const Conn *c, int tokens, int with_role, const char *finish_reason) {
  static const char *WORDS[] = {" the", " quick", " brown", " fox", " jumps", " over", " lazy", " dogs"};
  char *p = out + envelope(out, c);
  p += sprintf(p, "\"choices\":[{\"index\":0,");
  if (c->chat)
    p += sprintf(p, "\"%s\":{%s\"%s\":\"", c->stream ? "delta" : "message", with_role ? "\"role\":\"assistant\"," : "",
                 c->stream && c->sent < c->wanted * reasoning_percent / 100 ? "reasoning_content" : "content");
  else
    p += sprintf(p, "\"text\":\"");
  for (int i = 0; i < tokens; i++) p = stpcpy(p, WORDS[(c->sent + i) % 8]);
  p += sprintf(p, "\"%s,\"logprobs\":null,\"finish_reason\":%s}]", c->chat ? "}" : "", finish_reason);
  return p - out;
}

static const char *ending_of(const Conn *c) { return c->wanted < c->max_tokens ? "\"stop\"" : "\"length\""; }

static void answer_whole(int fd) {
  Conn *c = &conns[fd];
  char *body = malloc(1024 + 8 * (size_t)c->wanted);
  int n = choice(body, c, c->wanted, 1, ending_of(c));
  c->sent = c->wanted;
  body[n++] = ',';
  usage(body + n, c);
  c->first = c->last = now();
  if (reply(fd, "200 OK", body)) finish(fd, "ok");
  free(body);
}

static void beat(Timer t) {
  Conn *c = &conns[t.fd];
  char out[4096], data[2048];
  int n = 0, left = c->wanted - c->sent, tokens = left < per_chunk ? left : per_chunk;
  if (!c->stream) {
    if (c->first) return answer_whole(t.fd);
    c->first = t.at;
    return schedule(t.fd, t.at + (c->wanted - 1) * itl_ms * MS);
  }
  if (c->fate == EMPTY || (c->fate != OK && c->sent >= c->wanted / 2)) {
    if (c->fate == STREAM_ERROR)
      n += event(out, "{\"error\":{\"message\":\"engine failed\",\"type\":\"InternalServerError\",\"code\":500}}");
    if (c->fate != CUT) n += event(out + n, "[DONE]");
    n += sprintf(out + n, "0\r\n\r\n");
    if (put(t.fd, out, n)) finish(t.fd, FATES[c->fate]);
    return;
  }
  int ending = tokens == left;
  strcpy(data + choice(data, c, tokens, !c->sent && !early_role, ending ? ending_of(c) : "null"), "}");
  n += event(out, data);
  c->sent += tokens;
  if (ending && c->usage) {
    int k = envelope(data, c);
    k += sprintf(data + k, "\"choices\":[],");
    usage(data + k, c);
    n += event(out + n, data);
  }
  if (ending) {
    n += event(out + n, "[DONE]");
    n += sprintf(out + n, "0\r\n\r\n");
  }
  int64_t at = now(), gap_us = (at - c->last) / 1000;
  if (c->first) gap_counts[gap_us < LONGEST_GAP_US ? gap_us : LONGEST_GAP_US]++;
  else c->first = at;
  c->last = at;
  if (!put(t.fd, out, n)) return;
  if (ending) finish(t.fd, "ok");
  else schedule(t.fd, t.at + tokens * itl_ms * MS);
}

/* The text after "key": in a JSON body, or "" if the key is missing. */
static const char *value_of(const char *body, const char *quoted_key) {
  const char *p = strstr(body, quoted_key);
  return p ? p + strlen(quoted_key) + strspn(p + strlen(quoted_key), " :") : "";
}

static int is_nth(long id, long every) { return every && id % every == 0; }

static double normal(void) { return sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()); }

static void begin(int fd, const char *body, int chat) {
  Conn *c = &conns[fd];
  int wanted = atoi(value_of(body, "\"max_completion_tokens\""));
  if (wanted <= 0) wanted = atoi(value_of(body, "\"max_tokens\""));
  c->busy = 1, c->chat = chat, c->id = ++served;
  c->sent = c->first = c->last = 0;
  c->max_tokens = c->wanted = wanted <= 0 ? 16 : wanted > 100000 ? 100000 : wanted;
  if (median_tokens && c->wanted > median_tokens) c->wanted = fmin(c->wanted, 2 + median_tokens * exp(0.6 * normal()));
  c->stream = *value_of(body, "\"stream\"") == 't';
  c->usage = *value_of(body, "\"include_usage\"") == 't';
  c->fate = is_nth(c->id, error_every) ? STREAM_ERROR : is_nth(c->id, cut_every) ? CUT : is_nth(c->id, empty_every) ? EMPTY : OK;
  c->prompt_tokens = 1; /* one token a word */
  for (const char *p = body; *p; p++) c->prompt_tokens += *p == ' ' && p > body && !strchr(":,", p[-1]);
  if (c->stream) {
    char out[2048], data[1024];
    int n = sprintf(out, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n");
    if (chat && early_role) {
      strcpy(data + choice(data, c, 0, 1, "null"), "}");
      n += event(out + n, data);
    }
    if (!put(fd, out, n)) return;
  }
  if (!slots || running < slots) return admit(fd);
  if (wait_len == wait_cap) waiting = realloc(waiting, (wait_cap = wait_cap * 2 + 64) * sizeof *waiting);
  waiting[wait_len++] = (Timer){0, fd, c->generation};
}

/* Reads from a client and notes when the kernel received the bytes, so our own delays count against us. */
static ssize_t read_stamped(int fd) {
  Conn *c = &conns[fd];
  struct timespec stamp, wall;
  union { struct cmsghdr header; char room[CMSG_SPACE(sizeof stamp)]; } control;
  struct iovec into = {c->in + c->len, c->cap - c->len - 1};
  struct msghdr message = {.msg_iov = &into, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t n = recvmsg(fd, &message, 0);
  if (n <= 0 || c->busy) return n;
  clock_gettime(CLOCK_REALTIME, &wall);
  c->arrived = now();
  if (CMSG_FIRSTHDR(&message)) {
    memcpy(&stamp, CMSG_DATA(&control.header), sizeof stamp);
    c->arrived -= (wall.tv_sec - stamp.tv_sec) * 1000 * MS + wall.tv_nsec - stamp.tv_nsec;
  }
  return n;
}

static int starts(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static void receive(int fd) {
  Conn *c = &conns[fd];
  if (c->cap - c->len < 16384) c->in = realloc(c->in, c->cap = c->cap * 2 + 32768);
  ssize_t n = read_stamped(fd);
  if (n < 0 && errno == EAGAIN) return;
  if (n <= 0 || c->busy || c->len > MAX_REQUEST) return drop(fd);
  c->in[c->len += n] = 0;
  char *body = strstr(c->in, "\r\n\r\n");
  if (!body) return;
  char *length = strcasestr(c->in, "\r\ncontent-length:");
  body += 4;
  if (length && length < body && c->in + c->len - body < atol(length + 17)) return;
  c->len = 0;
  if (starts(c->in, "POST /v1/chat/completions ")) begin(fd, body, 1);
  else if (starts(c->in, "POST /v1/completions ")) begin(fd, body, 0);
  else if (starts(c->in, "GET /v1/models "))
    reply(fd, "200 OK", "{\"object\":\"list\",\"data\":[{\"id\":\"metronome\",\"object\":\"model\",\"created\":1700000000,"
                        "\"owned_by\":\"metronome\",\"max_model_len\":131072}]}");
  else if (starts(c->in, "GET /health ")) reply(fd, "200 OK", "{}");
  else reply(fd, "404 Not Found", "{\"error\":{\"message\":\"no such route\",\"type\":\"NotFoundError\",\"code\":404}}");
}

static void parse_options(int argc, char **argv) {
  const struct { const char *name; long *value; } options[] = {
      {"--port", &port}, {"--ttft-ms", &ttft_ms}, {"--itl-ms", &itl_ms}, {"--tokens-per-chunk", &per_chunk},
      {"--slots", &slots}, {"--early-role", &early_role}, {"--error-every", &error_every},
      {"--cut-every", &cut_every}, {"--empty-every", &empty_every}, {"--seconds", &seconds},
      {"--median-tokens", &median_tokens}, {"--reasoning-percent", &reasoning_percent}};
  const size_t count = sizeof options / sizeof *options;
  for (int i = 1; i < argc; i += 2) {
    size_t k = 0;
    while (k < count && strcmp(argv[i], options[k].name)) k++;
    if (i + 1 < argc && k < count) *options[k].value = atol(argv[i + 1]);
    else if (i + 1 < argc && !strcmp(argv[i], "--log") && (truth = fopen(argv[i + 1], "w")))
      fputs("id,outcome,prompt_tokens,max_tokens,output_tokens,arrived_ns,first_token_ns,last_token_ns\n", truth);
    else if (i + 1 < argc && !strcmp(argv[i], "--gap-log") && (gap_log = fopen(argv[i + 1], "w")))
      fputs("gap_us,count\n", gap_log);
    else fprintf(stderr, "metronome: cannot use %s\n", argv[i]), exit(2);
  }
  if (per_chunk < 1 || per_chunk > 128) fputs("metronome: --tokens-per-chunk is 1 to 128\n", stderr), exit(2);
}

static void stop(int signal_number) { (void)signal_number, stopping = 1; }

static void watch(int poll, int fd) {
  epoll_ctl(poll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

int main(int argc, char **argv) {
  parse_options(argc, argv);
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max < MAX_FD ? files.rlim_max : MAX_FD;
  setrlimit(RLIMIT_NOFILE, &files);
  signal(SIGINT, stop), signal(SIGTERM, stop), signal(SIGALRM, stop), alarm(seconds);

  int on = 1, poll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
  int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(listener, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on);
  if (bind(listener, (void *)&address, size) || listen(listener, 65535)) return perror("metronome"), 1;
  getsockname(listener, (void *)&address, &size);
  printf("http://127.0.0.1:%d\n", ntohs(address.sin_port)), fflush(stdout);
  watch(poll, listener), watch(poll, timer);

  while (!stopping) {
    struct epoll_event ready[256];
    int64_t at = heap_len ? heap[0].at : now() + 200 * MS;
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = {at / (1000 * MS), at % (1000 * MS)}}, NULL);
    int n = epoll_wait(poll, ready, 256, -1);
    for (int i = 0; i < n; i++)
      if (ready[i].data.fd != listener && ready[i].data.fd != timer) receive(ready[i].data.fd);
    for (int i = 0, fd; i < n; i++)
      while (ready[i].data.fd == listener && (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) watch(poll, fd);
    for (int burst = 0; burst < 32 && heap_len && heap[0].at <= now(); burst++) {
      Timer t = pop_timer();
      if (conns[t.fd].generation == t.generation) beat(t);
    }
  }
  for (int gap_us = 0; gap_log && gap_us <= LONGEST_GAP_US; gap_us++)
    if (gap_counts[gap_us]) fprintf(gap_log, "%d,%u\n", gap_us, gap_counts[gap_us]);
  return truth ? fclose(truth) : 0;
}
