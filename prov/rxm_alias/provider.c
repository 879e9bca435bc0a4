// A plugin that answers as verbs;ofi_rxm, with the RDM endpoints of lazyverbs. It is for programs
// that accept only the names on a list of their own. It hides libfabric's own ofi_rxm.
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// libfabric's own flag for asking providers that FI_PROVIDER leaves out, as FI_PROVIDER=verbs does.
#define ASK_HIDDEN_PROVIDERS (1ULL << 60)

static char real_name[] = "lazyverbs";
// With one name, libfabric would also ask each utility provider to run over it.
static char only_real_name[] = "lazyverbs;lazyverbs";
static struct fi_provider alias;

// libfabric asks a utility provider about the name of every core provider.
static bool is_for_us(const struct fi_info* hints) {
  const char* name = hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
  const struct fi_ep_attr* endpoint = hints->ep_attr;
  if (endpoint && ((endpoint->type != FI_EP_UNSPEC && endpoint->type != FI_EP_RDM) ||
                   (endpoint->protocol != FI_PROTO_UNSPEC && endpoint->protocol != FI_PROTO_RXM))) {
    return false;
  }
  return !name || name[0] == '^' || !strcasecmp(name, "verbs") || !strcasecmp(name, "ofi_rxm") ||
         !strcasecmp(name, "verbs;ofi_rxm") || !strcasecmp(name, "ofi_rxm;verbs");
}

// libfabric adds the ";ofi_rxm".
static void rename_entries(struct fi_info* entry) {
  for (; entry; entry = entry->next) {
    memcpy(entry->fabric_attr->prov_name, "verbs", sizeof "verbs");
    entry->ep_attr->protocol = FI_PROTO_RXM;
  }
}

static int ask_lazyverbs(uint32_t version, const char* node, const char* service, uint64_t flags,
                         const struct fi_info* hints, struct fi_info** result) {
  struct fi_info* query = fi_dupinfo(hints);
  if (!query) return -FI_ENOMEM;
  if (!query->ep_attr) query->ep_attr = calloc(1, sizeof *query->ep_attr);
  if (!query->fabric_attr) query->fabric_attr = calloc(1, sizeof *query->fabric_attr);
  int error = -FI_ENOMEM;
  if (query->ep_attr && query->fabric_attr) {
    // No hints at all tolerate everything.
    if (!hints) query->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    query->ep_attr->type = FI_EP_RDM;
    query->ep_attr->protocol = FI_PROTO_UNSPEC;
    free(query->fabric_attr->prov_name);
    query->fabric_attr->prov_name = only_real_name;
    error = fi_getinfo(version, node, service, flags | ASK_HIDDEN_PROVIDERS, query, result);
    query->fabric_attr->prov_name = NULL;
  }
  fi_freeinfo(query);
  return error;
}

static int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
                    const struct fi_info* hints, struct fi_info** result) {
  *result = NULL;
  if (hints && !is_for_us(hints)) return -FI_ENODATA;
  const int error = ask_lazyverbs(version, node, service, flags, hints, result);
  if (error == 0) {
    rename_entries(*result);
    return 0;
  }
  FI_WARN(&alias, FI_LOG_CORE,
          "this ofi_rxm stands for lazyverbs, which offers nothing; see its lines above, and if "
          "there are none, add the folder of liblazyverbs-fi.so to FI_PROVIDER_PATH\n");
  return error;
}

static int open_fabric(struct fi_fabric_attr* attributes, struct fid_fabric** result,
                       void* context) {
  struct fi_fabric_attr real = *attributes;
  real.prov_name = real_name;
  return fi_fabric(&real, result, context);
}

__attribute__((visibility("default"))) struct fi_provider* fi_prov_ini(void);

struct fi_provider* fi_prov_ini(void) {
  alias.name = "ofi_rxm";
  // Of two providers with one name, libfabric takes the higher version.
  alias.version = FI_VERSION(9999, 0);
  // It leaves the structures to libfabric and to lazyverbs, so it suits any API.
  alias.fi_version = fi_version();
  alias.getinfo = get_info;
  alias.fabric = open_fabric;
  return &alias;
}
