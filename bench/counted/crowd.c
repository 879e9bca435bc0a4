#include "crowd.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t process;

void crowd_start(char names[CrowdSize][RdmNameSize]) {
  int ends[2];
  if (pipe(ends)) fail_call("pipe");
  process = fork();
  if (process < 0) fail_call("fork");
  if (process == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    execl(program_invocation_name, program_invocation_name, "serve_crowd", NULL);
    fail_call("execl");
  }
  close(ends[1]);
  FILE* from = fdopen(ends[0], "r");
  if (!from || fread(names, RdmNameSize, CrowdSize, from) != CrowdSize) {
    fail("the crowd", "it did not start");
  }
  fclose(from);
}

void crowd_pause(void) { kill(process, SIGSTOP); }

void crowd_end(void) {
  if (process == 0) return;
  kill(process, SIGKILL);
  waitpid(process, NULL, 0);
  process = 0;
}

void crowd_serve(void) {
  static struct RdmEndpoint endpoints[CrowdSize];
  lift_limits();
  const struct RdmDomain domain = rdm_open_domain(rdm_find_offers(0, FI_THREAD_DOMAIN, 0), 0);
  for (size_t i = 0; i < CrowdSize; i++) {
    char name[RdmNameSize];
    endpoints[i] = rdm_open_endpoint(&domain);
    rdm_get_name(&endpoints[i], name);
    fwrite(name, sizeof name, 1, stdout);
  }
  for (fflush(stdout);; usleep(10 * 1000)) {
    for (size_t i = 0; i < CrowdSize; i++) fi_cq_read(endpoints[i].cq, NULL, 0);
  }
}
